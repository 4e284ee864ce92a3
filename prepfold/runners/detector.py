"""Finding the boxes in a model's outputs, for a runner to print."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path

from prepfold.conversion.lowered import LoweredModel
from prepfold.graph.halves import joined
from prepfold.graph.runtime import RunError, Session
from prepfold.quantization.box_decoding import BoxLayout
from prepfold.quantization.boxes import box_layout

_MOST_PICTURES = 8


def layout_on(converted: LoweredModel, pictures: Sequence[Path]) -> BoxLayout | None:
    """By what the float model gives for these pictures."""
    if not pictures:
        return None
    job, whole = converted.job, converted.prepared
    if converted.given_tail:
        whole = joined(whole, converted.given_tail)
    chosen = pictures[:: ceil(len(pictures) / _MOST_PICTURES)]
    try:
        session = Session(whole)
        # The last range is 0..255, which is what a runner feeds a model that nothing describes.
        outputs = [session.run(replace(job.probes, images=[path]).typical(whole)[-1][0]) for path in chosen]
    except RunError:
        return None
    return box_layout(outputs)
