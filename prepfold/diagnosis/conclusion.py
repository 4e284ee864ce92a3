"""What to say of the best explanation, and of those that fit about as well."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from prepfold.diagnosis.catalogue import BY_ID
from prepfold.diagnosis.fit import Fit, Outputs, fit, kept
from prepfold.diagnosis.parts import Underflow
from prepfold.diagnosis.ranking import Explanation
from prepfold.diagnosis.readings import Evidence
from prepfold.results import Cause, Diagnosis
from prepfold.vendors.base import NO_VENDOR
from prepfold.vendors.registry import vendors

_DOUBT = 3.0
"""Log odds within which a rival is named."""
_FITS, _FITS_AGAINST_UNRELATED = 0.6, 0.6
"""The most that may be left: of the variance, and of what another picture leaves."""
_FITS_IN_LEVEL, _FITS_IN_SCATTER = 0.2, 1.5
"""The same without whitening: of what another picture leaves, and of the simulations' own scatter."""
_FEW, _A_HANDFUL = 100, 16
"""Of numbers. With few, odds are too weak to rank by; a handful can fit any cause by chance."""
_CERTAIN = 100.0
"""The log odds of what the numbers show without any replay."""
_CAUSES_LISTED, _WORTH_LISTING = 4, 20
"""At most so many, within these log odds of the best."""


def diagnosis(
    evidence: Sequence[Evidence], found: Sequence[Explanation], unrelated: Outputs, vendor: str | None
) -> Diagnosis:
    """`found` is ranked, and holds the explanation that makes no mistake."""
    numbers, nothing = sum(each.numbers for each in evidence), next(each for each in found if not each.made)
    start = fit(evidence, list(nothing.runs.values()), as_it_is=True).residual
    baseline = fit(evidence, [kept(evidence, unrelated)])
    best, *others = _each_set_once(found)
    if numbers < _FEW and not _fits(evidence, best, baseline):  # Something is wrong, so a cause needs no proof.
        best, *others = sorted((best, *others), key=lambda each: (len(each.made) > 1, each.fit.residual))
    left = {each: (nothing if each.is_idle else each).fit.residual for each in found}
    causes = [
        cause(_details(each), vendor, 1 - left[each] / start, left[each], each.odds - nothing.odds)
        for each in (best, *others)
        if each is best or each.odds > max(nothing.odds - _DOUBT, best.odds - _WORTH_LISTING)
    ]
    if not _fits(evidence, best, baseline):
        causes.insert(0, cause({"unexplained": ""}, vendor, 0.0, start))
    rivals = [each for each in others if len(each.made) <= max(len(best.made), 1)]
    alike = [each for each in rivals if each.odds > best.odds - _DOUBT]
    names = dict.fromkeys(name for each in alike for name in each.ids or ["none"] if name not in best.ids)
    notes = [_doubt(causes[0].id, list(names), numbers)] if names else []
    if numbers < _A_HANDFUL and not notes:
        notes.append(f"{numbers} numbers can fit by chance. Try the whole output.")
    return Diagnosis(causes=tuple(causes[:_CAUSES_LISTED]), numbers=numbers, notes=tuple(notes))


def with_underflows(result: Diagnosis, underflows: Sequence[Underflow], vendor: str | None) -> Diagnosis:
    """`result` is about the rest of the outputs."""
    if not underflows:
        return result
    best = result.causes[0]
    first = cause({"output-range": underflows[0].detail}, vendor, underflows[0].removed, best.residual**2, _CERTAIN)
    if best.id not in ("none", "unexplained"):
        also, explanation = (best.id, *best.also), f"{first.explanation} {best.explanation}"
        first = replace(first, also=also, explanation=explanation, fix=f"{first.fix} {best.fix}")
    return replace(result, causes=(first,), notes=() if best.id == "unexplained" else result.notes)


def is_left_to_noise(found: Sequence[Explanation]) -> bool:
    """Simulations were tried, and could not part the best explanation from another."""
    best, *others = _each_set_once(found)
    return any(len(each.runs) > 1 and each.odds > best.odds - _DOUBT for each in others)


def _fits(evidence: Sequence[Evidence], explanation: Explanation, unrelated: Fit) -> bool:
    """A mistake that wipes out the picture leaves no detail to match, only levels that no picture would give."""
    best = explanation.fit
    has_detail = best.residual < min(_FITS, _FITS_AGAINST_UNRELATED * unrelated.residual)
    has_levels = best.plain < min(_FITS_IN_LEVEL * unrelated.plain, 1 + best.scatter)
    return has_detail or has_levels or best.plain < _FITS_IN_SCATTER * _shown_scatter(evidence, explanation)


def _shown_scatter(evidence: Sequence[Evidence], explanation: Explanation) -> float:
    """Where nothing fits, every quantizer is plausible. Those that trim scatter enough to excuse any output."""
    untrimmed = [
        run for simulation, run in explanation.runs.items() if not (simulation.quantizer and simulation.quantizer.trims)
    ]
    return (fit(evidence, untrimmed) if len(untrimmed) > 1 else explanation.fit).scatter


def _each_set_once(found: Sequence[Explanation]) -> list[Explanation]:
    distinct: dict[frozenset[str], Explanation] = {}
    for each in found:
        distinct.setdefault(frozenset(each.ids), each)
    return list(distinct.values())


def _doubt(first: str, others: Sequence[str], numbers: int) -> str:
    pictures = dict.fromkeys(BY_ID[name].telling_image for name in (*others, first) if name != "none")
    more = "the whole output, and " if numbers < _FEW else ""
    return f"This data cannot tell {first} from {', '.join(others)}. Try {more}{'; '.join(list(pictures)[:2])}."


def _details(explanation: Explanation) -> dict[str, str]:
    return {**{name: fault.detail for name, fault in explanation.made}, **explanation.fit.misread}


def cause(
    details: Mapping[str, str], vendor: str | None, removed: float, residual: float, log_odds: float = 0
) -> Cause:
    """`details` says, by id, how each mistake was made."""
    ids = list(details) or ["none"]
    mistakes = [BY_ID[name] for name in ids]
    return Cause(
        id=ids[0],
        also=tuple(ids[1:]),
        explanation=" ".join(
            f"{each.explanation}{f': {details[each.id]}' if details.get(each.id) else ''}." for each in mistakes
        ),
        fix=" ".join(vendors().get(vendor or "", NO_VENDOR).fixes.get(each.id, each.fix) for each in mistakes),
        removed=removed,
        residual=float(np.sqrt(residual)),
        log_odds=log_odds,
    )
