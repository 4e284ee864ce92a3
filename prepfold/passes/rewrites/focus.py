"""A Focus stem or a SpaceToDepth is one strided Conv, which takes in the next Conv too where that is cheaper."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.build import END
from prepfold.graph.parameters import required_value, slice_bounds, window_pads
from prepfold.passes.driver import Draft, Rewrite
from prepfold.passes.rewrites.conditions import require_finite
from prepfold.targets.verdicts import ILLEGAL, Price

Corner = tuple[int, int]


class FuseFocus(Rewrite):
    ops = ("Concat", "SpaceToDepth")

    def is_called_for(self, graph: Graph, node: Node) -> bool:
        stem = _stem(graph, node)
        verdicts = (self.job.target.judge(graph, each) for each in (*stem.slices, node)) if stem else ()
        return any(each and each.status in (*ILLEGAL, "undocumented") for each in verdicts)

    def drafts(self, graph: Graph, node: Node) -> Iterator[Draft]:
        if (conv := graph.sole_consumer(node.output)) and _absorbs(graph, conv):
            yield partial(_draft, node=node, conv=conv)
        yield partial(_draft, node=node, conv=None)

    def is_worthwhile(self, node: Node, before: Price, after: Price) -> bool:
        return after.legal


class _Stem(NamedTuple):
    image: str
    block: int
    corners: list[Corner]
    """Of each group of channels, within a block."""
    slices: list[Node]


def _draft(b: Builder, node: Node, conv: Node | None) -> str:
    stem = _stem(b.base, node)
    assert stem
    if b.dtype(stem.image) == np.float64:
        raise Refusal("runtimes have no Conv for float64")
    if conv is None:  # The next Conv reads every channel anyway; this one would weigh most by 0.
        require_finite(b.base, stem.image)
    b.bypassed += stem.slices
    y = _as_conv(b, stem.image, stem.block, stem.corners, conv)
    if conv:
        b.supersede(conv, y)
        return f"became part of {conv.label}"
    b.bind(y, node.output)
    return "became a Conv"


def _stem(graph: Graph, node: Node) -> _Stem | None:
    shape = graph.shape(node.output)
    if not shape or len(shape) != 4 or not isinstance(shape[1], int) or not graph.is_float(node.output):
        return None
    if node.op == "SpaceToDepth":
        if node.attrs.get("mode", "DCR") != "DCR":
            return None
        block = node.attrs["blocksize"]
        return _Stem(node.inputs[0], block, [divmod(index, block) for index in range(block * block)], [])
    try:
        found = [_sliced(graph, name) for name in node.inputs]
    except Refusal:
        return None
    [(x, (block, other)), *rest] = {(source, steps) for source, _, steps, _ in found}
    corners = [corner for _, corner, _, _ in found]
    whole_blocks = block == other > 1 and sorted(corners) == [divmod(i, block) for i in range(block * block)]
    if rest or node.attrs["axis"] % 4 != 1 or not whole_blocks:
        return None
    return _Stem(x, block, corners, [*{each: None for *_, slices in found for each in slices}])


def _sliced(graph: Graph, name: str) -> tuple[str, Corner, tuple[int, int], list[Node]]:
    """Follow Slices of the form `[start::step]` back to their source."""
    starts, steps, nodes = [0, 0], [1, 1], []
    while 1 in steps and (node := graph.made_by(name, "Slice")):
        name = node.inputs[0]
        shape = graph.shape(name) or ("?",) * 4
        for axis, start, end, step in slice_bounds(graph, node):
            length, index = shape[axis], axis % 4 - 2
            if end < (length if isinstance(length, int) else END) or start < 0 or step < 1:
                raise Refusal("it does not run to the end")
            if index >= 0:
                starts[index], steps[index] = start + step * starts[index], step * steps[index]
            elif (start, step) != (0, 1):
                raise Refusal("it slices the batch or the channels")
        nodes.append(node)
    return name, (starts[0], starts[1]), (steps[0], steps[1]), nodes


def _absorbs(graph: Graph, conv: Node) -> bool:
    plain = conv.kind == "Conv" and conv.attrs.get("group", 1) == 1 and set(conv.attrs.get("dilations", [1])) == {1}
    return plain and all(graph.value(name) is not None for name in conv.inputs[1:] if name)


def _as_conv(b: Builder, x: str, block: int, corners: list[Corner], conv: Node | None) -> str:
    channels = int(b.shape(x)[1])
    if conv:
        old = required_value(b.graph, conv.inputs[1])
    else:
        old = np.eye(channels * block * block)[..., None, None]
    kernel = np.zeros((len(old), channels, block * old.shape[2], block * old.shape[3]), b.dtype(x))
    for group, (top, left) in enumerate(corners):
        kernel[:, :, top::block, left::block] = old[:, group * channels : (group + 1) * channels]
    if conv is None:
        return b.op("Conv", x, kernel, kernel_shape=[block, block], strides=[block, block])
    pads = [block * amount for amount in window_pads(b.base, conv, old.shape[2:])]
    strides = [block * stride for stride in conv.attrs.get("strides", [1, 1])]
    return b.copy(conv, x, kernel, kernel_shape=list(kernel.shape[2:]), strides=strides, pads=pads, auto_pad=None)
