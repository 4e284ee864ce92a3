"""What a compiler does before it quantizes: it folds the gains and biases behind a Conv into its weights."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Graph, Node
from prepfold.graph.build import apply_edits
from prepfold.graph.ops import ARITHMETIC
from prepfold.quantization.grids import has_weights


def with_gains_folded(graph: Graph) -> Graph:
    """No BatchNormalization is left either."""
    edits, folded = {}, set[Node]()
    for node in graph.body.nodes:
        b = Builder(graph, node.output)
        if node.kind == "Conv" and has_weights(graph, node):
            folded.update(_fold(b, node))
        elif node.kind == "BatchNormalization" and node not in folded:
            with suppress(Refusal):
                b.bind(as_layer(b, node), node.output)
        if b.nodes:
            edits[node] = b
    return apply_edits(graph, edits) if edits else graph


def as_layer(b: Builder, norm: Node) -> str:
    """A BatchNormalization as a depthwise Conv, or as a Gemm if it has no pixels."""
    x = norm.input(0)
    if (affine := _affine(b.graph, norm, x)) is None:
        raise Refusal("its statistics or its channels are not constant")
    (gain, bias), rank = (b.like(x, each) for each in affine), len(b.shape(x))
    if rank == 2:
        return b.op("Gemm", x, np.diag(gain), bias)
    return b.op("Conv", x, gain.reshape(-1, *[1] * (rank - 1)), bias, group=len(gain), kernel_shape=[1] * (rank - 2))


def _fold(b: Builder, conv: Node) -> list[Node]:
    graph, result, followers = b.base, conv.output, []
    weights = np.asarray(graph.value(conv.inputs[1]))
    bias = graph.value(conv.inputs[2]) if conv.input(2) else np.zeros(len(weights))
    while bias is not None and (node := graph.sole_consumer(result)) and (affine := _affine(graph, node, result)):
        weights, bias = weights * affine[0].reshape(-1, *[1] * (weights.ndim - 1)), bias * affine[0] + affine[1]
        result = node.output
        followers.append(node)
    if followers and bias is not None:
        operands = (b.operand(b.like(conv.inputs[1], each)) for each in (weights, bias))
        b.add(replace(conv, inputs=(conv.inputs[0], *operands), outputs=(result,)))
        b.superseded += followers
    return followers


def _affine(graph: Graph, node: Node, x: str) -> tuple[Array, Array] | None:
    """The gain and the bias of each channel, if that is all that the node does to `x`."""
    shape, values = graph.shape(x) or (), [graph.value(name) for name in node.inputs if name != x]
    constants = [each.astype(np.float64) for each in values if each is not None]
    if len(constants) != len(node.inputs) - 1 or len(shape) < 2 or not isinstance(shape[1], int):
        return None
    if node.kind == "BatchNormalization" and node.input(0) == x and not graph.uses_later_outputs(node):
        scale, bias, mean, variance = constants
        gain = scale / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
        return gain, bias - mean * gain
    if node.kind not in ARITHMETIC or graph.shape(node.output) != shape:
        return None
    constant = constants[0].reshape((1,) * (len(shape) - constants[0].ndim) + constants[0].shape)
    if constant.size != constant.shape[1] or (node.kind in ("Sub", "Div") and node.input(0) != x):
        return None
    each, ones = np.broadcast_to(constant.ravel(), shape[1]), np.ones(shape[1])
    if node.kind == "Div":
        return (1 / each, 0 * ones) if each.all() else None
    return {"Add": (ones, each), "Sub": (ones, -each), "Mul": (each, 0 * ones)}[node.kind]
