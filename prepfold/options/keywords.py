"""The keyword arguments of the package's functions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

from prepfold.io.reading import PathLike

Progress = Callable[[Sequence[Any]], Iterable[Any]]
"""Wraps the steps of long work, as `tqdm` does."""
Numbers = float | str | Sequence[float]


class Preprocessing(TypedDict, total=False):
    """How one input was trained and what it will be fed. Each key is the flag of the same name."""

    model_color: str
    model_layout: str
    divisor: float | str
    mean: Numbers
    std: Numbers
    preset: str
    source_format: str
    source_layout: str
    source_dtype: str
    source_quant: str | tuple[float, int]
    source_planes: int
    yuv: str
    source_size: str | tuple[int, int]
    fit: str
    resize: str | int | tuple[int, int]
    rounding: str
    centering: str
    filter: str
    antialias: bool
    anchor: str | tuple[int, int]
    pad_value: Numbers


class Options(Preprocessing, total=False):
    """What every command accepts. Keys given here override those of `recipe`."""

    recipe: PathLike
    from_file: PathLike
    """`--from`, which is a keyword in Python."""
    input: str | Sequence[str]
    inputs: Mapping[str, Preprocessing]
    input_shape: str | Sequence[int] | Sequence[str] | Sequence[Sequence[int]] | Mapping[str, Any]
    set_input: str | Sequence[str] | Mapping[str, Numbers | PathLike]
    target: PathLike | Sequence[PathLike]
    precision: str
    preprocess: str
    border: str
    allow_approximate: bool
    keep: str | Sequence[str]
    lowering: str | Sequence[str] | Mapping[str, str]
    cut: str | Sequence[str]
    task: str | Sequence[str] | Mapping[str, str]
    boxes: str
    names: PathLike
    accept: str | Sequence[str]
    fail_on: str


class ToolchainOptions(Options, total=False):
    """For the commands that can ask a vendor's real compiler. No recipe holds `toolchain`, which runs a program."""

    toolchain: PathLike | None
    """An interpreter with the compiler of the target's vendor, `docker:IMAGE`, or a command that starts one."""
    timeout: float | None
    """The seconds that it may take for one model."""
