"""Simulations of a model that round and saturate as an int8 board might.

A board's noise is far from white: most of it comes from a few early layers, where whole channels fall between two
steps. Simulations make noise of the same kinds, which can then be told from a mistake.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx

from prepfold.graph import Array, Builder, Graph, Node
from prepfold.graph.build import apply_edits
from prepfold.graph.ir import tensor_type
from prepfold.graph.ops import RESIZE_OPS
from prepfold.graph.runtime import Session
from prepfold.quantization.grids import STEPS, has_weights, rounded_weights

_CONTRIB = "com.microsoft"
"""Its quantizing ops run at any opset."""
_ELEMENTWISE = (
    *("LeakyRelu", "PRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Clip", "Tanh", "Softplus", "Erf", "Gelu"),
    *("Add", "Mul", "Div", "BatchNormalization"),
)
_KEEPS_SCALE = ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Gather", "MaxPool", *RESIZE_OPS)


@dataclass(frozen=True)
class Quantizer:
    per_channel: bool = True
    symmetric: bool = True
    """Both are about the weights."""
    fuses: bool = False
    """A layer and its activation are one step, with nothing rounded between them."""
    trims: bool = False
    """It calibrates by a percentile or a divergence, so that the rarest values saturate."""


QUANTIZERS = (
    Quantizer(),
    Quantizer(per_channel=False),
    Quantizer(fuses=True),
    Quantizer(symmetric=False, fuses=True),
    Quantizer(trims=True),
    Quantizer(fuses=True, trims=True),
)


@dataclass(frozen=True)
class Simulation:
    quantizer: Quantizer | None
    """None leaves the model float."""
    seed: int = 0
    widths: tuple[float, ...] = ()
    """For each tensor, the logarithm of its range over the calibrated one."""


FLOAT = Simulation(None)


class Rounding:
    """The tensors of a graph that a board holds in 8 bits: those that its layers read, write, and pass on."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.layers = [node for node in graph.body.nodes if has_weights(graph, node)]
        read, written = {node.inputs[0] for node in self.layers}, {node.output for node in self.layers}
        held = read | written | {node.output for node in _between(graph, written, read)}
        self._fusable = _inside_activations(graph, written)
        self.tensors = [node.output for node in graph.body.nodes if node.output in held and self._has_scale(node)]

    def applied(self, graph: Graph, fuses: bool) -> Graph:
        """`graph` with further inputs: the layers' `weights`, and the `grids` that tensors are rounded to."""
        edits: dict[Node, Builder] = {}
        inputs: list[str] = []
        for name in self.tensors:
            if not (fuses and name in self._fusable):
                b = edits[graph.producers[name]] = Builder(graph, name)
                inputs += _round(b, name)
        graph = apply_edits(graph, edits).taking({node.inputs[1]: None for node in self.layers})
        missing = [] if _CONTRIB in graph.opsets else [onnx.helper.make_opsetid(_CONTRIB, 1)]
        graph = graph.with_header(lambda header: header.opset_import.extend(missing))
        return replace(graph, body=replace(graph.body, inputs=(*graph.inputs, *inputs)))

    def weights(self, quantizer: Quantizer) -> dict[str, Array]:
        how = quantizer.per_channel, quantizer.symmetric
        return {node.inputs[1]: rounded_weights(self.graph, node, *how) for node in self.layers}

    def ranges(self, feeds: Mapping[str, Array], rarest: float = 0) -> Array:
        """The lowest and highest value of each tensor but for the `rarest` share, and 0 between them."""
        values = self._exposing.run(feeds)
        bulks = (_without_rarest(values[name].ravel(), int(rarest * values[name].size)) for name in self.tensors)
        ends = [(each.min(initial=0), each.max(initial=0)) for each in bulks]
        return np.nan_to_num(np.array(ends, np.float32).reshape(-1, 2), posinf=0, neginf=0)

    def grids(self, ranges: Array) -> dict[str, Array]:
        """A step and a zero point, for tensors that span `ranges`."""
        steps = np.ptp(ranges, axis=1) / STEPS
        steps[steps < np.finfo(np.float32).tiny] = 1  # As onnxruntime's quantizer has it.
        zeros = np.rint(-ranges[:, 0] / steps).clip(0, STEPS)
        return {
            f"{name}/{key}": np.asarray(value, dtype)
            for key, values, dtype in (("step", steps, np.float32), ("zero", zeros, np.uint8))
            for name, value in zip(self.tensors, values, strict=True)
        }

    @cached_property
    def _exposing(self) -> Session:
        return Session(self.graph.exposing(self.tensors), threads=1)

    def _has_scale(self, node: Node) -> bool:
        reader = self.graph.sole_consumer(node.output)
        is_clipped = reader is not None and reader.kind in ("Relu", "Clip")  # Every quantizer fuses these.
        is_float = len(node.outputs) == 1 and self.graph.is_float(node.output)
        return is_float and not is_clipped and node.kind not in _KEEPS_SCALE


def _without_rarest(values: Array, count: int) -> Array:
    return np.partition(np.partition(values, count)[count:], -count)[:-count] if count else values


def _round(b: Builder, name: str) -> tuple[str, str]:
    """Returns the new inputs for the step and the zero point."""
    grid, shape = (b.declare("step", np.float32, ()), b.declare("zero", np.uint8, ())), b.base.shape(name)
    exact, codes, rounded = b.copy(b.base.producers[name]), b.fresh("codes"), b.fresh("rounded")
    b.types |= {exact: tensor_type(b.dtype(name), shape), rounded: tensor_type(np.float32, shape)}
    b.nodes.append(Node("QuantizeLinear", (b.cast(exact, np.float32), *grid), (codes,), domain=_CONTRIB))
    b.nodes.append(Node("DequantizeLinear", (codes, *grid), (rounded,), domain=_CONTRIB))
    b.bind(b.cast(rounded, b.dtype(name)), name)
    return grid


def _inside_activations(graph: Graph, written: Iterable[str]) -> set[str]:
    """The tensors that lead from a layer's result to its activation's."""
    layer_of, activations = {name: name for name in written}, set()
    for node in graph.body.nodes:
        layers = {layer_of.get(name) for name in node.inputs if name and not graph.is_constant(name)}
        if node.kind in _ELEMENTWISE and len(layers) == 1 and (layer := layers.pop()):
            layer_of[node.output] = layer
            activations.add(node)
    return {name for name in layer_of if graph.consumers[name] and activations.issuperset(graph.consumers[name])}


def _between(graph: Graph, starts: Iterable[str], ends: Iterable[str]) -> list[Node]:
    """The nodes on a path of floats from one of `starts` to one of `ends`; so not those that work out shapes."""
    reached, found = set(starts), []
    for node in replace(graph.body, outputs=tuple(ends)).pruned().nodes:
        if not reached.isdisjoint(node.inputs) and graph.is_float(node.output):
            reached.update(node.outputs)
            found.append(node)
    return found
