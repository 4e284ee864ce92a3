"""One normalization as another that a chip has, or spelt out. `decompose` spells out LayerNorm and GroupNorm."""

from collections.abc import Iterator
from functools import partial
from math import prod

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.ops import NORMS
from prepfold.graph.parameters import required_value
from prepfold.passes.rewrites.cure import Cure, Form, dims, shaped, squarest
from prepfold.passes.rewrites.decompose import standardized
from prepfold.passes.rewrites.moves import WIDEST_ROW

LAYER_NORM_SINCE = 17


class Norms(Cure):
    ops = (*NORMS, "LpNormalization")

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        if node.op == "LpNormalization":
            yield partial(_by_length, node=node)
            return
        if node.op == "LayerNormalization" and not {"axis", "epsilon"} <= node.attrs.keys():
            yield lambda b: b.copy(node, **{"axis": -1, "epsilon": 1e-5, **node.attrs})
        if node.op == "InstanceNormalization":
            yield partial(_spelt_out, node=node)
        if node.op != "InstanceNormalization" or len(dims(graph, node.inputs[0])) != 4:
            yield partial(self._as_instances, node=node, as_planes=True)
        if node.op != "InstanceNormalization" or len(dims(graph, node.inputs[0])) != 3:
            yield partial(self._as_instances, node=node, as_planes=False)
        if node.op != "LayerNormalization" and graph.opset >= LAYER_NORM_SINCE:
            yield partial(_as_layers, node=node)

    def _as_instances(self, b: Builder, node: Node, as_planes: bool) -> str:
        (count, size), x = _groups(b.graph, node), node.inputs[0]
        lengths = squarest(size) if as_planes else [size]
        planes, ones = shaped(b, x, [1, count, *lengths]), b.like(x, np.ones(count))
        y = b.op("InstanceNormalization", planes, ones, 0 * ones, epsilon=node.attrs.get("epsilon", 1e-5))
        if node.op == "LayerNormalization" and not self.job.target.price(b.graph, b.nodes[-1:]).legal:
            raise Refusal("the target has no InstanceNormalization either")
        return _weighted(b, node, shaped(b, y, dims(b.graph, x)))


def _spelt_out(b: Builder, node: Node) -> str:
    """A row that is too long for an NPU's registers is folded into a map."""
    x, epsilon = node.inputs[0], node.attrs.get("epsilon", 1e-5)
    *others, length = b.shape(x)
    if len(others) != 2 or not isinstance(length, int) or length <= WIDEST_ROW:
        return _weighted(b, node, standardized(b, x, 2, epsilon))
    shape = dims(b.graph, x)
    planes = shaped(b, x, [*shape[:2], *squarest(length)])
    return _weighted(b, node, shaped(b, standardized(b, planes, 2, epsilon), shape))


def _groups(graph: Graph, node: Node) -> tuple[int, int]:
    """How many sets of values are standardized, and the size of each. They always lie one after another."""
    shape = dims(graph, node.inputs[0])
    if node.op == "LayerNormalization":
        count = prod(shape[: node.attrs.get("axis", -1)])
    else:
        count = shape[0] * node.attrs.get("num_groups", shape[1])
    return count, prod(shape) // count


def _as_layers(b: Builder, node: Node) -> str:
    (count, size), x = _groups(b.graph, node), node.inputs[0]
    rows, ones = shaped(b, x, [1, count, size]), b.like(x, np.ones(size))
    y = b.op("LayerNormalization", rows, ones, 0 * ones, axis=-1, epsilon=node.attrs.get("epsilon", 1e-5))
    return _weighted(b, node, shaped(b, y, dims(b.graph, x)))


def _weighted(b: Builder, node: Node, y: str) -> str:
    for op, name, neutral in (("Mul", node.input(1), 1), ("Add", node.input(2), 0)):
        if name and ((value := required_value(b.graph, name)) != neutral).any():
            shape = b.shape(node.inputs[0])
            if node.op != "LayerNormalization":  # GroupNormalization of opset 18 has one weight for each group.
                repeats = shape[1] // value.size if isinstance(shape[1], int) else 1
                value = value.repeat(repeats).reshape(1, -1, *[1] * (len(shape) - 2))
            y = b.op(op, y, value)
    return y


def _by_length(b: Builder, node: Node) -> str:
    """A vector of zeros stays one."""
    x = node.inputs[0]
    axes = [node.attrs.get("axis", -1) % len(b.shape(x))]
    length = b.op(f"ReduceL{node.attrs.get('p', 2)}", x, axes=axes, keepdims=1)
    return b.op("Div", x, b.op("Clip", length, min=float(np.finfo(b.dtype(x)).tiny)))
