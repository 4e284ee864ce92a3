"""Traits for the layers that exporters spell out and compilers put together again."""

from collections.abc import Callable, Iterator
from functools import cached_property
from math import isclose, sqrt

from prepfold.graph import Graph, Node
from prepfold.graph.ops import ARITHMETIC, NO_OPS, RESHAPING, UNARY
from prepfold.graph.parameters import parameters

_LONGEST_NORM = 7
"""From the first mean to the division."""
_AS_STORED = 1e-3
"""How near to its value a constant is in float16."""
_ON_TOKENS = ("MatMul", "LayerNormalization", "ReduceMean", "ReduceL2")
_IN_ANY_LAYOUT = (
    *(*UNARY, *ARITHMETIC, *RESHAPING, *NO_OPS, "Pow", "Max", "Expand"),
    *("Slice", "Split", "Concat", "Gather", "Pad", "Softmax", "LpNormalization"),
)
_SHUFFLES = ([0, 2, 1, 3, 4], [0, 1, 4, 2, 5, 3])
"""Of channels, and of pixels."""
_THERE_AND_BACK = [[0, 2, 3, 1], [0, 3, 1, 2]]
AROUND_PRODUCTS = ([[0, 2, 3, 1], [0, 2, 1, 3], [0, 3, 1, 2]], [[2, 0, 3, 1], [2, 0, 1, 3], [1, 3, 0, 2]])
"""Without a batch and with one: from two feature maps to a MatMul's operands, and from its result to a feature map."""


class Fusions:
    _graph: Graph
    _node: Node

    @cached_property
    def fused(self) -> str:
        """What the node is part of: `layer-norm`, `rms-norm`, `l2-norm`, `space-to-depth`, `gelu`, or nothing."""
        graph, layer = self._graph, [self._node]
        if self._node.kind == "Slice":
            return "space-to-depth" if _takes_quarters(graph, self._node) else ""
        if self._node.kind == "Erf":
            return "gelu" if gelu_around(graph, self._node) else ""
        for _ in range(_LONGEST_NORM):
            for name, parts in (norm_ending_in(graph, node) for node in layer if node.kind == "Div"):
                if any(part.output == self._node.output for part in parts):
                    return name
            layer = [*{reader: None for node in layer for reader in graph.consumers[node.output]}]
        return ""

    @property
    def transposed(self) -> bool:
        """The input no longer has the order of axes that a Conv gave it, as with a transformer's tokens."""
        return any(node.kind == "Transpose" for node in self._reach(self._makers, _ON_TOKENS))

    @property
    def absorbed(self) -> bool:
        """A Transpose that moves nothing, is a shuffle, is undone, or serves the layers of a transformer."""
        shape = self._graph.shape(self._node.input(0)) or ()
        perm = self._node.attrs.get("perm", list(range(len(shape)))[::-1])
        if not perm:
            return False
        moved = [axis for axis in perm if shape[axis : axis + 1] != (1,)]
        if moved == sorted(moved) or perm in _SHUFFLES:
            return True
        near = [*self._reach(self._makers), *self._reach(self._takers)]
        is_undone = any(sorted([perm, node.attrs.get("perm", [])]) == _THERE_AND_BACK for node in near)
        is_bound = any(node.kind in ("Softmax", "LpNormalization") for node in near)
        return any(node.kind in _ON_TOKENS for node in near) or (is_undone and not is_bound)

    @property
    def on_planes(self) -> bool:
        """A MatMul of two feature maps [N, K, 1, length], each behind the Transpose that undoes a compiler's own."""
        makers = (self._graph.made_by(name, "Transpose") for name in self._node.inputs)
        return [each and each.attrs.get("perm") for each in makers] in [each[:2] for each in AROUND_PRODUCTS]

    @property
    def rejoins(self) -> bool:
        """A Concat of nothing but Slices of one tensor, as in a roll."""
        slices = [self._graph.made_by(name, "Slice") for name in self._node.inputs]
        return all(slices) and len({each.input(0) for each in slices if each}) == 1

    def _makers(self, node: Node) -> list[Node]:
        return [self._graph.producers[name] for name in node.inputs if name in self._graph.producers]

    def _takers(self, node: Node) -> list[Node]:
        return [reader for name in node.outputs if name for reader in self._graph.consumers[name]]

    def _reach(self, step: Callable[[Node], list[Node]], past: tuple[str, ...] = ()) -> Iterator[Node]:
        """In one direction, up to the first layers that care about the order of axes."""
        queue = step(self._node)
        seen = set(queue)
        for node in queue:
            yield node
            if node.kind in _IN_ANY_LAYOUT or node.kind in past:
                new = [each for each in dict.fromkeys(step(node)) if each not in seen]
                queue += new
                seen.update(new)


