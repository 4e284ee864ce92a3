"""What a build must reach, and which of two is the more accurate."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from statistics import fmean

from prepfold.results import Accuracy, OutputAccuracy, TaskAgreement

USUAL_COST = 1.3
_CLOSE_DB = 3
"""A few pictures may agree by luck, which is not worth twice the noise."""


@dataclass(frozen=True)
class Goal:
    max_cost: float = USUAL_COST
    min_snr: float | None = None

    def is_met(self, accuracy: Accuracy | None) -> bool:
        """Without `--min-snr`, nothing is good enough."""
        return self.min_snr is not None and not self.shortfall(accuracy)

    def best_of(self, builds: Sequence[Accuracy | None]) -> int:
        """Which wins: `--min-snr` counts first, then classes, pixels or boxes among the least noisy, then decibels."""
        rivals = {n: each for n, each in enumerate(builds) if self.is_met(each)} or dict(enumerate(builds))
        floor = max(map(mean_db, rivals.values())) - _CLOSE_DB
        close = (n for n, each in rivals.items() if mean_db(each) >= floor)
        return max(close, key=lambda n: (_agreement(builds[n]), mean_db(builds[n])))

    def shortfall(self, accuracy: Accuracy | None) -> str | None:
        if self.min_snr is None:
            return None
        if accuracy is None:
            return "nothing was simulated, so --min-snr is not shown to hold"
        for each in accuracy.outputs:
            if each.agreement is None and (worst := min(_figures(each), default=inf)) < self.min_snr:
                return f"{each.name!r} has {worst:.1f} dB, and --min-snr asks for {self.min_snr:g}"
        return None


def mean_db(accuracy: Accuracy | None) -> float:
    figures = [db for each in accuracy.outputs for db in _figures(each)] if accuracy else []
    return fmean(figures) if figures else -inf


def setback(plain: Accuracy, other: Accuracy) -> str | None:
    """In what `other` is worse, if in anything."""
    for before, after in zip(plain.outputs, other.outputs, strict=True):
        if any(new < old for old, new in zip(_figures(before), _figures(after), strict=False)):
            return f"{after.name!r} is noisier than in the plain build"
        if (old := before.task) and (new := after.task) and _net_share(new) < _net_share(old):
            return f"it agrees with the float model on fewer {new.kind if new.kind != 'mask' else 'pixels'}"
    return None


def _agreement(accuracy: Accuracy | None) -> float:
    return sum(_net_share(each.task) for each in accuracy.outputs if each.task) if accuracy else 0


def _net_share(task: TaskAgreement) -> float:
    return (task.kept - task.invented) / max(task.total, 1)


def _figures(output: OutputAccuracy) -> list[float]:
    return [db for db in (output.snr_db, output.small_part_snr_db) if db is not None]
