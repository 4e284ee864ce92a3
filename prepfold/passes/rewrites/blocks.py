"""DepthToSpace of any block and mode, and a ConvTranspose of any stride. `focus` has SpaceToDepth."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Graph, Node
from prepfold.passes.rewrites.conditions import require_finite
from prepfold.passes.rewrites.cure import Cure, Form, dims
from prepfold.passes.rewrites.picking import pick_channels
from prepfold.resize.lowerings.common import check_size, conv

_ROUNDING_SINCE = 11


class Blocks(Cure):
    ops = ("DepthToSpace", "ConvTranspose")

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        require_finite(graph, node.inputs[0])
        if len(shape := dims(graph, node.inputs[0])) != 4:
            raise Refusal("it is not two-dimensional")
        if node.op == "ConvTranspose":
            yield partial(_with_gaps_filled, node=node)
            return
        block, x = node.attrs["blocksize"], node.inputs[0]
        # For each output channel and each place in a block: the input channel.
        channels = np.arange(shape[1])
        is_channel_first = node.attrs.get("mode", "DCR") == "CRD"
        sources = channels.reshape(-1, block, block)
        if not is_channel_first:
            sources = channels.reshape(block, block, -1).transpose(2, 0, 1)
        yield partial(_by_conv_transpose, x=x, sources=sources)
        yield partial(_axis_by_axis, x=x, sources=sources)
        for first in (each for each in range(2, block + 1) if block % each == 0):
            if first < block or is_channel_first:
                yield partial(_in_steps, x=x, sources=sources, first=first)


def _one_hot(b: Builder, x: str, sources: Array) -> Array:
    """`[inputs, outputs, rows, columns]`."""
    check_size(sources.size**2)
    return b.like(x, np.equal.outer(np.arange(sources.size), sources))


def _by_conv_transpose(b: Builder, x: str, sources: Array) -> str:
    return conv(b, x, _one_hot(b, x, sources), "ConvTranspose", strides=list(sources.shape[1:]))


def _in_steps(b: Builder, x: str, sources: Array, first: int) -> str:
    """The channels in the order that plain DepthToSpaces of smaller blocks want."""
    count, second = len(sources), sources.shape[1] // first
    order = sources.reshape(count, first, second, first, second).transpose(1, 3, 2, 4, 0).ravel()
    x = pick_channels(b, x, order)
    for block in (first, second):
        if block > 1:
            x = b.op("DepthToSpace", x, blocksize=block)
    return x


def _axis_by_axis(b: Builder, x: str, sources: Array) -> str:
    """Repeat each pixel, keep each channel only at its own place in the block, and add the places up."""
    count, block, _ = sources.shape
    by_rows, by_columns = sources.transpose(0, 2, 1).reshape(-1, block), np.arange(count * block).reshape(-1, block)
    for axis, groups in ((2, by_rows), (3, by_columns)):
        check_size(groups.size * len(groups))
        places, length = np.argsort(groups.ravel()) % block, dims(b.graph, x)[axis] * block
        mask = np.expand_dims(np.equal.outer(places, np.arange(length) % block), (0, 5 - axis))
        spread = b.op("Mul", _repeated(b, x, [block if each == axis else 1 for each in (2, 3)]), b.like(x, mask))
        x = conv(b, spread, b.like(x, np.eye(groups.size)[groups].sum(axis=1)[..., None, None]))
    return x


def _repeated(b: Builder, x: str, factors: list[int]) -> str:
    if b.graph.opset < _ROUNDING_SINCE:
        raise Refusal("Resize states no rounding before opset 11")
    settings = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    sizes = [*dims(b.graph, x)[:2], *np.multiply(dims(b.graph, x)[2:], factors)]
    nothing = np.zeros(0, np.float32) if b.graph.opset < 13 else ""
    return b.op("Resize", x, nothing, nothing, np.array(sizes, np.int64), **settings)


def _with_gaps_filled(b: Builder, node: Node) -> str:
    """By its definition: zeros between the pixels, and then a Conv with the kernel turned round."""
    x, weights, group = node.inputs[0], b.graph.value(node.inputs[1]), node.attrs.get("group", 1)
    if weights is None or "output_shape" in node.attrs or node.attrs.get("auto_pad", "NOTSET") != "NOTSET":
        raise Refusal("its weights or its padding are not stated")
    strides, dilations = (node.attrs.get(key, [1, 1]) for key in ("strides", "dilations"))
    if strides != [1, 1]:
        x = _repeated(b, x, strides)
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
