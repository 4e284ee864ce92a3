"""The line that RKNN's demos print for a tensor."""

import re
from dataclasses import dataclass

import numpy as np

from prepfold.errors import InputError

_TYPES = {
    "INT8": "int8",
    "UINT8": "uint8",
    "FP16": "float16",
    "FLOAT16": "float16",
    "FP32": "float32",
    "FLOAT32": "float32",
    "INT16": "int16",
}


@dataclass(frozen=True)
class Attributes:
    dims: tuple[int, ...] | None = None
    layout: str | None = None
    dtype: str | None = None
    scale: float | None = None
    zero_point: int = 0
    w_stride: int = 0
    size_with_stride: int = 0

    @staticmethod
    def parse(line: str) -> "Attributes":
        """Such as `dims=[1, 640, 640, 3], w_stride = 640, fmt=NHWC, type=INT8, zp=-128, scale=0.003922`."""
        found = {key.lower(): value for key, value in re.findall(r"(\w+)\s*[=:]\s*(\[[^\]]*\]|[^\s,]+)", line)}
        try:
            attributes = Attributes(
                dims=tuple(map(int, re.findall(r"-?\d+", found["dims"]))) if "dims" in found else None,
                layout=found["fmt"].lower() if "fmt" in found else None,
                dtype=_TYPES[found["type"].upper()] if "type" in found else None,
                scale=float(found["scale"]) if "scale" in found else None,
                zero_point=int(found.get("zp", 0)),
                w_stride=int(found.get("w_stride", 0)),
                size_with_stride=int(found.get("size_with_stride", 0)),
            )
        except (KeyError, ValueError):
            attributes = Attributes()
        if attributes == Attributes() or not 0 < (1 if attributes.scale is None else attributes.scale) < np.inf:
            raise InputError(
                f"Cannot read {line!r} as tensor attributes. Paste the demo's line with type=, zp= and scale=."
            )
        lengths = (attributes.w_stride, attributes.size_with_stride, *(attributes.dims or ()))
        if min(lengths) < 0 or max(*lengths, abs(attributes.zero_point)) >= 2**32:
            raise InputError(
                f"In {line!r}, dims, w_stride, size_with_stride or zp is out of range. "
                "Paste the line that the demo prints after a query that succeeded."
            )
        return attributes
