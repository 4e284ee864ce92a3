"""Where a replica's noise comes from, judged by what of it reaches the model's outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from prepfold.graph import Array, Graph
from prepfold.graph.runtime import Session
from prepfold.graph.threads import in_parallel
from prepfold.quantization.layers import Layer
from prepfold.quantization.replica import Replica, Tensors
from prepfold.quantization.sharing import unequal_parts
from prepfold.targets.cost import node_cost

Run = Callable[[Tensors], Tensors]
"""From a picture's float tensors to the same with some noise."""

_ERRATIC = ("TopK", "NonMaxSuppression", "NonZero", "ArgMax", "ArgMin")
"""Behind them, a little noise changes nothing or everything."""
_WORK, _WORK_OF_A_VALUE = 2e12, 40
"""In multiply-adds: about half a minute on one core. Counted, not timed, so that results repeat."""
_FEWEST_PICTURES, _MOST_PICTURES = 2, 8
FAINTEST = 1e-15


def decibels(noise: Array) -> float:
    """The mean over the outputs' parts, so that no single hopeless one decides."""
    return float(np.mean(-10 * np.log10(np.maximum(noise, FAINTEST)))) if noise.size else 0.0


@dataclass(frozen=True)
class Losses:
    """Noise is over the signal, and has an entry for each output, or for its large and its small channels."""

    replica: Replica
    tail: Graph | None
    pictures: Sequence[Tensors]

    def affordable(self) -> "Losses":
        """With as many of the pictures as allow a run for each layer."""
        graph = self.replica.graph
        costs = [node_cost(graph, node, 1, 1) for node in graph.body.nodes]
        work = sum(each.multiply_adds + _WORK_OF_A_VALUE * each.traffic_bytes for each in costs)
        count = int(np.clip(_WORK / max(work * len(self.replica.layers), 1), _FEWEST_PICTURES, _MOST_PICTURES))
        chosen = np.unique(np.linspace(0, len(self.pictures) - 1, count).round().astype(int))
        return Losses(self.replica, self.tail, [self.pictures[each] for each in chosen])

    @cached_property
    def whole(self) -> Array:
        return np.asarray(self.of([self._int8])[0])

    @cached_property
    def by_layer(self) -> Array:
        """Of each layer when it alone is rounded."""
        return self.of([partial(self.replica.with_noise_of, layer, self._ends) for layer in self.replica.layers])

    @cached_property
    def total(self) -> Array:
        """Noises add up, roughly. Some has no layer, and some cancels."""
        return np.asarray(np.maximum(self.by_layer.sum(axis=0), self.whole).clip(FAINTEST))

    @property
    def shares(self) -> Array:
        return np.asarray((self.by_layer / self.total).sum(axis=1) / max(len(self.total), 1))

    def of_results(self, layers: Sequence[Layer]) -> Array:
        """As `by_layer`, with only each layer's result rounded."""
        return self.of([partial(self.replica.with_noise_of, layer, self._ends, inside=False) for layer in layers])

    def without(self, layers: Sequence[Layer]) -> Array:
        """With each in turn in 16 bits, its result included, and all others in int8."""
        return self.of([partial(self._int8, wide=[layer], spared=layer.outputs) for layer in layers])

    def of(self, runs: Sequence[Run]) -> Array:
        def energies(feeds: Tensors) -> list[list[float]]:
            expected = self._parts(exact := self.replica.exact(feeds))
            errors = ([_energy(a - b) for a, b in zip(expected, self._parts(run(exact)), strict=True)] for run in runs)
            return [list(map(_energy, expected)), *errors]

        signal, *noise = np.sum(in_parallel(energies, self.pictures), axis=0)
        return np.asarray(np.reshape(noise, (len(runs), len(signal)))[:, signal > 0] / signal[signal > 0])

    def _int8(self, exact: Tensors, wide: Sequence[Layer] = (), spared: Sequence[str] = ()) -> Tensors:
        feeds = {name: exact[name] for name in self.replica.graph.inputs}
        return {**exact, **self.replica.rounded(feeds, wide, spared)}

    def _parts(self, values: Tensors) -> list[Array]:
        outputs = self._outputs(values)
        return [
            outputs[name].compress(channels, axis) if channels is not None else outputs[name]
            for name, axis, channels in self._layout
        ]

    @cached_property
    def _layout(self) -> list[tuple[str, int, Array | None]]:
        layout: list[tuple[str, int, Array | None]] = []
        for name, output in self._outputs(self.replica.exact(self.pictures[0])).items():
            axis, large = unequal_parts(output) or (0, None)
            layout += [(name, axis, each) for each in ([None] if large is None else [large, ~large])]
        return layout

    def _outputs(self, values: Tensors) -> Tensors:
        return self._tail.run(values) if self._tail else {name: values[name] for name in self._ends}

    @cached_property
    def _tail(self) -> Session | None:
        tail = self.tail
        is_smooth = tail and all(map(tail.is_float, tail.outputs)) and all(e.kind not in _ERRATIC for e in tail.nodes)
        known = {*self.replica.graph.outputs, *self.pictures[0]}
        return Session(tail, threads=1) if tail and is_smooth and known.issuperset(tail.inputs) else None

    @cached_property
    def _ends(self) -> Sequence[str]:
        """The body's last tensors that noise changes by degrees."""
        body = self.replica.graph
        if self._tail:
            return body.outputs
        names, erratic = dict.fromkeys(body.outputs), set[str]()
        for layer in self.replica.layers:
            kinds = (node.kind for step in layer.steps for node in step.nodes)
            if not erratic.isdisjoint(layer.inputs):
                erratic.update(layer.outputs)
            elif any(kind in _ERRATIC for kind in kinds):
                erratic.update(layer.outputs)
                names |= dict.fromkeys(layer.inputs)
        return [name for name in names if name not in erratic and body.is_float(name)]


def _energy(values: Array) -> float:
    energy = float(np.einsum("i,i", flat := values.ravel(), flat, dtype=np.float64))
    return energy if np.isfinite(energy) else _energy(flat[np.isfinite(flat)].astype(np.float64).clip(-1e100, 1e100))
