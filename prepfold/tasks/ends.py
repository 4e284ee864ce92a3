"""How a graph's outputs come about, and what their values look like."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from prepfold.graph import Array, Graph, Node, is_static
from prepfold.graph.ops import LAYERS, NO_OPS, QUANTIZERS, RESHAPING
from prepfold.tasks.base import Evidence

_MOVING = (*RESHAPING, *NO_OPS, *QUANTIZERS, "Cast")


def last_nodes(graph: Graph, output: str) -> Iterator[Node]:
    """From an output backwards along first inputs, without the nodes that only move or round values."""
    while node := graph.producers.get(output):
        if node.op not in _MOVING:
            yield node
        output = next((name for name in node.inputs if name and not graph.is_constant(name)), "")


def last_op(graph: Graph, output: str) -> str:
    return next((node.op for node in last_nodes(graph, output)), "")


def head_of(graph: Graph, name: str) -> set[Node]:
    """The nodes from the last layers to a tensor, those layers included."""
    found, waiting = set(), [name]
    while waiting:
        node = graph.producers.get(waiting.pop())
        if node is None or node in found:
            continue
        found.add(node)
        if node.kind.startswith("Gather"):  # The best rows are chosen by their scores.
            waiting.append(node.inputs[0])
        elif node.kind not in (*LAYERS, "Shape"):
            waiting += node.inputs
    return found


def joined_columns(graph: Graph, output: str, width: int) -> dict[int, str]:
    """The tensors that a Concat joins into an output's `width` columns, by the first column of each."""
    while node := graph.made_by(output, *_MOVING, "Concat"):
        if node.kind == "Concat" and all(is_static(graph.shape(name)) for name in node.inputs):
            lengths = [int((graph.shape(name) or ())[node.attrs["axis"]]) for name in node.inputs]
            if sum(lengths) == width:
                return dict(zip(accumulate([0, *lengths]), node.inputs, strict=False))
        output = node.inputs[0]
    return {}


def stacked(evidence: Evidence, output: str) -> Array:
    """The samples' values, with an axis for the pictures and those of the output that are longer than 1.

    It is empty if the output is no array of numbers, or changes its shape.
    """
    values = [np.asarray(each[output]) for each in evidence.samples]
    if len({each.shape for each in values}) > 1 or values[0].dtype.kind not in "fiub":
        return np.empty(0)
    return np.stack([each.squeeze() for each in values])


def are_probabilities(values: Array) -> bool:
    return bool(values.min(initial=0) >= -1e-5 and values.max(initial=0) <= 1 + 1e-5)


def sum_to_one(values: Array, axis: int) -> bool:
    return are_probabilities(values) and np.allclose(values.sum(axis, dtype=np.float64), 1, atol=1e-2)


def are_whole(values: Array) -> bool:
    return bool(values.min(initial=0) >= 0 and (values == np.rint(values)).all())


def rows(evidence: Evidence, output: str) -> Array:
    """A row for each picture, where the output has only one long axis. Otherwise no columns."""
    values = [np.asarray(each[output]) for each in evidence.samples]
    if len({each.shape for each in values}) > 1 or values[0].squeeze().ndim > 1 or values[0].dtype.kind not in "fiu":
        return np.empty((len(values), 0), bool)
    return np.stack([each.ravel() for each in values])


def shared_scores(theirs: Array, ours: Array, least: float) -> tuple[float, float]:
    """What both answer and what either does, summed over every threshold from `least` up."""
    theirs, ours = np.maximum(theirs - least, 0), np.maximum(ours - least, 0)
    return float(np.minimum(theirs, ours).sum()), float(np.maximum(theirs, ours).sum())
