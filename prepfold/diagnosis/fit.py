"""How much of a board's output is left unexplained by the simulations of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from prepfold.diagnosis.readings import Evidence, Match, log_volume
from prepfold.graph import Array

Outputs = Sequence[Mapping[str, Array]]
"""For each shot."""
Run = Sequence[Sequence[Array]]
"""What is kept of them: the tables of each piece of evidence."""

_FEWEST_ROWS = 32
"""With no more positions than this, the channels' covariance is too uncertain to whiten by."""
_LEAST_CAUTION = 0.02
"""The ridge on a blend, as a share of what is to be explained: without it, noise could blend into any mistake."""
_PLAIN_SHARE = 0.25
"""Of the residual. The rest is whitened, which sees small mistakes better but is blind to an offset."""


@dataclass(frozen=True)
class Fit:
    residual: float
    """The squared difference that is left, as a share of the output's variance."""
    plain: float
    """The same without whitening."""
    scatter: float
    """How far the simulations lie from each other, on the same scale."""
    matches: Sequence[Match]

    @property
    def misread(self) -> dict[str, str]:
        return {name: detail for each in self.matches for name, detail in each.excuses.items()}


def kept(evidence: Sequence[Evidence], outputs: Outputs) -> Run:
    return [each.tables(outputs) for each in evidence]


def fit(evidence: Sequence[Evidence], runs: Sequence[Run], as_it_is: bool = False) -> Fit:
    """The geometric mean over all outputs, in which the large ones count for more."""
    matches = [each.match([run[at] for run in runs], as_it_is) for at, each in enumerate(evidence)]
    logs = np.average([_logs(each) for each in matches], 0, np.sqrt([each.numbers for each in evidence]))
    residual, plain, scatter = map(float, np.exp(logs))
    return Fit(residual, plain, scatter, matches)


def _logs(match: Match) -> tuple[float, float, float]:
    reading, deviations = match.reading, (match.ours - match.mean).reshape(len(match.ours), -1)
    gram = deviations @ deviations.T
    left = _after_blend((reading.theirs - match.mean).ravel(), deviations, gram).reshape(match.mean.shape)
    plain = np.log((np.mean(left**2) + reading.floor) / reading.variance)
    whitened = plain
    if len(left) > _FEWEST_ROWS:
        whitened = log_volume(left, reading.floor) - reading.volume
    scatter = np.log((gram.trace() / deviations.size + reading.floor) / reading.variance)
    return _PLAIN_SHARE * plain + (1 - _PLAIN_SHARE) * whitened, plain, scatter


def _after_blend(left: Array, deviations: Array, gram: Array) -> Array:
    """What is left after the best blend of the simulations. With few numbers it keeps close to their mean."""
    caution = (_LEAST_CAUTION + len(gram) / left.size) * float(left @ left) * np.eye(len(gram))
    blend = np.linalg.lstsq(gram + caution, deviations @ left, rcond=1e-6)[0]
    return np.asarray(left - blend.astype(np.float32) @ deviations)
