"""What a task's own metric loses from the float model's answers to the chip's, with none of prepfold's measuring."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from benchmarks.detections import FOUND_AGAIN, SAME_BOX, SURE, matched

STRIDES = (8, 16, 32)
LEAST_SCORE, MOST_CANDIDATES, MOST_BOXES, SUPPRESSED = 0.05, 500, 100, 0.45
LEAST_COVER = 0.005


@dataclass(frozen=True)
class Loss:
    points: float
    detail: str


@dataclass(frozen=True)
class Box:
    kind: int
    score: float
    corners: np.ndarray


def top_class(outputs: list[np.ndarray]) -> int:
    return int(outputs[0].argmax())


def top_1(floats: Sequence[int], chips: Sequence[int], labels: Sequence[str]) -> Loss:
    before, after = (100 * np.mean(np.array(each) == np.array(labels, int)) for each in (floats, chips))
    return Loss(before - after, f"top-1 {before:.1f} to {after:.1f}")


def vector(outputs: list[np.ndarray]) -> np.ndarray:
    return outputs[0].ravel() / np.linalg.norm(outputs[0])


def neighbours(floats: Sequence[np.ndarray], chips: Sequence[np.ndarray], labels: Sequence[str]) -> Loss:
    """Each picture's nearest among the others, all embedded by the same model."""
    theirs, ours = ((each @ each.T - 3 * np.eye(len(each))).argmax(axis=1) for each in map(np.stack, (floats, chips)))
    kept = 100 * np.mean(theirs == ours)
    return Loss(100 - kept, f"{kept:.1f}% of nearest neighbours kept")


