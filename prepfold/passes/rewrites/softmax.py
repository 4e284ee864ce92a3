"""Softmax for a chip that has neither Exp nor Div: it is the square of `exp(x / 2)`, normalized to length 1."""

from collections.abc import Iterator
from functools import partial
from math import prod

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.parameters import softmax_axes
from prepfold.passes.rewrites.conditions import require_finite
from prepfold.passes.rewrites.cure import Cure, Form, dims, shaped, squarest
from prepfold.passes.rewrites.reductions import around, largest_channel
from prepfold.targets.verdicts import Price

_FOLLOWED_BY = ("Log", "Div", "Reciprocal", "Pow")
"""They would magnify the rounding of a tiny probability."""


class Softmax(Cure):
    ops = ("Softmax",)

    def is_worthwhile(self, node: Node, before: Price, after: Price) -> bool:
        """Dozens of layers are not worth half a cure."""
        return after.legal and super().is_worthwhile(node, before, after)

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        x = node.inputs[0]
        require_finite(graph, x)
        if graph.dtype(x) != np.float32 or any(each.kind in _FOLLOWED_BY for each in graph.consumers[node.output]):
            raise Refusal("its smallest results would not be precise enough")
        shape = dims(graph, x)
        axes = softmax_axes(graph, node, len(shape))
        before, count, after = around(shape, axes)
        if after == 1 and before > 1 and (len(shape), axes) != (4, range(1, 2)):
            if prod(shape[:-3]) > 1:
                raise Refusal("over a batch, the Transposes that it needs would not cancel")
            yield partial(_along_rows, x=x, view=[1, before // shape[axes.start - 1], shape[axes.start - 1], count])
        else:
            view = shape if len(shape) == 4 and axes == range(1, 2) else [before, count, *squarest(after)]
            yield lambda b: shaped(b, _along_channels(b, shaped(b, x, view)), shape)


def _along_rows(b: Builder, x: str, view: list[int]) -> str:
    """In the layout in which compilers keep an attention's scores, so that the Transposes cancel against their own."""
    perm = [1, 3, 0, 2] if view[1] > 1 else [0, 3, 1, 2]
    y = _along_channels(b, b.transpose(shaped(b, x, view), perm))
    return shaped(b, b.transpose(y, np.argsort(perm).tolist()), dims(b.graph, x))


def _along_channels(b: Builder, x: str) -> str:
    """Below 0, Elu is `exp - 1`."""
    below = b.op("Mul", b.op("Sub", x, largest_channel(b, x, dims(b.graph, x)[1])), b.like(x, 0.5))
    root = b.op("LpNormalization", b.op("Add", b.op("Elu", below), b.like(x, 1)), axis=1, p=2)
    return b.op("Mul", root, root)
