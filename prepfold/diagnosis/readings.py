"""A board's numbers and a model's, as tables that correspond."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from prepfold.diagnosis.dumps import View
from prepfold.graph import Array

_FLOAT_NOISE = 1e-7
"""The variance that float arithmetic leaves, as a share of the mean square."""
_HOPELESS = 1e9
"""Values are clipped here, so that their squares stay within float32."""
_MOST_NUMBERS, _MOST_CHANNELS = 2**18, 256
"""Larger outputs are sampled, and wider ones are not whitened, for speed."""
_ROWS_PER_CHANNEL = 4
"""The fewest from which the channels' covariance can be estimated."""
_RIDGE = 0.01
"""Of each channel's own variance."""
_CODES = 256
_STEP_ERROR = 1.01
"""A step that is read off printed numbers is a little off, and 255 of them add that up."""
_FEWEST_TO_SCALE = 3
"""A scale and a zero point would fit this many numbers by chance."""
_EXCUSE = 1.2
"""What a reading must gain for each mistake that it assumes."""
_SIGMOID_OF_SCORES = (0.5, 0.7311)
_ROUNDING = 0.01


@dataclass(frozen=True, eq=False)
class Part:
    axis: int
    channels: Array
    """True for those that belong to it."""


@dataclass(frozen=True, eq=False)
class Reading:
    """The board's numbers for an output of `shape`, read in one way."""

    view: View
    shape: tuple[int, ...]
    is_float: bool = True
    part: Part | None = None
    """The channels that it is about, if not all."""
    expected: Array | None = None
    """The model's output without a mistake."""
    has_sigmoid: bool = False

    @property
    def numbers(self) -> int:
        if self.part:
            return int(self.view.values.size * self.part.channels.mean())
        return self.view.values.size

    def _rows(self, tensor: Array) -> Array:
        if self.part:
            tensor = tensor.compress(self.part.channels, self.part.axis)
        return _by_channel(tensor)

    def table(self, output: Array) -> Array:
        """The model's numbers that correspond to them."""
        if output.shape != self.shape:  # A mistake can change how many boxes there are.
            output = np.pad(output.ravel(), (0, prod(self.shape)))[: prod(self.shape)].reshape(self.shape)
        if self.view.values.size < output.size:
            rows = output.transpose(self.view.order or range(output.ndim)).reshape(-1, 1)[: self.view.values.size]
        else:
            rows = self._rows(output)
        table = np.array(rows, np.float32, order="C")
        if np.abs(table).max() < _HOPELESS:
            return table
        return np.nan_to_num(table, nan=_HOPELESS).clip(-_HOPELESS, _HOPELESS)

    @cached_property
    def theirs(self) -> Array:
        values, order = self.view.values.clip(-_HOPELESS, _HOPELESS).astype(np.float32), self.view.order
        if values.size < prod(self.shape):
            return values[:, None]
        if order:
            values = values.reshape([self.shape[axis] for axis in order]).transpose(np.argsort(order))
        return np.ascontiguousarray(self._rows(values.reshape(self.shape)))

    @cached_property
    def levels(self) -> Array:
        return np.unique(self.theirs)

    @cached_property
    def step(self) -> float:
        """Between the numbers' levels, or 0 if they are not rounded."""
        if not 1 < len(self.levels) < self.theirs.size / 2:
            return 0
        return float(np.diff(self.levels).min())

    @cached_property
    def floor(self) -> float:
        """The variance that the numbers' own rounding leaves."""
        return float(self.step**2 / 12 + _FLOAT_NOISE * (np.mean(self.theirs**2) or _FLOAT_NOISE))

    @cached_property
    def variance(self) -> float:
        return float(self.theirs.var()) + self.floor

    @cached_property
    def volume(self) -> float:
        return log_volume(self.theirs, self.floor)

    @cached_property
    def _sigmoid_mistakes(self) -> list[tuple[str, str, Array, Callable[[Array], Array]]]:
        """Those that the range of the board's numbers allows, with the columns in which it does."""
        if self.expected is None or not self.is_float:
            return []
        ours, theirs = _within(self.table(self.expected), 0, 1), _within(self.theirs, 0, 1)
        twice = np.where(ours, _within(self.theirs, *_SIGMOID_OF_SCORES), theirs)
        detail = "" if (twice & ours).any() else "the board's numbers have had one, and the model's have not"
        found = [
            ("sigmoid-twice", detail, twice, _sigmoid),
            ("sigmoid-missing", "", ours & ~theirs & self.has_sigmoid, _logit),
        ]
        return [each for each in found if each[2].any()]

    def saturated(self, ours: Array) -> Array:
        """If the board's numbers are 8-bit codes, those that it shows tell where the others end."""
        reach = (_CODES - 1) * self.step
        if np.ptp(self.levels) > _STEP_ERROR * reach or not reach:
            return ours
        return np.asarray(ours.clip(self.levels[-1] - reach, self.levels[0] + reach))

    def matches(self, tables: Sequence[Array]) -> Iterator["Match"]:
        """With the simulations' numbers as they are, and as a quantizer's codes."""
        ours, excuses = np.array(tables), {}
        if self.view.stored_as:
            excuses["blocked-output"] = self.view.stored_as
        yield Match(self, self.saturated(ours), excuses)
        for mistake, detail, columns, change in self._sigmoid_mistakes:
            changed = np.where(columns, change(ours), ours)
            yield Match(self, self.saturated(changed), {**excuses, mistake: detail})
        if not self.view.looks_quantized or not self.is_float:
            return
        mean = ours.mean(axis=0)
        if mean.size > _FEWEST_TO_SCALE and mean.var() > 0:
            slope = np.mean((mean - mean.mean()) * self.theirs) / mean.var()
            if slope > 0:
                zero_point = self.theirs.mean() - slope * mean.mean()
                detail = f"the scale is about {1 / slope:.3g} and the zero point {zero_point:.0f}"
                codes = slope * _at_one_gain(ours, mean) + zero_point
                yield Match(self, self.saturated(codes), {**excuses, "not-dequantized": detail})


