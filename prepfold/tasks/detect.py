"""Objects with boxes, classes and scores; perhaps with a mask or key points each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from prepfold.errors import InputError, Refusal
from prepfold.graph import Array
from prepfold.results import TaskAgreement
from prepfold.tasks import box_labels
from prepfold.tasks.answers import Objects, Readings, View
from prepfold.tasks.base import Evidence, Match, Outputs, Task
from prepfold.tasks.box_decoding import FOUND_AGAIN, SUPPRESSED, BoxLayout, Columns, Detections, all_boxes
from prepfold.tasks.box_scores import Doubt
from prepfold.tasks.boxes import read_boxes
from prepfold.tasks.drawing import colour, draw_points, tint
from prepfold.tasks.keypoints import closeness
from prepfold.tasks.labels import class_name
from prepfold.tasks.raw_heads import RawHead, emphasis_scale, laid_out, presence

LEAST = 0.2
"""Of the thresholds that count."""
SURE = 0.4
"""A score. The gap to `FOUND_AGAIN` keeps a detection from counting as lost when it only slips under a threshold."""
SAME_BOX, _AS_GOOD = 0.5, 0.85
"""Intersections over union. Two people's boxes around one object overlap no better than the second."""
_MOST_CANDIDATES = 3000
_LEAST_FOR_MAP = 0.001


@dataclass(frozen=True)
class Detect(Task):
    kind, metric, needed, pictures = "detect", "the objects, boxes and scores", 0.72, 24

    @classmethod
    def of(cls, evidence: Evidence, output: str) -> "Detect":
        task: Detect | None = DecodedBoxes.found_in(evidence) or RawDetect.found_in(evidence)
        if task is None or output not in task.outputs:
            raise Refusal("it is part of no boxes with scores that can be read; --boxes gives their layout")
        return task

    @classmethod
    def shown_by_graph(cls, evidence: Evidence, output: str) -> str | None:
        if DecodedBoxes.found_in(evidence):
            return "it has rows of boxes that cover the picture, with scores"
        return "it has scores beside other numbers for each cell of a grid" if RawDetect.found_in(evidence) else None

    def agreement(self, matches: Sequence[Match]) -> float | None:
        """A match's detail is whether the float model finds something."""
        return super().agreement(matches) if any(each.detail for each in matches) else None


@dataclass(frozen=True)
class RawDetect(Detect):
    """A head whose boxes the application decodes. It is compared cell by cell."""

    head: RawHead = field(kw_only=True)

    @staticmethod
    def found_in(evidence: Evidence) -> "RawDetect | None":
        head = RawHead.of(evidence)
        return RawDetect(head.outputs, evidence, head=head) if head else None

    def compare(self, exact: Outputs, chip: Outputs) -> Match:
        kept, total, best = self.head.shared(exact, chip, LEAST)
        return Match(kept, total, detail=best >= FOUND_AGAIN)

    def emphasis(self, outputs: Outputs) -> dict[str, Array]:
        return self.head.emphasis(outputs)

    def show(self, outputs: Outputs, picture: Image.Image) -> str:
        scores = self.head.best_scores(outputs)
        return f"{(scores >= FOUND_AGAIN).sum()} cells score {FOUND_AGAIN} or more, the best {scores.max():.2f}"

    def read_labels(self, path: Path, pictures: Sequence[Path]) -> Mapping[Path, object]:
        raise InputError("--labels needs boxes, and this model leaves them undecoded. Export it with its decoding.")


