"""Statistics of a model's tensors, gathered a picture at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from prepfold.graph import Array, Graph
from prepfold.graph.runtime import Session

Tensors = Mapping[str, Array]
_Statistic = TypeVar("_Statistic")

_EXACT_DB = 150.0
"""Beyond what float32 holds. JSON has no infinity."""


class Collector:
    """Runs the float model, and keeps of each tensor only what an observer makes of it."""

    def __init__(self, graph: Graph, tensors: Iterable[str]) -> None:
        self.tensors = list(dict.fromkeys(tensors))
        self._session = Session(graph.exposing(self.tensors))

    def observe(
        self, pictures: Iterable[Tensors], observer: Callable[[str, Array], _Statistic]
    ) -> Iterator[dict[str, _Statistic]]:
        """For each picture, by tensor."""
        for feeds in pictures:
            values = self._session.run(feeds)
            yield {name: observer(name, values.pop(name)) for name in self.tensors}

    def ranges(self, pictures: Iterable[Tensors], rarest: float = 0) -> Array:
        """[pictures, tensors, 2]: the `extremes`."""
        found = self.observe(pictures, lambda _, values: extremes(values, rarest))
        return np.array([np.reshape(list(each.values()), (-1, 2)) for each in found])


def extremes(values: Array, rarest: float = 0) -> tuple[float, float]:
    """The lowest and highest finite value, but for the `rarest` share at either end."""
    if not values.size:
        return 0.0, 0.0
    if count := int(rarest * values.size):
        values = np.partition(values.ravel(), (count, -count - 1))[count:-count]
    low, high = float(values.min()), float(values.max())
    if np.isfinite(high - low):
        return low, high
    finite = values[np.isfinite(values)]
    return float(finite.min(initial=0)), float(finite.max(initial=0))


def over_all(ranges: Array) -> Array:
    """From a range on each picture to the one that holds them all."""
    return np.stack([ranges[..., 0].min(axis=0), ranges[..., 1].max(axis=0)], axis=-1)


def with_zero(ranges: Array) -> Array:
    """As a quantizer has them."""
    return np.stack([np.minimum(ranges[..., 0], 0), np.maximum(ranges[..., 1], 0)], axis=-1)


@dataclass
class SignalToNoise:
    signal: float = 0.0
    noise: float = 0.0

    def add(self, exact: Array, rounded: Array) -> None:
        exact = np.nan_to_num(exact.astype(np.float64))
        with np.errstate(over="ignore"):
            self.signal += np.square(exact).sum()
            self.noise += np.square(exact - np.nan_to_num(rounded)).sum()

    @property
    def decibels(self) -> float | None:
        if not 0 < self.signal < np.inf:
            return None
        limit = 10 ** (_EXACT_DB / 10)
        return float(-10 * np.log10(np.clip(self.noise / self.signal, 1 / limit, limit)))
