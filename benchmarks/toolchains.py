"""A vendor's real compiler and simulator on graphs as they are, with no pass of prepfold's before it.

No other benchmark imports prepfold's internal calls for loading a target or running a toolchain.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prepfold.conversion import compiling
from prepfold.graph import Graph
from prepfold.results import CompilerReport
from prepfold.vendors.catalog import load_target
from prepfold.vendors.registry import backend_of
from prepfold.vendors.toolchain import started

Tensors = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Simulation:
    report: CompilerReport
    log: str
    outputs: Sequence[Tensors]
    """For each input. None at all if the build failed."""


class Compiler(ExitStack):
    """Use it in `with`. The vendor's tool starts on first use, and serves every later call."""

    def __init__(self, python: str, chip: str, precision: str | None = None, seconds: float | None = None) -> None:
        super().__init__()
        self.python, self.target, self.seconds = python, load_target(chip, precision), seconds

    @cached_property
    def _toolchain(self):
        return self.enter_context(started(backend_of(self.target), self.python, self.seconds))

    def compile(self, graph: Graph) -> CompilerReport:
        """Calibrated on noise."""
        return compiling.compile_on_noise(self._toolchain, graph, self.target)

    def simulate(self, graph: Graph, calibration: Sequence[Tensors], inputs: Sequence[Tensors]) -> Simulation:
        run = compiling.simulate(self._toolchain, graph, self.target, calibration, inputs)
        return Simulation(run.report, run.log, list(run.outputs()))


def compiled(
    graphs: Sequence[Graph], python: str, chip: str, precision: str = "int8", seconds: float | None = None
) -> list[CompilerReport]:
    with Compiler(python, chip, precision, seconds) as compiler:
        return [compiler.compile(graph) for graph in graphs]


def simulated(
    graph: Graph, python: str, chip: str, calibration: Sequence[Tensors], inputs: Sequence[Tensors]
) -> Sequence[Tensors]:
    with Compiler(python, chip) as compiler:
        result = compiler.simulate(graph, calibration, inputs)
    assert len(result.outputs) == len(inputs), result.report.error
    return result.outputs
