"""Recognizing a detector's decoded boxes and their scores, from what its outputs hold on some pictures.

A raw head has the same shapes, so the values decide: decoded boxes sweep the picture as their anchors do, or have
their corners in order, or are queries that lie inside the picture.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from prepfold.graph import Array
from prepfold.tasks.box_decoding import BoxLayout, Columns, Scoring

Outputs = Mapping[str, Array]

_FEWEST_ROWS = 16
_MOST_QUERIES = 1000
_LARGEST_NORMALIZED = 2
"""Boxes reach beyond the picture, but no picture is that few pixels wide."""
_NEARLY_ALL = 0.95


def box_layout(pictures: Sequence[Outputs]) -> BoxLayout | None:
    """From a float model's outputs on each picture. None unless they can be read in exactly one way."""
    tables = {each: [each.of(outputs) for outputs in pictures] for each in _tables(pictures)}
    rows = {each: np.concatenate(parts) for each, parts in tables.items()}
    found = []
    for table, values in rows.items():
        if values.shape[1] < 4 or values.dtype.kind != "f" or not len(values) or not np.isfinite(values).all():
            continue
        boxes, counts = [part[:, :4] for part in tables[table]], list(map(len, tables[table]))
        if values.shape[1] > 4:
            scoring = _beside_boxes(table.part(4, None), values[:, 4:])
        else:
            others = (each for each in rows if each.output != table.output and list(map(len, tables[each])) == counts)
            scoring = _apart_from_boxes({each: rows[each] for each in others})
        if scoring and (form := _form(boxes, is_final=scoring.labels is not None)):
            normalized = bool(np.median(np.abs(values[:, :4][values[:, :4] != 0])) < _LARGEST_NORMALIZED)
            found.append(BoxLayout(table.part(0, 4), form, normalized, scoring))
    return found[0] if len(found) == 1 else None


def are_probabilities(values: Array) -> bool:
    return bool(values.min(initial=0) >= -1e-5 and values.max(initial=0) <= 1 + 1e-5)


def sum_to_one(values: Array, axis: int) -> bool:
    return are_probabilities(values) and np.allclose(values.sum(axis, dtype=np.float64), 1, atol=1e-2)


def are_labels(values: Array) -> bool:
    return bool(values.min(initial=0) >= 0 and (values == np.rint(values)).all())


def _tables(pictures: Sequence[Outputs]) -> Iterator[Columns]:
    """Each way to read an output as rows. Their number may vary, where the model suppresses boxes itself."""
    for name in pictures[0]:
        values = [each[name] for each in pictures]
        if not all(isinstance(each, np.ndarray) and each.dtype.kind in "fiu" for each in values):
            continue
        if len({each.ndim for each in values}) > 1 or not values[0].ndim:
            continue
        long = [axis for axis in range(-values[0].ndim, 0) if any(each.shape[axis] != 1 for each in values)]
        if len(long) == 1:
            yield Columns(name, None)
        elif len(long) == 2:
            widths = {axis: {each.shape[axis] for each in values} for axis in long}
            yield from (Columns(name, axis) for axis in long if len(widths[axis]) == 1 and 0 not in widths[axis])


def _form(boxes: Sequence[Array], is_final: bool) -> str | None:
    """`is_final` says that each row has a label, as no raw head's has."""
    every = np.concatenate(boxes).astype(np.float64)
    every = every[every.any(axis=1)]  # Final rows are padded with zeros.
    if len(every) < (1 if is_final else _FEWEST_ROWS):
        return None
    first, second = every[:, :2], every[:, 2:]
    is_ordered = (second >= first).all(axis=1).mean() >= 0.99
    if is_ordered and (is_final or _are_queries(boxes, (first + second) / 2) or _sweep(boxes, corners=True)):
        return "corners"
    if second.min() < 0:
        return None
    inside = ((first - second / 2 > -0.05) & (first + second / 2 < 1.05)).all(axis=1).mean() >= _NEARLY_ALL
    if is_final:
        return "centre" if are_probabilities(every) else None
    return "centre" if (inside and _are_queries(boxes, first)) or _sweep(boxes, corners=False) else None


