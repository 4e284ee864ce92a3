"""What could go to the host: all that lies behind a model's last heavy layers, or behind a doomed node."""

from collections.abc import Collection
from functools import cached_property

from prepfold.graph import Graph, Node
from prepfold.graph.ops import LAYERS, RECURRENT, RESHAPING
from prepfold.graph.shapes import unfused
from prepfold.targets.cost import elements

_HEAVY = (*LAYERS, "QLinearConv", "QLinearMatMul", *RECURRENT)
_MOST_SETTINGS = 16
"""An input with no more values is no picture, whatever its rank."""


class End:
    def __init__(self, graph: Graph, doomed: Collection[Node] = ()) -> None:
        """`doomed` are nodes that no body may hold."""
        self.graph, self.doomed = graph, doomed
        behind, needed, nodes = set[str](), set[str](), []
        for node in graph.body.nodes:
            if node in doomed or not behind.isdisjoint(node.reads):
                behind.update(filter(None, node.outputs))
        for node in reversed(graph.body.nodes):
            if (is_heavy(graph, node) and node.output not in behind) or not needed.isdisjoint(node.outputs):
                needed.update(node.reads)
            elif not graph.is_constant(node.output):
                nodes.append(node)
        self.nodes = dict.fromkeys(reversed(nodes))
        self._variable = {*graph.inputs, *(name for node in graph.body.nodes for name in node.outputs)}

    def sources(self, node: Node) -> list[str]:
        """What it reads that is neither a constant nor its subgraphs' own."""
        return [n for n in dict.fromkeys(node.reads) if n in self._variable and not self.graph.is_constant(n)]

    def is_native(self, name: str) -> bool:
        """Whether it is a feature map as the NPU holds it, which a runtime hands over without a layer on the CPU."""
        return len(self.graph.shape(name) or ()) == 4 and name not in self._reordered

    @cached_property
    def _reordered(self) -> set[str]:
        found: set[str] = set()
        for node in self.nodes:
            if node.kind in RESHAPING or not found.isdisjoint(node.inputs):
                found.update(node.outputs)
        return found


def is_heavy(graph: Graph, node: Node) -> bool:
    """Any layer with weights, but for one that only takes the expectation of a Softmax, as in DFL."""
    if node.blocks:
        return any(is_heavy(graph, inner) for block in node.blocks.values() for inner in block.nodes)
    layer = unfused(node)
    if layer.op not in _HEAVY or not any(map(graph.is_constant, node.inputs)) or graph.is_constant(node.output):
        return False
    weights = graph.value(node.input(1))
    is_one_vector = weights is not None and weights.size == max(weights.shape, default=1)
    return not (is_one_vector and _follows_softmax(graph, node.inputs[0]))


def is_side_input(graph: Graph, name: str) -> bool:
    """One that only decoding needs, such as the frame's size, which the host can hand to the tail itself."""
    is_small = len(graph.shape(name) or ()) < 3 or elements(graph, name) <= _MOST_SETTINGS
    return name in graph.inputs and len(graph.inputs) > 1 and is_small


def _follows_softmax(graph: Graph, name: str) -> bool:
    while node := graph.made_by(name, *RESHAPING):
        name = node.inputs[0]
    quotient = graph.made_by(name, "Div")  # Old exporters spell a Softmax out.
    return bool(graph.made_by(name, "Softmax") or (quotient and graph.made_by(quotient.inputs[0], "Exp")))
