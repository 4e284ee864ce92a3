"""DepthToSpace of any block and mode. `focus` has SpaceToDepth."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Graph, Node
from prepfold.passes.rewrites.conditions import require_finite
from prepfold.passes.rewrites.cure import Cure, Form, dims, repeated
from prepfold.passes.rewrites.picking import pick_channels
from prepfold.resize.lowerings.common import check_size, conv


class Blocks(Cure):
    ops = ("DepthToSpace",)

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        require_finite(graph, node.inputs[0])
        if len(shape := dims(graph, node.inputs[0])) != 4:
            raise Refusal("it is not two-dimensional")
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
        spread = b.op("Mul", repeated(b, x, [block if each == axis else 1 for each in (2, 3)]), b.like(x, mask))
        x = conv(b, spread, b.like(x, np.eye(groups.size)[groups].sum(axis=1)[..., None, None]))
    return x
