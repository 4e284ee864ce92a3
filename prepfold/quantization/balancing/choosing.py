"""The scales of a region: between even activations and even weights, where a model of the rounding is quietest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from prepfold.graph import Array
from prepfold.quantization.balancing.groups import FIXED, Reader
from prepfold.quantization.balancing.ranges import Ranges
from prepfold.quantization.grids import STEPS

_SHORT_SIDES = (1 / 8, 1 / 3, 1)
"""Of the longer side of zero, to which the shorter one may grow."""
_SLACKS = (1, 3, 10, 30)
"""By so much the ranges of a region's other tensors may grow, for the sake of its noisiest."""
_LEVELS = (1, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7)
"""Of the worst group's noise: each group grows until its own is that low."""
_LEAST_GAIN_DB, _AS_GOOD = 0.5, 1.03


@dataclass(frozen=True)
class Choice:
    groups: Array
    scales: Array
    gain: float
    gain_db: float
    """By so much the noise is expected to fall."""


def choose(
    ranges: Mapping[str, Ranges], readers: Sequence[Reader], group: Array, least: float, most: float
) -> Choice | None:
    """`ranges` are those of the tensors that get rounded. A group with less than the `least` headroom stays."""
    if not all(np.isfinite(each.peaks).all() for each in ranges.values()):
        return None
    groups = np.unique(np.concatenate([each.groups for each in ranges.values()]))
    places = {name: np.searchsorted(groups, each.groups) for name, each in ranges.items()}

    def by_group(scales: Array) -> Array:
        noise = np.zeros(len(groups))
        for name, each in ranges.items():
            noise[places[name]] += each.noise(scales[places[name]])
        return noise

    def total(scales: Array) -> float:
        of_weights = (_of_weights(each, ranges[each.tensor], group, scales[places[each.tensor]]) for each in readers)
        return float(by_group(scales).sum() + sum(of_weights))

    ones = np.ones(len(groups))
    plain = by_group(ones)
    noisiest = max(ranges, key=lambda name: ranges[name].noise(ones[places[name]]).sum())

    def scales(shape: tuple[float, float], level: float) -> Array:
        short_side, slack = shape
        room = np.full(len(groups), np.inf)
        for name, each in ranges.items():
            if len(each.groups) > 1:  # A tensor that is scaled as a whole rounds as before.
                np.minimum.at(room, places[name], each.headroom(short_side) * (1 if name == noisiest else slack))
        room = np.where((least <= room) & (room < np.inf), np.minimum(room, most), 1)
        found = np.clip(np.sqrt(plain / max(level * plain.max(), 1e-300)), 1, room)
        return np.asarray(found / found[0] if groups[0] == FIXED else found)  # Only ratios count.

    shapes = product(_SHORT_SIDES, _SLACKS if len(ranges) > 1 else (1,))
    shape = min(shapes, key=lambda each: min(total(scales(each, level)) for level in _LEVELS[2::3]))
    best, least_noise = ones, total(ones)
    for level in _LEVELS:  # The mildest that is about as good.
        if _AS_GOOD * (noise := total(scales(shape, level))) < least_noise:
            best, least_noise = scales(shape, level), noise
    gain_db = float(10 * np.log10(total(ones) / least_noise)) if least_noise else 0
    return Choice(groups, best, total(ones) - least_noise, gain_db) if gain_db >= _LEAST_GAIN_DB else None


def _of_weights(reader: Reader, ranges: Ranges, group: Array, scales: Array) -> float:
    """From one step for the weights of each output."""
    place = np.searchsorted(ranges.groups, group[reader.ids])
    steps = 2 * (reader.peaks / scales[place]).max(axis=1) / STEPS
    # A corrected bias takes up most of what the inputs' means would add.
    power = ((ranges.variance + ranges.power / 20) * scales**2)[place].sum(axis=1)
    return float(reader.taps * (reader.importance * steps**2 * power).sum() / 12)
