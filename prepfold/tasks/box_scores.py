"""Which of a detector's numbers are its classes' scores, its objectness, or its labels."""

from collections.abc import Mapping

import numpy as np

from prepfold.graph import Array, Graph
from prepfold.graph.ops import LAYERS
from prepfold.tasks.base import Evidence
from prepfold.tasks.box_decoding import Columns, Scoring
from prepfold.tasks.ends import are_probabilities, are_whole, head_of, joined_columns, sum_to_one

Doubt = str | None
"""What nothing shows, and how to say it."""

_OBJECTNESS = "whether the fifth number is objectness or class 0. Give --boxes objectness or --boxes classes"


def beside_boxes(evidence: Evidence, table: Columns, rows: Array, asked: str | None) -> tuple[Scoring | None, Doubt]:
    """The rows have the box first. What follows the scores, such as a mask's coefficients, is left aside."""
    columns, values = table.part(4, None), rows[:, 4:]
    width = values.shape[1]
    count = next((at for at in range(width) if not are_probabilities(values[:, at])), width)
    is_labelled = count in (1, 2) and width > 1 and (table.axis == -1 or asked) and are_whole(values[:, 1])
    if is_labelled and asked in (None, "labelled"):
        return Scoring(columns.part(0, 1), labels=columns.part(1, 2)), None
    if not count or width == count + 1 or asked == "labelled":  # One more is the angle of a rotated box.
        return None, None
    columns, values = columns.part(0, count), values[:, :count]
    plain, weighed = Scoring(columns), Scoring(columns.part(1, None), objectness=columns.part(0, 1))
    if count == 1 or sum_to_one(values, 1):
        return _of_probabilities(columns, values), None
    if asked:
        return weighed if asked == "objectness" else plain, None
    if (surplus := count - len(evidence.stated.class_names)) in (0, 1):
        return weighed if surplus else plain, None
    has_objectness = _objectness_by_graph(evidence.graph, table.output, 4 + width, count)
    if has_objectness is None:
        has_objectness = _objectness_by_values(values)
    if not has_objectness and are_sparse(values):
        return plain, _OBJECTNESS if has_objectness is None else None
    if has_objectness is not False and are_sparse(values[:, :1] * values[:, 1:]):
        return weighed, _OBJECTNESS if has_objectness is None else None
    return plain if has_objectness is False and _has_own_layer(evidence.graph, table.output, 4 + width) else None, None


def _objectness_by_graph(graph: Graph, output: str, width: int, count: int) -> bool | None:
    """Objectness is joined on by itself, or comes from the layer of the boxes."""
    parts = joined_columns(graph, output, width)
    if 4 in parts and 5 in parts and (count == 2 or 6 not in parts):
        return True
    return False if _has_own_layer(graph, output, width) else None


def _has_own_layer(graph: Graph, output: str, width: int) -> bool:
    """Whether what follows the boxes comes from other layers than they do."""
    parts = joined_columns(graph, output, width)
    if 4 not in parts:
        return False
    boxes, scores = ({node for node in head_of(graph, parts[at]) if node.kind in LAYERS} for at in (0, 4))
    return boxes.isdisjoint(scores)


def _objectness_by_values(values: Array) -> bool | None:
    """Where it is high, so is a class; where a first class is high, the others are low."""
    first, best = values[:, 0], values[:, 1:].max(axis=1)
    if first.min() > 0.99:  # YOLOv6 fills the column with ones.
        return True
    if (sure := first >= 0.4).any():
        return bool(np.median(best[sure]) >= 0.25)
    # Nothing trains a class to be low on the background if objectness does that job.
    return False if np.median(best) < 0.01 else None


def apart_from_boxes(tables: Mapping[Columns, Array]) -> Scoring | None:
    labels = [each for each, values in tables.items() if each.axis is None and are_whole(values)]
    floats = {each: values for each, values in tables.items() if values.dtype.kind == "f" and each not in labels}
    scores = [each for each, values in floats.items() if are_probabilities(values)]
    if len(scores) == len(labels) == 1 and scores[0].axis is None:
        return Scoring(scores[0], labels=labels[0])
    if len(scores) == 1:
        return _of_probabilities(scores[0], floats[scores[0]])
    return _of_logits(*floats.popitem()) if len(floats) == 1 else None


def _of_probabilities(columns: Columns, values: Array) -> Scoring | None:
    if values.shape[1] > 1 and sum_to_one(values, 1):
        background = _background(values)
        return None if background is None else Scoring(columns, background=background)
    return Scoring(columns) if are_sparse(values) else None


def _of_logits(columns: Columns, values: Array) -> Scoring | None:
    """On the background, a softmax has a class that wins, and sigmoids have none."""
    if np.median(values.max(axis=1)) < 0:
        return Scoring(columns, activation="sigmoid")
    background = _background(values) if values.shape[1] > 1 else None
    return None if background is None else Scoring(columns, activation="softmax", background=background)


def _background(scores: Array) -> int | None:
    winners = scores.argmax(axis=1)
    return next((at for at in (0, -1) if (winners == at % scores.shape[1]).mean() > 0.5), None)


def are_sparse(scores: Array) -> bool:
    """Most boxes hold nothing."""
    return bool(np.median(scores.max(axis=1)) < 0.25)