@dataclass(frozen=True)
class Match:
    reading: Reading
    ours: Array
    """A table for each simulation, in the board's units."""
    excuses: Mapping[str, str]
    """The mistakes in reading the output that it assumes, with their details."""

    @cached_property
    def mean(self) -> Array:
        return np.asarray(self.ours.mean(axis=0))

    @property
    def distance(self) -> float:
        squared = float(np.mean((self.reading.theirs - self.mean) ** 2))
        return squared / self.reading.variance * _EXCUSE ** len(self.excuses)


@dataclass(frozen=True)
class Evidence:
    """One output of one shot."""

    shot: int
    output: str
    readings: Sequence[Reading]

    @property
    def numbers(self) -> int:
        return self.readings[0].numbers

    def tables(self, outputs: Sequence[Mapping[str, Array]]) -> list[Array]:
        """For each reading. Only these are kept of a run, since a segmenter's whole output is large."""
        return [reading.table(outputs[self.shot][self.output]) for reading in self.readings]

    def match(self, simulations: Sequence[Sequence[Array]], as_it_is: bool) -> Match:
        """The best reading for the `tables` of some simulations."""
        found = [
            each for at, reading in enumerate(self.readings) for each in reading.matches([t[at] for t in simulations])
        ]
        return min(found, key=lambda each: (as_it_is and len(each.excuses), len(found) > 1 and each.distance))


def _within(table: Array, low: float, high: float) -> Array:
    """For each column."""
    return np.asarray((table.min(axis=0) >= low - _ROUNDING) & (table.max(axis=0) <= high + _ROUNDING))


def _sigmoid(values: Array) -> Array:
    return np.asarray((1 + np.tanh(values / 2)) / 2)


def _logit(scores: Array) -> Array:
    inside = scores.clip(_FLOAT_NOISE, 1 - _FLOAT_NOISE)
    return np.asarray(np.log(inside / (1 - inside)))


def _at_one_gain(ours: Array, mean: Array) -> Array:
    """The board's gain and offset are fitted away, so the simulations' must be too, or they would count as evidence."""
    pattern, deviations = mean - mean.mean(), ours - mean
    gains = (deviations * pattern).mean(axis=(1, 2), keepdims=True) / pattern.var()
    return np.asarray(ours - gains * pattern - deviations.mean(axis=(1, 2), keepdims=True))


def _by_channel(tensor: Array) -> Array:
    """A row for each position, or for an even sample of them, and a column for each channel."""
    axis = 1
    if tensor.ndim == 3:
        axis += int(np.argmin(tensor.shape[1:]))
    if tensor.ndim < 3 or tensor.shape[axis] > min(_MOST_CHANNELS, (tensor.size / _ROWS_PER_CHANNEL) ** 0.5):
        rows = tensor.reshape(-1, 1)
    else:
        rows = np.moveaxis(tensor, axis, -1).reshape(-1, tensor.shape[axis])
    return rows[:: rows.size // _MOST_NUMBERS | 1]


def covariance(rows: Array, floor: float) -> Array:
    """Between channels, and safe to invert."""
    found = (rows.T @ rows).astype(np.float64) / len(rows)
    return np.asarray(found + np.diag(_RIDGE * found.diagonal() + floor))


def log_volume(table: Array, floor: float) -> float:
    """The mean log variance along the principal axes, so that noise which all channels share counts once."""
    return float(np.linalg.slogdet(covariance(table - table.mean(axis=0), floor))[1] / table.shape[1])
