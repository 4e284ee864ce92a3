"""Which values of a model can be scaled, and which of them must share a scale."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from prepfold.graph import Array, Node

FIXED = 0
"""The group of the values that no scale may touch."""


@dataclass(frozen=True)
class Weights:
    """A constant that takes the scales of the groups `times`, and the inverse of those of `over`."""

    node: Node
    position: int
    times: Array
    over: Array


@dataclass(frozen=True)
class Reader:
    """A layer that takes the inverse scales. The arrays have a row for each output and a column for each input."""

    tensor: str
    ids: Array
    peaks: Array
    energies: Array
    """The largest magnitude in each kernel, and the sum of its squares."""
    taps: int
    """The weights in a kernel."""
    result: str = ""
    importance: Array | float = 1.0
    """Of each output: the noise that an error of variance 1 in it brings."""


@dataclass
class Groups:
    """Every array of ids broadcasts to its tensor, and has length 1 along the axes on which the scale is the same."""

    ids: dict[str, Array] = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)
    """The tensors whose layers can give each channel any scale."""
    weights: list[Weights] = field(default_factory=list)
    readers: list[Reader] = field(default_factory=list)
    count: int = FIXED + 1
    _ties: list[Array] = field(default_factory=list)

    def new(self, shape: tuple[int, ...]) -> Array:
        first, self.count = self.count, self.count + int(np.prod(shape))
        return np.arange(first, self.count).reshape(shape)

    def tie(self, first: Array, second: Array | int) -> None:
        self._ties.append(np.stack([each.ravel() for each in np.broadcast_arrays(first, second)], axis=1))

    def tied_along(self, ids: Array, axes: Iterable[int]) -> Array:
        """The ids with one scale along these axes."""
        first = np.asarray(ids.min(axis=tuple(axes), keepdims=True))
        if first.shape != ids.shape:
            self.tie(ids, first)
        return first

    def resolved(self) -> Array:
        """For each id its group: the lowest id that it is tied to."""
        return _lowest_linked(self.count, self._ties)

    def regions(self, group: Array) -> list[list[str]]:
        """The tensors that can be scaled, in sets that share no group."""
        free = {name: np.setdiff1d(group[ids], [FIXED]) for name, ids in self.ids.items()}
        free = {name: each for name, each in free.items() if each.size}
        region = _lowest_linked(self.count, [np.stack([each[:-1], each[1:]], axis=1) for each in free.values()])
        found: dict[int, list[str]] = {}
        for name, each in free.items():
            found.setdefault(region[each[0]], []).append(name)
        return list(found.values())


def compact(ids: Array) -> Array:
    """With length 1 along each axis on which nothing changes."""
    for axis in range(ids.ndim):
        first = ids.take([0], axis)
        if (ids == first).all():
            ids = first
    return ids


def _lowest_linked(count: int, pairs: list[Array]) -> Array:
    lowest, links = np.arange(count), np.concatenate([np.zeros((0, 2), int), *pairs])
    while len(links := links[links[:, 0] != links[:, 1]]):
        np.minimum.at(lowest, links.max(axis=1), links.min(axis=1))
        while (lowest != lowest[lowest]).any():
            lowest = lowest[lowest]
        links = lowest[links]
    return lowest
