"""Following some values of a tail's result back to the chip's outputs, for many rows at once."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Graph, Node, is_static
from prepfold.graph.ir import tensor_type
from prepfold.graph.ops import NO_OPS, PICKING, SCATTERS, VIEWS
from prepfold.graph.parameters import parameters, required_value, softmax_axes
from prepfold.graph.runtime import session_for
from prepfold.runners.formulas import Operation, Read, Term, Terms

ADD, SUBTRACT, MULTIPLY = (Operation(f"{{0}} {sign} {{1}}") for sign in "+-*")
SIGMOID = Operation("1 / (1 + expf(-{0}))")
_DIVIDE, _EXP = Operation("{0} / {1}", (1,)), Operation("expf({0})")
_GREATER, _LESSER = Operation("{0} > {1} ? {0} : {1}"), Operation("{0} < {1} ? {0} : {1}")
_CHOICE = Operation("{0} >= {1} ? {2} : {3}", (0, 1))
_UNARY = {
    "Sigmoid": SIGMOID,
    "Exp": _EXP,
    "Log": Operation("logf({0})"),
    "Sqrt": Operation("sqrtf({0})"),
    "Tanh": Operation("tanhf({0})"),
    "Softplus": Operation("{0} > 20 ? {0} : log1pf(expf({0}))"),
    "Relu": Operation("{0} > 0 ? {0} : 0"),
    "Neg": Operation("-{0}"),
    "Abs": Operation("fabsf({0})", (0,)),
    "Reciprocal": Operation("1 / {0}", (0,)),
}
_JOINING = {
    **dict.fromkeys(("Add", "Sum", "ReduceSum", "ReduceMean"), ADD),
    **dict.fromkeys(("Max", "ReduceMax"), _GREATER),
    **dict.fromkeys(("Min", "ReduceMin"), _LESSER),
    "Sub": SUBTRACT,
    "Mul": MULTIPLY,
    "Div": _DIVIDE,
    "Pow": Operation("powf({0}, {1})", (0, 1)),
}
_MOVING = (*PICKING, *SCATTERS, "Transpose", "Concat", "GatherElements")


class Source(NamedTuple):
    """A tensor that the library can read, by channel and pixel."""

    number: int
    channels: int
    inner: int
    """The values from one channel to the next."""
    pixels: int


class UnlikeRows(Exception):
    """The rows are not computed alike. Those of one label may be."""

    def __init__(self, labels: Array) -> None:
        self.labels = labels


def split(at: Array, length: int, inner: int) -> tuple[Array, Array]:
    """Positions in a tensor, as those along one axis and those among all the other axes."""
    return at // inner % length, at // (inner * length) * inner + at % inner


def member(places: Array, length: int, inner: int, number: int) -> Array:
    """The reverse of `split`."""
    return np.asarray((places // inner * length + number) * inner + places % inner)


@dataclass
class Tracer:
    """For one group of rows. `at` is always a tensor's flat position for each of those."""

    graph: Graph
    sources: Mapping[str, Source]
    terms: Terms
    moves: dict[Node, Mapping[str, Array]]
    """Shared between tracers."""
    pixels: Array | None = None
    """Each row's own, in every source."""
    _known: dict[tuple[object, bytes], Sequence[Term]] = field(default_factory=dict)

    def term(self, name: str, at: Array) -> Term:
        if name in self.sources:
            return self._read(self.sources[name], at)
        if (value := self.graph.value(name)) is not None:
            return self.terms.constant(value.ravel()[at])
        if (key := (name, _digest(at))) not in self._known:
            self._known[key] = [self._computed(self.graph.producers[name], name, at)]
        return self._known[key][0]

    def softmax(self, logits: Sequence[Term]) -> list[Term]:
        step, greatest = self.terms.step, self.terms.joined(_GREATER, logits)
        powers = [step(_EXP, step(SUBTRACT, each, greatest)) for each in logits]
        share = step(_DIVIDE, 1.0, self.terms.joined(ADD, powers))
        return [step(MULTIPLY, each, share) for each in powers]

    def _read(self, source: Source, at: Array) -> Term:
        channels, pixels = split(at, source.channels, source.inner)
        read = Read(source.number, _alike(channels))
        if source.pixels > 1:
            if self.pixels is not None and not np.array_equal(self.pixels, pixels):
                raise Refusal("a row reads several pixels")
            self.pixels = pixels
        return read

    def _computed(self, node: Node, name: str, at: Array) -> Term:
        kind, step = node.kind, self.terms.step
        if kind in (*VIEWS, *NO_OPS) or (kind == "Cast" and self.graph.is_float(name)):
            return self.term(node.inputs[0], at)
        if kind in _MOVING:
            return self._moved(node, name, at)
        if not self.graph.is_float(node.input(0)):
            raise Refusal(f"its {kind} is on integers")
        if kind in _UNARY:
            return step(_UNARY[kind], self.term(node.inputs[0], at))
        if kind == "Clip":
            given, value = parameters(self.graph, node), self.term(node.inputs[0], at)
            value = step(_GREATER, value, float(given.get("min", -np.inf)))
            return step(_LESSER, value, float(given.get("max", np.inf)))
        if kind == "Softmax":
            length, inner = self._along(node, softmax_axes(self.graph, node, len(self._shape(name))))
            numbers, places = split(at, length, inner)
            if (key := (node, _digest(places))) not in self._known:
                self._known[key] = self.softmax(self._members(node, places, length, inner))
            return self._known[key][_alike(numbers)]
        if kind in ("Conv", "MatMul"):
            return self._weighted(node, at)
        if kind == "ArgMax" or (kind in _JOINING and kind.startswith("Reduce")):
            return self._reduced(node, at)
        if kind in _JOINING:
            return self.terms.joined(_JOINING[kind], [self._operand(each, name, at) for each in node.inputs])
        raise Refusal(f"its {kind} may mix rows")

    def _operand(self, operand: str, result: str, at: Array) -> Term:
        shape = self._shape(operand) or (1,)
        coordinates = np.unravel_index(at, self._shape(result) or (1,))[-len(shape) :]
        return self.term(operand, np.ravel_multi_index(coordinates, shape, mode="clip"))  # Clipping broadcasts.

    def _moved(self, node: Node, name: str, at: Array) -> Term:
        """The node itself, run on the numbers of its values, shows where each comes from."""
        data = list(dict.fromkeys(node.inputs if node.kind == "Concat" else node.inputs[:1]))
        if node.kind in SCATTERS:
            if node.attrs.get("reduction", "none") != "none":
                raise Refusal("its Scatter adds up")
            data.append(node.inputs[2])
        starts = np.cumsum([0, *(prod(self._shape(each)) for each in data)])
        if node not in self.moves:
            feeds = {each: required_value(self.graph, each) for each in node.inputs if each and each not in data}
            for position, each in enumerate(data):
                feeds[each] = np.arange(starts[position], starts[position + 1]).reshape(self._shape(each))
            types = {each: tensor_type(values.dtype, values.shape) for each, values in feeds.items()}
            self.moves[node] = session_for(node, types, self.graph, threads=1).run(feeds)
        origins = self.moves[node][name].ravel()[at]
        position = _alike(starts.searchsorted(origins, "right") - 1)
        return self.term(data[position], origins - starts[position])

    def _weighted(self, node: Node, at: Array) -> Term:
        weights, shape = required_value(self.graph, node.inputs[1]), self._shape(node.inputs[0])
        if node.kind == "MatMul" and weights.ndim <= 2:
            matrix, inner = weights.reshape(len(weights), -1).T, 1
        elif node.kind == "Conv" and weights[0].size == weights.shape[1] == shape[1] and _keeps_pixels(node):
            matrix, inner = weights.reshape(len(weights), -1), prod(shape[2:])
        else:
            raise Refusal(f"its {node.kind} may mix rows")
        numbers, places = split(at, len(matrix), inner)
        pairs = zip(self._members(node, places, matrix.shape[1], inner), matrix[_alike(numbers)], strict=True)
        terms = [self.terms.step(MULTIPLY, value, float(weight)) for value, weight in pairs]
        if node.input(2):
            terms.append(self.term(node.inputs[2], numbers))
        return self.terms.joined(ADD, terms)

    def _reduced(self, node: Node, at: Array) -> Term:
        given, rank = parameters(self.graph, node), len(self._shape(node.inputs[0]))
        axes = [given.get("axis", 0)] if node.kind == "ArgMax" else given.get("axes")
        if not axes or len(axes) > 1 or given.get("select_last_index"):
            raise Refusal(f"its {node.kind} may mix rows")
        members = self._members(node, at, *self._along(node, [axes[0] % rank]))
        if node.kind == "ArgMax":
            return self._place_of_greatest(members, 0)
        total = self.terms.joined(_JOINING[node.kind], members)
        return self.terms.step(_DIVIDE, total, float(len(members))) if node.kind == "ReduceMean" else total

    def _place_of_greatest(self, terms: Sequence[Term], first: int) -> Term:
        if (half := len(terms) // 2) == 0:
            return float(first)
        greatest = map(partial(self.terms.joined, _GREATER), (terms[:half], terms[half:]))
        places = self._place_of_greatest(terms[:half], first), self._place_of_greatest(terms[half:], first + half)
        return self.terms.step(_CHOICE, *greatest, *places)

    def _along(self, node: Node, axes: Sequence[int]) -> tuple[int, int]:
        shape = self._shape(node.inputs[0])
        return prod(shape[axis] for axis in axes), prod(shape[axes[-1] + 1 :])

    def _members(self, node: Node, places: Array, length: int, inner: int) -> list[Term]:
        return [self.term(node.inputs[0], member(places, length, inner, number)) for number in range(length)]

    def _shape(self, name: str) -> tuple[int, ...]:
        if (shape := self.graph.shape(name)) is None or not is_static(shape):
            raise Refusal("a shape depends on the data")
        return tuple(map(int, shape))


def _keeps_pixels(conv: Node) -> bool:
    return set(conv.attrs.get("strides", [1])) == {1} and not any(conv.attrs.get("pads", ()))


def _alike(labels: Array) -> int:
    if (labels != labels[0]).any():
        raise UnlikeRows(labels)
    return int(labels[0])


def _digest(at: Array) -> bytes:
    return hashlib.sha256(at.tobytes()).digest()
