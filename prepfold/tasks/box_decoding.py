"""From a detector's outputs to its boxes. Runners hold a copy: see runners/standalone."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

FOUND_AGAIN = 0.25
"""The least score of a detection."""
SUPPRESSED = 0.45
"""The intersection over union from which the weaker of two boxes goes."""


class Columns(NamedTuple):
    """Some of the numbers that an output has for each box."""

    output: str
    axis: int | None
    """Along which one box's numbers lie, counted from the end. None if the output has one number for each box."""
    start: int = 0
    stop: int | None = None

    def of(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """A row for each box."""
        values = outputs[self.output]
        values = values[..., None] if self.axis is None else np.moveaxis(values, self.axis, -1)
        return values.reshape(-1, values.shape[-1])[:, self.start : self.stop]

    def part(self, start: int, stop: int | None) -> Columns:
        return self._replace(start=self.start + start, stop=self.stop if stop is None else self.start + stop)


class Scoring(NamedTuple):
    scores: Columns
    """One for each class; or a single one, beside `labels`."""
    activation: str | None = None
    """`sigmoid` or `softmax`, where the scores are logits."""
    background: int | None = None
    """0 or -1: the one among `scores` that stands for no object."""
    objectness: Columns | None = None
    """It multiplies the scores."""
    labels: Columns | None = None


class BoxLayout(NamedTuple):
    boxes: Columns
    form: str
    """`centre` is x, y, width and height; `corners` is two points."""
    normalized: bool
    """In shares of the picture's sides, not in pixels."""
    scoring: Scoring
    y_first: bool = False

    def fits(self, outputs: Mapping[str, np.ndarray], known: Mapping[str, np.ndarray]) -> bool:
        """Whether `outputs` are laid out as the `known` ones are, whatever their number of boxes."""
        parts = [each for each in (self.boxes, self.scoring.scores, self.scoring.labels) if each]
        for part in parts:
            ours, theirs = outputs[part.output].shape, known[part.output].shape
            if len(ours) != len(theirs) or (part.axis and ours[part.axis] != theirs[part.axis]):
                return False
        return len({len(part.of(outputs)) for part in parts}) == 1


class Detections:
    def __init__(self, corners: np.ndarray, scores: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> None:
        self.corners, self.scores, self.labels, self.rows = corners, scores, labels, rows

    def taking(self, which: np.ndarray | slice) -> Detections:
        return Detections(self.corners[which], self.scores[which], self.labels[which], self.rows[which])

    def suppressed(self, least_score: float, overlap: float, most: int | None = None) -> Detections:
        """Non-maximum suppression, of each class by itself. The best come first."""
        found = self.taking(self.scores >= least_score)
        found = found.taking(np.argsort(-found.scores, kind="stable"))
        stays = np.ones(len(found.scores), bool)
        kept: list[int] = []
        for at in range(len(stays)):
            if stays[at] and len(kept) != most:
                kept.append(at)
                rivals = found.overlapping(found.corners[at], found.labels[at], overlap)
                stays[rivals[rivals > at]] = False
        return found.taking(np.array(kept, int))

    def overlapping(self, box: np.ndarray, label: int, least: float) -> np.ndarray:
        """The positions of those of this class whose intersection over union with `box` is `least` or more."""
        # Noise makes thousands of boxes. One that overlaps by 1/n has its centre within n/2 widths of this one's.
        order, centres = self._from_the_left
        centre, reach = (box[0] + box[2]) / 2, (box[2] - box[0]) / max(2 * least, 1e-9)
        low, high = centres.searchsorted((centre - reach, centre + reach))
        near = order[low:high]
        near = near[self.labels[near] == label]
        others = self.corners[near]
        sides = np.maximum(np.minimum(others[:, 2:], box[2:]) - np.maximum(others[:, :2], box[:2]), 0)
        shared = sides[:, 0] * sides[:, 1]
        union = self._areas[near] + (box[2] - box[0]) * (box[3] - box[1]) - shared
        return np.asarray(near[(shared > 0) & (shared >= least * union)])

    @cached_property
    def _areas(self) -> np.ndarray:
        return np.asarray(np.prod(self.corners[:, 2:] - self.corners[:, :2], axis=1))

    @cached_property
    def _from_the_left(self) -> tuple[np.ndarray, np.ndarray]:
        centres = (self.corners[:, 0] + self.corners[:, 2]) / 2
        return centres.argsort(), np.sort(centres)


def all_boxes(layout: BoxLayout, outputs: Mapping[str, np.ndarray]) -> Detections:
    """Each with its best class. Corners need not be finite."""
    scoring = layout.scoring
    with np.errstate(all="ignore"):
        boxes = layout.boxes.of(outputs).astype(np.float64)
        if layout.y_first:
            boxes = boxes[:, [1, 0, 3, 2]]
        if layout.form == "centre":
            boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        scores = scoring.scores.of(outputs).astype(np.float32)
        if scoring.activation == "softmax":
            scores = softmax(scores)
        elif scoring.activation == "sigmoid":
            scores = 1 / (1 + np.exp(-scores))
        if scoring.objectness:
            scores = scores * scoring.objectness.of(outputs)
    scores = np.nan_to_num(scores)
    if scoring.background is not None:
        scores[:, scoring.background] = -1
    labels = np.rint(scoring.labels.of(outputs)[:, 0]) if scoring.labels else scores.argmax(axis=1)
    return Detections(boxes, scores.max(axis=1), labels, np.arange(len(boxes)))


def softmax(logits: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.asarray((1 + np.tanh(logits / 2)) / 2)