def norm_ending_in(graph: Graph, div: Node) -> tuple[str, list[Node]]:
    """The normalization that ends in a Div, and its nodes."""
    x, divisor = div.inputs
    for ops in (("Expand", "Clip", "ReduceL2"), ("ReduceL2",)):
        if (path := _path(graph, divisor, ops)) and path[-1].input(0) == x:
            if len(parameters(graph, path[-1]).get("axes", ())) != 1:
                return "", []
            return "l2-norm", [div, *path]
    for square in ("Pow", "Mul"):
        if (path := _path(graph, divisor, ("Sqrt", "Add", "ReduceMean", square))) and path[-1].input(0) == x:
            centring = graph.made_by(x, "Sub")
            if centring and (mean := graph.made_by(centring.input(1), "ReduceMean")):
                return "layer-norm", [div, *path, centring, mean]
            return "rms-norm", [div, *path]
    return "", []


def _path(graph: Graph, name: str, ops: tuple[str, ...]) -> list[Node]:
    """Back from a tensor through just these ops."""
    path = []
    for op in ops:
        if not (node := graph.made_by(name, op)):
            return []
        path.append(node)
        name = next((each for each in node.inputs if not graph.is_constant(each)), "")
    return path


def gelu_around(graph: Graph, erf: Node) -> tuple[str, str] | None:
    """The source and the result of `x * (1 + erf(x / sqrt(2))) / 2`, with the half anywhere."""
    source, factor = _unscaled(graph, graph.producers.get(erf.inputs[0]))
    add = graph.sole_consumer(erf.output)
    if not isclose(factor, sqrt(0.5), rel_tol=_AS_STORED) or not add or add.kind != "Add" or _scalar(graph, add) != 1:
        return None
    result, factor, is_gated = add.output, 1.0, False
    while not (is_gated and factor == 0.5):
        if not (node := graph.sole_consumer(result)):
            return None
        scaled, gain = _unscaled(graph, node)
        if not scaled:
            other = next((name for name in node.inputs if name != result), "")
            scaled, gain = (source, 1.0) if other == source else _unscaled(graph, graph.producers.get(other))
            if is_gated or node.kind != "Mul" or scaled != source:
                return None
            is_gated = True
        result, factor = node.output, factor * gain
    return source, result


def _unscaled(graph: Graph, node: Node | None) -> tuple[str, float]:
    """What the node multiplies by a number, and that number. No name if it does anything else."""
    if node and (number := _scalar(graph, node)):
        if node.kind == "Mul":
            return next((name for name in node.inputs if not graph.is_constant(name)), ""), number
        if node.kind == "Div" and not graph.is_constant(node.inputs[0]):
            return node.inputs[0], 1 / number
    return "", 0.0


def _scalar(graph: Graph, node: Node) -> float | None:
    values = (graph.value(name) for name in node.inputs if name and node.kind in ARITHMETIC)
    return next((float(each.item()) for each in values if each is not None and each.size == 1), None)


def _takes_quarters(graph: Graph, node: Node) -> bool:
    """With channels first, only if one Slice steps along both axes; with channels last, also if two do."""
    joins: list[Node] = []
    for reader in graph.consumers[node.output]:
        joins += graph.consumers[reader.output] if reader.kind == "Slice" else [reader]
    if not joins or not all(each.kind == "Concat" and len(each.inputs) == 4 for each in joins):
        return False
    given, axis = parameters(graph, node), joins[0].attrs["axis"] % 4
    axes = {each % 4 for each in given.get("axes", ())}
    return set(given.get("steps", ())) == {2} and ((axis, axes) == (1, {2, 3}) or (axis == 3 and axes <= {1, 2}))
