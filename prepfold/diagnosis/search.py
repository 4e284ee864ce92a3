"""Trying every mistake once, and the promising ones on more and more twins."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

from prepfold.diagnosis.fit import Evidence, Fit, Outputs, fit
from prepfold.diagnosis.twins import FLOAT, SCOPES, Twin
from prepfold.diagnosis.twists import Twist
from prepfold.errors import Refusal
from prepfold.options import Progress

Made = tuple[tuple[str, Twist], ...]
"""Mistakes by id, each with the way in which it is made."""

EXACT = 1e-4
"""A residual this small is a float board's: no twin and no second mistake can add to it."""
_SHORTLIST, _FINALISTS = 14, 5
_HOPELESS = 4.0
"""A residual that is this many times the leader's is not worth more twins."""
_TWINS = 7
_PARTNERS, _PAIRS_KEPT, _PROMISING_PAIR = 2, 2, 0.9


@dataclass(frozen=True)
class Explanation:
    made: Made
    runs: dict[Twin, Outputs]
    fit: Fit

    @property
    def ids(self) -> tuple[str, ...]:
        return (*(name for name, _ in self.made), *self.fit.misread)


@dataclass(frozen=True)
class Search:
    evidence: Sequence[Evidence]
    replay: Callable[[Sequence[Twist], Twin], Outputs]
    progress: Progress = iter
    noisy: bool = True
    """Whether the evidence may hold a quantized model's noise."""

    def run(self, twists: Sequence[tuple[str, Twist]], pairs: bool) -> list[Explanation]:
        """No mistake first; then the likeliest mistakes and pairs, all tried on the same twins."""
        found, twins = self._fresh([(), *((each,) for each in twists)]), [FLOAT]
        if self.noisy and _best(found).fit.residual > EXACT:
            found = self._on([FLOAT, *(Twin(scope) for scope in SCOPES)], _leaders(found, _SHORTLIST))
            runs = _best(found).runs
            scope = min(SCOPES, key=lambda each: fit(self.evidence, [runs[Twin(each)]]).residual)
            twins += [Twin(scope, seed) for seed in range(_TWINS)]
            found = self._on(twins, _leaders(found, _FINALISTS))
        if pairs and _best(found).fit.residual > EXACT:
            found += self._on(twins, self._pairs(found, twists))
        return found

    def _pairs(self, singles: Sequence[Explanation], twists: Sequence[tuple[str, Twist]]) -> list[Explanation]:
        # A Resize's mistake needs a session of its own, so only its likeliest forms get a partner.
        leaders = [each.made[0] for each in _leaders(singles, len(singles))[1:]]
        partners = [each for each in twists if not each[1].resizes or each in leaders]
        # With a second mistake missing, the wrong way of making the first may well be ahead.
        firsts = leaders[:_PARTNERS] + [each for each in partners if leaders and each[0] == leaders[0][0]][:2]
        couples = {frozenset(pair): pair for pair in product(firsts, partners) if _can_combine(*pair)}
        to_beat = _PROMISING_PAIR * min(fit(self.evidence, [each.runs[FLOAT]]).residual for each in singles)
        promising = (each for each in self._fresh(list(couples.values())) if each.fit.residual < to_beat)
        return sorted(promising, key=lambda each: each.fit.residual)[:_PAIRS_KEPT]

    def _fresh(self, candidates: Sequence[Made]) -> list[Explanation]:
        found = []
        for made in self.progress(candidates):
            with suppress(Refusal):
                found.append(self._explain(made, [FLOAT], {}))
        return found

    def _on(self, twins: Sequence[Twin], tried: Sequence[Explanation]) -> list[Explanation]:
        return [self._explain(each.made, twins, each.runs) for each in self.progress(tried)]

    def _explain(self, made: Made, twins: Sequence[Twin], known: dict[Twin, Outputs]) -> Explanation:
        runs = {twin: known.get(twin) or self.replay([twist for _, twist in made], twin) for twin in twins}
        return Explanation(made, runs, fit(self.evidence, list(runs.values())))


def _best(found: Iterable[Explanation]) -> Explanation:
    return min(found, key=lambda each: each.fit.residual)


def _leaders(found: Sequence[Explanation], count: int) -> list[Explanation]:
    """No mistake, and the best mistakes: at most two ways of making each."""
    nothing, *others = found
    kept, limit = [nothing], _HOPELESS * _best(found).fit.residual
    for each in sorted(others, key=lambda each: each.fit.residual):
        if each.fit.residual < limit and sum(other.ids[:1] == each.ids[:1] for other in kept[1:]) < 2:
            kept.append(each)
    return kept[: 1 + count]


def _can_combine(first: tuple[str, Twist], second: tuple[str, Twist]) -> bool:
    return first[0] != second[0] and not (first[1].stage and second[1].stage)
