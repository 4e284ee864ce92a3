"""A Transpose as others that the NPU takes: of rank 4, in two steps, or in pieces."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import permutations
from math import prod

from prepfold.graph import Builder, Graph, Node
from prepfold.passes.rewrites.cure import Cure, Form, dims, shaped, squarest

_RANK = 4
_PIECES = (2, 4, 8, 16)


class SplitTranspose(Cure):
    ops = ("Transpose",)

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        x, result = node.inputs[0], dims(graph, node.output)
        shape = dims(graph, x)
        perm = node.attrs.get("perm", list(range(len(shape)))[::-1])
        lengths, order = _simplified(shape, perm)
        if len(order) <= 1:
            yield lambda b: shaped(b, x, result)
            return
        for view, moves in _views(lengths, order):
            yield partial(_moved, x=x, steps=[(view, moves)], result=result)
        yield partial(_moved, x=x, steps=list(_one_axis_at_a_time(lengths, order)), result=result)
        if len(shape) == _RANK:
            for first in (list(each) for each in permutations(range(_RANK)) if not each[0] and list(each) != perm):
                between = [shape[axis] for axis in first]
                steps = [(shape, first), (between, [first.index(axis) for axis in perm])]
                if first != sorted(first):
                    yield partial(_moved, x=x, steps=steps, result=result)
            for axis, count in ((a, n) for a in range(_RANK) for n in _PIECES if shape[a] >= 2 * n):
                yield partial(_in_pieces, x=x, perm=perm, axis=axis, count=count)


def _simplified(shape: Sequence[int], perm: Sequence[int]) -> tuple[list[int], list[int]]:
    """Without axes of length 1, and with those merged that stay neighbours."""
    kept, runs = [axis for axis, length in enumerate(shape) if length > 1], list[list[int]]()
    for axis in (each for each in perm if each in kept):
        if runs and kept.index(axis) == kept.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    stored = sorted(runs)
    return [prod(shape[axis] for axis in run) for run in stored], [stored.index(run) for run in runs]


def _views(lengths: list[int], order: list[int]) -> Iterator[tuple[list[int], list[int]]]:
    """The same move on feature maps of several shapes, since chips limit each axis."""
    if len(order) <= _RANK:
        yield of_rank_4(lengths), perm_of_rank_4(order)
    if len(order) != 2:
        return
    for axis, split in ((0, [2, 0, 1]), (1, [1, 2, 0])):  # Two axes can only have swapped places.
        yield of_rank_4([*lengths[:axis], *squarest(lengths[axis]), *lengths[axis + 1 :]]), perm_of_rank_4(split)


def _one_axis_at_a_time(lengths: list[int], order: list[int]) -> Iterator[tuple[list[int], list[int]]]:
    """Each axis in turn hops to its place, which takes four axes whatever the rank."""
    now = list(range(len(order)))
    for place, axis in enumerate(order):
        if (at := now.index(axis)) > place:
            groups = (now[:place], now[place:at], [axis], now[at + 1 :])
            yield [prod(lengths[each] for each in group) for group in groups], [0, 2, 1, 3]
            now.insert(place, now.pop(at))


def _moved(b: Builder, x: str, steps: Sequence[tuple[list[int], list[int]]], result: list[int]) -> str:
    for view, perm in steps:
        x = b.transpose(shaped(b, x, view), perm)
    return shaped(b, x, result)


def _in_pieces(b: Builder, x: str, perm: list[int], axis: int, count: int) -> str:
    length = dims(b.graph, x)[axis]
    step = -(-length // count)
    pieces = [b.slice(x, {axis: range(start, min(start + step, length))}) for start in range(0, length, step)]
    return b.concat([b.transpose(each, perm) for each in pieces], perm.index(axis))


def of_rank_4(lengths: Sequence[int]) -> list[int]:
    return [1] * (_RANK - len(lengths)) + list(lengths)


def perm_of_rank_4(perm: Sequence[int]) -> list[int]:
    missing = max(_RANK - len(perm), 0)
    return [*range(missing), *(axis + missing for axis in perm)]
