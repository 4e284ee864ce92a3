"""How a model was trained and what its application will feed: one complete record for each image input."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from prepfold.errors import InputError

CHANNELS = {"rgb": "rgb", "bgr": "bgr", "gray": "y", "rgba": "rgba", "bgra": "bgra"}
"""The channels of each pixel format, in memory order."""
MODEL_COLORS = ("rgb", "bgr", "gray")
LAYOUTS = ("nchw", "nhwc")
SOURCE_DTYPES = ("uint8", "int8", "float16", "float32")

METADATA_KEY = "prepfold.preprocessing"
FORMAT = 1

_Dim = TypeVar("_Dim", bound=int | str)


@dataclass(frozen=True)
class Description:
    """The model expects `(pixel / divisor - mean) / std`, with mean and std in its own channel order."""

    model_color: str = "rgb"
    model_layout: str = "nchw"
    model_dtype: str = "float32"
    divisor: float = 1.0
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    source_format: str = "rgb"
    source_layout: str = "nchw"
    source_dtype: str = "float32"
    source_quant: tuple[float, int] | None = None
    """Scale and zero point: `pixel = (q - zero_point) * scale`."""

    @property
    def normalizes(self) -> bool:
        return self.divisor != 1 or any(self.mean) or set(self.std) != {1}

    @property
    def dequantization(self) -> tuple[float, int]:
        return self.source_quant or (1.0, -128 if self.source_dtype == "int8" else 0)

    def frame_shape(self, model_shape: Sequence[_Dim]) -> tuple[_Dim | int, ...]:
        dims = {
            **dict(zip(self.model_layout, model_shape, strict=True)),
            "c": len(CHANNELS[self.source_format]),
        }
        return tuple(dims[axis] for axis in self.source_layout)

    def steps(self) -> dict[str, str]:
        """What separates a frame from the model's input, by the kind of step."""
        found = {}
        if self.source_dtype != self.model_dtype:
            found["type"] = f"{self.source_dtype} to {self.model_dtype}"
        if self.source_layout != self.model_layout:
            found["layout"] = f"{self.source_layout.upper()} to {self.model_layout.upper()}"
        if self.source_quant:
            found["dequantization"] = "(q - {1}) * {0:g}".format(*self.source_quant)
        elif self.source_dtype == "int8" != self.model_dtype:
            found["dequantization"] = "q + 128"
        if self.source_format != self.model_color:
            found["colour"] = f"{self.source_format.upper()} to {self.model_color.upper()}"
        if self.normalizes:
            found["normalization"] = self.formula
        return found

    @property
    def formula(self) -> str:
        text = "x" if self.divisor == 1 else f"x / {self.divisor:g}"
        if any(self.mean):
            text = f"{text} - {_listed(self.mean)}"
        if set(self.std) != {1}:
            text = f"{f'({text})' if any(self.mean) else text} / {_listed(self.std)}"
        return text


def _listed(values: tuple[float, ...]) -> str:
    return f"{values[0]:g}" if len(set(values)) == 1 else f"[{', '.join(f'{v:g}' for v in values)}]"


def to_metadata(descriptions: Mapping[str, Description]) -> str:
    return json.dumps({"format": FORMAT, "inputs": {k: asdict(v) for k, v in descriptions.items()}})


def from_metadata(metadata: Mapping[str, str]) -> dict[str, Description]:
    """The descriptions that `convert` stored in a model; none if it never moved any preprocessing."""
    if METADATA_KEY not in metadata:
        return {}
    try:
        stored = json.loads(metadata[METADATA_KEY])
        if stored["format"] > FORMAT:
            raise InputError(f"A newer prepfold (format {stored['format']}) converted this model. Upgrade prepfold.")
        return {name: Description(**_with_tuples(fields)) for name, fields in stored["inputs"].items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"The model's {METADATA_KEY!r} metadata is damaged ({error}). Convert the original again."
        ) from error


def _with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
