"""A resize whose weights repeat, seen as a grid of equal cells: strided Convs can then read a frame as it lies."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import gcd, lcm

import numpy as np

from prepfold.errors import Refusal
from prepfold.preprocess.description import Description, Geometry
from prepfold.preprocess.filters import taps
from prepfold.sampling.matrices import SAME, Axis, Floats

_LONGEST = 16
"""Longer strides are beyond what the targets vouch for."""


@dataclass(frozen=True, eq=False)
class Cells:
    """An axis as `count` cells of `stride` pixels. Each gives `weights @ pixels[reads]`, counted from its start."""

    stride: int
    count: int
    reads: tuple[int, ...]
    weights: Floats
    fits: bool
    """They do the resize and the crop. Otherwise they give every pixel as it is."""

    @property
    def phases(self) -> int:
        """The outputs of one cell."""
        return len(self.weights)


def geometry_of(d: Description) -> Geometry:
    """A frame of the model's size has cells too."""
    assert d.frame_size
    return d.geometry or Geometry(d.frame_size, d.frame_size, (0, 0), d.frame_size)


def cells_along(d: Description, geometry: Geometry, side: int) -> Iterator[Cells]:
    """For the width (`side` 0) or the height."""
    unit, length = _chroma_period(d)[side], geometry.source[side]
    if fitting := _fitting(geometry, side, unit):
        yield fitting
    if length % unit == 0 and not (fitting and length == geometry.scaled[side] == len(geometry.kept[side])):
        yield Cells(unit, length // unit, tuple(range(unit)), np.eye(unit), fits=False)


def _chroma_period(d: Description) -> tuple[int, int]:
    """After so many columns and rows, a pixel's colour lies in the same place again. I420 has two rows of it in one."""
    return {"nv12": (2, 2), "nv21": (2, 2), "i420": (2, 4), "yuyv": (2, 1)}.get(d.source_format, (1, 1))


def _fitting(geometry: Geometry, side: int, unit: int) -> Cells | None:
    length, size, kept = geometry.source[side], geometry.scaled[side], len(geometry.kept[side])
    stride = lcm(length // gcd(length, size), unit)
    phases = stride * size // length
    if max(stride, phases) > _LONGEST or kept % phases:
        return None
    axis = Axis.from_taps(length, *taps(geometry, side), length / size)
    reads = np.unique(axis.index[:phases][axis.weights[:phases] != 0])
    weights = axis.at(reads + stride * (np.arange(kept) // phases)[:, None]).reshape(-1, phases, len(reads))
    # A wide filter is cut off at the frame's edge, and one with negative weights needs a clip of its own.
    repeats = np.abs(weights - weights[0]).sum(axis=2).max() <= SAME and np.abs(weights.sum(axis=2) - 1).max() <= SAME
    if not repeats or axis.weights.min() < 0 or reads[-1] + stride * (len(weights) - 1) >= length:
        return None
    return Cells(stride, len(weights), tuple(reads.tolist()), weights[0], fits=True)


def left_to_fit(geometry: Geometry, columns: Cells, rows: Cells) -> Geometry:
    source, scaled, offset = list(geometry.source), list(geometry.scaled), list(geometry.offset)
    for side, cells in enumerate((columns, rows)):
        if cells.fits:
            source[side] = scaled[side] = len(geometry.kept[side])
            offset[side] = max(offset[side], 0)
    rest = replace(
        geometry, source=(source[0], source[1]), scaled=(scaled[0], scaled[1]), offset=(offset[0], offset[1])
    )
    for side, cells in enumerate((columns, rows)):
        if not cells.fits and not all(map(np.array_equal, taps(rest, side), taps(geometry, side))):
            raise Refusal("the filter along one axis depends on the other")
    return rest
