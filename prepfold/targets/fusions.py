"""Traits for the layers that exporters spell out and compilers put together again."""

from collections.abc import Callable, Iterator
from functools import cached_property

from prepfold.graph import Graph, Node
from prepfold.graph.ops import ARITHMETIC, NO_OPS, RESHAPING, UNARY
from prepfold.graph.parameters import parameters

_LONGEST_NORM = 7
"""From the first mean to the division."""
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
            return "gelu" if _gates_its_source(graph, self._node) else ""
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


def _gates_its_source(graph: Graph, erf: Node) -> bool:
    """Whether 1 plus the Erf multiplies the tensor that it is a function of, with factors anywhere."""

    def unscaled(name: str) -> str:
        while (node := graph.made_by(name, "Mul", "Div")) and any(map(graph.is_constant, node.inputs)):
            name = next(each for each in node.inputs if not graph.is_constant(each))
        return name

    node = graph.sole_consumer(erf.output)
    if not node or node.kind != "Add" or not graph.made_by(erf.inputs[0], "Mul", "Div"):
        return False
    gate = node.output
    while (product := graph.sole_consumer(gate)) and product.kind == "Mul":
        if not any(map(graph.is_constant, product.inputs)):
            return unscaled(erf.inputs[0]) in map(unscaled, product.inputs)
        gate = product.output
    return False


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