def _cells(side: int) -> tuple[np.ndarray, np.ndarray]:
    """The column and row of each cell of a square picture, and its stride."""
    rows = [(x, y, stride) for stride in STRIDES for y in range(side // stride) for x in range(side // stride)]
    table = np.array(rows, np.float32)
    return table[:, :2], table[:, 2:]


def _corners(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def _joined(levels: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(levels, axis=1)[0]


def _xywh(corners: np.ndarray) -> list:
    return np.concatenate([corners[..., :2], corners[..., 2:] - corners[..., :2]], axis=-1).tolist()


def _suppressed(scores: np.ndarray, corners: np.ndarray) -> list[Box]:
    usable = (scores.max(axis=1) >= LEAST_SCORE) & np.isfinite(corners).all(axis=1)
    best, kinds, corners = scores[usable].max(axis=1), scores[usable].argmax(axis=1), corners[usable]
    kept = cv2.dnn.NMSBoxesBatched(_xywh(corners), best.tolist(), kinds.tolist(), 0, SUPPRESSED, top_k=MOST_CANDIDATES)
    return [Box(int(kinds[at]), float(best[at]), corners[at]) for at in kept[:MOST_BOXES]]


def decoded_yolox_boxes(outputs: list[np.ndarray]) -> list[Box]:
    rows = outputs[0][0]
    return _suppressed(rows[:, 4:5] * rows[:, 5:], _corners(rows[:, :2], rows[:, 2:4]))


def yolox_boxes(outputs: list[np.ndarray]) -> list[Box]:
    rows = outputs[0][0]
    cells, strides = _cells(416)
    corners = _corners(cells + rows[:, :2], np.exp(rows[:, 2:4])) * strides
    return _suppressed(rows[:, 4:5] * rows[:, 5:], corners)


def ultraface_boxes(outputs: list[np.ndarray]) -> list[Box]:
    return _suppressed(outputs[0][0, :, 1:], outputs[1][0] * (320, 240, 320, 240))


def nanodet_boxes(outputs: list[np.ndarray]) -> list[Box]:
    cells, strides = _cells(320)
    weights = np.exp(_joined(outputs[3:]).reshape(-1, 4, 8).astype(np.float64))
    distances = weights @ np.arange(8) / weights.sum(axis=2)
    corners = np.hstack([cells + 0.5 - distances[:, :2], cells + 0.5 + distances[:, 2:]]) * strides
    return _suppressed(_joined(outputs[:3]), corners)


def yunet_boxes(outputs: list[np.ndarray]) -> list[Box]:
    cells, strides = _cells(320)
    classes, objectness, rows = (_joined(outputs[first : first + 3]) for first in (0, 3, 6))
    corners = _corners(cells + rows[:, :2], np.exp(rows[:, 2:])) * strides
    return _suppressed(np.sqrt((classes * objectness).clip(0)), corners)


def _above(boxes: list[Box], score: float) -> list[Box]:
    return [box for box in boxes if box.score >= score]


def _coco(pictures: Sequence[list[Box]]):
    """Each class of each picture is an image of one category, so that a class with one object weighs as one object."""
    from pycocotools.coco import COCO

    annotations = []
    for number, boxes in enumerate(pictures):
        for box in boxes:
            place = {"image_id": f"{number}/{box.kind}", "category_id": 1, "bbox": _xywh(box.corners)}
            annotations.append({"id": len(annotations) + 1, "score": box.score, "area": 1, "iscrowd": 0, **place})
    images = [{"id": name} for name in {each["image_id"] for each in annotations}]
    coco = COCO()
    coco.dataset = {"images": images, "annotations": annotations, "categories": [{"id": 1}]}
    coco.createIndex()
    return coco


def average_precision(floats: Sequence[list[Box]], chips: Sequence[list[Box]], labels: Sequence[str]) -> Loss:
    """The float model's confident boxes are the truth. AP sees only the order of scores, so the share kept is given."""
    from pycocotools.cocoeval import COCOeval

    sure = [_above(boxes, SURE) for boxes in floats]
    truth, found = _coco(sure), _coco(chips)
    evaluation = COCOeval(truth, found, "bbox")
    evaluation.params.imgIds = sorted({*truth.imgs, *found.imgs})
    evaluation.params.iouThrs = np.array([SAME_BOX])
    evaluation.evaluate()
    evaluation.accumulate()
    precision = 100 * evaluation.eval["precision"][0, :, 0, 0, -1].mean()
    kept = 0
    for wanted, among in zip(sure, chips, strict=True):
        kept += matched(*([(box.kind, box.corners) for box in each] for each in (wanted, _above(among, FOUND_AGAIN))))
    total = sum(map(len, sure))
    return Loss(100 - precision, f"AP50 {precision:.1f}; {kept / total:.0%} of {total} kept")


def text_mask(outputs: list[np.ndarray]) -> np.ndarray:
    """At PP-OCR's own threshold."""
    return outputs[0] > 0.3


def mean_iou(floats: Sequence[np.ndarray], chips: Sequence[np.ndarray], labels: Sequence[str]) -> Loss:
    truth, found = np.stack(floats), np.stack(chips)
    overlaps = []
    for kind in np.unique(truth):
        wanted, given = truth == kind, found == kind
        if wanted.mean() >= LEAST_COVER:
            overlaps.append(100 * (wanted & given).sum() / (wanted | given).sum())
    return Loss(100 - np.mean(overlaps), "IoU " + ", ".join(f"{each:.1f}" for each in overlaps))


def ctc_line(outputs: list[np.ndarray], characters: Sequence[str]) -> str:
    """Class 0 is the blank, and the last is a space, which the labels never have."""
    alphabet, steps = ["", *characters, ""], outputs[0][0].argmax(axis=1)
    return "".join(alphabet[each] for each in steps[np.diff(steps, prepend=-1) != 0])


def _edits(a: str, b: str) -> int:
    row = list(range(len(b) + 1))
    for letter in a:
        above, row = row, [row[0] + 1]
        for at, other in enumerate(b):
            row.append(min(row[at] + 1, above[at + 1] + 1, above[at] + int(letter != other)))
    return row[-1]


def lines_read(floats: Sequence[str], chips: Sequence[str], labels: Sequence[str]) -> Loss:
    edits = np.array([list(map(_edits, lines, labels)) for lines in (floats, chips)])
    before, after = 100 * (edits == 0).mean(axis=1)
    errors = 100 * edits.sum(axis=1) / sum(map(len, labels))
    return Loss(before - after, f"lines {before:.0f} to {after:.0f}; CER {errors[0]:.1f} to {errors[1]:.1f}")
