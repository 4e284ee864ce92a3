"""Other forms for an InstanceNormalization or a Softmax that is too large for a target."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.parameters import required_value, softmax_axes
from prepfold.passes.driver import Draft, Rewrite

_PARTS = (2, 3, 4, 6, 8, 16)


class LargeNorms(Rewrite):
    ops = ("InstanceNormalization", "Softmax")

    def is_called_for(self, graph: Graph, node: Node) -> bool:
        """Both forms cost more than the op, so they are only for a model that would not build."""
        verdict = self.job.target.judge(graph, node)
        return bool(verdict and verdict.status == "unsupported") and not graph.is_constant(node.output)

    def drafts(self, graph: Graph, node: Node) -> Iterator[Draft]:
        if node.op == "Softmax":
            yield from (partial(_in_parts, node=node, parts=parts) for parts in _PARTS)
        elif graph.made_by(node.inputs[0], "Conv") and len(graph.shape(node.output) or ()) == 4:
            # This keeps the variance out of int8. Behind other ops, a compiler may move Transposes past the Slices.
            yield partial(_by_blocks, node=node, lanes=self.job.target.lanes)
        else:
            yield partial(_by_pools, node=node)


def _in_parts(b: Builder, node: Node, parts: int) -> str:
    x, shape = node.inputs[0], b.shape(node.inputs[0])
    axis = softmax_axes(b.base, node, len(shape)).start
    if axis < 2 or not isinstance(rows := shape[1], int):
        raise Refusal("its axis 1 is dynamic, or does not hold rows that are normalized one by one")
    step = -(-rows // parts)
    results = [b.copy(node, b.slice(x, {1: range(start, min(start + step, rows))})) for start in range(0, rows, step)]
    b.bind(b.concat(results, axis=1), node.output)
    return f"split into {len(results)}, of up to {step} rows each"


def _by_blocks(b: Builder, node: Node, lanes: int) -> str:
    scale, bias = (required_value(b.graph, name) for name in node.inputs[1:])
    blocks = [range(start, min(start + lanes, scale.size)) for start in range(0, scale.size, lanes)]
    parts = [b.copy(node, b.slice(node.inputs[0], {1: each}), scale[each], bias[each]) for each in blocks]
    b.bind(b.concat(parts, axis=1), node.output)
    return f"split into {len(parts)}, of up to {lanes} channels each"


def _by_pools(b: Builder, node: Node) -> str:
    """Compilers would know it again if it were spelt with ReduceMean."""
    x, (scale, bias) = node.inputs[0], (required_value(b.graph, name) for name in node.inputs[1:])
    if b.dtype(x) != np.float32:
        raise Refusal("only float32 has both a pool and room for the squares")
    shape = (1, -1, *[1] * (len(b.shape(x)) - 2))
    deviation = b.op("Sub", x, b.op("GlobalAveragePool", x))
    variance = b.op("GlobalAveragePool", b.op("Mul", deviation, deviation))
    spread = b.op("Sqrt", b.op("Add", variance, b.like(x, node.attrs.get("epsilon", 1e-5))))
    scaled = b.op("Mul", deviation, b.op("Div", scale.reshape(shape), spread))
    b.bind(b.op("Add", scaled, bias.reshape(shape)), node.output)
    return "became two GlobalAveragePools and arithmetic"
