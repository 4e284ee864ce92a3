"""How many of a detector's boxes survive quantization."""

from collections.abc import Sequence

import numpy as np

from prepfold.graph import Array
from prepfold.quantization.box_decoding import FOUND_AGAIN, SUPPRESSED, BoxLayout, Detections, all_boxes
from prepfold.quantization.boxes import Outputs
from prepfold.results import TaskAgreement

SURE = 0.4
"""A score. The gap to `FOUND_AGAIN` keeps a detection from counting as lost when it only slips under a threshold."""
SAME_BOX = 0.5
"""An intersection over union."""


def box_agreement(layout: BoxLayout, exact: Sequence[Outputs], rounded: Sequence[Outputs]) -> TaskAgreement:
    kept = total = invented = 0
    for pair in zip(exact, rounded, strict=True):
        theirs, ours = (detections(layout, outputs) for outputs in pair)
        expected, claimed = (each.taking(each.scores >= SURE) for each in (theirs, ours))
        kept += _count_found(expected, ours)
        total += len(expected.scores)
        invented += len(claimed.scores) - _count_found(claimed, theirs)
    return TaskAgreement(kind="boxes", kept=kept, total=total, invented=invented)


def detections(layout: BoxLayout, outputs: Outputs) -> Detections:
    """Those of one picture, best first."""
    found = all_boxes(layout, outputs)
    corners = np.nan_to_num(found.corners, posinf=0, neginf=0)
    return Detections(corners, found.scores, found.labels).suppressed(FOUND_AGAIN, SUPPRESSED)


def _count_found(sought: Detections, among: Detections) -> int:
    return sum(_has_box(among, box, label) for box, label in zip(sought.corners, sought.labels, strict=True))


def _has_box(found: Detections, box: Array, label: int) -> bool:
    if (box[2:] <= box[:2]).any():  # A box without an area overlaps nothing, not even its own copy.
        return bool((found.corners[found.labels == label] == box).all(axis=1).any())
    return found.overlapping(box, label, SAME_BOX).size > 0
