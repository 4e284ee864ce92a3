"""Roots and quotients for a chip that has neither, from `1 / sqrt(v)`.

A layer of Relus with a bend at every power of two gives that to 2%, and two of Newton's steps to a millionth. Relus
that lie beyond the values at hand give exactly 0, so they cost int8 nothing. It holds for any `v` up to 2**64.
"""

from collections.abc import Iterator
from functools import partial
from math import floor, log2, prod

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Graph, Node
from prepfold.graph.parameters import parameters
from prepfold.passes.rewrites.conditions import is_not_negative, require_finite, rounded_by
from prepfold.passes.rewrites.cure import Cure, Form, dims, shaped, squarest
from prepfold.resize.lowerings.common import conv

_LAST_BEND, _LEAST = 66, 2.0**-48
"""A root of less than the least is off by 6e-8 at most."""
_NEWTON_STEPS = 2


class Roots(Cure):
    ops = ("Sqrt", "Div", "Reciprocal", "Pow")

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        if graph.dtype(node.output) != np.float32 or rounded_by(graph, node.output):
            raise Refusal("an iteration would not be precise enough")
        x, power = node.inputs[0], {"Sqrt": 0.5, "Reciprocal": -1}.get(node.op)
        if node.op == "Pow" and (value := graph.value(node.inputs[1])) is not None and value.size == 1:
            power = value.item()
        if node.op == "Div":
            yield lambda b: b.op("Mul", x, _reciprocal(b, node.inputs[1]))
        elif power == 0.5:
            yield partial(_root, v=x)
        elif power == -0.5:
            yield lambda b: _inverse_root(b, x, _least(b.base, x))
        elif power == -1:
            yield partial(_reciprocal, name=x)


def _root(b: Builder, v: str) -> str:
    if not is_not_negative(b.base, v):
        raise Refusal("its input might be negative")
    return b.op("Mul", v, _inverse_root(b, v, _LEAST))


def _reciprocal(b: Builder, name: str) -> str:
    """Of less than the whole divisor where that is only a root, or only repeated."""
    while (maker := b.base.made_by(name, "Expand", "Sqrt")) and b.base.sole_consumer(name):
        if maker.kind == "Expand" and b.base.shape(name) != b.base.shape(b.base.consumers[name][0].inputs[0]):
            break
        b.bypassed.append(maker)
        name = maker.inputs[0]
        if maker.kind == "Sqrt":
            return _inverse_root(b, name, _least(b.base, name))
    root = _inverse_root(b, name, _least(b.base, name))
    return b.op("Mul", root, root)


def _least(graph: Graph, name: str) -> float:
    """A bound above 0, as an epsilon gives."""
    least, maker = 0.0, graph.made_by(name, "Add", "Max", "Clip")
    if maker and maker.kind == "Clip":
        given = parameters(graph, maker)
        least = min(given.get("min", 0), given.get("max", np.inf))
    elif maker and len(maker.inputs) == 2:
        other, constant = sorted(maker.inputs, key=graph.is_constant)
        if (value := graph.value(constant)) is not None and (maker.kind == "Max" or is_not_negative(graph, other)):
            least = float(value.min())
    if not least >= _LEAST:
        raise Refusal("nothing keeps its divisor above 0")
    return least


def _inverse_root(b: Builder, name: str, least: float) -> str:
    require_finite(b.base, name)
    shape = dims(b.graph, name)
    as_tokens = len(shape) > 2 and shape[-1] == 1 and not (len(shape) == 4 and 1 in (shape[1], prod(shape[2:])))
    v = name if as_tokens or (len(shape) == 4 and shape[1] == 1) else shaped(b, name, [1, 1, *squarest(prod(shape))])

    def linear(x: str, weights: Array, bias: Array) -> str:
        if as_tokens:
            return b.op("Add", b.op("MatMul", x, b.like(x, weights.T)), b.like(x, bias))
        return conv(b, x, b.like(x, weights[..., None, None]), bias=b.like(x, bias))

    bends = 2.0 ** np.arange(floor(log2(least)), _LAST_BEND + 1)
    slopes = np.append(np.diff(0.978 / np.sqrt(bends)) / np.diff(bends), 0)
    changes = np.diff(slopes)
    ramps = b.op("Relu", linear(v, -changes[:, None], changes * bends[1:]))
    root = linear(ramps, np.ones((1, len(changes))), 0.978 / np.sqrt(bends[-1:]))
    for _ in range(_NEWTON_STEPS):
        near_one = b.op("Mul", b.op("Mul", v, root), root)
        root = b.op("Mul", root, linear(near_one, np.array([[-0.5]]), np.array([1.5])))
    return shaped(b, root, shape)
