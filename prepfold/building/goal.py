"""When tuning begins and stops, and which of two builds is the more accurate."""

from dataclasses import dataclass
from math import inf
from statistics import fmean

from prepfold.building.gate import Gate
from prepfold.results import Accuracy

USUAL_COST = 1.3
_NOISE = 1 / 3
"""Of the loss that the verdict allows. Less is not worth a search."""
_ALIKE = 0.002
"""Agreements that differ by less are told apart by decibels."""


@dataclass(frozen=True)
class Goal:
    gate: Gate
    max_cost: float = USUAL_COST
    is_eager: bool = False
    """`--tune` searches on where the loss is only noise."""

    def is_met(self, accuracy: Accuracy | None) -> bool:
        if accuracy is None or self.gate.short_of_snr(accuracy):
            return False
        if self.is_eager:
            return self.gate.min_snr is not None and accuracy.verdict.passed
        # Where the float model finds nothing, no candidate can show a gain.
        judged = [each for each in accuracy.verdict.outputs if each.value is not None]
        return all(1 - (each.value or 0) <= _NOISE * (1 - each.needed) or not each.needed for each in judged)

    def prefers(self, new: Accuracy, old: Accuracy) -> bool:
        """`--min-snr` counts first, then the verdict, then decibels."""
        new_is_short, old_is_short = (bool(self.gate.short_of_snr(each)) for each in (new, old))
        if new_is_short != old_is_short:
            return old_is_short
        if abs(headroom(new) - headroom(old)) > _ALIKE:
            return headroom(new) > headroom(old)
        return mean_db(new) > mean_db(old)


def headroom(accuracy: Accuracy) -> float:
    """By how much its weakest output passes."""
    return min((each.value - each.needed for each in accuracy.verdict.outputs if each.value is not None), default=0)


def mean_db(accuracy: Accuracy) -> float:
    figures = [db for each in accuracy.outputs for db in (each.snr_db, each.small_part_snr_db) if db is not None]
    return fmean(figures) if figures else -inf
