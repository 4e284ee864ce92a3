"""A ScatterND or ScatterElements with constant indices, which is how exporters write `x[..., :2] = y`."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Graph, Node
from prepfold.graph.ops import SCATTERS
from prepfold.passes.rewrites.cure import Cure, Form, dims, shaped
from prepfold.passes.rewrites.picking import along_axes
from prepfold.sampling.matrices import consecutive_runs


class Scatter(Cure):
    ops = SCATTERS

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        shape, places = dims(graph, node.inputs[0]), _places(graph, node)
        if node.attrs.get("reduction", "none") != "none" or len(np.unique(places)) < places.size:
            raise Refusal("it combines values, or writes a place twice")
        picks = along_axes(places, shape)
        if picks and all((np.diff(index) == 1).all() for index in picks.values()):
            box = [range(length) for length in shape]
            for axis, index in picks.items():
                [box[axis]] = consecutive_runs(index)
            yield lambda b: _inset(b, node.inputs[0], shaped(b, node.inputs[2], list(map(len, box))), box, 0)
        if picks and len(picks) == 1:
            [(axis, index)] = picks.items()
            yield partial(_along_one_axis, node=node, axis=axis, index=index)
        yield partial(_by_gather, node=node, places=places)


def _places(graph: Graph, node: Node) -> Array:
    """For each update, where it goes in the flattened data."""
    shape, indices = dims(graph, node.inputs[0]), graph.value(node.inputs[1])
    if indices is None or not indices.size:
        raise Refusal("its places are computed at run time")
    every = np.arange(np.prod(shape)).reshape(shape)
    try:
        if node.op == "ScatterND":
            return np.asarray(every[tuple(np.moveaxis(indices, -1, 0))])
        coordinates = list(np.indices(indices.shape))
        coordinates[node.attrs.get("axis", 0)] = indices
        return np.asarray(every[tuple(coordinates)])
    except IndexError:
        raise Refusal("an index lies outside its data") from None


def _inset(b: Builder, data: str, updates: str, box: Sequence[range], axis: int) -> str:
    """`data` has been cut down to the box on all earlier axes."""
    if axis == len(box):
        return updates
    length, own = dims(b.graph, data)[axis], box[axis]
    if len(own) == length:
        return _inset(b, data, updates, box, axis + 1)
    is_last = [len(each) for each in box[axis + 1 :]] == dims(b.graph, data)[axis + 1 :]
    if not is_last:
        updates = _inset(b, b.slice(data, {axis: own}), updates, box, axis + 1)
    parts = [updates]
    if own.start > 0:
        parts.insert(0, b.slice(data, {axis: range(own.start)}))
    if own.stop < length:
        parts.append(b.slice(data, {axis: range(own.stop, length)}))
    return b.concat(parts, axis)


def _along_one_axis(b: Builder, node: Node, axis: int, index: Array) -> str:
    shape = dims(b.graph, node.inputs[0])
    updates = shaped(b, node.inputs[2], [*shape[:axis], len(index), *shape[axis + 1 :]])
    sources = np.arange(shape[axis])
    sources[index] = shape[axis] + np.arange(len(index))
    return b.op("Gather", b.concat([node.inputs[0], updates], axis), sources, axis=axis)


def _by_gather(b: Builder, node: Node, places: Array) -> str:
    shape = dims(b.graph, node.inputs[0])
    index = np.arange(size := int(np.prod(shape)))
    index[places.ravel()] = size + np.arange(places.size)
    both = b.concat([shaped(b, node.inputs[0], [1, 1, 1, size]), shaped(b, node.inputs[2], [1, 1, 1, places.size])], 3)
    return shaped(b, b.op("Gather", both, index, axis=3), shape)
