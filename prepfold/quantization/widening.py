"""Which layers to keep in 16 bits, for the most accuracy within a limit on memory traffic."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from prepfold.graph import Array
from prepfold.quantization.layers import Layer
from prepfold.quantization.losses import Losses, decibels
from prepfold.quantization.plan import Plan
from prepfold.targets.cost import elements

Wide = frozenset[Layer]

_CONSIDERED, _LOOKED_INTO = 80, 16
_LEAST_GAIN_DB = 0.02
_FLOOR = 1e-3
"""Of the noise. The sum over the layers is too rough to promise more."""


class Widening:
    """A wide layer loses its own noise at once, and that of its result when its readers are wide too."""

    def __init__(self, losses: Losses, lanes: int) -> None:
        self._losses, self._model = losses, losses.simulator.model
        graph, layers = self._model.graph, self._model.layers
        order = np.argsort(-losses.shares, kind="stable")[:_CONSIDERED]
        self._noise = {layers[at]: losses.by_layer[at] for at in order if layers[at].work}
        worst = list(self._noise)[:_LOOKED_INTO]
        self._of_result = dict(zip(worst, losses.of_results(worst), strict=True))
        self._makers = {name: layer for layer in layers for name in layer.outputs}
        self._bytes = {name: elements(graph, name, lanes) for name in self._makers}
        self._bytes |= {name: elements(graph, name) for name in graph.inputs}  # Pixels come packed.
        self._weights = {
            layer: sum(elements(graph, name) for node in layer.work for name in node.inputs if name in graph.constants)
            for layer in layers
        }

    def within(self, extra: float) -> Plan:
        """Greedily, by gain over cost. `extra` is a share of the plain traffic."""
        wide = Wide()
        while True:
            now, spent = decibels(self._left(wide)), self._extra(wide)
            moves = ((each, decibels(self._left(each)) - now) for each in self._moves(wide))
            worth = {}
            for each, gain in moves:
                if gain > _LEAST_GAIN_DB and (cost := self._extra(each)) <= extra:
                    worth[each] = gain / max(cost - spent, 1e-4)
            if not worth:
                return replace(self._losses.simulator.plan, wide=self._nodes(wide))
            wide = max(worth, key=worth.__getitem__)

    def extra(self, plan: Plan) -> float:
        """An estimate of the traffic that its wide nodes add, as a share of the plain traffic."""
        return self._extra(self._model.layers_with(plan.wide))

    def layers(self, plan: Plan) -> int:
        """How many it has in 16 bits."""
        return len(self._model.layers_with(plan.wide))

    def _nodes(self, wide: Wide) -> tuple[str, ...]:
        """By their results. What only rearranges an int8 tensor stays int8."""
        found: dict[str, None] = {}
        for step in (step for layer in self._model.layers if layer in wide for step in layer.steps):
            is_wide = {name for name in step.inputs if self._makers.get(name) in wide}
            for node in step.nodes:
                if node in step.work or not is_wide.isdisjoint(node.inputs):
                    is_wide.update(node.outputs)
                    found[node.output] = None
        return tuple(found)

    def _extra(self, wide: Wide) -> float:
        """What the layers read is twice as large, and a tensor is converted where 8 and 16 bits meet."""
        reads = sum(self._bytes[name] for layer in wide for name in layer.inputs)
        if self._model.scheme.wide == "all":
            reads += sum(self._weights[layer] for layer in wide)
        widened = {name for layer in wide for name in layer.inputs if self._makers.get(name) not in wide}
        made = [name for layer in wide for name in layer.outputs]
        narrowed = [name for name in made if not wide.issuperset(self._model.readers[name])]
        handed = [name for name in made if name in self._model.graph.outputs]
        converted = sum(self._bytes[name] for name in (*widened, *narrowed, *narrowed, *handed))
        return (reads + converted) / self._plain

    @cached_property
    def _plain(self) -> int:
        read = (name for layer in self._model.layers if layer.work for name in layer.inputs)
        tensors = sum(self._bytes.get(name, 0) for name in (*read, *self._model.graph.outputs))
        return max(tensors + sum(self._weights.values()), 1)

    def _moves(self, wide: Wide) -> Iterator[Wide]:
        for layer in self._noise:
            pair = wide.union([layer], self._readers(layer))
            further = pair.union(*map(self._readers, self._readers(layer)))
            yield from (each for each in dict.fromkeys((wide | {layer}, pair, further)) if each != wide)

    def _readers(self, layer: Layer) -> list[Layer]:
        return [reader for name in layer.outputs for reader in self._model.readers[name]]

    def _left(self, wide: Wide) -> Array:
        left = self._losses.total.copy()
        for layer in (each for each in self._noise if each in wide):
            noise, readers = self._noise[layer], self._readers(layer)
            narrow = sum(each not in wide for each in readers) / max(len(readers), 1)
            left -= noise - narrow * np.minimum(self._of_result.get(layer, noise), noise)
        return np.asarray(np.maximum(left, _FLOOR * self._losses.total))
