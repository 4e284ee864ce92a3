"""Which explanation to believe, and by what odds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from prepfold.diagnosis.discriminant import Discriminant
from prepfold.diagnosis.faults import Fault
from prepfold.diagnosis.fit import Fit, Run
from prepfold.diagnosis.simulations import Simulation
from prepfold.graph.threads import in_parallel

Made = tuple[tuple[str, Fault], ...]
"""Mistakes by id, each with the way in which it is made."""

_BURDEN = 2.5
"""The log odds that the output must give for a mistake before it is blamed: 12 to 1."""
_LUCK, _LUCK_BESIDE_A_DISCRIMINANT = 0.1, 0.7
"""In the logarithm of the residual. Beside a discriminant, this adds only what is beyond doubt."""
_WORTH_OF_GAIN = 20
"""The log odds for each factor of e by which the residual falls."""
_LUCK_OF_FEW, _LUCK_DECAY = 12, 0.75
"""With n numbers, chance adds `_LUCK_OF_FEW / n ** _LUCK_DECAY` to that logarithm. Both were fitted to trials."""
_FEWEST_SIMULATIONS = 5
"""A discriminant needs more than these to know their scatter."""


@dataclass(frozen=True, eq=False)
class Explanation:
    made: Made
    runs: dict[Simulation, Run]
    fit: Fit
    odds: float = 0
    """The logarithm of how much likelier the output is with this than with the best explanation."""
    is_idle: bool = False
    """It changes nothing on these pictures."""

    @property
    def mistakes(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.made)

    @property
    def ids(self) -> tuple[str, ...]:
        return (*self.mistakes, *self.fit.misread)


def ranked(found: Sequence[Explanation]) -> list[Explanation]:
    """Best first. They have been tried on the same simulations."""
    leader, led = min(found, key=lambda each: (each.fit.residual, len(each.made))), set()
    while leader not in led:  # Odds are measured against the leader, so a new one calls for new odds.
        led.add(leader)
        odds = _against(leader, found)
        leader = min(found, key=lambda each: _unlikelihood(each, odds[each]))
    return _by_odds([replace(each, odds=odds[each] - odds[leader]) for each in found])


def reranked(order: Sequence[Explanation], retried: Sequence[Explanation]) -> list[Explanation]:
    """`retried` holds the best of `order` and some rivals. The rest keep their odds against it, and stay behind."""
    best, *others = fresh = ranked(retried)
    odds = {each.made: each.odds for each in fresh}
    odds |= {each.made: each.odds + odds[order[0].made] for each in order if each.made not in odds}
    tried = {each.made for each in fresh}
    rest = [replace(each, odds=odds[() if each.is_idle else each.made]) for each in order if each.made not in tried]
    return [best, *_by_odds(others + rest)]


def _by_odds(found: Sequence[Explanation]) -> list[Explanation]:
    return sorted(found, key=lambda each: _unlikelihood(each, each.odds))


def _unlikelihood(explanation: Explanation, odds: float) -> tuple[float, float]:
    return _BURDEN * len(explanation.made) - odds, explanation.fit.residual


def _against(leader: Explanation, found: Sequence[Explanation]) -> dict[Explanation, float]:
    discriminant = None
    if len(leader.runs) > _FEWEST_SIMULATIONS:
        discriminant = Discriminant(leader.fit.matches)

    def odds(rival: Explanation) -> float:
        if rival is leader:
            return 0
        if discriminant and discriminant.accepts(rival.fit.matches):
            by_residual = _by_residual(rival.fit, leader.fit, _LUCK_BESIDE_A_DISCRIMINANT)
            return discriminant.log_odds(rival.fit.matches) + by_residual
        return _by_residual(rival.fit, leader.fit, _LUCK)

    return dict(zip(found, in_parallel(odds, found), strict=True))


def _by_residual(rival: Fit, leader: Fit, luck: float) -> float:
    """A gain counts only beyond what noise may give, which is more with few numbers."""
    gain = np.log((leader.residual + leader.scatter) / (rival.residual + leader.scatter))
    numbers = sum(each.mean.size for each in leader.matches)
    return float(_WORTH_OF_GAIN * np.sign(gain) * max(abs(gain) - luck - _LUCK_OF_FEW / numbers**_LUCK_DECAY, 0))
