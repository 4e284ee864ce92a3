"""What each group of a tensor spans on the calibration pictures, and how far it could grow."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from prepfold.graph import Array, Graph
from prepfold.quantization.balancing.groups import FIXED
from prepfold.quantization.grids import STEPS
from prepfold.quantization.sensitivity import Sensitivity, channel_axis, rounding_noise
from prepfold.quantization.statistics import Collector, Tensors

_CREST = 6.0
"""A channel's peak over its root mean square, where that is not measured."""
_MARGIN = 1.25
"""Even a channel that peaks alike on all the pictures goes higher on some other."""
_SPREAD = 0.5
"""Of 0, 0.5 and 1, the best on trained detectors in a vendor's simulator. With 0, clipping can undo the whole gain."""


@dataclass(frozen=True)
class Ranges:
    groups: Array
    """Sorted."""
    below: Array
    above: Array
    """How far each group reaches on either side of zero: a row for each picture."""
    power: Array
    variance: Array
    energy: Array
    drift: Array
    """For each group, as in a `Sensitivity`."""

    @property
    def peaks(self) -> Array:
        return np.asarray(np.maximum(self.below, self.above).max(axis=0))

    def noise(self, scales: Array) -> Array:
        """For each group, from rounding the scaled tensor."""
        below, above = (side.max(axis=0) * scales for side in (self.below, self.above))
        return rounding_noise((below.max() + above.max()) / STEPS / scales, self.variance, self.energy, self.drift)

    def headroom(self, short_side: float) -> Array:
        """The factor by which each group can grow within the tensor's range, on other pictures too.

        The further its highest peak lies above its median one, the more those may exceed it. So a channel that is
        dead on most pictures has no room: nothing shows how high it goes.
        """
        peaks, sides = self.peaks, np.stack([self.below.max(axis=0), self.above.max(axis=0)])
        typical = np.median(np.maximum(self.below, self.above), axis=0)
        limits = np.maximum(sides.max(axis=1, keepdims=True), short_side * sides.max())
        with np.errstate(all="ignore"):
            room = (limits / sides).min(axis=0) * (typical / peaks) ** _SPREAD / _MARGIN
        if self.groups[0] == FIXED and not sides[0, 0] and peaks[0] <= 1:
            room[0] = limits[1, 0]  # They may be scores, which reach 1 whatever these pictures show.
        return np.asarray(np.nan_to_num(room, nan=0))


def measure(
    graph: Graph, members: Mapping[str, Array], pictures: Iterable[Tensors], floors: Mapping[str, float]
) -> dict[str, Ranges]:
    """`members` has the groups of each tensor's values. No error matters yet. The model runs once for each picture."""
    places = {name: np.unique(each.ravel(), return_inverse=True) for name, each in members.items()}

    def reach(name: str, values: Array) -> Array:
        groups, place = places[name]
        axes = tuple(axis for axis, length in enumerate(members[name].shape) if length == 1)
        sides = np.zeros((2, len(groups)))
        np.fmax.at(sides[0], place, -np.ravel(values.min(axis=axes)).astype(float))
        np.fmax.at(sides[1], place, np.ravel(values.max(axis=axes)).astype(float))
        sides[0] = np.minimum(sides[0], -floors.get(name, -np.inf))
        return np.asarray(np.abs(sides))

    rows, found = list(Collector(graph, members).observe(pictures, reach)), {}
    for name in members:
        below, above = np.stack([row[name] for row in rows], axis=1)
        power, zeros = np.square(np.maximum(below, above).max(axis=0) / _CREST), np.zeros(below.shape[1])
        found[name] = Ranges(places[name][0], below, above, power, power, zeros, zeros)
    return found


def with_sensitivity(ranges: Ranges, members: Array, own: Sensitivity) -> Ranges:
    """Where the groups do not lie along the channels, they are taken to matter alike."""
    axis = channel_axis(members.ndim)
    if members.size != members.shape[axis] or members.size != len(own.energy):
        return replace(ranges, energy=np.full(len(ranges.groups), own.energy.sum() / len(ranges.groups)))
    place = np.searchsorted(ranges.groups, members.ravel())
    power, variance, energy, drift = (np.bincount(place, e) for e in (own.power, own.variance, own.energy, own.drift))
    count = np.bincount(place)
    return replace(ranges, power=power / count, variance=variance / count, energy=energy, drift=drift)
