"""Outputs that mix magnitudes. Each part is weighed on its own, or boxes would hide the scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from prepfold.diagnosis.readings import Evidence, Part, Reading
from prepfold.quantization.intervals import span
from prepfold.quantization.sharing import LEVELS, RUINED_RESULT, unequal_parts


@dataclass(frozen=True)
class Underflow:
    """A part that the board has rounded away, on a scale that the other part set."""

    detail: str
    removed: float
    """The share of its squared error that such rounding explains."""


def in_parts(evidence: Sequence[Evidence]) -> tuple[list[Evidence], list[Underflow]]:
    """A part that is rounded away is no evidence of anything else, and is left out."""
    kept, underflows = [], []
    for each in evidence:
        whole = each.readings[0]
        parts = [
            replace(each, readings=[replace(reading, part=part) for reading in each.readings]) for part in _parts(each)
        ]
        if parts and (found := _underflow(each.output, whole, parts[1].readings[0])):
            underflows.append(found)
            parts.pop()
        kept += parts or [each]
    return kept, underflows


def _parts(evidence: Evidence) -> Iterator[Part]:
    """The large part and the small one; or nothing."""
    output = evidence.readings[0].expected
    if output is None or any(each.view.values.size < output.size for each in evidence.readings):
        return
    if found := unequal_parts(output):
        axis, large = found
        yield from (Part(axis, large), Part(axis, ~large))


def _underflow(name: str, whole: Reading, small: Reading) -> Underflow | None:
    assert whole.expected is not None
    ours, everything = small.table(whole.expected), whole.table(whole.expected)
    is_8_bits = whole.step and np.ptp(whole.levels) < (LEVELS + 2) * whole.step
    extent = max(span((float(ours.min()), float(ours.max()))), 1)
    levels = LEVELS * extent / span((float(everything.min()), float(everything.max())))
    if not is_8_bits or levels >= RUINED_RESULT:
        return None
    before, after = (np.mean((small.theirs - each) ** 2) for each in (ours, np.rint(ours / whole.step) * whole.step))
    detail = f"{name!r} moves in steps of {whole.step:.3g}, and its smaller part gets {levels:.2g} of {LEVELS} levels"
    if after >= before:
        return Underflow(detail, 0.0)
    return Underflow(detail, float(1 - after / before))
