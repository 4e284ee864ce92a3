"""A Conv or pool takes another stride, and a Gather sees to it that the windows stay the same."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node, is_static
from prepfold.graph.ops import WINDOWED
from prepfold.graph.parameters import kernel_shape, window_pads
from prepfold.passes.driver import Draft, Rewrite


class Restride(Rewrite):
    ops = WINDOWED

    def is_called_for(self, graph: Graph, node: Node) -> bool:
        if not (strides := node.attrs.get("strides")) or graph.is_constant(node.output):
            return False
        return not self._takes(graph, node, strides) and self._takes(graph, node, [1] * len(strides))

    def drafts(self, graph: Graph, node: Node) -> Iterator[Draft]:
        axes = _axes(graph, node)

        def first_taken(position: int, strides: range | list[int]) -> int:
            others = [1] * len(axes)
            taken = (s for s in strides if self._takes(graph, node, [*others[:position], s, *others[position + 1 :]]))
            return next(taken, axes[position].stride)

        divisors = [[s for s in range(each.stride, 0, -1) if each.stride % s == 0] for each in axes]
        shorter = [first_taken(position, each) for position, each in enumerate(divisors)]
        yield partial(_pick_results, node=node, axes=axes, strides=shorter)
        apart = [each.stride for each in axes]
        for position, each in enumerate(axes):
            if each.stride != shorter[position]:
                apart[position] = first_taken(position, range(each.kernel, 2 * each.kernel))
        yield partial(_pick_windows, node=node, axes=axes, strides=apart)

    def _takes(self, graph: Graph, node: Node, strides: list[int]) -> bool:
        verdict = self.job.target.judge(graph, replace(node, attrs={**node.attrs, "strides": strides}))
        return not verdict or verdict.status not in ("wrong", "unsupported")


class _StridedAxis(NamedTuple):
    windows: int
    kernel: int
    stride: int
    dilation: int


def _axes(graph: Graph, node: Node) -> list[_StridedAxis]:
    kernel = kernel_shape(graph, node)
    windows = (graph.shape(node.output) or ())[2:]
    if not (kernel and windows and is_static((*kernel, *windows))):
        raise Refusal("its size is dynamic; pin it with --input-shape")
    if node.attrs.get("ceil_mode") or len(node.outputs) > 1:
        raise Refusal("with ceil_mode or indices, a pool's result depends on its stride")
    if node.op != "Conv" and node.attrs.get("auto_pad", "").startswith("SAME"):
        raise Refusal("runtimes disagree on a pool's SAME padding at long strides")
    dilations = node.attrs.get("dilations", [1] * len(kernel))
    return [
        _StridedAxis(*map(int, each)) for each in zip(windows, kernel, node.attrs["strides"], dilations, strict=True)
    ]


def _pick_results(b: Builder, node: Node, axes: list[_StridedAxis], strides: list[int]) -> str:
    """A stride that divides the old one computes the same windows, and some between them."""
    pads = window_pads(b.base, node, tuple(each.kernel for each in axes))
    y = b.copy(node, strides=strides, pads=pads, auto_pad=None)
    for position, (each, stride) in enumerate(zip(axes, strides, strict=True)):
        if stride != each.stride:
            y = b.op("Gather", y, np.arange(each.windows, dtype=np.int64) * (each.stride // stride), axis=2 + position)
    b.bind(y, node.output)
    return f"became a stride of {'x'.join(map(str, strides))}, with a Gather behind it"


def _pick_windows(b: Builder, node: Node, axes: list[_StridedAxis], strides: list[int]) -> str:
    """Laid side by side, the windows can be any distance apart."""
    x, pads = node.inputs[0], window_pads(b.base, node, tuple(each.kernel for each in axes))
    if any(pads):
        if node.op != "Conv":
            raise Refusal("a pool's padding is not a plain value")
        x = b.op("Pad", x, pads=[0, 0, *pads[: len(axes)], 0, 0, *pads[len(axes) :]])
    dilations = [each.dilation for each in axes]
    for position, (each, stride) in enumerate(zip(axes, strides, strict=True)):
        if stride != each.stride:
            window, tap = np.divmod(np.arange((each.windows - 1) * stride + each.kernel, dtype=np.int64), stride)
            taps = np.minimum(tap, each.kernel - 1)  # The gap between two windows is never read.
            x = b.op("Gather", x, window * each.stride + taps * each.dilation, axis=2 + position)
            dilations[position] = 1
    stated = dilations if "dilations" in node.attrs else None
    b.bind(b.copy(node, x, strides=strides, dilations=stated, pads=[0] * len(pads), auto_pad=None), node.output)
    return f"became a stride of {'x'.join(map(str, strides))}, with a Gather in front"
