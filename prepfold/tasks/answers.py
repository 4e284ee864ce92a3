"""From a model's outputs to its answers, in the picture's pixels. Runners hold a copy: see runners/standalone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from prepfold.tasks.box_decoding import BoxLayout, Columns, all_boxes, sigmoid, softmax

MOST_CLASSES = 5
"""Of a model that chooses one."""


class View(NamedTuple):
    """Where a picture lies in the model's input: a point `p` of it is at `p * scale + offset`. All are x, y."""

    picture: tuple[int, int]
    model: tuple[int, int]
    scale: tuple[float, float]
    offset: tuple[float, float]

    def in_picture(self, points: np.ndarray) -> np.ndarray:
        """From the model's pixels. A third number of each point stays."""
        return np.concatenate([(points[..., :2] - self.offset) / self.scale, points[..., 2:]], axis=-1)

    def cells(self, axis: int, count: int) -> np.ndarray:
        """Where the centres of the picture's columns (axis 0) or rows lie in a map of `count` cells."""
        return ((np.arange(self.picture[axis]) + 0.5) * self.scale[axis] + self.offset[axis]) * count / self.model[axis]


class Class(NamedTuple):
    number: int
    name: str | None
    score: float


class Object(NamedTuple):
    kind: Class
    box: tuple[float, ...]
    """Left, top, right and bottom."""
    points: np.ndarray | None
    """A row of x, y and score for each."""
    mask: np.ndarray | None


class Answers(NamedTuple):
    """What the model does not answer is None. The best come first."""

    classes: list[Class] | None
    objects: list[Object] | None
    class_map: np.ndarray | None
    """Each pixel's class, or -1 where the model did not look."""
    points: np.ndarray | None
    characters: list[int] | None
    text: str | None


def named(number: int, score: float, names: tuple[str, ...]) -> Class:
    return Class(int(number), names[int(number)] if 0 <= number < len(names) else None, float(score))


class Ranking(NamedTuple):
    """Each is one row. Without `labels`, a score's place is its class."""

    scores: Columns | None
    labels: Columns | None = None
    activation: str | None = None
    is_multilabel: bool = False

    def read(self, outputs: Mapping[str, np.ndarray], names: tuple[str, ...], least_score: float) -> list[Class]:
        rows = [each.of(outputs)[0] for each in (self.scores, self.labels) if each]
        scores = rows[0].astype(np.float32) if self.scores else np.ones(len(rows[0]))
        labels = rows[-1] if self.labels else np.arange(len(scores))
        if self.activation:
            scores = softmax(scores) if self.activation == "softmax" else sigmoid(scores)
        order = np.argsort(-scores, kind="stable")
        kept = order[scores[order] >= least_score] if self.is_multilabel else order[:MOST_CLASSES]
        return [named(labels[at], scores[at], names) for at in kept]


class Objects(NamedTuple):
    layout: BoxLayout
    extras: Columns | None = None
    """A mask's coefficients, or key points."""
    prototypes: str | None = None
    point_width: int = 0
    """2 for x and y, or 3 with a score."""

    def read(
        self, outputs: Mapping[str, np.ndarray], names: tuple[str, ...], view: View, limits: tuple[float, float, int]
    ) -> list[Object]:
        """`limits` are the least score, the most overlap, and the most objects."""
        found, unit = all_boxes(self.layout, outputs), view.model if self.layout.normalized else (1, 1)
        found = found.taking(np.isfinite(found.corners).all(axis=1)).suppressed(*limits)
        boxes = view.in_picture(found.corners.reshape(-1, 2, 2) * unit).clip(0, view.picture).reshape(-1, 4)
        extras, objects = (self.extras or self.layout.boxes).of(outputs)[found.rows], []
        for box, label, score, extra in zip(boxes, found.labels, found.scores, extras):  # noqa: B905
            points = mask = None
            if self.prototypes:
                mask = _mask(np.tensordot(extra, outputs[self.prototypes][0], 1), box, view)
            elif self.point_width:
                rows = extra.reshape(-1, self.point_width)
                points = view.in_picture(_scored(rows, unit, self.point_width == 3))
            objects.append(Object(named(label, score, names), tuple(box.tolist()), points, mask))
        return objects


