"""What a converted model remembers of its preprocessing, in `metadata_props`."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from prepfold.errors import InputError
from prepfold.frozen import Frozen
from prepfold.preprocess.description import Description

METADATA_KEY = "prepfold.preprocessing"
FORMAT = 3
"""Each format adds fields that have defaults, so the earlier ones read as they are."""


@dataclass(frozen=True)
class Record(Frozen):
    inputs: Mapping[str, Description] = field(default_factory=dict)
    """From the frame to what the original model expects."""
    hardware: Mapping[str, Description] = field(default_factory=dict)
    """From the frame to what the converted graph expects, where the vendor's input stage does a part."""
    target: str | None = None
    """The built-in target whose input stage that is."""
    precision: str | None = None

    def to_text(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)})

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
