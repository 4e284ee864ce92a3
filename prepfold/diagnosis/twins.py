"""Twins of a model that round as an int8 board might.

A board's scales are unknown, but its noise is far from white: most of it comes from a few early layers, where
whole channels fall between two steps. Twins with random scales make noise of the same kinds, which a fit can
then tell from a mistake.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from prepfold.graph import Array, Builder, Graph, Node
from prepfold.graph.build import apply_edits
from prepfold.graph.ir import tensor_type
from prepfold.graph.runtime import Session
from prepfold.graph.shapes import unfused

_WIDEST = 1.6
"""How much wider a calibrated range may be than one picture's."""
_LEVELS = 255
_DROPS_FRACTION = np.array(1.5 * 2**23, np.float32)
"""Adding and subtracting it rounds a float32, at opsets that have no Round too."""


SCOPES = ("channel", "tensor")


@dataclass(frozen=True)
class Twin:
    weights: str | None
    """They have one scale for each `channel` or for the whole `tensor`. None leaves the whole model float."""
    seed: int = 0

    @property
    def skips_chroma(self) -> bool:
        """YUV frames are made as OpenCV does: from the colour of one pixel in four, not from their mean."""
        return self.weights is not None and self.seed % 2 == 0


FLOAT = Twin(None)


class Rounding:
    """The tensors of a graph that a board holds in 8 bits: what its layers read and write."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.layers = [node for node in graph.body.nodes if _is_float_layer(graph, node)]
        read = (node.inputs[0] for node in self.layers)
        # Quantizers fuse a ReLU into the layer before it.
        written = (node.output for node in self.layers if not _feeds_relu(graph, node))
        self.tensors = [name for name in dict.fromkeys((*read, *written)) if _sole_output(graph, name)]

    def applied(self, graph: Graph, weights: str) -> Graph:
        """`graph` with rounded weights, and with a further input for each tensor's step."""
        constants = {
            node.inputs[1]: _rounded(np.asarray(self.graph.value(node.inputs[1])), _output_axis(node), weights)
            for node in self.layers
        }
        edits = {}
        for name in self.tensors:
            b = edits[graph.producers[name]] = Builder(graph, f"{name}/rounded")
            b.types[step := _step_input(name)] = tensor_type(np.float32, ())
            levels = b.op("Add", b.op("Div", b.copy(graph.producers[name]), step), _DROPS_FRACTION)
            b.bind(b.op("Mul", b.op("Sub", levels, _DROPS_FRACTION), step), name)
        graph = apply_edits(replace(graph, constants={**graph.constants, **constants}), edits)
        return replace(graph, body=replace(graph.body, inputs=(*graph.inputs, *map(_step_input, self.tensors))))

    def ranges(self, feeds: Mapping[str, Array]) -> Array:
        values = self._exposing.run(feeds)
        return np.array([values[name].max(initial=0) - values[name].min(initial=0) for name in self.tensors])

    def steps(self, ranges: Array, twin: Twin) -> dict[str, Array]:
        widened = ranges * _WIDEST ** np.random.default_rng(twin.seed).random(len(ranges))
        steps = np.where(widened > 0, widened / _LEVELS, 1).astype(np.float32)
        return {_step_input(name): np.asarray(step) for name, step in zip(self.tensors, steps, strict=True)}

    @cached_property
    def _exposing(self) -> Session:
        return Session(self.graph.exposing(self.tensors))


def _is_float_layer(graph: Graph, node: Node) -> bool:
    weights = graph.value(node.input(1))
    is_layer = unfused(node).kind in ("Conv", "ConvTranspose", "Gemm", "MatMul")
    return is_layer and weights is not None and weights.ndim > 1 and weights.dtype == np.float32


def _feeds_relu(graph: Graph, node: Node) -> bool:
    reader = graph.sole_consumer(node.output)
    return reader is not None and reader.kind in ("Relu", "Clip")


def _sole_output(graph: Graph, name: str) -> bool:
    return name in graph.producers and len(graph.producers[name].outputs) == 1


def _step_input(name: str) -> str:
    return f"{name}/step"


def _output_axis(layer: Node) -> int:
    return 0 if unfused(layer).op == "Conv" or layer.attrs.get("transB") else -1 if layer.op == "MatMul" else 1


def _rounded(weights: Array, axis: int, scope: str) -> Array:
    others = tuple(each for each in range(weights.ndim) if scope == "tensor" or each != axis % weights.ndim)
    step = np.maximum(np.abs(weights).max(others, keepdims=True) / 127, np.finfo(np.float32).tiny)
    return np.asarray(np.rint(weights / step) * step, np.float32)
