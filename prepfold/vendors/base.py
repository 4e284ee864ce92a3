"""What every vendor's module is given, and what it gives back."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from prepfold.errors import Refusal
from prepfold.preprocess.affine import Affine, normalization
from prepfold.preprocess.description import Description
from prepfold.preprocess.imported import tidy
from prepfold.preprocess.reference import Array
from prepfold.results import Settings
from prepfold.targets.files import Chip
from prepfold.targets.verdicts import Verdict
from prepfold.vendors.tensor_attributes import Attributes

if TYPE_CHECKING:
    from prepfold.vendors.toolchain import Backend

UNNAMED_MODEL = PurePath("model.onnx")
Interval = tuple[float, float]
_PACKED_BYTES = {"source_layout": "nhwc", "source_dtype": "uint8"}


@dataclass(frozen=True)
class Port:
    """One input of the graph that the vendor's tool will read."""

    name: str
    shape: tuple[int | str, ...]
    stage: Description | None = None
    """What the vendor's input stage must do for it; None if it takes tensors as they are."""
    dtype: str = "float32"


@dataclass(frozen=True)
class ModelSpec:
    """Everything that goes into a vendor's settings."""

    ports: Sequence[Port]
    chip: Chip | None = None
    model: PurePath = UNNAMED_MODEL
    file: PurePath | None = None
    """Where the settings will be saved, if that is known."""
    dynamic: bool = False
    quantized: bool = False
    """The model brings its own scales."""
    options: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Workarounds, by the vendor's option. They come from data files, so a vendor takes only those that it knows."""
    calibration: str = "calibration"
    """The set's folder, from that of the settings."""
    artifact: str | None = None
    """The name of the chip's own model, if it is not to follow the ONNX file's."""
    optimize: str | None = None
    """One of the `Tool`'s levels, if not the usual one."""
    values_matter: bool = True
    """Otherwise only placement does, and calibration need not search for the best scales."""

    @property
    def model_from_file(self) -> str:
        """The model's path as the settings must spell it, from their own folder."""
        return os.path.relpath(self.model, self.file.parent) if self.file else str(self.model)

    @property
    def stages(self) -> list[tuple[int, Port, Description]]:
        return [(number, port, port.stage) for number, port in enumerate(self.ports) if port.stage]


@dataclass(frozen=True)
class Checking:
    """What a vendor's file is held against."""

    ports: Sequence[Port]
    """Empty if the file is judged by itself."""
    chip: Chip
    atc_dynamic: str | None = None


@dataclass(frozen=True)
class CalibrationFormat:
    """How a vendor's tool wants its calibration set."""

    documented: bool = False
    normalized_by_tool: bool = False
    """The tool applies its own mean and scale to the set. Otherwise the set holds the graph's input."""
    holds_codes: bool = False
    """Its mean is of the frame's integers, not of the pixels that they stand for."""
    raw: bool = False
    """Bare values in place of .npy."""
    listed: bool = True
    """In a `dataset.txt`. Otherwise the tool reads every file in the folder."""
    as_text: bool = False
    """Each input also has an `input_N.txt`, with a picture's path on each line, or else a sample's numbers."""


@dataclass(frozen=True)
class NativeBuffer:
    array: Array
    layout: str
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Plane:
    """A part of a frame that the compiled model takes as an input of its own, in bytes with the channels last."""

    suffix: str
    """What the compiler appends to the input's name."""
    height: int
    width: int
    channels: int
    row_stride: int
    """In bytes, with the padding."""


@dataclass(frozen=True)
class PythonRuntime:
    """The vendor's part of a Python runner."""

    source: Path
    """A module with the class of runners/standalone/chip.pyi."""
    constants: Callable[[ModelSpec], Mapping[str, object]]
    """The values of that module's constants."""


Tensors = Mapping[str, Array]


@dataclass(frozen=True)
class Vendor:
    """All that the rest of prepfold knows of a vendor."""

    # Settings
    suffix: str
    write: Callable[[ModelSpec], Settings]
    """Refuses what the vendor cannot express."""
    simulate_stage: Callable[[Array, Description, Chip], Array] | None = None
    """From a frame to the graph's input, by the values that `write` gives, with the hardware's own rounding."""
    rounding: float = 0.01
    """The most that this can be off, in pixel levels."""
    check: Callable[[str, Checking], Iterable[Verdict]] | None = None
    assumed_chip: Callable[[str | None, str | None], Chip | None] = lambda precision, own_file: None
    """Without a target, from the precision and the text of one of the vendor's own files."""
    builds_model: bool = False
    """Its settings drive the compiler, so they are worth having without any preprocessing."""
    is_library: bool = False
    """It preprocesses on the host, so it goes with any chip."""
    has_dynamic_stage: bool = False

    # Buffers
    usual_source: Callable[[Chip | None], Mapping[str, str]] = lambda chip: _PACKED_BYTES
    check_source: Callable[[Description], None] = lambda d: None
    """Raises InputError for frames that its runtime never takes."""
    frame_notes: Callable[[Description, Chip], Iterable[str]] = lambda d, chip: ()
    calibration: Callable[[Chip], CalibrationFormat] = lambda chip: CalibrationFormat()
    native_buffer: Callable[[Array, Chip | None, Attributes, Callable[[], Interval]], NativeBuffer] | None = None
    """For a tensor, as the NPU itself reads it. The last argument gives the range of such tensors."""
    native_stride: Callable[[int, Chip], int | None] = lambda width, chip: None
    """The pixels in a row of a picture that the NPU itself reads, if that is known."""
    planes: Callable[[Description, Chip], Sequence[Plane]] = lambda d, chip: ()
    """The inputs into which its input stage splits a frame; none if it takes the frame whole."""

    python_runtime: PythonRuntime | None = None
    tool: Callable[[Chip], "Backend | None"] = lambda chip: None
    """Its compiler, where prepfold can run it."""


def _refuse(order: ModelSpec) -> Settings:
    raise Refusal("the target has no vendor")


NO_VENDOR = Vendor("", _refuse)


def per_channel(d: Description) -> tuple[list[float], list[float]]:
    """Mean and factor such that the model's input is `(code - mean) * factor`, after any colour conversion."""
    scale, zero_point = d.dequantization
    affine = Affine.scaling(len(d.mean), scale, -zero_point * scale).then(normalization(d))
    factor = np.diag(affine.matrix)
    return tidy(-affine.offset / factor), tidy(factor)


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
