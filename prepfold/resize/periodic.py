"""Matrices that are one small filter repeated, and the ways to get their borders exactly right."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache, reduce

import numpy as np

from prepfold.graph import Builder
from prepfold.graph.build import END
from prepfold.sampling.matrices import Axis, Floats, Indices, Sampling, along

_LONGEST_PERIOD = 256


@dataclass(frozen=True, eq=False)
class Filter:
    """`y[up * j + r] = sum(phases[r, t] * x[down * j + offset + t])`."""

    down: int
    offset: int
    phases: Floats

    @property
    def up(self) -> int:
        return len(self.phases)

    @property
    def taps(self) -> int:
        return int(self.phases.shape[1])

    def spread(self, size: int) -> tuple[Indices, Floats]:
        """The inputs and weights of `size` outputs, on an input without borders."""
        periods, phases = np.divmod(np.arange(size), self.up)
        return (self.down * periods + self.offset)[:, None] + np.arange(self.taps), self.phases[phases]

    def transposed(self) -> tuple[Floats, int]:
        """What one input adds to consecutive outputs, and how many of those lie before `up * input`."""
        kernel = self.phases.T[::-1].ravel()
        first, last = np.flatnonzero(kernel)[[0, -1]]
        return kernel[first : last + 1], self.up * (self.offset + self.taps - 1) - int(first)


@dataclass(frozen=True, eq=False)
class Periodic:
    """An axis as a filter over a zero-padded input, plus one cure for the borders."""

    axis: Axis
    filter: Filter
    margins: tuple[int, int] = (0, 0)
    """How often the first and the last pixel are repeated beforehand."""
    gain: Floats | None = None
    """What each output is multiplied by afterwards."""

    @property
    def length(self) -> int:
        return self.axis.length + sum(self.margins)

    @property
    def shifted(self) -> Filter:
        """The filter on the input with its margins."""
        return replace(self.filter, offset=self.filter.offset + self.margins[0])


@dataclass(frozen=True)
class Filtering:
    """Both axes, and how to make their margins."""

    rows: Periodic
    columns: Periodic
    edge_pad: bool

    def __iter__(self) -> Iterator[Periodic]:
        return iter((self.rows, self.columns))

    def extend(self, b: Builder, x: str) -> str:
        (top, bottom), (left, right) = self.rows.margins, self.columns.margins
        if self.edge_pad:
            return b.op("Pad", x, mode="edge", pads=[0, 0, top, left, 0, 0, bottom, right])
        for position, (before, after) in ((2, (top, bottom)), (3, (left, right))):
            parts = [x]
            if before:
                parts = [b.slice(x, {position: range(1)})] * before + parts
            if after:
                parts += [b.slice(x, {position: range(-1, END)})] * after
            x = b.concat(parts, position)
        return x

    def correct(self, b: Builder, y: str) -> str:
        gains = [along(position, each.gain) for position, each in enumerate(self, 2) if each.gain is not None]
        if not gains:
            return y
        return b.op("Mul", y, b.like(y, reduce(np.multiply, gains)))


def filterings(sampling: Sampling) -> Iterator[Filtering]:
    """Every exact way to see a sampling as two filters."""
    for rows in periodic_forms(sampling.rows):
        for columns in periodic_forms(sampling.columns):
            if not any(rows.margins + columns.margins):
                yield Filtering(rows, columns, edge_pad=False)
            elif rows.gain is None and columns.gain is None:
                yield from (Filtering(rows, columns, edge_pad) for edge_pad in (False, True))


@lru_cache(maxsize=64)
def periodic_forms(axis: Axis) -> list[Periodic]:
    if axis.step <= 0:
        return []
    ratio = Fraction(axis.step).limit_denominator(_LONGEST_PERIOD)
    up, down = ratio.denominator, ratio.numerator
    if not down or up > axis.size:
        return []
    # The earliest period clear of the border has the most exact coordinates; short axes have none.
    for first in dict.fromkeys((min(up * axis.taps, axis.size - up), (axis.size - up) // 2)):
        if forms := list(_exact_borders(axis, _period_at(axis, first, up, down))):
            return forms
    return []


def _period_at(axis: Axis, first: int, up: int, down: int) -> Filter:
    rows = np.arange(first, first + up)
    relative = axis.index[rows] - (down * (rows // up))[:, None]
    used = relative[axis.weights[rows] != 0]
    offset, last = (int(used.min()), int(used.max())) if used.size else (0, 0)
    window = (down * (np.arange(axis.size) // up))[:, None] + np.arange(offset, last + 1)
    return Filter(down, offset, axis.at(window)[rows[np.argsort(rows % up)]])


def _exact_borders(axis: Axis, candidate: Filter) -> Iterator[Periodic]:
    if not candidate.phases.any():
        return
    index, weight = candidate.spread(axis.size)
    inner = weight * ((index >= 0) & (index < axis.length))

    def reproduces(weights: Floats) -> bool:
        return Axis.from_taps(axis.length, index, weights, axis.step).equals(axis)

    if reproduces(inner):
        yield Periodic(axis, candidate)
        return
    if reproduces(weight):
        used = index[weight != 0]
        yield Periodic(axis, candidate, (max(-int(used.min()), 0), max(int(used.max()) + 1 - axis.length, 0)))
    totals = inner.sum(axis=1)
    if not axis.dynamic and (np.abs(totals) > 0.01).all():
        gain = axis.weights.sum(axis=1) / totals
        if reproduces(inner * gain[:, None]):
            yield Periodic(axis, candidate, gain=gain)
