"""A Softmax with too many rows for a target, in parts."""

from collections.abc import Iterator
from functools import partial

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.parameters import softmax_axes
from prepfold.passes.driver import Draft, Rewrite

_PARTS = (2, 3, 4, 6, 8, 16)


class LargeNorms(Rewrite):
    ops = ("Softmax",)

    def is_called_for(self, graph: Graph, node: Node) -> bool:
        """The parts cost more than the op, so they are only for a model that would not build."""
        verdict = self.job.target.judge(graph, node)
        return bool(verdict and verdict.status == "unsupported") and not graph.is_constant(node.output)

    def drafts(self, graph: Graph, node: Node) -> Iterator[Draft]:
        return (partial(_in_parts, node=node, parts=parts) for parts in _PARTS)


def _in_parts(b: Builder, node: Node, parts: int) -> str:
    x, shape = node.inputs[0], b.shape(node.inputs[0])
    axis = softmax_axes(b.base, node, len(shape)).start
    if axis < 2 or not isinstance(rows := shape[1], int):
        raise Refusal("its axis 1 is dynamic, or does not hold rows that are normalized one by one")
    step = -(-rows // parts)
    results = [b.copy(node, b.slice(x, {1: range(start, min(start + step, rows))})) for start in range(0, rows, step)]
    b.bind(b.concat(results, axis=1), node.output)
    return f"split into {len(results)}, of up to {step} rows each"
