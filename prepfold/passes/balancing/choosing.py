"""The scales of a region: between even activations and even weights, where a model of the rounding is quietest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from prepfold.graph import Array
from prepfold.passes.balancing.groups import FIXED, Reader
from prepfold.passes.balancing.ranges import Ranges

_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
"""The powers of the headroom that are tried."""
_CREST = 6.0
"""A channel's peak over its root mean square, which is not measured."""
_LEAST_GAIN_DB = 0.5


@dataclass(frozen=True)
class Choice:
    groups: Array
    scales: Array
    gain_db: float
    """By which the readers' noise is expected to fall."""


def choose(
    ranges: Mapping[str, Ranges], readers: Sequence[Reader], group: Array, least: float, most: float
) -> Choice | None:
    """`ranges` are those of the tensors that get rounded. A group with less than the `least` headroom stays."""
    groups = np.unique(np.concatenate([each.groups for each in ranges.values()]))
    room = np.full(len(groups), np.inf)
    for each in ranges.values():
        if len(each.groups) > 1:  # A tensor that is scaled as a whole rounds as before.
            np.minimum.at(room, np.searchsorted(groups, each.groups), each.headroom())
    room = np.where((least <= room) & (room < np.inf), np.minimum(room, most), 1)
    if groups[0] == FIXED:  # Only ratios count, so the others shrink where it would grow.
        room = room / room[0]

    def noise_db(scales: Array) -> Array:
        noises = (_noise(each, ranges[each.tensor], group, groups, scales) for each in readers)
        return np.asarray(10 * np.log10(np.fromiter(noises, float) + np.finfo(float).tiny))

    if (room == 1).all() or not all(np.isfinite(each.peaks).all() for each in ranges.values()):
        return None
    plain = noise_db(np.ones(len(groups)))
    choices = (Choice(groups, room**each, float(np.mean(plain - noise_db(room**each)))) for each in _STRENGTHS)
    best = max(choices, key=lambda each: each.gain_db)
    return best if best.gain_db >= _LEAST_GAIN_DB else None


def _noise(reader: Reader, ranges: Ranges, group: Array, groups: Array, scales: Array) -> float:
    """In the reader's output: from one step for all of its input, and one for the weights of each output."""
    own = scales[np.searchsorted(groups, ranges.groups)]
    place = np.searchsorted(ranges.groups, group[reader.ids])
    of_input = ranges.span(own) ** 2 * (reader.energies / own[place] ** 2).sum()
    steps = 2 * (reader.peaks / own[place]).max(axis=1)
    of_weights = reader.taps * (steps**2 * np.square((ranges.peaks * own)[place] / _CREST).sum(axis=1)).sum()
    return float(of_input + of_weights)
