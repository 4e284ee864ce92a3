"""A detector's boxes after non-maximum suppression, and how many of them survive quantization."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prepfold.graph import Array
from prepfold.results import TaskAgreement
from prepfold.tasks.boxes import BoxLayout, Outputs, Scoring

SURE, FOUND_AGAIN = 0.4, 0.25
"""Scores. The gap keeps a detection from counting as lost when it only slips under a threshold."""
SAME_BOX, SUPPRESSED = 0.5, 0.45
"""Intersections over union."""


@dataclass(frozen=True)
class Detections:
    corners: Array
    scores: Array
    labels: Array

    def taking(self, which: Array) -> "Detections":
        return Detections(self.corners[which], self.scores[which], self.labels[which])

    def overlapping(self, box: Array, label: int, least: float) -> Array:
        """The positions of those of this class whose intersection over union with `box` is `least` or more."""
        # Noise makes thousands of boxes. One that overlaps by a third has its centre within a width of this one's.
        order, centres = self._from_the_left
        low, high = centres.searchsorted((1.5 * box[0] - 0.5 * box[2], 1.5 * box[2] - 0.5 * box[0]))
        near = order[low:high]
        near = near[self.labels[near] == label]
        others = self.corners[near]
        sides = np.maximum(np.minimum(others[:, 2:], box[2:]) - np.maximum(others[:, :2], box[:2]), 0)
        shared = sides[:, 0] * sides[:, 1]
        union = self._areas[near] + (box[2] - box[0]) * (box[3] - box[1]) - shared
        return np.asarray(near[(shared > 0) & (shared >= least * union)])

    def found_in(self, others: "Detections") -> int:
        pairs = zip(self.corners, self.labels, strict=True)
        return sum(others.overlapping(*each, SAME_BOX).size > 0 or others._has(*each) for each in pairs)

    def _has(self, box: Array, label: int) -> bool:
        """A box without an area overlaps nothing, not even its own copy."""
        return bool((box[2:] <= box[:2]).any() and (self.corners[self.labels == label] == box).all(axis=1).any())

    @cached_property
    def _areas(self) -> Array:
        return np.asarray(np.prod(self.corners[:, 2:] - self.corners[:, :2], axis=1))

    @cached_property
    def _from_the_left(self) -> tuple[Array, Array]:
        centres = (self.corners[:, 0] + self.corners[:, 2]) / 2
        return centres.argsort(), np.sort(centres)


def box_agreement(layout: BoxLayout, exact: Outputs, rounded: Outputs) -> TaskAgreement:
    theirs, ours = detections(layout, exact), detections(layout, rounded)
    expected, claimed = (each.taking(each.scores >= SURE) for each in (theirs, ours))
    invented = len(claimed.scores) - claimed.found_in(theirs)
    return TaskAgreement(kind="boxes", kept=expected.found_in(ours), total=len(expected.scores), invented=invented)


def detections(layout: BoxLayout, outputs: Outputs) -> Detections:
    """Those of one picture that score `FOUND_AGAIN` or more, best first. Each class is suppressed by itself."""
    boxes = np.nan_to_num(layout.boxes.of(outputs).astype(np.float64), posinf=0, neginf=0)
    if layout.form == "centre":
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    scores, labels = _best_classes(layout.scoring, outputs)
    order = np.argsort(-scores)[: np.count_nonzero(scores >= FOUND_AGAIN)]
    found = Detections(boxes, scores, labels).taking(order)
    stays = np.ones(len(found.scores), bool)
    for at in range(len(stays)):
        if stays[at]:
            rivals = found.overlapping(found.corners[at], found.labels[at], SUPPRESSED)
            stays[rivals[rivals > at]] = False
    return found.taking(stays)


def softmax(logits: Array) -> Array:
    """Along the last axis."""
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def _best_classes(scoring: Scoring, outputs: Outputs) -> tuple[Array, Array]:
    with np.errstate(all="ignore"):
        scores = scoring.scores.of(outputs).astype(np.float32)
        if scoring.activation:
            scores = softmax(scores) if scoring.activation == "softmax" else 1 / (1 + np.exp(-scores))
        if scoring.background is not None:
            scores = np.delete(scores, scoring.background, axis=1)
        if scoring.objectness:
            scores = scores * scoring.objectness.of(outputs)
    scores = np.nan_to_num(scores)
    return scores.max(axis=1), np.rint(scoring.labels.of(outputs)[:, 0]) if scoring.labels else scores.argmax(axis=1)
