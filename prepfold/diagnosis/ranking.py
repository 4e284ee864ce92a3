"""Which explanation leaves the least of the board's output unexplained, and whether that is enough."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from prepfold.diagnosis.dumps import View
from prepfold.diagnosis.twists import Twist
from prepfold.graph import Array

Outputs = Sequence[Mapping[str, Array]]
Made = tuple[tuple[str, Twist], ...]
"""Mistakes by id, each with the way in which it is made."""

WORTH_BLAMING = 0.3
"""The share of the residual that a first mistake must remove. A wrong guess seldom removes as much of mere noise."""
WORTH_A_SECOND = 0.4
FITS = 0.5
"""The most that may be left, against how far the output of an unrelated picture lies."""
_FLOAT_NOISE = 1e-7
_PARTNERS = 3


@dataclass(frozen=True)
class Evidence:
    shot: int
    output: str
    views: Sequence[View]


@dataclass(frozen=True)
class Explanation:
    made: Made
    misread: Mapping[str, str]
    """Mistakes in reading the output, with their details."""
    residual: float
    """Squared error as a share of the output's variance: the geometric mean over all outputs."""
    outputs: Outputs

    @property
    def ids(self) -> tuple[str, ...]:
        return (*(name for name, _ in self.made), *self.misread)


def explain(evidence: Sequence[Evidence], made: Made, outputs: Outputs, as_it_is: bool = False) -> Explanation:
    residuals = []
    misread: dict[str, str] = {}
    for each in evidence:
        readings = [reading for view in each.views for reading in _readings(view, outputs[each.shot][each.output])]
        # A reading that needs an excuse must earn it.
        residual, excuses = min(readings, key=lambda r: (as_it_is and len(r[1]), r[0] * 2 ** len(r[1])))
        residuals.append(residual + _FLOAT_NOISE)
        misread |= excuses
    return Explanation(made, misread, float(np.exp(np.mean(np.log(residuals)))), outputs)


def _readings(view: View, output: Array) -> Iterator[tuple[float, dict[str, str]]]:
    ours = (output.transpose(view.order) if view.order else output).ravel()[: view.values.size].astype(np.float64)
    theirs, excuses = view.values, {"blocked-output": view.stored_as} if view.stored_as else {}
    spread = theirs.var() + _FLOAT_NOISE * np.mean(theirs**2) or _FLOAT_NOISE
    if not np.isfinite(ours).all():
        yield 1e30, excuses
        return
    yield float(np.mean((ours - theirs) ** 2) / spread), excuses
    if view.looks_quantized and output.dtype.kind == "f" and theirs.size > 3 and np.ptp(ours) > 0:
        slope = np.mean((ours - ours.mean()) * theirs) / ours.var()
        if slope > 0:
            zero_point = theirs.mean() - slope * ours.mean()
            detail = f"the scale is about {1 / slope:.3g} and the zero point {zero_point:.0f}"
            yield (
                float(np.mean((slope * ours + zero_point - theirs) ** 2) / spread),
                {**excuses, "not-dequantized": detail},
            )


def search(
    evidence: Sequence[Evidence],
    twists: Sequence[tuple[str, Twist]],
    replay: Callable[[Sequence[Twist]], Iterable[Outputs]],
    progress: Callable[[Sequence[Made]], Iterable[Made]],
    pairs: bool,
) -> list[Explanation]:
    """No mistake first; then the best way of making each mistake, and each promising pair."""

    def tried(candidates: Sequence[Made]) -> list[Explanation]:
        best: dict[frozenset[str], Explanation] = {}
        for made in progress(candidates):
            for outputs in replay([twist for _, twist in made]):
                found, key = explain(evidence, made, outputs), frozenset(name for name, _ in made)
                best[key] = min(best.get(key, found), found, key=lambda each: each.residual)
        return list(best.values())

    nothing, *singles = tried([(), *((each,) for each in twists)])
    leaders = sorted(singles, key=lambda each: each.residual)[:_PARTNERS]
    if not pairs or not leaders or min(nothing.residual, leaders[0].residual) < 1e-4:
        return [nothing, *singles]
    # A Resize's mistake needs a session of its own, so only its likeliest form gets a partner.
    partners = [each for each in twists if not each[1].resizes] + [s.made[0] for s in singles if s.made[0][1].resizes]
    couples = {
        frozenset((a.made[0], b)): (a.made[0], b) for a, b in product(leaders, partners) if _can_combine(a.made[0], b)
    }
    return [nothing, *singles, *tried(list(couples.values()))]


def _can_combine(first: tuple[str, Twist], second: tuple[str, Twist]) -> bool:
    return first[0] != second[0] and not (first[1].stage and second[1].stage)


def ranked(explanations: Sequence[Explanation], numbers: int) -> list[Explanation]:
    """Best first. Each further mistake must remove its share, and more so where there are few numbers to go by."""
    luck = _luck(numbers)
    handicaps = [1.0, (1 - WORTH_BLAMING) * luck, (1 - WORTH_BLAMING) * (1 - WORTH_A_SECOND) * luck**2]
    return sorted(explanations, key=lambda each: each.residual / handicaps[len(each.made)])


def rivals(best: Explanation, others: Sequence[Explanation], numbers: int) -> list[Explanation]:
    """Explanations of as many mistakes, or of one where the best has none, that fit about as well or better."""
    margin = 1.02 / _luck(numbers)
    alike = (each for each in others if len(each.made) == max(len(best.made), 1))
    return [each for each in alike if each.residual <= best.residual * margin]


def _luck(numbers: int) -> float:
    """The factor by which chance alone may lower a residual over so few numbers."""
    return float(np.exp(-12 / max(numbers, 1) ** 0.75))
