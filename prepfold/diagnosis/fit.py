"""How much of a board's output is left unexplained by the twins of a model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from prepfold.diagnosis.dumps import View
from prepfold.graph import Array

Outputs = Sequence[Mapping[str, Array]]
"""For each shot."""

_FLOAT_NOISE = 1e-7
_HOPELESS = 1e9
_MOST_NUMBERS = 2**16
_MOST_CHANNELS = 256
_REGIONS = 8
_PLAIN_SHARE = 0.25
"""Of the residual. The rest is whitened, which sees small mistakes better but is blind to an offset."""


@dataclass(frozen=True)
class Fit:
    residual: float
    """The squared difference that is left, as a share of the output's variance."""
    plain: float
    """The same without whitening."""
    regions: Array
    """Its logarithm for each shot and region of the outputs, for telling a steady gain from a lucky one."""
    scatter: float
    """How far the twins lie from each other, on the same scale."""
    misread: Mapping[str, str]
    """Mistakes in reading the output, with their details."""


@dataclass(frozen=True)
class Reading:
    """The board's numbers for an output of `shape`, read in one way."""

    view: View
    shape: tuple[int, ...]

    def table(self, output: Array) -> Array:
        """The model's numbers that correspond to them."""
        if output.shape != self.shape:  # A mistake can change how many boxes there are.
            output = np.pad(output.ravel(), (0, prod(self.shape)))[: prod(self.shape)].reshape(self.shape)
        if self.view.values.size < output.size:
            return output.transpose(self.view.order or range(output.ndim)).reshape(-1, 1)[: self.view.values.size]
        return _by_channel(output)

    @cached_property
    def theirs(self) -> Array:
        values, order = self.view.values.clip(-_HOPELESS, _HOPELESS).astype(np.float32), self.view.order
        if values.size < prod(self.shape):
            return values[:, None]
        stored = values.reshape([self.shape[axis] for axis in order] if order else self.shape)
        return _by_channel(stored.transpose(np.argsort(order)) if order else stored)

    @cached_property
    def floor(self) -> float:
        """The variance that the numbers' own rounding leaves."""
        levels = np.unique(self.theirs)
        step = np.diff(levels).min() if 1 < len(levels) < self.theirs.size / 2 else 0
        return float(step**2 / 12 + _FLOAT_NOISE * (np.mean(self.theirs**2) or _FLOAT_NOISE))

    @cached_property
    def variance(self) -> float:
        return float(self.theirs.var()) + self.floor

    @cached_property
    def volume(self) -> float:
        return _log_volume(self.theirs, self.floor)

    def fit(self, ours: Array, misread: Mapping[str, str]) -> Fit:
        left = _unexplained(self.theirs, ours)
        plain = np.log((np.mean(left**2) + self.floor) / self.variance)
        whitened = _log_volume(left, self.floor) - self.volume if len(left) > 4 * _REGIONS else plain
        residual = np.exp(_PLAIN_SHARE * plain + (1 - _PLAIN_SHARE) * whitened)
        regions = [np.sum(part**2) / max(part.size, 1) + self.floor for part in np.array_split(left, _REGIONS)]
        scatter = (ours.var(axis=0).mean() + self.floor) / self.variance
        return Fit(residual, np.exp(plain), np.log(regions), scatter, misread)

    def ways(self, outputs: Sequence[Array]) -> Iterator[tuple[float, Array, dict[str, str]]]:
        """The twins' numbers as they are, and as a quantizer's codes: a rough residual, the tables, the excuses."""
        ours = np.array([self.table(each) for each in outputs], np.float32)
        if not np.abs(ours).max() < _HOPELESS:
            ours = np.nan_to_num(ours, nan=_HOPELESS).clip(-_HOPELESS, _HOPELESS)
        mean, excuses = ours.mean(axis=0), {"blocked-output": self.view.stored_as} if self.view.stored_as else {}
        yield float(np.mean((self.theirs - mean) ** 2)) / self.variance, ours, excuses
        if self.view.looks_quantized and outputs[0].dtype.kind == "f" and mean.size > 3 and mean.var() > 0:
            slope = np.mean((mean - mean.mean()) * self.theirs) / mean.var()
            if slope > 0:
                zero_point = self.theirs.mean() - slope * mean.mean()
                detail = f"the scale is about {1 / slope:.3g} and the zero point {zero_point:.0f}"
                rough = float(np.var(self.theirs - slope * mean)) / self.variance
                yield rough, slope * ours + zero_point, {**excuses, "not-dequantized": detail}


@dataclass(frozen=True)
class Evidence:
    """One output of one shot."""

    shot: int
    output: str
    readings: Sequence[Reading]

    @property
    def numbers(self) -> int:
        return int(self.readings[0].view.values.size)

    def fit(self, twins: Sequence[Outputs], as_it_is: bool) -> Fit:
        outputs = [twin[self.shot][self.output] for twin in twins]
        ways = ((reading, *way) for reading in self.readings for way in reading.ways(outputs))
        # A reading that needs an excuse must earn it.
        reading, _, ours, excuses = min(ways, key=lambda way: (as_it_is and len(way[3]), way[1] * 1.2 ** len(way[3])))
        return reading.fit(ours, excuses)


def fit(evidence: Sequence[Evidence], twins: Sequence[Outputs], as_it_is: bool = False) -> Fit:
    """The geometric mean over all outputs, in which the large ones count for more."""
    fits = [each.fit(twins, as_it_is) for each in evidence]
    weights, shots = np.sqrt([each.numbers for each in evidence]), np.array([each.shot for each in evidence])
    logs = np.log([(each.residual, each.plain, each.scatter) for each in fits])
    residual, plain, scatter = map(float, np.exp(np.average(logs, 0, weights)))
    regions = [np.average([each.regions for each in fits], 0, weights * (shots == shot)) for shot in np.unique(shots)]
    misread = {name: detail for each in fits for name, detail in each.misread.items()}
    return Fit(residual, plain, np.array(regions), scatter, misread)


def _by_channel(tensor: Array) -> Array:
    """A row for each position, or for an even sample of them, and a column for each channel."""
    axis = 1 if tensor.ndim > 3 else 1 + int(np.argmin(tensor.shape[1:])) if tensor.ndim == 3 else None
    if axis is None or tensor.shape[axis] > min(_MOST_CHANNELS, (tensor.size / 4) ** 0.5):
        rows = tensor.reshape(-1, 1)
    else:
        rows = np.moveaxis(tensor, axis, -1).reshape(-1, tensor.shape[axis])
    return rows[:: rows.size // _MOST_NUMBERS | 1]


def _unexplained(theirs: Array, ours: Array) -> Array:
    """What is left after the best blend of the twins. The fewer the numbers, the closer it keeps to their mean."""
    mean = ours.mean(axis=0)
    left, deviations = (theirs - mean).ravel(), (ours - mean).reshape(len(ours), -1)
    caution = (0.02 + len(ours) / left.size) * float(left @ left) * np.eye(len(ours))
    blend = np.linalg.lstsq(deviations @ deviations.T + caution, deviations @ left, rcond=1e-6)[0]
    return np.asarray(left - blend.astype(np.float32) @ deviations).reshape(theirs.shape)


def _log_volume(table: Array, floor: float) -> float:
    """The mean log variance along the principal axes, so that noise which all channels share counts once."""
    centred = table - table.mean(axis=0)
    covariance = (centred.T @ centred).astype(np.float64) / len(table)
    return float(np.linalg.slogdet(covariance + np.diag(0.01 * covariance.diagonal() + floor))[1] / len(covariance))