def _are_queries(boxes: Sequence[Array], centres: Array) -> bool:
    return max(map(len, boxes)) <= _MOST_QUERIES and _cover_a_picture(centres)


def _cover_a_picture(centres: Array) -> bool:
    """From near 0, and about evenly; whereas scores and distances crowd at the low end."""
    low, middle, high = np.quantile(centres, [0.05, 0.5, 0.95], axis=0)
    return bool(((high > 0.4) & (np.abs(low) < 0.33 * high) & (middle > 0.3 * high) & (middle < 0.8 * high)).all())


def _sweep(boxes: Sequence[Array], corners: bool) -> bool:
    """Whether the centres go down the picture as the rows go on, over a stretch that one grid of anchors covers."""
    count = len(boxes[0])
    if count < _FEWEST_ROWS or any(len(each) != count for each in boxes):
        return False
    # A median, since a few wild boxes say nothing about the rest.
    centres = np.median([(each[:, :2] + each[:, 2:]) / 2 if corners else each[:, :2] for each in boxes], axis=0)
    length = max(count // 5, _FEWEST_ROWS)
    for stretch in (centres[:length], centres[-length:], centres[: max(count // 2, length)]):
        ranks = stretch.argsort(axis=0, kind="stable").argsort(axis=0)
        across, down = sorted(np.corrcoef(np.arange(len(ranks)), column)[0, 1] for column in ranks.T)
        if down > 0.85 and abs(across) < 0.6:
            return _cover_a_picture(centres)
    return False


def _beside_boxes(columns: Columns, values: Array) -> Scoring | None:
    """What follows the scores, such as a mask's coefficients or key points, is left aside."""
    width = values.shape[1]
    count = next((at for at in range(width) if not are_probabilities(values[:, at])), width)
    if count in (1, 2) and width > 1 and are_labels(values[:, 1]):
        return Scoring(columns.part(0, 1), labels=columns.part(1, 2))
    if not count or width == count + 1:  # One more is the angle of a rotated box.
        return None
    columns, values = columns.part(0, count), values[:, :count]
    if count > 1 and not sum_to_one(values, 1) and _has_objectness(values, columns.axis == -1):
        is_sparse = _are_sparse(values[:, :1] * values[:, 1:])
        return Scoring(columns.part(1, None), objectness=columns.part(0, 1)) if is_sparse else None
    return _of_probabilities(columns, values)


def _has_objectness(values: Array, is_in_rows: bool) -> bool:
    """Where it is high, so is a class; where a first class is high, the others are low."""
    first, best = values[:, 0], values[:, 1:].max(axis=1)
    if first.min() > 0.99:  # YOLOv6 fills the column with ones.
        return True
    if (sure := first >= 0.4).any():  # Exporters that put the boxes in columns have dropped objectness, as a rule.
        return bool(np.median(best[sure]) >= 0.25 and (is_in_rows or np.median(values, axis=0).argmin() == 0))
    # Nothing trains a class to be low on the background if objectness does that job.
    return is_in_rows and bool(np.median(best) >= 0.01)


def _apart_from_boxes(tables: Mapping[Columns, Array]) -> Scoring | None:
    labels = [each for each, values in tables.items() if each.axis is None and are_labels(values)]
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
    return Scoring(columns) if _are_sparse(values) else None


def _of_logits(columns: Columns, values: Array) -> Scoring | None:
    """On the background, a softmax has a class that wins, and sigmoids have none."""
    if np.median(values.max(axis=1)) < 0:
        return Scoring(columns, activation="sigmoid")
    background = _background(values) if values.shape[1] > 1 else None
    return None if background is None else Scoring(columns, activation="softmax", background=background)


def _background(scores: Array) -> int | None:
    winners = scores.argmax(axis=1)
    return next((at for at in (0, -1) if (winners == at % scores.shape[1]).mean() > 0.5), None)


def _are_sparse(scores: Array) -> bool:
    """Most boxes hold nothing."""
    return bool(np.median(scores.max(axis=1)) < 0.25)
