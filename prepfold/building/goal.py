"""When tuning begins and stops, and which of two builds is the better."""

from dataclasses import dataclass

from prepfold.building.gate import Gate
from prepfold.quantization.optimizer.search import PRICE
from prepfold.results import Accuracy, Candidate

USUAL_COST = 1.3
_NOISE, _ENOUGH = 1 / 3, 1 / 2
"""Of the loss that the verdict allows. Less is not worth a search, or a further build."""
_QUIET_DB, _ENOUGH_DB = 20.0, 10.0
"""A plain build with less may lose what a few pictures do not show. A tuned one with more is worth no further build."""
_ALIKE_DB = 0.5


@dataclass(frozen=True)
class Goal:
    gate: Gate
    max_cost: float = USUAL_COST
    is_eager: bool = False
    """`--tune` searches where the loss is only noise, too."""

    @property
    def price(self) -> float:
        """Of traffic, in noise. `--min-snr` asks for accuracy at any price within `--max-cost`."""
        return PRICE if self.gate.min_snr is None else 0

    def calls_for_tuning(self, plain: Accuracy) -> bool:
        if self.gate.short_of_snr(plain) or (self.is_eager and self.gate.min_snr is None):
            return True
        losses = _losses(plain)
        return bool(losses) and (max(losses) > _NOISE or plain.task_snr_db < _QUIET_DB)

    def is_met(self, accuracy: Accuracy | None) -> bool:
        if accuracy is None or self.gate.short_of_snr(accuracy) or max(_losses(accuracy), default=0) > _ENOUGH:
            return False
        return accuracy.task_snr_db >= _ENOUGH_DB or self.gate.min_snr is not None

    def prefers(self, new: Candidate, old: Candidate) -> bool:
        """By `--min-snr`; then by the verdict, where the pictures can show that; then by noise; then by cost."""
        if not (new.accuracy and old.accuracy):
            return bool(new.accuracy)
        new_is_short, old_is_short = (bool(self.gate.short_of_snr(each)) for each in (new.accuracy, old.accuracy))
        if new_is_short != old_is_short:
            return old_is_short
        margin = max(each.margin for one in (new.accuracy, old.accuracy) for each in one.verdict.outputs)
        if abs(lead := new.accuracy.verdict.headroom - old.accuracy.verdict.headroom) > max(margin, 0.01):
            return lead > 0
        if abs(gain := new.accuracy.task_snr_db - old.accuracy.task_snr_db) > _ALIKE_DB:
            return gain > 0
        return (new.cost or 1) < (old.cost or 1)


def _losses(accuracy: Accuracy) -> list[float]:
    """As shares of what is allowed. Where the float model finds nothing, no candidate can show a gain."""
    judged = (each for each in accuracy.verdict.outputs if each.value is not None and each.needed)
    return [(1 - (each.value or 0)) / max(1 - each.needed, 1e-9) for each in judged]
