"""The ranges that tensors have whatever the input: behind a Sigmoid or a Softmax, and through constants."""

from collections.abc import Callable, Sequence
from operator import add, mul, sub, truediv

import numpy as np

from prepfold.graph import Graph, Node
from prepfold.graph.ops import RESHAPING, RESIZE_OPS

Interval = tuple[float, float]

SELECTING = (
    *(*RESHAPING, *RESIZE_OPS, "Identity", "Cast", "Slice", "Split", "Tile", "Expand", "DepthToSpace"),
    *("Gather", "GatherElements", "GatherND", "TopK", "ReduceMax", "MaxPool"),
)
"""Their first output holds values of their first input."""

_SATURATING = {"Sigmoid": (0.0, 1.0), "Softmax": (0.0, 1.0), "HardSigmoid": (0.0, 1.0), "Tanh": (-1.0, 1.0)}
"""A Clip is not among them: its limits often lie far beyond all that reaches it."""
_ARITHMETIC: dict[str, Callable[[float, float], float]] = {"Add": add, "Sub": sub, "Mul": mul, "Div": truediv}


class Intervals:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._known: dict[str, Interval] = {}
        self.scored: set[str] = set()
        """The tensors that hold some values of a Sigmoid or a Softmax, perhaps beside others."""
        for node in graph.body.nodes:
            carried: Sequence[str] = ()
            if node.kind == "Concat":
                carried = node.inputs
            elif node.kind in SELECTING:
                carried = node.inputs[:1]
            if node.kind in ("Sigmoid", "Softmax") or not self.scored.isdisjoint(carried):
                self.scored.update(node.outputs)
            if found := self._of_node(node):
                self._known[node.output] = found
                if node.kind == "Split":
                    self._known |= dict.fromkeys(node.outputs, found)

    def of(self, name: str) -> Interval | None:
        if (value := self._graph.value(name)) is None:
            return self._known.get(name)
        if not value.size or value.dtype.kind not in "fiu" or not np.isfinite(value).all():
            return None
        return float(value.min()), float(value.max())

    def _of_node(self, node: Node) -> Interval | None:
        if node.kind in _SATURATING:
            return _SATURATING[node.kind]
        if node.kind in SELECTING:
            return self.of(node.inputs[0])
        if node.kind not in (*_ARITHMETIC, "Concat", "Pow") or not any(name in self._known for name in node.inputs):
            return None
        if len(parts := list(filter(None, map(self.of, node.inputs)))) < len(node.inputs):
            return None
        if node.kind == "Concat":
            return hull(parts)
        first, second = parts
        if node.kind == "Pow":
            if first[0] < 0 or second != (2, 2):
                return None
            return first[0] ** 2, first[1] ** 2
        if node.kind == "Div" and second[0] <= 0 <= second[1]:
            return None
        corners = [_ARITHMETIC[node.kind](a, b) for a in first for b in second]
        return min(corners), max(corners)


def hull(intervals: Sequence[Interval]) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def span(interval: Interval) -> float:
    """Of the grid that holds it, on which 0 is always a level."""
    return max(interval[1], 0) - min(interval[0], 0)
