"""Which layers to keep in 16 bits, for the least noise within a limit on memory traffic."""

from collections.abc import Iterator, Mapping
from math import fsum

from prepfold.quantization.layers import Layer, QuantizedGraph
from prepfold.quantization.traffic import Traffic

Wide = frozenset[Layer]

_CONSIDERED = 80


class Widening:
    """A wide layer loses its own noise at once, and that of its result when its readers are wide too."""

    def __init__(self, model: QuantizedGraph, noise: Mapping[str, float], traffic: Traffic) -> None:
        """`noise` is what rounding each tensor, and each layer's weights, adds to the outputs."""
        self._model, self._traffic = model, traffic
        self._makers = {name: layer for layer in model.layers for name in layer.outputs}
        self._inside, self._of_result = dict[Layer, float](), dict[Layer, float]()
        for layer in model.layers:
            names = [name for step in layer.steps[:-1] for name in step.outputs]
            if model.scheme.wide == "all":
                names += [node.inputs[1] for step in layer.steps for node in step.weighted]
            self._inside[layer] = sum(noise.get(name, 0) for name in names)
            self._of_result[layer] = sum(noise.get(name, 0) for name in layer.outputs)
        working = (layer for layer in model.layers if layer.work)
        self._worst = sorted(working, key=lambda each: -self._inside[each] - self._of_result[each])[:_CONSIDERED]

    def within(self, extra: float, price: float) -> tuple[str, ...]:
        """A plan's wide nodes, chosen greedily. `extra` is a share of the plain traffic, and `price` the noise that
        all of that traffic would have to spare."""
        wide = Wide()
        while True:
            won, spent, worth = self._gain(wide), self._extra(wide), {}
            for each in self._moves(wide):
                if (cost := self._extra(each)) <= extra:
                    worth[each] = (self._gain(each) - won) / max(cost - spent, 1e-3)
            if max(worth.values(), default=0) <= price:
                return self._nodes(wide)
            wide = max(worth, key=worth.__getitem__)

    def extra(self, nodes: tuple[str, ...]) -> float:
        """An estimate of the traffic that these wide nodes add, as a share of the plain traffic."""
        return self._extra(self._model.layers_with(nodes))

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
        size = self._traffic.size
        reads = sum(size(name) for layer in wide for name in layer.inputs)
        if self._model.scheme.wide == "all":
            reads += sum(map(self._traffic.weights, wide))
        widened = {name for layer in wide for name in layer.inputs if self._makers.get(name) not in wide}
        made = [name for layer in wide for name in layer.outputs]
        narrowed = [name for name in made if not wide.issuperset(self._model.readers[name])]
        handed = [name for name in made if name in self._model.graph.outputs]
        return (reads + sum(map(size, (*widened, *narrowed, *narrowed, *handed)))) / self._traffic.plain

    def _moves(self, wide: Wide) -> Iterator[Wide]:
        for layer in self._worst:
            pair = wide.union([layer], self._readers(layer))
            further = pair.union(*map(self._readers, self._readers(layer)))
            yield from (each for each in dict.fromkeys((wide | {layer}, pair, further)) if each != wide)

    def _readers(self, layer: Layer) -> list[Layer]:
        return [reader for name in layer.outputs for reader in self._model.readers[name]]

    def _gain(self, wide: Wide) -> float:
        gains = []
        for layer in wide:
            readers = self._readers(layer)
            narrow = sum(each not in wide for each in readers) / max(len(readers), 1)
            gains.append(self._inside[layer] + (1 - narrow) * self._of_result[layer])
        return fsum(gains)  # Whatever the set's order.
