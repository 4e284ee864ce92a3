"""A gain between a Softmax and its MatMul, for a converter that takes every Softmax to span 0..1.

Probabilities over hundreds of values then round to 0. The gain's result is calibrated like any other tensor.
"""

from collections.abc import Iterator

from prepfold.graph import Builder, Graph, Node
from prepfold.passes.rewrites.cure import Cure, Form


class AttentionGain(Cure):
    ops = ("MatMul",)

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        weights, values = node.inputs

        def form(b: Builder) -> str:
            return b.copy(node, b.op("Mul", weights, b.like(weights, 2)), b.op("Mul", values, b.like(values, 0.5)))

        if graph.made_by(weights, "Softmax"):
            yield form
