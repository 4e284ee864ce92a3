"""What each group of a tensor spans on the calibration pictures, and how far it could grow."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from prepfold.graph import Array, Graph
from prepfold.passes.balancing.groups import FIXED
from prepfold.quantization.statistics import Collector, Tensors

_MARGIN = 1.25
"""Even a channel that peaks alike on all the pictures goes higher on some other."""
_SPREAD = 0.5
"""Of 0, 0.5 and 1, the best on trained detectors in a vendor's simulator. With 0, clipping can undo the whole gain."""
_SHORT_SIDE = 1 / 8
"""Of a tensor's range. A side of zero that is shorter may grow to this, which costs little."""


@dataclass(frozen=True)
class Ranges:
    groups: Array
    """Sorted."""
    below: Array
    above: Array
    """How far each group reaches on either side of zero: a row for each picture."""

    @property
    def peaks(self) -> Array:
        return np.asarray(np.maximum(self.below, self.above).max(axis=0))

    def span(self, scales: Array) -> float:
        return float((self.below * scales).max() + (self.above * scales).max())

    def headroom(self) -> Array:
        """The factor by which each group can grow within the tensor's range, on other pictures too.

        The further its highest peak lies above its median one, the more those may exceed it. So a channel that is
        dead on most pictures has no room: nothing shows how high it goes.
        """
        peaks, sides = self.peaks, np.stack([self.below.max(axis=0), self.above.max(axis=0)])
        typical = np.median(np.maximum(self.below, self.above), axis=0)
        limits = np.maximum(sides.max(axis=1, keepdims=True), _SHORT_SIDE * sides.max(axis=1).sum())
        with np.errstate(all="ignore"):
            room = (limits / sides).min(axis=0) * (typical / peaks) ** _SPREAD / _MARGIN
        if self.groups[0] == FIXED and not sides[0, 0] and peaks[0] <= 1:
            room[0] = limits[1, 0]  # They may be scores, which reach 1 whatever these pictures show.
        return np.asarray(np.nan_to_num(room, nan=0))


def measure(graph: Graph, members: Mapping[str, Array], pictures: Iterable[Tensors]) -> dict[str, Ranges]:
    """`members` has the groups of each tensor's values. The model runs once for each picture."""
    places = {name: np.unique(each.ravel(), return_inverse=True) for name, each in members.items()}

    def reach(name: str, values: Array) -> Array:
        groups, place = places[name]
        axes = tuple(axis for axis, length in enumerate(members[name].shape) if length == 1)
        sides = np.zeros((2, len(groups)))
        np.fmax.at(sides[0], place, -np.ravel(values.min(axis=axes)).astype(float))
        np.fmax.at(sides[1], place, np.ravel(values.max(axis=axes)).astype(float))
        return np.asarray(np.abs(sides))

    rows = list(Collector(graph, members).observe(pictures, reach))
    return {name: Ranges(places[name][0], *np.stack([row[name] for row in rows], axis=1)) for name in members}
