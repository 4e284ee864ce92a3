"""Savings from the Conv that follows a Resize."""

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.ops import CONVS
from prepfold.graph.parameters import window_pads
from prepfold.resize.lowerings.common import channels, check_size
from prepfold.sampling.matrices import Floats


def plain_conv_after(graph: Graph, name: str) -> Node | None:
    """The tensor's only reader, if that is a dense 2-D Conv with constant weights and stride 1."""
    conv = graph.sole_consumer(name)
    if conv is None or conv.kind != "Conv" or conv.attrs.get("group", 1) != 1:
        return None
    values = [graph.value(each) for each in conv.inputs[1:] if each]
    steps = {*conv.attrs.get("strides", [1]), *conv.attrs.get("dilations", [1])}
    if any(value is None for value in values) or len(graph.shape(name) or ()) != 4 or steps != {1}:
        return None
    return conv


def is_pointwise(graph: Graph, conv: Node) -> bool:
    """Such a Conv mixes channels only, so it commutes with any resampling that keeps flat areas flat."""
    return (graph.shape(conv.inputs[1]) or ())[2:] == (1, 1) and not any(conv.attrs.get("pads", ()))


def merge_into_last(b: Builder, conv: Node) -> str:
    """Replace the draft's last node, a convolution, by one that also does the work of `conv`."""
    last = b.nodes[-1] if b.nodes else None
    if last is None or last.op not in (*CONVS, "AveragePool"):
        raise Refusal("the plan does not end in a convolution")
    transposed = last.op == "ConvTranspose"
    inner, outer = _weights(b, last), np.asarray(b.graph.value(conv.inputs[1]), np.float64)
    pads, reach = np.array(window_pads(b.graph, conv, outer.shape[2:])), np.tile(outer.shape[2:], 2) - 1
    strides, own_pads = np.array(last.attrs["strides"]), np.array(last.attrs["pads"])
    # Padding in between is only right if nothing that the inner node could compute lies there.
    tiles = transposed or b.shape(last.inputs[0])[2:] == _tiled(b, last, inner.shape[2:])
    if (pads.any() and (own_pads.any() or not tiles)) or (pads > reach).any():
        raise Refusal("the Conv pads where the kernel would still reach")
    if transposed:
        if last.attrs["group"] == 1:
            inner = inner.swapaxes(0, 1)
        kernel = _composed(inner, outer[..., ::-1, ::-1], (1, 1))
        kernel, new_pads = kernel.swapaxes(0, 1), own_pads + reach - pads
    else:
        kernel, new_pads = _composed(inner, outer, tuple(strides)), own_pads + pads * np.tile(strides, 2)
    b.nodes.pop()
    attrs = {**last.attrs, "group": 1, "kernel_shape": list(kernel.shape[2:]), "pads": new_pads.tolist()}
    op, x = "ConvTranspose" if transposed else "Conv", last.inputs[0]
    return b.op(op, x, b.like(x, kernel), *conv.inputs[2:], **attrs)


def _weights(b: Builder, node: Node) -> Floats:
    if node.op != "AveragePool":
        return b.constants[node.inputs[1]].astype(np.float64)
    window = node.attrs["kernel_shape"]
    return np.full((channels(b, node.output), 1, *window), 1 / np.prod(window), np.float64)


def _tiled(b: Builder, conv: Node, window: tuple[int, ...]) -> tuple[int, ...] | None:
    """The input size that a Conv's windows cover exactly, if they neither overlap nor skip."""
    sizes = b.shape(conv.output)[2:]
    if list(window) != conv.attrs["strides"] or not all(isinstance(size, int) for size in sizes):
        return None
    return tuple(int(size) * length for size, length in zip(sizes, window, strict=True))


def _composed(inner: Floats, outer: Floats, spacing: tuple[int, ...]) -> Floats:
    """Weights `[outputs, inputs, H, W]`. `inner` is depthwise if it has one input channel."""
    height, width = inner.shape[2:]
    inputs = len(inner) if inner.shape[1] == 1 else inner.shape[1]
    shape = (len(outer), inputs, spacing[0] * (outer.shape[2] - 1) + height, spacing[1] * (outer.shape[3] - 1) + width)
    check_size(int(np.prod(shape)))
    kernel = np.zeros(shape)
    for i, j in np.ndindex(outer.shape[2:]):
        mix, top, left = outer[:, :, i, j], spacing[0] * i, spacing[1] * j
        if inner.shape[1] == 1:
            part = mix[..., None, None] * inner[:, 0]
        else:
            part = np.tensordot(mix, inner, axes=1)
        kernel[:, :, top : top + height, left : left + width] += part
    return kernel