def _scored(rows: np.ndarray, unit: tuple[int, int], has_scores: bool) -> np.ndarray:
    return np.column_stack([rows[:, :2] * unit, rows[:, 2] if has_scores else np.ones(len(rows))])


def _mask(logits: np.ndarray, box: np.ndarray, view: View) -> np.ndarray:
    """Interpolated at the pixels whose centres lie in the box."""
    inside = [slice(int(np.ceil(box[axis] - 0.5)), int(np.floor(box[axis + 2] - 0.5)) + 1) for axis in (0, 1)]
    for axis in (1, 0):  # Each turn leaves the other axis first.
        at = (view.cells(axis, len(logits))[inside[axis]] - 0.5).clip(0, len(logits) - 1)
        share = at[:, None] % 1
        logits = (logits[at.astype(int)] * (1 - share) + logits[np.ceil(at).astype(int)] * share).T
    mask = np.zeros(view.picture[::-1], bool)
    mask[inside[1], inside[0]] = logits > 0
    return mask


class ClassMap(NamedTuple):
    scores: Columns
    """With one column and no `threshold`, these are the classes themselves."""
    size: tuple[int, int]
    threshold: float | None

    def cells(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        rows = self.scores.of(outputs)
        if self.threshold is not None:
            classes = rows > self.threshold
        else:
            classes = rows.argmax(axis=1) if rows.shape[1] > 1 else np.rint(rows.astype(float)).clip(0, 2**15 - 1)
        return np.asarray(classes, int).reshape(self.size[::-1])

    def read(self, outputs: Mapping[str, np.ndarray], view: View) -> np.ndarray:
        columns, rows = (np.floor(view.cells(n, self.size[n])).clip(-1, self.size[n]).astype(int) + 1 for n in (0, 1))
        return np.asarray(np.pad(self.cells(outputs), 1, constant_values=-1)[rows][:, columns], np.int16)


class Line(NamedTuple):
    scores: Columns
    blank: int
    alphabet: tuple[str, ...]

    def read(self, outputs: Mapping[str, np.ndarray]) -> list[int]:
        return best_line(self.scores.of(outputs), self.blank)


def best_line(steps: np.ndarray, blank: int) -> list[int]:
    """The best character at each step, without repeats and blanks."""
    best = steps.argmax(axis=1)
    return [int(each) for each in best[np.diff(best, prepend=-1) != 0] if each != blank]


class HeatMaps(NamedTuple):
    scores: Columns
    size: tuple[int, int]
    are_logits: bool

    def read(self, outputs: Mapping[str, np.ndarray], view: View) -> np.ndarray:
        rows = self.scores.of(outputs)
        y, x = np.divmod(rows.argmax(axis=0), self.size[0])
        scores = sigmoid(rows.max(axis=0)) if self.are_logits else rows.max(axis=0)
        return view.in_picture(np.column_stack([(np.column_stack([x, y]) + 0.5) * view.model / self.size, scores]))


class Coordinates(NamedTuple):
    values: Columns
    width: int
    """The numbers for each point."""
    normalized: bool
    has_scores: bool

    def read(self, outputs: Mapping[str, np.ndarray], view: View) -> np.ndarray:
        rows = self.values.of(outputs).reshape(-1, self.width)
        return view.in_picture(_scored(rows, view.model if self.normalized else (1, 1), self.has_scores))


class Readings(NamedTuple):
    """Where a model's outputs have each kind of answer."""

    names: tuple[str, ...] = ()
    ranking: Ranking | None = None
    objects: Objects | None = None
    class_map: ClassMap | None = None
    line: Line | None = None
    points: HeatMaps | Coordinates | None = None

    def read(self, outputs: Mapping[str, np.ndarray], view: View, limits: tuple[float, float, int]) -> Answers:
        characters = self.line.read(outputs) if self.line else None
        alphabet = self.line.alphabet if self.line else ()
        return Answers(
            classes=self.ranking.read(outputs, self.names, limits[0]) if self.ranking else None,
            objects=self.objects.read(outputs, self.names, view, limits) if self.objects else None,
            class_map=self.class_map.read(outputs, view) if self.class_map else None,
            points=self.points.read(outputs, view) if self.points else None,
            characters=characters,
            text="".join(alphabet[each] for each in characters or ()) if alphabet else None,
        )
