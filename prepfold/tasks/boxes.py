"""Recognizing a detector's decoded boxes and their scores, from its graph and its outputs on some pictures.

A raw head has the same shapes, so the values decide: decoded boxes sweep the picture as their anchors do, or have
their corners in order, or are queries that lie inside the picture.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from prepfold.errors import InputError, unknown_name
from prepfold.graph import Array
from prepfold.tasks.base import Evidence, Outputs
from prepfold.tasks.box_decoding import BoxLayout, Columns, all_boxes
from prepfold.tasks.box_scores import Doubt, apart_from_boxes, beside_boxes
from prepfold.tasks.ends import are_probabilities

_FORMS = {"xywh": ("centre", False), "yxhw": ("centre", True), "xyxy": ("corners", False), "yxyx": ("corners", True)}
_WORDS = (tuple(_FORMS), ("objectness", "classes", "labelled"), ("normalized", "pixels"))
_FEWEST_ROWS = 16
_MOST_QUERIES = 1000
_LARGEST_NORMALIZED = 2
"""Boxes reach beyond the picture, but no picture is that few pixels wide."""
_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class Reading:
    layout: BoxLayout
    doubt: Doubt = None
    """With one, the layout is good enough to compare two models, but not to tell a user where things are."""


def read_boxes(evidence: Evidence) -> Reading | None:
    """None unless the outputs can be read in exactly one way."""
    asked_form, asked_scores, asked_unit = _asked(evidence.box_layout)
    tables = {each: [each.of(outputs) for outputs in evidence.samples] for each in _tables(evidence.samples)}
    rows = {each: np.concatenate(parts) for each, parts in tables.items()}
    found = []
    for table, values in rows.items():
        if values.shape[1] < 4 or values.dtype.kind != "f" or not len(values) or not np.isfinite(values).all():
            continue
        boxes, counts = [part[:, :4] for part in tables[table]], list(map(len, tables[table]))
        if values.shape[1] > 4:
            scoring, doubt = beside_boxes(evidence, table, values, asked_scores)
        else:
            others = (each for each in rows if each.output != table.output and list(map(len, tables[each])) == counts)
            scoring, doubt = apart_from_boxes({each: rows[each] for each in others}), None
        if scoring is None:
            continue
        sizes = np.abs(values[:, :4][values[:, :4] != 0])
        is_small = bool(sizes.size and np.median(sizes) < _LARGEST_NORMALIZED)
        normalized = asked_unit == "normalized" if asked_unit else is_small
        if asked_form:
            form, y_first = _FORMS[asked_form]
            if form == "centre" or (values[:, 2:4] >= values[:, :2]).all(axis=1).mean() > _NEARLY_ALL:
                found.append(Reading(BoxLayout(table.part(0, 4), form, normalized, scoring, y_first), doubt))
        elif seen := _form(boxes, is_final=scoring.labels is not None):
            found.append(_oriented(evidence, BoxLayout(table.part(0, 4), seen, normalized, scoring), boxes, doubt))
    if asked_form and len({each.layout.boxes.output for each in found}) == 1:  # Rows outnumber their columns.
        return max(found, key=lambda each: len(each.layout.boxes.of(evidence.samples[0])))
    return found[0] if len(found) == 1 else None


def _asked(layout: str | None) -> list[str | None]:
    """A word of each kind, as far as `--boxes` gives them."""
    words = (layout or "").replace(",", " ").split()
    known = [word for kind in _WORDS for word in kind]
    for word in words:
        if word not in known:
            raise unknown_name("word in --boxes", word, known)
    by_kind = [[word for word in kind if word in words] for kind in _WORDS]
    for given in by_kind:
        if len(given) > 1:
            raise InputError(f"--boxes says both {given[0]} and {given[1]}. Give one.")
    return [given[0] if given else None for given in by_kind]


def _oriented(evidence: Evidence, layout: BoxLayout, boxes: Sequence[Array], doubt: Doubt) -> Reading:
    """Only TensorFlow's detectors put y first, and they give corners."""
    down = _swept_axis(boxes, layout.form == "corners")
    if down is None and (layout.form == "centre" or evidence.stated.task == "detect"):
        down = 1
    if down is None:
        down = _unmoved_axis(layout, evidence.samples, evidence.moved())
    if down is None:
        return Reading(layout, doubt or "whether x or y comes first. Give --boxes xyxy or --boxes yxyx")
    return Reading(layout._replace(y_first=down == 0), doubt)


def _unmoved_axis(layout: BoxLayout, samples: Sequence[Outputs], moved: Sequence[Outputs]) -> int | None:
    """The coordinate in which the best object stays, when its picture is moved to the side."""
    votes = set()
    for before, after in zip(samples, moved, strict=False):
        old, new = all_boxes(layout, before), all_boxes(layout, after)
        if min(old.scores.max(initial=0), new.scores.max(initial=0)) < 0.4:
            continue
        start, end = old.corners[old.scores.argmax()].reshape(2, 2), new.corners[new.scores.argmax()].reshape(2, 2)
        shift, sides = end - start, start[1] - start[0]
        for axis in (0, 1):
            across = shift[:, 1 - axis].min()
            if across > 0.05 * sides[1 - axis] and np.abs(shift[:, axis]).max() < across / 4:
                votes.add(axis)
    return votes.pop() if len(votes) == 1 else None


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
    if is_ordered and (
        is_final or _are_queries(boxes, (first + second) / 2) or _swept_axis(boxes, corners=True) is not None
    ):
        return "corners"
    if second.min() < 0:
        return None
    inside = ((first - second / 2 > -0.05) & (first + second / 2 < 1.05)).all(axis=1).mean() >= _NEARLY_ALL
    if is_final:
        return "centre" if are_probabilities(every) else None
    if inside and _are_queries(boxes, first):
        return "centre"
    return None if _swept_axis(boxes, corners=False) is None else "centre"


def _are_queries(boxes: Sequence[Array], centres: Array) -> bool:
    return max(map(len, boxes)) <= _MOST_QUERIES and _cover_a_picture(centres)


def _cover_a_picture(centres: Array) -> bool:
    """From near 0, and about evenly; whereas scores and distances crowd at the low end."""
    low, middle, high = np.quantile(centres, [0.05, 0.5, 0.95], axis=0)
    return bool(((high > 0.4) & (np.abs(low) < 0.33 * high) & (middle > 0.3 * high) & (middle < 0.8 * high)).all())


def _swept_axis(boxes: Sequence[Array], corners: bool) -> int | None:
    """The coordinate that goes down the picture as the rows go on, over a stretch that one grid of anchors covers."""
    count = len(boxes[0])
    if count < _FEWEST_ROWS or any(len(each) != count for each in boxes):
        return None
    # A median, since a few wild boxes say nothing about the rest.
    centres = np.median([(each[:, :2] + each[:, 2:]) / 2 if corners else each[:, :2] for each in boxes], axis=0)
    length = max(count // 5, _FEWEST_ROWS)
    for stretch in (centres[:length], centres[-length:], centres[: max(count // 2, length)]):
        ranks = stretch.argsort(axis=0, kind="stable").argsort(axis=0)
        trends = [np.corrcoef(np.arange(len(ranks)), column)[0, 1] for column in ranks.T]
        if max(trends) > 0.85 and abs(min(trends)) < 0.6:
            return int(np.argmax(trends)) if _cover_a_picture(centres) else None
    return None
