"""What prepfold knows of a vendor's compiler, what it gives one, and what it gets back."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from prepfold.frozen import Frozen
from prepfold.preprocess.reference import Array
from prepfold.results import CompilerReport
from prepfold.vendors.spec import ModelSpec, Port

Tensors = Mapping[str, Array]


@dataclass(frozen=True)
class Blob:
    """A file that is too large to keep in memory. It is equal to any of the same name and content."""

    name: str
    sha256: str
    path: Path = field(compare=False)


@dataclass(frozen=True)
class CompileJob(Frozen):
    """All that a compilation depends on, apart from the compiler. Names start from the folder in which it runs."""

    spec: ModelSpec
    files: Mapping[str, bytes]
    """The model and the settings."""
    nodes: Sequence[str]
    outputs: Sequence[str]
    shapes: Sequence[Sequence[int] | None]
    """Of the outputs, where they are static. Some tools give them more axes."""
    calibration: Sequence[Blob] = ()
    samples: Sequence[Blob] = ()
    """To simulate: each an .npz with the inputs in their order."""


@dataclass(frozen=True)
class ToolchainRun:
    job: CompileJob
    report: CompilerReport
    log: str
    artifact: Path | None = None
    simulations: Sequence[Path] = ()
    has_timed_out: bool = False
    is_simulators_fault: bool = False

    def outputs(self) -> Iterator[Tensors]:
        """The simulator's, for each sample, as floats in the graph's own shapes."""
        for path in self.simulations:
            with np.load(path) as arrays:
                found = zip(self.job.outputs, arrays.values(), self.job.shapes, strict=True)
                yield {
                    name: x if shape is None or x.size != prod(shape) else x.reshape(shape) for name, x, shape in found
                }


def announced(key: str, log: str) -> str | None:
    """What an adapter has printed as `prepfold: KEY VALUE`."""
    found = re.search(rf"prepfold: {key} (.+)", log)
    return found[1].strip() if found else None


def first_complaint(said: Sequence[str]) -> str:
    return said[0].strip(" .")[:300] if said else "it gives no reason"


@dataclass(frozen=True)
class Backend:
    name: str
    package: str
    """What its interpreter can import."""
    variable: str
    """The environment variable that may name its toolchain."""
    installing: str
    """A sentence on how to get it."""
    adapter: Path
    """A file for that interpreter. It defines `build(job)`, and `simulator(job, built)` if the backend `simulates`.

    The second returns a function from the inputs of a sample to its outputs.
    """
    arguments: Callable[[CompileJob], Mapping[str, Any]]
    """The adapter's `job`."""
    artifact: Callable[[ModelSpec], str]
    """Where the compiler leaves the chip's model."""
    is_whole: Callable[[bytes], bool]
    """Compilers write a part of a model on a full disk, and report success."""
    read: Callable[[CompileJob, str], CompilerReport]
    """From the log. Its `error` is used only if the compiler failed."""
    distributions: tuple[str, ...] = ()
    """Whose versions say which compiler it is."""
    simulates: bool = False
    simulator_input: Callable[[Port, Array, Array], Array] = lambda port, frame, tensor: tensor
    """From the application's frame, and the tensor that a calibration set would hold."""
    cost: str | None = None
    """Which of its estimates tuning holds to --max-cost. Without one, prepfold's own estimate is."""
    levels: Sequence[str] = ()
    """Of optimization."""
    quick_level: str | None = None
    """Where the others take minutes: one that gives the same placement, for searching."""
    seconds: float = 600.0
    """The usual limit for one model."""
