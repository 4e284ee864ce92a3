"""A ConvTranspose of any stride and padding, as a plainer one or as a Conv."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Graph, Node
from prepfold.graph.parameters import required_value
from prepfold.passes.rewrites.conditions import require_finite
from prepfold.passes.rewrites.cure import Cure, Form, dims, repeated
from prepfold.resize.lowerings.common import conv

_CRD_SINCE = 11


class Deconvolutions(Cure):
    ops = ("ConvTranspose",)

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        require_finite(graph, node.inputs[0])
        if len(dims(graph, node.inputs[0])) != 4:
            raise Refusal("it is not two-dimensional")
        attrs, weights = node.attrs, graph.value(node.inputs[1])
        if weights is None or "output_shape" in attrs or attrs.get("auto_pad", "NOTSET") != "NOTSET":
            raise Refusal("its weights or its padding are not stated")
        yield partial(_with_gaps_filled, node=node, weights=weights)
        if set(attrs.get("dilations", [1])) != {1}:
            return
        pads = np.array(attrs.get("pads", [0] * 4))
        before, after = pads[:2], pads[2:] - attrs.get("output_padding", 0)
        most = np.maximum(before, after)
        # A further zero at an end of the kernel makes one more output to drop there.
        weights = np.pad(weights, [(0, 0), (0, 0), *zip(most - before, most - after, strict=True)])
        if (before != after).any() or any(attrs.get("output_padding", ())):
            yield partial(_evenly_padded, node=node, weights=weights, pads=most.tolist())
        rows, columns = attrs.get("strides", [1, 1])
        if rows == columns > 1 and graph.opset >= _CRD_SINCE:
            yield partial(_by_phases, node=node, weights=weights, pads=most.tolist(), stride=rows)


def _with_gaps_filled(b: Builder, node: Node, weights: Array) -> str:
    """By its definition: zeros between the pixels, and then a Conv with the kernel turned round."""
    x, group = node.inputs[0], node.attrs.get("group", 1)
    strides, dilations = (node.attrs.get(key, [1, 1]) for key in ("strides", "dilations"))
    if strides != [1, 1]:
        x = repeated(b, x, strides)
        rows, columns = (
            np.arange(length) % stride == 0 for length, stride in zip(dims(b.graph, x)[2:], strides, strict=True)
        )
        x = b.op("Mul", x, b.like(x, np.outer(rows, columns)[None, None]))
    reach = (np.array(weights.shape[2:]) - 1) * dilations
    before = reach - node.attrs.get("pads", [0] * 4)[:2]
    after = dims(b.graph, node.output)[2:] + reach - before - dims(b.graph, x)[2:]
    if min(*before, *after) < 0:
        lengths = dims(b.graph, x)[2:]
        x = b.slice(x, {2 + i: range(max(-before[i], 0), lengths[i] + min(after[i], 0)) for i in (0, 1)})
    turned = weights.reshape(group, -1, *weights.shape[1:]).swapaxes(1, 2)[..., ::-1, ::-1]
    kernel, pads = turned.reshape(-1, *turned.shape[2:]), [max(int(each), 0) for each in (*before, *after)]
    settings = {"kernel_shape": list(kernel.shape[2:]), "strides": [1, 1], "dilations": dilations, "group": group}
    return b.op("Conv", x, kernel, *node.inputs[2:], pads=pads, **settings)


def _evenly_padded(b: Builder, node: Node, weights: Array, pads: list[int]) -> str:
    settings = {"kernel_shape": list(weights.shape[2:]), "pads": pads * 2, "output_padding": None, "auto_pad": None}
    return b.copy(node, node.inputs[0], weights, *node.inputs[2:], **settings)


def _by_phases(b: Builder, node: Node, weights: Array, pads: list[int], stride: int) -> str:
    """Each place within a block of outputs sees every stride-th tap, which is a Conv of its own."""
    group, (inputs, outputs) = node.attrs.get("group", 1), weights.shape[:2]
    weights = np.pad(weights, [(0, 0), (0, 0), *((0, -length % stride) for length in weights.shape[2:])])
    rows, columns = (length // stride for length in weights.shape[2:])
    phases = weights.reshape(group, inputs // group, outputs, rows, stride, columns, stride)
    kernel = phases.transpose(0, 2, 4, 6, 1, 3, 5)[..., ::-1, ::-1].reshape(-1, inputs // group, rows, columns)
    bias = required_value(b.graph, node.inputs[2]).repeat(stride**2) if node.input(2) else None
    y = conv(b, node.inputs[0], kernel, bias=bias, group=group, pads=[rows - 1, columns - 1] * 2)
    y = b.op("DepthToSpace", y, blocksize=stride, mode="CRD")
    sizes = zip((2, 3), pads, dims(b.graph, node.output)[2:], strict=True)
    return b.slice(y, {axis: range(start, start + size) for axis, start, size in sizes if size != b.shape(y)[axis]})
