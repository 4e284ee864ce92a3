"""Roots and quotients for a chip that has neither, from `1 / sqrt(v)`.

Relus that bend at every power of two give that to 2%, and two of Newton's steps to a millionth. Those that bend below
the values at hand give exactly 0, so they cost int8 nothing. It holds for any `v` up to 2**64.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import floor, log2, prod

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Graph, Node
from prepfold.graph.parameters import parameters
from prepfold.passes.rewrites.conditions import is_not_negative, require_finite, rounded_by
from prepfold.passes.rewrites.cure import Cure, Form, dims, shaped, squarest
from prepfold.passes.rewrites.moves import Mover
from prepfold.resize.lowerings.common import conv

_LAST_OCTAVE, _LEAST = 66, 2.0**-46
"""A root of less than the least is off by 1e-7 at most."""
_CENTRING = 0.978
"""Chords lie up to 4.5% above the curve."""
_NEW_LAYERS_AT = 2.0 ** np.array([-33, -20, -7, 6])
"""A converter may lose those of a layer's channels whose weights are under a millionth of the largest."""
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
            yield lambda b: b.op("Mul", x, self._reciprocal(b, node, node.inputs[1]))
        elif power == -1:
            yield partial(self._reciprocal, node=node, name=x)
        elif power == -0.5:
            yield lambda b: self._inverse_root(b, x, _least(graph, x))
        elif power == 0.5 and is_not_negative(graph, x):
            yield lambda b: b.op("Mul", x, self._inverse_root(b, x, _LEAST))

    def _reciprocal(self, b: Builder, node: Node, name: str) -> str:
        """Of what lies before the divisor, where that only repeats it or takes its root."""
        graph = b.base
        is_repeated = node.op == "Div" and graph.shape(node.inputs[0]) == graph.shape(node.output)
        if is_repeated and graph.sole_consumer(name) and (expand := graph.made_by(name, "Expand")):
            b.bypassed.append(expand)
            name = expand.inputs[0]
        if graph.sole_consumer(name) and (sqrt := graph.made_by(name, "Sqrt")):
            b.bypassed.append(sqrt)
            return self._inverse_root(b, sqrt.inputs[0], _least(graph, sqrt.inputs[0]))
        root = self._inverse_root(b, name, _least(graph, name))
        return b.op("Mul", root, root)

    def _inverse_root(self, b: Builder, name: str, least: float) -> str:
        """The bends take an axis of length 1: the channels of a feature map, or else those of tokens."""
        require_finite(b.base, name)
        shape = dims(b.graph, name)
        if len(shape) == 4 and shape[1] == 1:
            return _iterated(b, name, least, _on_channels)
        if len(shape) > 2 and shape[-1] == 1 and shape[2:] != [1, 1] and prod(shape) > 1:
            return _iterated(b, name, least, _on_tokens)
        if len(shape) != 4 or not self.job.target.channels_first:
            return shaped(b, _iterated(b, shaped(b, name, [1, 1, *squarest(prod(shape))]), least, _on_channels), shape)
        mover, places = Mover(b, self.job.target.lanes), np.arange(prod(shape))
        root = _iterated(b, mover.arranged(name, places.reshape(1, 1, 1, -1)), least, _on_channels)
        return mover.arranged(root, places.reshape(shape))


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


def _iterated(b: Builder, v: str, least: float, linear: Callable[[Builder, str, Array, Array], str]) -> str:
    bends = 2.0 ** np.arange(floor(log2(least)), _LAST_OCTAVE + 1)
    heights = _CENTRING / np.sqrt(bends)
    changes = np.diff(np.diff(heights) / np.diff(bends), append=0)
    layers = np.split(np.arange(len(changes)), np.searchsorted(bends[1:], _NEW_LAYERS_AT, "right"))
    ramps = [b.op("Relu", linear(b, v, -changes[at, None], changes[at] * bends[at + 1])) for at in layers if len(at)]
    axis = 1 if linear is _on_channels else len(b.shape(v)) - 1
    root = linear(b, b.concat(ramps, axis), np.ones((1, len(changes))), heights[-1:])
    for _ in range(_NEWTON_STEPS):
        near_one = b.op("Mul", b.op("Mul", v, root), root)
        root = b.op("Mul", root, linear(b, near_one, np.array([[-0.5]]), np.array([1.5])))
    return root


def _on_channels(b: Builder, x: str, weights: Array, bias: Array) -> str:
    if weights.size == 1:  # A compiler was seen to crash on such a Conv in front of a Mul.
        return b.op("Add", b.op("Mul", x, b.like(x, weights.item())), b.like(x, bias.item()))
    return conv(b, x, b.like(x, weights[..., None, None]), bias=b.like(x, bias))


def _on_tokens(b: Builder, x: str, weights: Array, bias: Array) -> str:
    return b.op("Add", b.op("MatMul", x, b.like(x, weights.T)), b.like(x, bias))
