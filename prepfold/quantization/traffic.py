"""An estimate of the bytes that a chip reads to run a model in int8."""

from functools import cached_property

from prepfold.quantization.layers import Layer, QuantizedGraph
from prepfold.targets.cost import elements


class Traffic:
    def __init__(self, model: QuantizedGraph, lanes: int) -> None:
        self._model, self._lanes = model, lanes

    def size(self, name: str) -> int:
        """Weights and pixels are packed; other tensors come in whole blocks of channels."""
        graph = self._model.graph
        return elements(graph, name, 1 if name in graph.constants or name in graph.inputs else self._lanes)

    def weights(self, layer: Layer) -> int:
        return sum(
            self.size(name) for node in layer.work for name in node.inputs if name in self._model.graph.constants
        )

    @cached_property
    def plain(self) -> int:
        layers = self._model.layers
        read = (name for layer in layers if layer.work for name in layer.inputs)
        return max(sum(map(self.size, (*read, *self._model.graph.outputs))) + sum(map(self.weights, layers)), 1)
