"""A target's int8 model, run on the host a layer at a time, so that any part of it can be left in float."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from prepfold.graph import Array, Block, Graph
from prepfold.graph.runtime import Session
from prepfold.quantization.grids import Grid, has_weights, rounded_weights
from prepfold.quantization.layers import Layer, Step, layers_of
from prepfold.targets.int8 import Scheme

Tensors = Mapping[str, Array]


class Replica:
    def __init__(self, graph: Graph, scheme: Scheme) -> None:
        self.graph, self.scheme, self.layers = graph, scheme, layers_of(graph, scheme)
        steps = [step for layer in self.layers for step in layer.steps]
        narrow = _before_weights(graph) if scheme.wide_ends else graph.producers
        made = (name for step in steps if step.work for name in step.outputs if name in narrow)
        self.tensors = [name for name in (*graph.inputs, *made) if graph.is_float(name)]
        """Those that have a grid of their own."""
        self.grids: dict[str, Grid] = {}
        self.readers: defaultdict[str, list[Layer]] = defaultdict(list)
        for layer in self.layers:
            for name in layer.inputs:
                self.readers[name].append(layer)
        self._last_reader = {name: step for step in steps for name in step.inputs}
        how = scheme.per_channel, scheme.symmetric_weights
        self._weights = {
            step: {e.inputs[1]: rounded_weights(graph, e, *how) for e in step.work if has_weights(graph, e)}
            for step in steps
        }
        self._sessions = {step: Session(_alone(graph, step).taking(self._weights[step]), threads=1) for step in steps}

    def calibrate(self, ranges: Array) -> None:
        """`ranges` holds the `extremes` of each picture."""
        for name, low, high in zip(self.tensors, ranges[..., 0].min(axis=0), ranges[..., 1].max(axis=0), strict=True):
            reader = self.graph.sole_consumer(name)
            limit = self.scheme.saturates.get(reader.kind if reader else "", np.inf)
            self.grids[name] = Grid.spanning(max(float(low), -limit), min(float(high), limit), self.scheme.symmetric)

    def extremes(self, exact: Tensors) -> Array:
        """The lowest and highest finite value of each tensor."""
        return np.array([_extremes(exact[name]) for name in self.tensors]).reshape(-1, 2)

    def exact(self, feeds: Tensors) -> dict[str, Array]:
        """Every layer's tensors in float."""
        values = dict(feeds)
        for step in self._sessions:
            values |= self._run(step, values, rounds_weights=False)
        return values

    def rounded(self, feeds: Tensors, wide: Collection[Layer] = (), spared: Collection[str] = ()) -> dict[str, Array]:
        """The same in int8. A `wide` layer is in 16 bits, and so is what it hands to another, or to the host.

        `spared` tensors reach all their readers unrounded.
        """
        narrow, widest = self._on_grids(feeds), dict[str, Array]()
        for layer in self.layers:
            for step in layer.steps:
                if layer in wide:
                    results = self._run(step, narrow | widest, rounds_weights=not self._widens_weights)
                    widest |= results
                else:
                    results = self._run(step, narrow, rounds_weights=True)
                narrow |= self._on_grids(results) | {name: results[name] for name in spared if name in results}
        return narrow | widest

    def with_noise_of(
        self, layer: Layer, wanted: Collection[str], exact: Tensors, inside: bool = True
    ) -> dict[str, Array]:
        """With only the noise that 16 bits would spare this layer; without `inside`, that of its result.

        Only the `wanted` tensors are sure to have it. Holding on to all others would take twice as long.
        """
        values = dict(exact)
        for step in layer.steps:
            results = self._run(step, values, rounds_weights=inside and self._widens_weights)
            values |= self._on_grids(results) if inside or step is layer.steps[-1] else results
        changed = set(layer.outputs)
        for step in (step for each in self.layers[self.layers.index(layer) + 1 :] for step in each.steps):
            if not changed.isdisjoint(step.inputs):
                values |= self._run(step, values, rounds_weights=False)
                changed.update(step.outputs)
                spent = (name for name in step.inputs if self._last_reader[name] is step and name not in wanted)
                values |= {name: exact[name] for name in spent}
        return values

    def with_rounded_weights(self, step: Step, exact: Tensors) -> dict[str, Array]:
        return self._run(step, exact, rounds_weights=True)

    @property
    def _widens_weights(self) -> bool:
        return self.scheme.wide != "tensors"

    def _run(self, step: Step, values: Tensors, rounds_weights: bool) -> dict[str, Array]:
        weights = self._weights[step] if rounds_weights else self.graph.constants
        feeds = {name: values[name] for name in step.inputs}
        return self._sessions[step].run(feeds | {name: np.asarray(weights[name]) for name in self._weights[step]})

    def _on_grids(self, values: Tensors) -> dict[str, Array]:
        return {name: self.grids[name].rounded(each) if name in self.grids else each for name, each in values.items()}


def _before_weights(graph: Graph) -> set[str]:
    read = tuple(node.inputs[0] for node in graph.body.nodes if has_weights(graph, node))
    return {name for node in replace(graph.body, outputs=read).pruned().nodes for name in node.outputs}


def _alone(graph: Graph, step: Step) -> Graph:
    alone = graph.with_body(Block(step.nodes, step.inputs, step.outputs))
    return replace(alone, derived={}, fixed=frozenset())


def _extremes(values: Array) -> Sequence[float]:
    ends = values.min(initial=np.inf), values.max(initial=-np.inf)
    if np.isfinite(ends).all():
        return ends
    finite = values[np.isfinite(values)]
    return finite.min(initial=0), finite.max(initial=0)
