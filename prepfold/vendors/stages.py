"""What the vendors' input stages have in common, for writing their settings."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from prepfold.errors import Refusal
from prepfold.preprocess.affine import Affine, normalization
from prepfold.preprocess.description import Description
from prepfold.preprocess.imported import tidy
from prepfold.preprocess.reference import Array, in_layout
from prepfold.targets.files import Chip

NEEDS_CALIBRATION = "It needs a calibration set: `prepfold pack MODEL FOLDER -o calibration`, beside it."


def per_channel(d: Description) -> tuple[list[float], list[float]]:
    """Mean and factor such that the model's input is `(code - mean) * factor`, after any colour conversion."""
    scale, zero_point = d.dequantization
    affine = Affine.scaling(len(d.mean), scale, -zero_point * scale).then(normalization(d))
    factor = np.diag(affine.matrix)
    return tidy(-affine.offset / factor), tidy(factor)


def mean_and_std(d: Description) -> tuple[list[float], list[float]]:
    """As they are written for a stage that computes `(code - mean) / std`."""
    mean, factor = per_channel(d)
    return mean, [float(f"{1 / each:.8g}") for each in factor]


def standardized(frame: Array, d: Description, chip: Chip) -> Array:
    """What such a stage gives."""
    mean, std = (np.array(each, np.float32)[:, None, None] for each in mean_and_std(d))
    return np.asarray((np.ascontiguousarray(in_layout(frame, d.source_layout, "nchw")) - mean) / std, np.float32)


def swaps(d: Description) -> bool:
    return {d.source_format[:3], d.model_color[:3]} == {"rgb", "bgr"}


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Refusal(reason)


def require_packed_bytes(d: Description, tool: str) -> None:
    packed = d.source_layout == "nhwc" or d.source_format == "gray"
    require(
        d.source_dtype == "uint8" and packed, f"{tool} takes packed bytes: --source-dtype uint8 --source-layout nhwc"
    )


def require_float_nchw(d: Description, tool: str) -> None:
    require(d.model_dtype.startswith("float"), f"{tool} gives floats, and the model takes {d.model_dtype}")
    require(d.model_layout == "nchw", f"{tool} gives NCHW, and the model takes NHWC")


def for_each_input(entries: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The first input's fields at the top level, and all inputs' in a list if there are several."""
    fields = dict(entries[0]) if entries else {}
    if len(entries) > 1:
        fields["inputs"] = list(entries)
    return fields


def plain_ranges(ranges: Mapping[str, Sequence[float]]) -> dict[str, tuple[float, ...]]:
    """For a script: as short as float32 allows, and without the empty ones."""
    return {name: tuple(float(f"{each:.7g}") for each in span) for name, span in ranges.items() if span[1] > span[0]}
