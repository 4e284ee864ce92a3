"""The part that only a detector's runner has."""

from __future__ import annotations

from typing import Any

import numpy as np

from prepfold.quantization.box_decoding import FOUND_AGAIN, SUPPRESSED, all_boxes
from prepfold.runners.standalone.frames import FRAMES, MODEL_SIZE, PICTURE_INPUT, to_picture

# prepfold told boxes from scores by their values on your pictures. Values cannot show that x comes before y.
BOXES: Any = None


def detections(
    outputs: dict[str, np.ndarray],
    picture: np.ndarray | None = None,
    least_score: float = FOUND_AGAIN,
    most_overlap: float = SUPPRESSED,
) -> np.ndarray:
    """A row for each object, best first: left, top, right, bottom, score and class. Pixels are as in `to_picture`."""
    found = all_boxes(BOXES, outputs)
    found = found.taking(np.isfinite(found.corners).all(axis=1)).suppressed(least_score, most_overlap)
    corners = found.corners.reshape(-1, 2, 2)
    if BOXES.normalized:
        corners = corners * MODEL_SIZE
    size = FRAMES[PICTURE_INPUT]["size"] if picture is None else picture.shape[1::-1]
    return np.column_stack([to_picture(corners, picture).clip(0, size).reshape(-1, 4), found.scores, found.labels])


def print_objects(outputs: dict[str, np.ndarray], picture: np.ndarray, least_score: float) -> None:
    found = detections(outputs, picture, least_score)
    if not len(found):
        print(f"  no object with a score of {least_score:g} or more")
    for left, top, right, bottom, score, kind in found:
        print(f"  class {kind:.0f}, score {score:.2f}, box {left:.0f} {top:.0f} {right:.0f} {bottom:.0f}")
