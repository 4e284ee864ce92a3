"""Ops that only pick values at fixed places: Gathers, strided Slices, and mirrored padding.

Where the places are the same along every other axis, that is a sampling like a Resize's, and its planner lowers it.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from math import prod

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Block, Builder, Graph, Node
from prepfold.graph.ir import tensor_type
from prepfold.graph.parameters import parameters, required_value
from prepfold.graph.runtime import RunError, Session
from prepfold.passes.rewrites.conditions import non_finite, require_finite
from prepfold.passes.rewrites.cure import Cure, Form, dims, shaped
from prepfold.resize.lowerings.common import check_size, conv
from prepfold.resize.planner import resampled
from prepfold.sampling.matrices import Axis, consecutive_runs

_MOST_TRACED = 2**24
"""float32 counts exactly up to here."""
_MOST_RUNS = 32


class Picking(Cure):
    ops = ("Gather", "GatherND", "GatherElements", "Slice", "Pad", "Tile")

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        if node.op == "Pad" and parameters(graph, node).get("mode", "constant") == "constant":
            raise Refusal("it pads with a constant")
        x, result = node.inputs[0], dims(graph, node.output)
        shape, places = dims(graph, x), traced(graph, node)
        if picks := along_axes(places, shape):
            yield lambda b: shaped(b, _by_runs(b, x, picks), result)
            yield lambda b: shaped(b, self._planned(b, x, picks), result)
        elif node.op != "Gather":
            yield partial(_flattened, x=x, places=places)
        else:
            raise Refusal("what it picks follows no axis")

    def _planned(self, b: Builder, x: str, picks: Mapping[int, Array]) -> str:
        shape = dims(b.graph, x)
        is_finite = not non_finite(b.base, x)
        axes = {axis: Axis.picking(shape[axis], index) for axis, index in picks.items()}
        if len(shape) == 4 and 1 in axes:
            del axes[1]
            require_finite(b.base, x)
            x = pick_channels(b, x, picks[1])
        return resampled(b, x, axes, self.job.target, is_finite)


def traced(graph: Graph, node: Node) -> Array:
    """For each value that it gives, its place in the input. onnxruntime says, so no op's rules are written twice."""
    x, shape = node.inputs[0], dims(graph, node.inputs[0])
    others = [name for name in node.inputs if name and name != x]
    constants = {name: required_value(graph, name, "its places are computed at run time") for name in others}
    if prod(shape) > _MOST_TRACED:
        raise Refusal("its input is too large to trace")
    body, types = Block((node,), (x,), (node.output,)), {x: tensor_type(np.float32, shape)}
    try:
        session = Session(Graph(body, constants, types, graph.header), threads=1)
        [places] = session.run({x: np.arange(prod(shape), dtype=np.float32).reshape(shape)}).values()
    except RunError as error:
        raise Refusal(f"onnxruntime cannot run it ({error})") from None
    return np.asarray(places, np.int64)


def along_axes(places: Array, shape: list[int]) -> dict[int, Array] | None:
    """The indices on each axis that changes, if `places` is all their combinations in order."""
    coordinates, picks, repeats = np.unravel_index(places.ravel(), shape), list[Array](), 1
    for axis in reversed(range(len(shape))):
        # An axis has run through its indices when an earlier one first moves on.
        moved = np.flatnonzero(places.ravel() // prod(shape[axis:]) != places.flat[0] // prod(shape[axis:]))
        period = int(moved[0]) if len(moved) else places.size
        stated = places.shape[axis] if places.ndim == len(shape) else period // repeats
        picks.insert(0, coordinates[axis][::repeats][: max(stated, 1)])
        repeats *= len(picks[0])
    every = np.arange(prod(shape)).reshape(shape)
    if repeats != places.size or not np.array_equal(every[np.ix_(*picks)].ravel(), places.ravel()):
        return None
    changed = {axis: each for axis, each in enumerate(picks) if not np.array_equal(each, np.arange(shape[axis]))}
    return changed or {0: picks[0]}


def pick_channels(b: Builder, x: str, index: Array) -> str:
    channels = dims(b.graph, x)[1]
    if np.array_equal(index, np.arange(channels)):
        return x
    check_size(channels * len(index))
    return conv(b, x, b.like(x, np.equal.outer(index, np.arange(channels))[..., None, None]))


def _by_runs(b: Builder, x: str, picks: Mapping[int, Array]) -> str:
    for axis, index in picks.items():
        runs, length = consecutive_runs(index), dims(b.graph, x)[axis]
        if len(runs) > _MOST_RUNS:
            raise Refusal(f"it would take {len(runs)} Slices")
        slices = {run: b.slice(x, {axis: run}) for run in dict.fromkeys(runs) if len(run) < length}
        x = b.concat([slices.get(run, x) for run in runs], axis)
    return x


def _flattened(b: Builder, x: str, places: Array) -> str:
    """One Gather along the last axes laid end to end, for as few of them as will do."""
    shape = dims(b.graph, x)
    for first in reversed(range(len(shape))):
        count, length = prod(shape[:first]), prod(shape[first:])
        if places.size % count == 0:
            rows = places.reshape(count, -1) - length * np.arange(count)[:, None]
            if (rows == rows[0]).all() and 0 <= rows.min() <= rows.max() < length:
                return shaped(b, b.op("Gather", shaped(b, x, [1, count, 1, length]), rows[0], axis=3), places.shape)
    raise AssertionError("with no axis left over, any places will do")
