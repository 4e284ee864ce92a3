"""What a converted model remembers of its preprocessing, in `metadata_props`."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import product
from typing import Any

from prepfold.errors import InputError
from prepfold.preprocess.description import Description

METADATA_KEY = "prepfold.preprocessing"
FORMAT = 3
_SINCE_FORMAT_2 = ("resize", "centering", "filter", "antialias")
"""That format also allows a fit without a source size."""


@dataclass(frozen=True)
class Record:
    inputs: Mapping[str, Description] = field(default_factory=dict)
    """From the frame to what the original model expects."""
    hardware: Mapping[str, Description] = field(default_factory=dict)
    """From the frame to what the converted graph expects, where the vendor's input stage does a part."""
    target: str | None = None
    """The built-in target whose input stage that is."""
    precision: str | None = None

    def to_text(self) -> str:
        """In the oldest format that can hold it, which more releases read."""
        stored, every = asdict(self), [*self.inputs.values(), *self.hardware.values()]
        if any(d.rounding for d in every):
            return json.dumps({"format": 3, **stored})
        for fields in (*stored["inputs"].values(), *stored["hardware"].values()):
            del fields["rounding"]
        is_new = (getattr(d, key) != getattr(Description, key) for d in every for key in _SINCE_FORMAT_2)
        if any(is_new) or any(d.is_fitted_by_application for d in every):
            return json.dumps({"format": 2, **stored})
        for fields, key in product((*stored["inputs"].values(), *stored["hardware"].values()), _SINCE_FORMAT_2):
            del fields[key]
        return json.dumps({"format": 1, **stored})

    @staticmethod
    def of(metadata: Mapping[str, str]) -> "Record":
        """Empty if prepfold never moved this model's preprocessing."""
        if METADATA_KEY not in metadata:
            return Record()
        try:
            stored = json.loads(metadata[METADATA_KEY])
            if (version := stored.pop("format")) > FORMAT:
                raise InputError(f"A newer prepfold (format {version}) converted this model. Upgrade prepfold.")
            return Record(**stored | {key: _descriptions(stored.get(key, {})) for key in ("inputs", "hardware")})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"The model's {METADATA_KEY!r} metadata is damaged ({error}). Convert the original again."
            ) from error


def _descriptions(stored: Mapping[str, Any]) -> dict[str, Description]:
    def tupled(value: Any) -> Any:
        return tuple(value) if isinstance(value, list) else value

    return {name: Description(**{k: tupled(v) for k, v in fields.items()}) for name, fields in stored.items()}
