"""Running versions of a model without doing the same work twice."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from prepfold.graph import Array, Graph
from prepfold.graph.runtime import Session
from prepfold.verification.compare_points import computes_alike
from prepfold.verification.difference import Difference

Tensors = dict[str, Any]


class Runner:
    """One session and its latest results, for all the versions that differ only in their headers."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.watched: dict[str, None] = {}
        self.latest: tuple[Mapping[str, Array], Tensors] | None = None
        self.differences: dict[tuple[str, str], Difference] = {}

    @cached_property
    def session(self) -> Session:
        return Session(self.graph.exposing(self.watched))

    def run(self, feeds: Mapping[str, Array]) -> Tensors:
        if not (self.latest and all(np.array_equal(feeds[name], self.latest[0][name]) for name in self.graph.inputs)):
            self.forget()
            self.latest = feeds, self.session.run(feeds)
        return self.latest[1]

    def difference(self, expected: Tensors, theirs: str, ours: str) -> Difference:
        """Between the original's tensor and that of the latest run."""
        assert self.latest
        if (theirs, ours) not in self.differences:
            self.differences[theirs, ours] = Difference.of(
                expected[theirs], self.latest[1][ours], ours in self.graph.outputs
            )
        return self.differences[theirs, ours]

    def forget(self) -> None:
        self.latest, self.differences = None, {}


def runners(versions: Sequence[tuple[Graph, Iterable[str]]]) -> list[Runner]:
    """One for each graph, which gives at least the tensors named with it."""
    found: list[Runner] = []
    for graph, watched in versions:
        if found and computes_alike(found[-1].graph, graph):
            found.append(found[-1])
        else:
            found.append(Runner(graph))
        found[-1].watched.update(dict.fromkeys(watched))
    return found
