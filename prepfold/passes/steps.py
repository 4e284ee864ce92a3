"""A pass's declaration, and the check that passes stand in an order that can work."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Flag, auto

from prepfold.graph import Graph
from prepfold.passes.base import Outcome, Pass
from prepfold.passes.driver import Rewrite, legalize
from prepfold.passes.job import Job


class Property(Flag):
    """What holds of a model at some point of the pipeline."""

    NOTHING = 0
    OWN_NODES = auto()
    """It has every node of its file."""
    OWN_INPUTS = auto()
    """It takes what its file takes, not frames."""
    INLINED = auto()
    SHAPES = auto()
    PREPARED = auto()
    """It has had what every converter does too, and no more. An audit judges it so."""
    CUT = auto()
    RAISED_OPSET = auto()
    FRAME_INPUTS = auto()
    PREPROCESSED = auto()
    """It has all the nodes that preprocessing adds."""
    TARGET_OPSET = auto()
    FINAL_NAMES = auto()


@dataclass(frozen=True)
class Step:
    name: str
    """What reports call it."""
    run: Pass | type[Rewrite]
    """A rewrite stands for the driver's turn at its ops, with all the rewrites at hand."""
    needs: Property = Property.PREPARED
    gives: Property = Property.NOTHING
    spoils: Property = Property.NOTHING
    """It keeps all others."""
    may_be_undone: Callable[[Job], bool] = lambda job: True
    """If not, a failed check ends the conversion."""

    def apply(self, graph: Graph, job: Job, steps: Sequence["Step"]) -> Outcome:
        if isinstance(self.run, type):
            return legalize(graph, job, self.run, rewrites_of(steps))
        return self.run(graph, job)


def rewrites_of(steps: Iterable[Step]) -> list[type[Rewrite]]:
    return [each.run for each in steps if isinstance(each.run, type)]


def check_order(steps: Iterable[Step]) -> None:
    holds = Property.OWN_NODES | Property.OWN_INPUTS
    for step in steps:
        if missing := step.needs & ~holds:
            raise ValueError(f"The pass {step.name} needs {missing}, which does not hold where it stands.")
        holds = (holds & ~step.spoils) | step.gives
