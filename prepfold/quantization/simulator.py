"""A target's int8 model, run on the host a step at a time, so that any part of it can be left in float."""

from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from prepfold.graph import Array
from prepfold.graph.runtime import Session
from prepfold.quantization.grids import Grid, rounded_weights
from prepfold.quantization.layers import Layer, QuantizedGraph, Step
from prepfold.quantization.plan import Plan
from prepfold.quantization.statistics import Tensors


@dataclass
class StepCache:
    """Simulators of one model with different plans share it."""

    sessions: dict[Step, Session] = field(default_factory=dict)
    weights: dict[tuple[Step, bool, bool], Tensors] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Simulator:
    """`dataclasses.replace` makes one for another plan at next to no cost. Several threads may run it at once."""

    model: QuantizedGraph
    ranges: Mapping[str, Sequence[float]]
    """As calibrated. A tensor that has no range, here or in the plan, stays in float."""
    plan: Plan = field(default_factory=Plan)
    """Its calibrator is the vendor's own, and is not simulated."""
    cache: StepCache = field(default_factory=StepCache)

    @cached_property
    def grids(self) -> dict[str, Grid]:
        found = {}
        for name in self.model.tensors:
            if name in self.plan.ranges:
                low, high = self.plan.ranges[name]
            elif name in self.ranges:
                limit = self.model.saturation(name)
                low, high = max(float(self.ranges[name][0]), -limit), min(float(self.ranges[name][1]), limit)
            else:
                continue
            found[name] = Grid.spanning(low, high, self.model.scheme.is_centred(low))
        return found

    @cached_property
    def wide(self) -> frozenset[Layer]:
        return self.model.layers_with(self.plan.wide)

    def exact(self, feeds: Tensors) -> dict[str, Array]:
        """Every step's results in float."""
        values = {**self.model.constant_outputs, **feeds}
        for step in self.model.steps:
            values |= self.run_step(step, values, rounds_weights=False)
        return values

    def rounded(self, feeds: Tensors, wanted: Collection[str], spared: Layer | None = None) -> dict[str, Array]:
        """The `wanted` results in int8. A wide layer is in 16 bits, and so is what it hands to another, or to the host.

        The `spared` layer is wide too, and its result reaches all its readers unrounded.
        """
        narrow = {**self.model.constant_outputs, **self._on_grids(feeds)}
        unrounded: dict[str, Array] = {}
        widest, kept = ChainMap(unrounded, narrow), set(wanted)
        for layer in self.model.layers:
            for step in layer.steps:
                if layer is spared or layer in self.wide:
                    results = self.run_step(step, widest, rounds_weights=not self._widens_weights)
                    unrounded |= results
                else:
                    results = self.run_step(step, narrow, rounds_weights=True)
                if layer is spared and step is layer.steps[-1]:
                    narrow |= results
                else:
                    narrow |= self._on_grids(results)
                for name in self.model.last_read_by[step] - kept:
                    del narrow[name]
                    unrounded.pop(name, None)
        return {name: widest[name] for name in wanted}

    def with_noise_of(self, layers: Collection[Layer], exact: Tensors, wanted: Collection[str]) -> dict[str, Array]:
        """With only the noise that 16 bits would spare these layers.

        Steps that the noise does not reach are not run again.
        """
        changed: dict[str, Array] = {}
        values, noisy, kept = ChainMap(changed, dict(exact)), set(layers) - self.wide, set(wanted)
        for layer in self.model.layers:
            is_noisy = layer in noisy
            for step in layer.steps:
                if not is_noisy and changed.keys().isdisjoint(step.inputs):
                    continue
                results = self.run_step(step, values, rounds_weights=is_noisy and self._widens_weights)
                if is_noisy:
                    results = self._on_grids(results)
                changed |= results
                for name in self.model.last_read_by[step] - kept:  # Holding on to them would take twice as long.
                    changed.pop(name, None)
        return {name: values[name] for name in wanted}

    def run_step(self, step: Step, values: Tensors, rounds_weights: bool) -> dict[str, Array]:
        """Its results, before they are rounded."""
        if step not in self.cache.sessions:
            self.cache.sessions[step] = Session(self.model.alone(step), threads=1)
        feeds = {name: values[name] for name in step.inputs}
        if rounds_weights:
            feeds.update(self._rounded_weights(step))
        else:
            feeds.update({node.inputs[1]: np.asarray(self.model.graph.value(node.inputs[1])) for node in step.weighted})
        return self.cache.sessions[step].run(feeds)

    @property
    def _widens_weights(self) -> bool:
        return self.model.scheme.wide != "tensors"

    def _rounded_weights(self, step: Step) -> Tensors:
        how = self.model.scheme.per_channel, self.model.scheme.symmetric_weights
        if (key := (step, *how)) not in self.cache.weights:
            graph = self.model.graph
            self.cache.weights[key] = {node.inputs[1]: rounded_weights(graph, node, *how) for node in step.weighted}
        return self.cache.weights[key]

    def _on_grids(self, values: Tensors) -> dict[str, Array]:
        return {**values, **{name: self.grids[name].rounded(values[name]) for name in values if name in self.grids}}
