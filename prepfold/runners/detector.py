"""Finding the boxes in a model's outputs, for a runner to print."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from prepfold.conversion.lowered import LoweredModel
from prepfold.graph.halves import joined
from prepfold.graph.runtime import RunError, Session
from prepfold.tasks.boxes import BoxLayout, box_layout

_MOST_PICTURES = 8


def layout_on(converted: LoweredModel, pictures: Sequence[Path]) -> BoxLayout | None:
    """By what the float model gives for these pictures."""
    job, model = converted.job, converted.prepared
    whole = joined(model, converted.given_tail) if converted.given_tail else model
    chosen = pictures[:: max(-(-len(pictures) // _MOST_PICTURES), 1)]
    try:
        session = Session(whole)
        # The last range is 0..255, which is what a runner feeds a model that nothing describes.
        outputs = [session.run(replace(job.probes, images=[path]).typical(whole)[-1][0]) for path in chosen]
    except RunError:
        return None
    return box_layout(outputs) if outputs else None
