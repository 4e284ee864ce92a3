"""Trying every mistake once, and those that are left in doubt on more and more simulations."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, product
from typing import NamedTuple, Protocol

import numpy as np

from prepfold.diagnosis.faults import Fault
from prepfold.diagnosis.ranking import Explanation, ranked, reranked
from prepfold.diagnosis.simulations import COARSE, FLOAT, USUAL, Quantizer, Simulation
from prepfold.diagnosis.trials import Trials

Faults = Sequence[tuple[str, Fault]]


class Simulations(Protocol):
    @property
    def quantizers(self) -> Sequence[Quantizer]: ...

    def simulation(self, quantizer: Quantizer, seed: int) -> Simulation: ...


class _Round(NamedTuple):
    simulations: int
    places: int
    ways: int
    """Of making one mistake."""
    margin: float
    """The log odds beyond which an explanation is not worth these simulations."""


_SCREENING = _Round(2, 20, 3, 26)
_ROUNDS = (_Round(6, 14, 2, 12), _Round(16, 6, 1, 10), _Round(32, 3, 1, 6))
"""Fewer rivals on more simulations, so that the rounds take about as long as each other."""
_EXACT = 1e-4
"""A residual this small is a float board's: no simulation and no second mistake can add to it."""
_POOR = 0.5
"""A residual at which the float model is no guide to who is hopeless."""
_FLOAT_BOARD = 0.03
"""A board that is this much closer to the float model than a simulation is does not round to 8 bits."""
_SIMULATIONS_OF_EACH_QUANTIZER = 3
"""Enough to tell which style of rounding the board has."""
_LEADERS = 2
_PLAUSIBLE_QUANTIZER = 1.25
"""The most that its simulations may leave, against the best quantizer's."""
_PARTNERS, _PAIRS_KEPT = 2, 2
"""Pairs grow with the square, so only the leading mistakes get a partner, and only the best pairs are simulated."""
_PROMISING_PAIR = 0.9
"""The most that a pair may leave, against the best single mistake."""


def search(trials: Trials, faults: Faults, pairs: bool, simulator: Simulations | None = None) -> list[Explanation]:
    """No mistake, each mistake and the likeliest pairs, best first. Without `simulator`, there is no int8 noise."""
    nothing, *mistakes = trials.in_float([(), *((each,) for each in faults)])
    order = floats = ranked([nothing, *(replace(each, is_idle=_gives_the_same(each, nothing)) for each in mistakes)])
    if simulator and order[0].fit.residual > _EXACT:
        order = _race(trials, floats, simulator)
    if pairs and order[0].fit.residual > _EXACT and (couples := _pairs(trials, order, floats, faults)):
        order = reranked(order, [order[0], *trials.on(list(order[0].runs), couples)])
    return order


def _gives_the_same(first: Explanation, second: Explanation) -> bool:
    return all(map(np.array_equal, chain(*first.runs[FLOAT]), chain(*second.runs[FLOAT])))


def _race(trials: Trials, floats: list[Explanation], simulator: Simulations) -> list[Explanation]:
    entry = _SCREENING
    if floats[0].fit.residual > _POOR:
        entry = _SCREENING._replace(places=len(floats), margin=np.inf)
    usual, coarse = simulator.simulation(USUAL, 0), simulator.simulation(COARSE, 1)
    [leader] = trials.on([FLOAT, usual], floats[:1])
    if floats[0].fit.plain < _FLOAT_BOARD * leader.fit.scatter:
        return floats
    screened = trials.on([FLOAT, usual, coarse], _in_doubt(floats, entry))
    # The ways that lost their place to likelier ones would linger as doubts that nothing has tested.
    spoken_for = {each.mistakes for each in screened}
    order = [each for each in reranked(floats, screened) if len(each.runs) > 1 or each.mistakes not in spoken_for]
    quantizers = _plausible_quantizers(trials, _in_doubt(order, _ROUNDS[0])[:_LEADERS], simulator)
    for each in _ROUNDS:
        if len(rivals := _in_doubt(order, each)) == 1 and each is not _ROUNDS[0]:
            break
        # Two in a row share a quantizer, since they differ in how they take chroma.
        simulations = [
            simulator.simulation(quantizers[seed // 2 % len(quantizers)], seed) for seed in range(each.simulations)
        ]
        order = reranked(order, trials.on([FLOAT, *simulations], rivals))
    return order


def _in_doubt(order: Sequence[Explanation], entry: _Round) -> list[Explanation]:
    """The best, then no mistake, then the other mistakes."""
    nothing = next(each for each in order if not each.made)
    rivals, ways = [], Counter[tuple[str, ...]]()
    for each in dict.fromkeys((order[0], nothing, *order)):
        if each is order[0] or (each.odds > -entry.margin and not each.is_idle and ways[each.mistakes] < entry.ways):
            rivals.append(each)
            ways[each.mistakes] += 1
    return rivals[: entry.places]


def _plausible_quantizers(trials: Trials, leaders: Sequence[Explanation], simulator: Simulations) -> list[Quantizer]:
    """One leader alone would choose the quantizer that flatters it."""
    residuals = {}
    for quantizer in simulator.quantizers:
        simulations = [simulator.simulation(quantizer, seed) for seed in range(_SIMULATIONS_OF_EACH_QUANTIZER)]
        residuals[quantizer] = min(each.fit.residual for each in trials.on(simulations, leaders))
    limit = _PLAUSIBLE_QUANTIZER * min(residuals.values())
    return sorted((each for each in residuals if residuals[each] <= limit), key=residuals.__getitem__)


def _pairs(
    trials: Trials, order: Sequence[Explanation], floats: Sequence[Explanation], faults: Faults
) -> list[Explanation]:
    leaders = [each.made[0] for each in order if each.made and not each.is_idle]
    if not leaders:
        return []
    # A Resize's mistake needs a session of its own, so only its likeliest forms get a partner.
    resizes = [each for each in leaders if each[1].resizes][:_PARTNERS]
    partners = [each for each in faults if not each[1].resizes] + resizes
    # With a second mistake missing, the wrong way of making the first may well be ahead.
    firsts = leaders[:_PARTNERS] + [each for each in partners if each[0] == leaders[0][0]][:_PARTNERS]
    couples = {frozenset(pair): pair for pair in product(firsts, partners) if _can_combine(*pair)}
    to_beat = _PROMISING_PAIR * min(each.fit.residual for each in floats)
    promising = (each for each in trials.in_float(list(couples.values())) if each.fit.residual < to_beat)
    return sorted(promising, key=lambda each: each.fit.residual)[:_PAIRS_KEPT]


def _can_combine(first: tuple[str, Fault], second: tuple[str, Fault]) -> bool:
    return first[0] != second[0] and not (first[1].stage and second[1].stage)
