"""Reductions as pools and Convs."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.ops import GLOBAL_POOLS, MAGNITUDES, PLAIN_REDUCTIONS
from prepfold.graph.parameters import parameters
from prepfold.passes.rewrites.conditions import require_finite
from prepfold.passes.rewrites.cure import Cure, Form, dims, negated, shaped, squarest
from prepfold.resize.lowerings.common import conv
from prepfold.sampling.matrices import consecutive_runs

_Reduce = Callable[[Builder, str, list[int], range, str], str]


class Reductions(Cure):
    ops = (*PLAIN_REDUCTIONS, *MAGNITUDES, *GLOBAL_POOLS)

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        x, op, axes = node.inputs[0], GLOBAL_POOLS.get(node.op, node.op), _axes(graph, node)
        if op not in ("ReduceSum", "ReduceMean", "ReduceMax"):
            yield partial(_through_another, node=node, axes=axes)
            return
        if op == "ReduceMax":
            require_finite(graph, x)
        shape, result = dims(graph, x), dims(graph, node.output)
        yield partial(_run_by_run, node=node, axes=axes, op=op, reduce=_by_pool)
        if op == "ReduceMax":
            yield partial(_run_by_run, node=node, axes=axes, op=op, reduce=partial(_by_pool, in_place=False))
            yield partial(_run_by_run, node=node, axes=axes, op=op, reduce=_by_halving)
        else:
            yield partial(_run_by_run, node=node, axes=axes, op=op, reduce=_by_channels)
            yield lambda b: shaped(b, _by_depthwise(b, x, shape, axes, op), result)


def _axes(graph: Graph, node: Node) -> list[int]:
    rank, given = len(graph.shape(node.inputs[0]) or ()), parameters(graph, node)
    if not rank or (not given.get("axes") and given.get("noop_with_empty_axes")):
        raise Refusal("it has no axis that is known to be reduced")
    if node.op in GLOBAL_POOLS:
        return list(range(2, rank))
    return sorted({axis % rank for axis in given.get("axes") or range(rank)})


def _through_another(b: Builder, node: Node, axes: list[int]) -> str:
    x, settings = node.inputs[0], {"axes": axes, "keepdims": node.attrs.get("keepdims", 1)}
    if node.op == "ReduceMin":
        return negated(b, b.op("ReduceMax", negated(b, x), **settings))
    if node.op == "ReduceL1":
        return b.op("ReduceSum", b.op("Abs", x), **settings)
    if b.dtype(x) == np.float16:
        raise Refusal("its squares could overflow float16")
    total = b.op("ReduceSum", b.op("Mul", x, x), **settings)
    if node.op == "ReduceL2":
        return b.op("Sqrt", total)
    return total


def _run_by_run(b: Builder, node: Node, axes: list[int], op: str, reduce: _Reduce) -> str:
    """Neighbouring axes are reduced together."""
    x, shape = node.inputs[0], dims(b.graph, node.inputs[0])
    for run in consecutive_runs(np.array(axes)):
        x, shape = reduce(b, x, shape, run, op), [1 if axis in run else length for axis, length in enumerate(shape)]
    return shaped(b, x, dims(b.graph, node.output))


def _by_pool(b: Builder, x: str, shape: list[int], run: range, op: str, in_place: bool = True) -> str:
    before, count, after = around(shape, run)
    if in_place and len(shape) == 4 and run.start >= 2:
        view, kernel = shape, [shape[axis] if axis in run else 1 for axis in (2, 3)]
    elif after == 1:
        view, kernel = [1, before, *squarest(count)], squarest(count)
    else:
        view, kernel = [1, before, count, after], [count, 1]
    pool = "MaxPool" if op == "ReduceMax" else "AveragePool"
    y = b.op(pool, shaped(b, x, view), kernel_shape=kernel, strides=[1, 1], pads=[0] * 4)
    if op == "ReduceSum":
        y = b.op("Mul", y, b.like(y, count))
    return y


def _by_channels(b: Builder, x: str, shape: list[int], run: range, op: str) -> str:
    x, count = _as_channels(b, x, shape, run)
    return conv(b, x, b.like(x, np.full((1, count, 1, 1), 1 / count if op == "ReduceMean" else 1)))


def _by_halving(b: Builder, x: str, shape: list[int], run: range, op: str) -> str:
    return largest_channel(b, *_as_channels(b, x, shape, run))


def largest_channel(b: Builder, x: str, count: int) -> str:
    """The halves of an odd count overlap, which a maximum does not mind."""
    while count > 1:
        half = -(-count // 2)
        x, count = b.op("Max", b.slice(x, {1: range(half)}), b.slice(x, {1: range(count - half, count)})), half
    return x


def _by_depthwise(b: Builder, x: str, shape: list[int], axes: list[int], op: str) -> str:
    if len(shape) != 4 or axes[0] < 2:
        raise Refusal("it does not reduce a feature map's height or width")
    kernel = [shape[axis] if axis in axes else 1 for axis in (2, 3)]
    weight = 1 / prod(kernel) if op == "ReduceMean" else 1
    return conv(b, x, b.like(x, np.full((shape[1], 1, *kernel), weight)), group=shape[1])


def _as_channels(b: Builder, x: str, shape: list[int], run: range) -> tuple[str, int]:
    before, count, after = around(shape, run)
    if len(shape) == 4 and run == range(1, 2):
        return shaped(b, x, shape), count
    if after == 1 and before > 1:
        return b.transpose(shaped(b, x, [1, *squarest(before), count]), (0, 3, 1, 2)), count
    return shaped(b, x, [before, count, *squarest(after)]), count


def around(shape: list[int], run: range) -> tuple[int, int, int]:
    return prod(shape[: run.start]), prod(shape[run.start : run.stop]), prod(shape[run.stop :])
