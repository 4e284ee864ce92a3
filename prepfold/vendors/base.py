"""What every vendor's module is given, and what it gives back."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import numpy as np

from prepfold.errors import Refusal
from prepfold.preprocess.affine import Affine, normalization
from prepfold.preprocess.description import Description
from prepfold.preprocess.reference import Array
from prepfold.results import Settings
from prepfold.targets.files import Chip
from prepfold.verdicts import Verdict

UNNAMED_MODEL = PurePath("model.onnx")


@dataclass(frozen=True)
class Port:
    """One input of the graph that the vendor's tool will read."""

    name: str
    shape: tuple[int | str, ...]
    stage: Description | None = None
    """What the vendor's input stage must do for it; None if it takes tensors as they are."""
    normalized_in_graph: bool = False


@dataclass(frozen=True)
class Order:
    """Everything that goes into a vendor's settings."""

    ports: Sequence[Port]
    chip: Chip | None = None
    model: PurePath = UNNAMED_MODEL
    file: PurePath | None = None
    """Where the settings will be saved, if that is known."""
    dynamic: bool = False

    @property
    def model_from_file(self) -> str:
        """The model's path as the settings must spell it, from their own folder."""
        return os.path.relpath(self.model, self.file.parent) if self.file else str(self.model)

    @property
    def stages(self) -> list[tuple[int, Port, Description]]:
        return [(number, port, port.stage) for number, port in enumerate(self.ports) if port.stage]


@dataclass(frozen=True)
class Imported:
    """One input, as a vendor's file describes it."""

    selector: str | int
    """Its name or its position."""
    said: Mapping[str, Any]
    """As options; empty if the file has no preprocessing for it."""
    shape: tuple[int, ...] | None = None
    only_swap: bool = False
    """The file says whether red and blue are swapped, but not which comes first."""


@dataclass(frozen=True)
class Checking:
    """What a vendor's file is held against."""

    ports: Sequence[Port]
    chip: Chip
    atc_dynamic: str | None = None


@dataclass(frozen=True)
class Vendor:
    suffix: str
    write: Callable[[Order], Settings]
    """Refuses what the vendor cannot express."""
    simulate: Callable[[Array, Description, Chip], Array] | None = None
    """From a frame to the graph's input, by the values that `write` gives, with the hardware's own rounding."""
    rounding: float = 0.01
    """The most that this can be off, in pixel levels."""
    read: Callable[[str], list[Imported]] | None = None
    check: Callable[[str, Checking], Iterable[Verdict]] | None = None
    usual_source: Callable[[Chip | None], Mapping[str, str]] = field(
        default=lambda chip: {"source_layout": "nhwc", "source_dtype": "uint8"}
    )


def per_channel(d: Description) -> tuple[list[float], list[float]]:
    """Mean and factor such that the model's input is `(code - mean) * factor`, after any colour conversion."""
    scale, zero_point = d.dequantization
    affine = Affine.scaling(len(d.mean), scale, -zero_point * scale).then(normalization(d))
    factor = np.diag(affine.matrix)
    return tidy(-affine.offset / factor), tidy(factor)


def tidy(values: Iterable[float]) -> list[float]:
    """Without the noise in the last digits, and still more exact than float32."""
    return [float(f"{value:.9g}") + 0.0 for value in values]


def as_options(mean: Sequence[float], factor: Sequence[float]) -> dict[str, Any]:
    return {"divisor": 1.0, "mean": tuple(mean), "std": tuple(1 / each if each else 0.0 for each in factor)}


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


def in_comment(name: str) -> str:
    """A name from the model, with nothing in it that could end a comment or continue it on the next line."""
    return re.sub(r"[^\w.:/ -]|(?<=coding):", "_", name)  # To Python, `coding:` names the file's encoding.


def for_each_input(entries: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The first input's fields at the top level, and all inputs' in a list if there are several."""
    return {**(entries[0] if entries else {}), **({"inputs": list(entries)} if len(entries) > 1 else {})}
