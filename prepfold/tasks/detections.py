"""How many of a detector's boxes survive quantization."""

import numpy as np

from prepfold.graph import Array
from prepfold.results import TaskAgreement
from prepfold.tasks.box_decoding import FOUND_AGAIN, SUPPRESSED, BoxLayout, Detections, all_boxes
from prepfold.tasks.boxes import Outputs

SURE = 0.4
"""A score. The gap to `FOUND_AGAIN` keeps a detection from counting as lost when it only slips under a threshold."""
SAME_BOX = 0.5
"""An intersection over union."""


def box_agreement(layout: BoxLayout, exact: Outputs, rounded: Outputs) -> TaskAgreement:
    theirs, ours = detections(layout, exact), detections(layout, rounded)
    expected, claimed = (each.taking(each.scores >= SURE) for each in (theirs, ours))
    invented = len(claimed.scores) - _count_found(claimed, theirs)
    return TaskAgreement(kind="boxes", kept=_count_found(expected, ours), total=len(expected.scores), invented=invented)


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
