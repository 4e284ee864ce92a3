"""Which explanation to believe, and what to say of those that fit about as well."""

from collections.abc import Mapping, Sequence

import numpy as np

from prepfold.diagnosis.catalogue import BY_ID
from prepfold.diagnosis.fit import Evidence, Fit, Outputs, fit
from prepfold.diagnosis.search import Explanation
from prepfold.results import Cause, Diagnosis

_SYSTEMATIC = 0.08
"""How far quantization alone may lower the residual's logarithm for a wrong guess, evenly over one picture."""
_STANDARD_ERRORS, _MOST_UNEVEN = 2.5, 0.3
_FITS, _FITS_AGAINST_UNRELATED = 0.6, 0.7
"""The most that may be left beyond the twins' own scatter: of the variance, and of what another picture leaves."""
_FITS_IN_LEVEL = 0.2
_FEW, _A_HANDFUL = 100, 16
_CAUSES_LISTED = 4


def diagnosis(
    evidence: Sequence[Evidence], found: Sequence[Explanation], unrelated: Outputs, vendor: str | None
) -> Diagnosis:
    """`found` starts with the explanation that makes no mistake."""
    numbers, nothing = sum(each.numbers for each in evidence), found[0]
    start = fit(evidence, list(nothing.runs.values()), as_it_is=True).residual
    baseline = fit(evidence, [unrelated])
    best, *others = _ranked(found, numbers)
    if numbers < _FEW and not _fits(best.fit, baseline):  # Something is wrong, so the likeliest cause needs no proof.
        best, *others = sorted((best, *others), key=lambda each: (len(each.made) > 1, each.fit.residual))
    causes = [
        cause(_details(each), vendor, 1 - each.fit.residual / start, each.fit.residual)
        for each in (best, *others)
        if each is best or each.fit.residual <= min(start, 4 * best.fit.residual)
    ]
    if not _fits(best.fit, baseline):
        causes.insert(0, cause({"unexplained": ""}, vendor, 0.0, start))
    rivals = [each for each in others if len(each.made) <= max(len(best.made), 1)]
    alike = [each for each in rivals if _gain(best, each) < _luck(best, each, numbers)]
    names = dict.fromkeys(name for each in alike for name in each.ids or ["none"] if name not in best.ids)
    notes = [_doubt(causes[0].id, list(names), numbers)] if names else []
    if numbers < _A_HANDFUL and not notes:
        notes.append(f"{numbers} numbers can fit by chance. Try the whole output.")
    return Diagnosis(causes=tuple(causes[:_CAUSES_LISTED]), numbers=numbers, notes=tuple(notes))


def _fits(best: Fit, unrelated: Fit) -> bool:
    """A mistake that wipes out the picture leaves no detail to match, only levels that no picture would give."""
    has_detail = best.residual < min(_FITS, _FITS_AGAINST_UNRELATED * unrelated.residual) + best.scatter
    return has_detail or best.plain < min(_FITS_IN_LEVEL * unrelated.plain, 1 + best.scatter)


def _ranked(found: Sequence[Explanation], numbers: int) -> list[Explanation]:
    """Best first, and each set of mistakes once. A further mistake must remove more than noise could."""
    by_fit = sorted(found, key=lambda each: each.fit.residual)
    best = found[0]
    for count in (1, 2):
        rival = next((each for each in by_fit if len(each.made) == count), None)
        if rival and _gain(rival, best) > _luck(rival, best, numbers):
            best = rival
    distinct: dict[frozenset[str], Explanation] = {}
    for each in (best, *by_fit):
        distinct.setdefault(frozenset(each.ids), each)
    return list(distinct.values())


def _gain(better: Explanation, worse: Explanation) -> float:
    return float(np.log(worse.fit.residual / better.fit.residual))


def _luck(first: Explanation, second: Explanation, numbers: int) -> float:
    """The gain that noise alone may give: more with few numbers, and where the outputs' regions disagree."""
    gains = first.fit.regions - second.fit.regions
    uneven = min(_STANDARD_ERRORS * gains.std() / np.sqrt(gains.size - 1), _MOST_UNEVEN)
    return float(_SYSTEMATIC / np.sqrt(len(first.fit.regions)) + uneven + 12 / numbers**0.75)


def _doubt(first: str, others: Sequence[str], numbers: int) -> str:
    pictures = dict.fromkeys(BY_ID[name].telling_image for name in (*others, first) if name != "none")
    more = "the whole output, and " if numbers < _FEW else ""
    return f"This data cannot tell {first} from {', '.join(others)}. Try {more}{'; '.join(list(pictures)[:2])}."


def _details(explanation: Explanation) -> dict[str, str]:
    return {**{name: twist.detail for name, twist in explanation.made}, **explanation.fit.misread}


def cause(details: Mapping[str, str], vendor: str | None, removed: float, residual: float) -> Cause:
    """`details` says, by id, how each mistake was made."""
    ids = list(details) or ["none"]
    mistakes = [BY_ID[name] for name in ids]
    return Cause(
        id=ids[0],
        also=tuple(ids[1:]),
        explanation=" ".join(
            f"{each.explanation}{f': {details[each.id]}' if details.get(each.id) else ''}." for each in mistakes
        ),
        fix=" ".join(each.fixes.get(vendor or "", each.fixes[""]) for each in mistakes),
        removed=removed,
        residual=float(np.sqrt(residual)),
    )
