"""Where a simulator's noise comes from, judged by what of it reaches the model's outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from prepfold.graph import Array, Graph
from prepfold.graph.threads import in_parallel
from prepfold.quantization.layers import Layer, QuantizedGraph
from prepfold.quantization.objective import Objective
from prepfold.quantization.sharing import unequal_parts
from prepfold.quantization.simulator import Simulator
from prepfold.quantization.statistics import Tensors
from prepfold.targets.cost import node_cost

Run = Callable[[Tensors], Tensors]
"""From a picture's float tensors to the last ones with some noise."""

_WORK, _WORK_OF_A_VALUE, _WORK_OF_A_STEP = 2e12, 40, 4_000_000
"""In multiply-adds: about half a minute on one core. Counted, not timed, so that results repeat."""
_FEWEST_PICTURES, _MOST_PICTURES = 2, 8
_ROUNDS, _PIECES = (100, 50, 50), 8
"""A run for each layer would take quadratic time. In a model with more layers than all these runs, the first round
measures groups of them, and the others split the noisiest groups into so many pieces."""
_FAINTEST = 1e-15


def decibels(noise: Array) -> float:
    """The mean over the outputs' parts, so that no single hopeless one decides."""
    if not noise.size:
        return 0.0
    return float(np.mean(-10 * np.log10(np.maximum(noise, _FAINTEST))))


def affordable(model: QuantizedGraph, pictures: int) -> list[int]:
    """The numbers of as many of the pictures as allow the runs of `Losses.by_layer`."""
    costs = [node_cost(model.graph, node, 1, 1) for node in model.graph.body.nodes]
    work = sum(each.multiply_adds + _WORK_OF_A_VALUE * each.traffic_bytes for each in costs)
    work += _WORK_OF_A_STEP * len(model.steps)
    runs = min(len(model.layers), sum(_ROUNDS))
    count = int(np.clip(_WORK / max(work * runs, 1), _FEWEST_PICTURES, _MOST_PICTURES))
    return sorted({round(each) for each in np.linspace(0, pictures - 1, count)})


@dataclass(frozen=True)
class Losses:
    """Noise is over the signal, and has an entry for each output, or for its large and its small channels."""

    simulator: Simulator
    tail: Graph | None
    pictures: Sequence[Tensors]

    @cached_property
    def whole(self) -> Array:
        return np.asarray(self.without([None])[0])

    @cached_property
    def by_layer(self) -> Array:
        """Of each layer when it alone is rounded. Those of a quiet group that was not split share its noise evenly."""
        count = len(self.simulator.model.layers)
        first = count if count <= sum(_ROUNDS) else _ROUNDS[0]
        noise = self._of_groups(_split(range(count), first))
        for runs in _ROUNDS[1:]:
            total, pieces = np.sum(list(noise.values()), axis=0).clip(_FAINTEST), list[range]()
            for group in sorted(noise, key=lambda group: -(noise[group] / total).sum()):
                if len(group) > 1 and len(pieces) + min(len(group), _PIECES) <= runs:
                    pieces += _split(group, _PIECES)
                    del noise[group]
            noise |= self._of_groups(pieces)
        found = np.zeros((count, len(self.whole)))
        for group, each in noise.items():
            found[group] = each / len(group)
        return found

    @cached_property
    def total(self) -> Array:
        """Noises add up, roughly. Some has no layer, and some cancels."""
        return np.asarray(np.maximum(self.by_layer.sum(axis=0), self.whole).clip(_FAINTEST))

    @property
    def shares(self) -> Array:
        return np.asarray((self.by_layer / self.total).sum(axis=1) / max(len(self.total), 1))

    def without(self, layers: Sequence[Layer | None]) -> Array:
        """With each in turn in 16 bits, its result included, and all others as planned."""
        return self._of([partial(self._rounded, layer) for layer in layers])

    def _of_groups(self, groups: Sequence[range]) -> dict[range, Array]:
        if not groups:
            return {}
        layers, run = self.simulator.model.layers, partial(self.simulator.with_noise_of, wanted=self._ends)
        noise = self._of([partial(run, layers[group.start : group.stop]) for group in groups])
        return dict(zip(groups, noise, strict=True))

    def _of(self, runs: Sequence[Run]) -> Array:
        def energies(feeds: Tensors) -> list[list[float]]:
            exact = self.simulator.exact(feeds)
            expected = self._parts(exact)
            found = [list(map(_energy, expected))]
            for run in runs:
                parts = self._parts({**feeds, **run(exact)})
                with np.errstate(invalid="ignore"):
                    found.append([_energy(a - b) for a, b in zip(expected, parts, strict=True)])
            return found

        signal, *noise = np.sum(in_parallel(energies, self.pictures), axis=0)
        return np.asarray(np.reshape(noise, (len(runs), len(signal)))[:, signal > 0] / signal[signal > 0])

    def _rounded(self, spared: Layer | None, exact: Tensors) -> Tensors:
        feeds = {name: exact[name] for name in self.simulator.model.graph.inputs}
        return self.simulator.rounded(feeds, self._ends, spared)

    def _parts(self, values: Tensors) -> list[Array]:
        outputs, parts = self._outputs(values), []
        for name, unequal in self._layout.items():
            if unequal:
                axis, large = unequal
                parts += [outputs[name].compress(large, axis), outputs[name].compress(~large, axis)]
            else:
                parts.append(outputs[name])
        return parts

    @cached_property
    def _layout(self) -> dict[str, tuple[int, Array] | None]:
        outputs = self._outputs(self.simulator.exact(self.pictures[0]))
        return {name: unequal_parts(output) for name, output in outputs.items()}

    def _outputs(self, values: Tensors) -> Tensors:
        return self._objective.outputs(values)

    @property
    def _ends(self) -> Sequence[str]:
        return self._objective.ends

    @cached_property
    def _objective(self) -> Objective:
        return Objective.of(self.simulator.model, self.tail)


def _split(group: range, count: int) -> list[range]:
    count = min(count, len(group))
    return [group[len(group) * at // count : len(group) * (at + 1) // count] for at in range(count)]


def _energy(values: Array) -> float:
    flat = values.ravel()
    energy = float(np.einsum("i,i", flat, flat, dtype=np.float64))
    if np.isfinite(energy):
        return energy
    return _energy(flat[np.isfinite(flat)].astype(np.float64).clip(-1e100, 1e100))
