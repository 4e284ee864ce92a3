"""A vendor's real compiler and simulator on graphs as they are, with no pass of prepfold's before it."""

from collections.abc import Sequence

from prepfold.conversion import compiling
from prepfold.graph import Graph
from prepfold.results import CompilerReport
from prepfold.vendors.backend import Tensors
from prepfold.vendors.catalog import load_target
from prepfold.vendors.launching import toolchain_for


def compiled(
    graphs: Sequence[Graph], python: str, chip: str, precision: str = "int8", seconds: float | None = None
) -> list[CompilerReport]:
    with toolchain_for(target := load_target(chip, precision), python, seconds) as toolchain:
        return [compiling.compile_on_noise(toolchain, graph, target) for graph in graphs]


def simulated(
    graph: Graph, python: str, chip: str, calibration: Sequence[Tensors], inputs: Sequence[Tensors]
) -> Sequence[Tensors]:
    with toolchain_for(target := load_target(chip), python) as toolchain:
        result = compiling.simulate(toolchain, graph, target, calibration, inputs)
    assert len(result.outputs) == len(inputs), result.compilation.error
    return result.outputs
