"""CumSum as a Conv of ones."""

from collections.abc import Iterator
from functools import partial
from math import prod

import numpy as np

from prepfold.graph import Builder, Graph, Node
from prepfold.graph.parameters import required_value
from prepfold.passes.rewrites.conditions import require_finite
from prepfold.passes.rewrites.cure import Cure, Form, dims, shaped
from prepfold.resize.lowerings.common import check_size, conv


class RunningSums(Cure):
    ops = ("CumSum",)

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        require_finite(graph, node.inputs[0])
        shape = dims(graph, node.inputs[0])
        axis = int(required_value(graph, node.inputs[1], "its axis is computed at run time").item()) % len(shape)
        before, length, after = prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])
        if len(shape) == 4 and axis == 1:
            yield partial(_by_triangle, node=node, view=shape)
        elif len(shape) == 4 and axis:
            yield partial(_by_window, node=node, view=shape, axis=axis)
        elif after == 1 and axis:
            yield partial(_by_window, node=node, view=[1, before // shape[axis - 1], shape[axis - 1], length], axis=3)
        else:
            yield partial(_by_window, node=node, view=[1, before, length, after], axis=2)


def _by_window(b: Builder, node: Node, view: list[int], axis: int) -> str:
    """It is as long as the axis, which is padded on one side."""
    x, length, taps = node.inputs[0], view[axis], np.ones(view[axis])
    is_reversed, pads = node.attrs.get("reverse", 0), [0] * 4
    taps[0 if is_reversed else -1] = not node.attrs.get("exclusive")
    pads[axis - 2 + 2 * is_reversed] = length - 1
    check_size(view[1] * length)
    kernel = np.tile(taps.reshape([length, 1] if axis == 2 else [1, length]), (view[1], 1, 1, 1))
    return shaped(b, conv(b, shaped(b, x, view), b.like(x, kernel), group=view[1], pads=pads), dims(b.graph, x))


def _by_triangle(b: Builder, node: Node, view: list[int]) -> str:
    x = node.inputs[0]
    check_size(view[1] ** 2)
    triangle = np.tri(view[1], k=-node.attrs.get("exclusive", 0))
    kernel = triangle.T if node.attrs.get("reverse") else triangle
    return shaped(b, conv(b, shaped(b, x, view), b.like(x, kernel[..., None, None])), dims(b.graph, x))
