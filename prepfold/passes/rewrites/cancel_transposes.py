"""Reshapes and Transposes in a row that cancel, only shuffle channels, or amount to one Transpose."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Graph, Node
from prepfold.graph.ops import ARITHMETIC, RESHAPING, UNARY
from prepfold.graph.parameters import softmax_axes
from prepfold.passes.rewrites.conditions import require_finite
from prepfold.passes.rewrites.cure import Cure, Form, dims, shaped
from prepfold.passes.rewrites.picking import along_axes, pick_channels
from prepfold.passes.rewrites.split_transpose import of_rank_4, perm_of_rank_4
from prepfold.resize.lowerings.common import check_size, conv
from prepfold.targets.verdicts import Price

_RANK = 4


class CancelTransposes(Cure):
    """Looks back from a Reshape or Transpose, through all that does not care where a value lies."""

    ops = ("Transpose", "Reshape")

    def is_called_for(self, graph: Graph, node: Node) -> bool:
        moves = [each for each in _chain(graph, node) if each.kind in RESHAPING]
        is_objected = super().is_called_for
        return len(moves) > 1 and any(each.kind == "Transpose" and is_objected(graph, each) for each in moves)

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        chain = _chain(graph, node)
        for start in (at for at, each in enumerate(chain[:-1]) if each.kind in RESHAPING):
            if any(each.kind == "Transpose" for each in chain[start:]):
                yield partial(_shortcut, chain=chain[start:])

    def is_worthwhile(self, node: Node, before: Price, after: Price) -> bool:
        """What comes before may have been cured already, at a price."""
        return super().is_worthwhile(node, before, after) or (after.legal and after.score < before.score)


def _data(graph: Graph, node: Node) -> str:
    return next((name for name in node.inputs if not graph.is_constant(name)), node.inputs[0])


def _chain(graph: Graph, node: Node) -> list[Node]:
    chain = [node]
    while graph.sole_consumer(source := _data(graph, chain[0])) and (earlier := graph.producers.get(source)):
        variables = [name for name in earlier.inputs if name and graph.value(name) is None]
        keeps_shape = graph.shape(_data(graph, earlier)) == graph.shape(source)
        is_pointwise = earlier.kind in (*UNARY, *ARITHMETIC) and keeps_shape
        if len(variables) != 1 or not (is_pointwise or earlier.kind in (*RESHAPING, "Softmax")):
            break
        chain.insert(0, earlier)
    return chain


def _shortcut(b: Builder, chain: Sequence[Node]) -> str:
    """The ops in between work on the values where they first lay, and one move at most is left."""
    first = x = chain[0].inputs[0]
    shape, result = dims(b.graph, x), dims(b.graph, chain[-1].output)
    places = np.arange(prod(shape)).reshape(shape)
    for node in chain:
        if node.kind == "Transpose":
            places = places.transpose(node.attrs.get("perm"))
        elif node.kind in RESHAPING:
            places = places.reshape(dims(b.graph, node.output))
        elif node.kind == "Softmax":
            x = _softmax_in_place(b, node, x, places)
        else:
            x = b.copy(node, *(_operand_in_place(b, node, name, x, places) for name in node.inputs))
    b.bypassed += chain[:-1]
    if np.array_equal(places.ravel(), np.arange(places.size)):
        return shaped(b, x, result)
    if len(shape) == _RANK and set(picks := along_axes(places.reshape(shape), shape) or {}) == {1}:
        require_finite(b.base, first)
        require_finite(b.base, chain[-1].inputs[0])
        return shaped(b, pick_channels(b, x, picks[1]), result)
    if (kernel := _as_patches(places, shape)) is not None:
        require_finite(b.base, first)
        require_finite(b.base, chain[-1].inputs[0])
        return conv(b, x, b.like(x, kernel), strides=list(kernel.shape[2:]))
    lengths, perm = as_transpose(places.ravel())
    return shaped(b, b.transpose(shaped(b, x, of_rank_4(lengths)), perm_of_rank_4(perm)), result)


def _as_patches(places: Array, shape: list[int]) -> Array | None:
    """The kernel of a Conv, if each block of pixels only goes into the channels of one."""
    if not len(shape) == places.ndim == _RANK or shape[0] != len(places) or shape[1] >= places.shape[1]:
        return None
    block, spare = np.divmod(shape[2:], places.shape[2:])
    corners = np.arange(prod(shape)).reshape(shape)[:, :1, :: max(block[0], 1), :: max(block[1], 1)]
    if spare.any() or not np.array_equal(places, corners + places[:1, :, :1, :1]):
        return None
    check_size(places.shape[1] ** 2)
    patch = np.arange(prod(shape[1:])).reshape(shape[1:])[:, : block[0], : block[1]]
    return np.equal.outer(places[0, :, 0, 0], patch)


def _operand_in_place(b: Builder, node: Node, name: str, x: str, places: Array) -> str:
    if name == _data(b.graph, node):
        return x
    if not name or (value := b.graph.value(name)) is None or not value.ndim:
        return name
    spread = np.empty(places.size, value.dtype)
    spread[places.ravel()] = np.broadcast_to(value, places.shape).ravel()
    spread = spread.reshape(dims(b.graph, x))
    for axis in range(spread.ndim):
        first = spread.take([0], axis)
        if (spread == first).all():
            spread = first
    return b.operand(spread)


def _softmax_in_place(b: Builder, node: Node, x: str, places: Array) -> str:
    shape, axis = dims(b.graph, x), softmax_axes(b.graph, node, places.ndim).start
    rows = np.moveaxis(places, axis, -1).reshape(-1, places.shape[axis])
    every = np.arange(places.size).reshape(shape)
    for own in (each for each, length in enumerate(shape) if length == rows.shape[1]):
        is_same = np.array_equal(rows[np.argsort(rows[:, 0])], np.moveaxis(every, own, -1).reshape(rows.shape))
        if is_same and (b.graph.opset >= 13 or prod(places.shape[axis + 1 :]) == prod(shape[own + 1 :]) == 1):
            return b.copy(node, x, axis=own)
    raise Refusal("its Softmax runs along no axis of the tensor before it")


def as_transpose(places: Array) -> tuple[list[int], list[int]]:
    """The shape of fewest axes and the order for which one Transpose gives these places."""
    axes, rest = list[tuple[int, int]](), places
    while len(rest) > 1:
        step = int(rest[1] - rest[0])
        strays = np.flatnonzero(rest != step * np.arange(len(rest)))
        length = int(strays[0]) if len(strays) else len(rest)
        if length < 2 or len(rest) % length:
            break
        axes.insert(0, (step, length))
        rest = rest[::length]
    stored = sorted(axes, reverse=True)
    lengths, perm = [length for _, length in stored], [stored.index(each) for each in axes]
    if (
        prod(lengths) != len(places)
        or (np.arange(len(places)).reshape(lengths).transpose(perm).ravel() != places).any()
    ):
        raise Refusal("together they are no one Transpose")
    return lengths, perm
