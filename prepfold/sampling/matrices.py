"""`Y = rows @ X @ columns.T`: all that there is to know about a Resize."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float64]
Indices = npt.NDArray[np.int64]

SAME = 4e-5
"""Rows that differ by less, summed, are equal: onnxruntime's float32 coordinates are no more exact."""
_NEGLIGIBLE = 1e-7


@dataclass(frozen=True, eq=False)
class Axis:
    """The matrix of one axis, as a band: output `i` weighs the inputs from `start[i]` on by `weights[i]`."""

    length: int
    start: Indices
    weights: Floats
    step: float
    """How many inputs one output advances by. A hint for finding structure, never taken on trust."""
    dynamic: bool = False
    """The length is a stand-in, and the pattern holds for every length."""

    @staticmethod
    def from_taps(length: int, index: Indices, weight: Floats, step: float, dynamic: bool = False) -> Axis:
        """Taps `[outputs, any]`. Those beyond an edge read the pixel at the edge."""
        index = index.clip(0, length - 1)
        used = np.abs(weight) > _NEGLIGIBLE
        start = np.where(used, index, length - 1).min(axis=1)
        place = np.where(used, index - start[:, None], 0)
        weights = np.zeros((len(index), place.max() + 1))
        np.add.at(weights, (np.arange(len(index))[:, None], place), weight * used)
        return Axis(length, start, weights, step, dynamic)

    @staticmethod
    def picking(length: int, index: Indices, dynamic: bool = False) -> Axis:
        return Axis(length, index, np.ones((len(index), 1)), length / len(index), dynamic)

    @staticmethod
    def identity(length: int, dynamic: bool = False) -> Axis:
        return Axis.picking(length, np.arange(length), dynamic)

    @property
    def size(self) -> int:
        return len(self.start)

    @property
    def taps(self) -> int:
        return int(self.weights.shape[1])

    @cached_property
    def index(self) -> Indices:
        """The input behind each weight. Those past the end have weight 0."""
        return self.start[:, None] + np.arange(self.taps)

    @cached_property
    def is_identity(self) -> bool:
        return self.size == self.length and self.equals(Axis.identity(self.length))

    @property
    def only_picks(self) -> bool:
        return self.taps == 1 and bool(np.abs(self.weights - 1).max() <= SAME)

    @cached_property
    def key(self) -> tuple[object, ...]:
        return self.length, self.dynamic, self.start.tobytes(), self.weights.round(7).tobytes()

    def at(self, index: Indices) -> Floats:
        """The matrix's entries in the columns `index[i]` of each row `i`."""
        place = index - self.start[:, None]
        inside = (place >= 0) & (place < self.taps)
        return np.where(inside, np.take_along_axis(self.weights, place.clip(0, self.taps - 1), axis=1), 0.0)

    def dense(self) -> Floats:
        return self.at(np.broadcast_to(np.arange(self.length), (self.size, self.length)))

    def distance(self, other: Axis) -> float:
        """The most that an output can differ by, for inputs within -1..1."""
        if (self.length, self.size) != (other.length, other.size):
            return np.inf
        shared = other.at(self.index)
        elsewhere = np.abs(other.weights).sum(axis=1) - np.abs(shared).sum(axis=1)
        return float((np.abs(self.weights - shared).sum(axis=1) + elsewhere).max())

    def equals(self, other: Axis) -> bool:
        return self.distance(other) <= SAME

    def then(self, other: Axis) -> Axis:
        """The product: this sampling, and the other on its result."""
        middle = other.index.clip(0, self.size - 1)
        index = self.index[middle].reshape(other.size, -1)
        weight = (self.weights[middle] * other.weights[..., None]).reshape(other.size, -1)
        return Axis.from_taps(self.length, index, weight, self.step * other.step, self.dynamic)


@dataclass(frozen=True, eq=False)
class Sampling:
    """Along H and W of an NCHW tensor."""

    rows: Axis
    columns: Axis

    @property
    def axes(self) -> dict[int, Axis]:
        return {2: self.rows, 3: self.columns}

    @property
    def key(self) -> tuple[object, ...]:
        return self.rows.key, self.columns.key

    @property
    def resized(self) -> dict[int, Axis]:
        return {position: axis for position, axis in self.axes.items() if not axis.is_identity}

    @property
    def is_static(self) -> bool:
        return not any(axis.dynamic for axis in self.resized.values())

    def distance(self, other: Sampling) -> float:
        return self.rows.distance(other.rows) + self.columns.distance(other.columns)

    @property
    def sole_axis(self) -> tuple[int, Axis] | None:
        """The only resized axis, if there is just one and its length is known."""
        return next(iter(self.resized.items())) if len(self.resized) == 1 and self.is_static else None


def consecutive_runs(index: Indices) -> list[range]:
    return [range(int(run[0]), int(run[-1]) + 1) for run in np.split(index, np.flatnonzero(np.diff(index) != 1) + 1)]


def along(position: int, values: npt.ArrayLike) -> Floats:
    """A vector that broadcasts along one axis of an NCHW tensor."""
    return np.reshape(np.asarray(values, np.float64), [-1 if axis == position else 1 for axis in range(4)])