@dataclass(frozen=True)
class DecodedBoxes(Detect):
    layout: BoxLayout = field(kw_only=True)
    doubt: Doubt = None
    extras: Columns | None = None
    """A mask's coefficients, or key points."""
    prototypes: str | None = None
    """The output that has the masks which those coefficients mix."""

    @staticmethod
    def found_in(evidence: Evidence) -> "DecodedBoxes | None":
        reading = read_boxes(evidence)
        if reading is None:
            return None
        layout, scoring, sample = reading.layout, reading.layout.scoring, evidence.samples[0]
        last = scoring.labels or scoring.scores
        extras, prototypes = None, None
        if last.output == layout.boxes.output and last.stop:
            extras = Columns(last.output, last.axis, last.stop)
            width = extras.of(sample).shape[1]
            maps = (name for name, each in sample.items() if np.ndim(each) == 4 and each.shape[1] == width)
            prototypes = next(maps, None)
            if not prototypes and (not width or (width % 3 and width % 2)):
                extras = None
        # A count of the rows, or their indices, is as right as the rows are.
        counts = [name for name, each in sample.items() if np.asarray(each).dtype.kind in "iu" and np.ndim(each) < 3]
        names = dict.fromkeys(
            filter(None, (layout.boxes.output, scoring.scores.output, last.output, prototypes, *counts))
        )
        return DecodedBoxes(tuple(names), evidence, reading.doubt, extras, prototypes, layout=layout)

    def detections(self, outputs: Outputs, least_score: float = FOUND_AGAIN) -> Detections:
        """Those of one picture, best first, in the model's pixels."""
        found = all_boxes(self.layout, outputs)
        found.corners = np.nan_to_num(found.corners, posinf=0, neginf=0)
        if self.layout.normalized:
            found.corners = found.corners * np.tile(self._size, 2)
        return found.taking(np.argsort(-found.scores, kind="stable")[:_MOST_CANDIDATES]).suppressed(
            least_score, SUPPRESSED
        )

    def compare(self, exact: Outputs, chip: Outputs) -> Match:
        """Over all thresholds, the objects that both report beside those that either does."""
        theirs = self.detections(exact, LEAST)
        ours = self.detections(chip, LEAST) if self.layout.fits(chip, exact) else theirs.taking(np.arange(0))
        kept, total, taken = 0.0, float((theirs.scores - LEAST).sum() + (ours.scores - LEAST).sum()), set()
        for at, (box, label) in enumerate(zip(theirs.corners, theirs.labels, strict=True)):
            twin = next((each for each in sorted(_twins(ours, box, label)) if each not in taken), None)
            if twin is not None:
                taken.add(twin)
                shared = float(min(theirs.scores[at], ours.scores[twin])) - LEAST
                quality = min(_overlap(box, ours.corners[twin]) / _AS_GOOD, 1)
                kept += shared * quality * self._likeness(exact, chip, theirs.rows[at], ours.rows[twin], box)
                total -= shared
        return Match(kept, total, _counted(theirs, ours), detail=bool((theirs.scores >= FOUND_AGAIN).any()))

    def emphasis(self, outputs: Outputs) -> dict[str, Array]:
        """The score that finds objects counts in every row, and the rest only where it finds one."""
        found, scoring = all_boxes(self.layout, outputs), self.layout.scoring
        present, scale = presence(found.scores), emphasis_scale(found.scores)
        sizes = np.nan_to_num(found.corners[:, 2:] - found.corners[:, :2]).max(axis=1, keepdims=True, initial=1e-6)
        factors = [(self.layout.boxes, present / sizes), (scoring.objectness, np.ones(1))]
        if scoring.activation:  # Logits, whose scores change a tenth as much.
            factors.append((scoring.scores, present / 10))
        else:
            factors.append((scoring.scores, present if scoring.objectness else np.ones(1)))
        if self.extras and (values := self.extras.of(outputs)).size:
            factors.append((self.extras, present / max(values.std() * values.shape[1] ** 0.5, 1e-30) / 2))
        tables: dict[Columns, Array] = {}
        for columns, factor in factors:
            if columns:
                whole = Columns(columns.output, columns.axis)
                rows = tables.setdefault(whole, np.zeros(whole.of(outputs).shape, np.float32))
                rows[:, columns.start : columns.stop] = scale * factor
        return {whole.output: laid_out(whole, rows, outputs) for whole, rows in tables.items()}

    def readings(self) -> Readings:
        if self.doubt:
            return Readings()
        names, width = self.evidence.stated.class_names, 0
        if self.extras and not self.prototypes:
            values = self.extras.of(self.evidence.samples[0])
            width = 3 if values.shape[1] % 2 or _has_scores(values) else 2
        objects = Objects(self.layout, self.extras, self.prototypes, width)
        return Readings(("background", *names) if names and self._first_class else names, objects=objects)

    def show(self, outputs: Outputs, picture: Image.Image) -> str:
        found, pen = self.detections(outputs), ImageDraw.Draw(picture)
        for at in reversed(range(min(len(found.scores), 50))):
            box, label = found.corners[at].clip(-1e4, 1e4), int(found.labels[at]) - self._first_class
            if self.prototypes:
                tint(picture, self._mask(outputs, found.rows[at], box), colour(label))
            elif self.extras:
                draw_points(picture, self._points(outputs, found.rows[at])[0])
            pen.rectangle([*np.minimum(box[:2], box[2:]), *np.maximum(box[:2], box[2:])], None, colour(label), 2)
            text = f"{class_name(self.evidence.stated.class_names, label)} {found.scores[at]:.2f}"
            pen.text(tuple(box[:2].clip(0) + 3), text, "white", stroke_width=1, stroke_fill="black")
        return f"finds {len(found.scores)} at a score of {FOUND_AGAIN}"

    def read_labels(self, path: Path, pictures: Sequence[Path]) -> Mapping[Path, Sequence[box_labels.Box]]:
        if self.doubt:
            raise InputError(f"--labels needs the boxes' layout, and nothing shows {self.doubt}.")
        scoring, names = self.layout.scoring, self.evidence.stated.class_names
        count = scoring.scores.of(self.evidence.samples[0]).shape[1] - (scoring.background is not None)
        return box_labels.read(path, pictures, len(names) or None if scoring.labels else count, names)

    def against(self, outputs: Outputs, truth: Sequence[box_labels.Box], view: View) -> box_labels.Pair:
        found = self.detections(outputs, _LEAST_FOR_MAP).taking(slice(100))
        corners = ((found.corners.reshape(-1, 2, 2) - view.offset) / view.scale).clip(0, view.picture).reshape(-1, 4)
        rows = zip(found.labels.astype(int) - self._first_class, corners.tolist(), found.scores, strict=True)
        return truth, [box_labels.Box(int(label), tuple(box), float(score)) for label, box, score in rows]

    def scores(self, results: Sequence[box_labels.Pair]) -> dict[str, float]:
        return box_labels.coco_scores(results)

    @property
    def _size(self) -> tuple[int, int]:
        return self.evidence.size or (1, 1)

    @property
    def _first_class(self) -> int:
        return int(self.layout.scoring.background == 0)

    def _likeness(self, exact: Outputs, chip: Outputs, theirs: int, ours: int, box: Array) -> float:
        """Of two rows' masks or key points."""
        if self.prototypes:
            first, second = self._mask(exact, theirs, box), self._mask(chip, ours, box)
            return min(((first & second).sum() + 1) / ((first | second).sum() + 1) / _AS_GOOD, 1)
        if self.extras:
            first, weights = self._points(exact, theirs)
            second, _ = self._points(chip, ours)
            return float(np.average(closeness(first, second, (box[2:] - box[:2]).max()), weights=weights + 1e-9))
        return 1

    def _mask(self, outputs: Outputs, row: int, box: Array) -> Array:
        assert self.extras and self.prototypes
        mask = np.tensordot(self.extras.of(outputs)[row], outputs[self.prototypes][0], 1) > 0
        y, x = np.arange(mask.shape[0])[:, None], np.arange(mask.shape[1])
        x, y = (x + 0.5) * self._size[0] / mask.shape[1], (y + 0.5) * self._size[1] / mask.shape[0]
        return np.asarray(mask & (x >= box[0]) & (x <= box[2]) & (y >= box[1]) & (y <= box[3]))

    def _points(self, outputs: Outputs, row: int) -> tuple[Array, Array]:
        """And how visible each is."""
        assert self.extras
        values = self.extras.of(outputs)[row].astype(np.float64)
        scale = self._size if self.layout.normalized else (1, 1)
        if _has_scores(values):
            return values.reshape(-1, 3)[:, :2] * scale, values[2::3].clip(0)
        points = values[: values.size // 2 * 2].reshape(-1, 2)
        return points * scale, np.ones(len(points))


def _has_scores(points: Array) -> bool:
    """Every third number is one."""
    return points.shape[-1] % 3 == 0 and bool((np.abs(points[..., 2::3] - 0.5) <= 0.55).all())


def _counted(theirs: Detections, ours: Detections) -> TaskAgreement:
    def found(sought: Detections, among: Detections) -> int:
        sought, among = sought.taking(sought.scores >= SURE), among.taking(among.scores >= FOUND_AGAIN)
        return sum(len(_twins(among, box, sought.labels[at])) > 0 for at, box in enumerate(sought.corners))

    expected, claimed = (int((each.scores >= SURE).sum()) for each in (theirs, ours))
    return TaskAgreement(kind="boxes", kept=found(theirs, ours), total=expected, invented=claimed - found(ours, theirs))


def _twins(found: Detections, box: Array, label: int) -> Array:
    if (box[2:] <= box[:2]).any():  # A box without an area overlaps nothing, not even its own copy.
        return np.flatnonzero((found.labels == label) & (found.corners == box).all(axis=1))
    return found.overlapping(box, label, SAME_BOX)


def _overlap(one: Array, other: Array) -> float:
    shared = np.prod(np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2]))
    union = np.prod(one[2:] - one[:2]) + np.prod(other[2:] - other[:2]) - shared
    return float(shared / union) if union > 0 else 1.0
