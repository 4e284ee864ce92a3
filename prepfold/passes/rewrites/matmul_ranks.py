"""Other forms of a MatMul with weights: of the input's rank, as a plain matrix, or as the second operand."""

from math import prod

from prepfold.errors import Refusal
from prepfold.graph import Builder, Node
from prepfold.passes.driver import Rewrite


class MatMulRanks(Rewrite):
    ops = ("MatMul",)

    def draft(self, b: Builder, node: Node) -> str:
        weights, rank = b.graph.value(node.inputs[1]), len(b.shape(node.inputs[0]))
        if weights is not None and 2 <= weights.ndim < rank:
            b.bind(b.copy(node, node.inputs[0], weights[(None,) * (rank - weights.ndim)]), node.output)
            return "its weights got the rank of its input"
        if weights is not None and 2 < weights.ndim == rank and prod(weights.shape[:-2]) == 1:
            b.bind(b.copy(node, node.inputs[0], weights.reshape(weights.shape[-2:])), node.output)
            return "its weights became a plain matrix"
        first, rank = b.graph.value(node.inputs[0]), len(b.shape(node.inputs[1]))
        if weights is None and first is not None and first.ndim == 2 <= rank:
            swap = [*range(rank - 2), rank - 1, rank - 2]
            product = b.copy(node, b.op("Transpose", node.inputs[1], perm=swap), first.T)
            b.bind(b.op("Transpose", product, perm=swap), node.output)
            return "its weights became the second operand, between Transposes"
        raise Refusal("it has no weights whose rank could change")
