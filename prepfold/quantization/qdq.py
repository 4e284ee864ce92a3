"""The int8 model as an ONNX file: every op between DequantizeLinear and QuantizeLinear, with the plan's ranges."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from prepfold.graph import Array, Builder, Graph, Node
from prepfold.graph.build import absorb
from prepfold.graph.ops import ARITHMETIC, NORMS
from prepfold.graph.parameters import parameters
from prepfold.quantization.gains import with_gains_folded
from prepfold.quantization.grids import has_weights, output_axis, weight_steps
from prepfold.quantization.layers import QuantizedGraph, keeps_grid
from prepfold.quantization.plan import Plan
from prepfold.targets.fusions import gelu_around, norm_ending_in
from prepfold.targets.int8 import Scheme

_EXTENSIONS = "com.microsoft"
"""onnxruntime's own domain, for Gelu and 16 bits at any opset."""
_PER_AXIS_SINCE = 13
_READING_CONSTANTS = (*ARITHMETIC, *NORMS, "Concat", "MatMul", "Max", "Min", "Pow", "PRelu", "Sum", "Where")
"""As values. To other ops, a constant is a setting."""
_FIXED = {"Sigmoid": (0.0, 1.0), "Tanh": (-1.0, 1.0)}
"""Accelerators have tables for just these ranges."""
_MOST_BIAS = 2**30


@dataclass(frozen=True)
class _Codes:
    scale: float
    zero: np.generic

    @property
    def is_wide(self) -> bool:
        return self.zero.itemsize == 2


def as_qdq(graph: Graph, scheme: Scheme, plan: Plan) -> Graph:
    """A tensor without a range in the plan gets its extremes. Inputs and outputs keep their names and types."""
    model = QuantizedGraph(graph, scheme)
    wide = {node.output for layer in model.layers_with(plan.wide) for step in layer.steps for node in step.nodes}
    if scheme.wide != "none":  # 8 bits inside a norm would ruin it, and the simulator rounds nothing there.
        wide |= {
            part.output for node in graph.body.nodes if node.kind == "Div" for part in norm_ending_in(graph, node)[1]
        }
    graph = with_gains_folded(_with_gelus(graph) if scheme.has_gelu else graph)
    writer = _Writer(graph, scheme, _ranges(graph, plan), wide)
    for name in graph.inputs:
        writer.take_input(name)
    for node in graph.body.nodes:
        writer.write(node)
    result = absorb(replace(graph, body=replace(graph.body, nodes=tuple(writer.nodes))), [writer.b])
    if any(node.domain == _EXTENSIONS for node in result.nodes) and _EXTENSIONS not in graph.opsets:
        result = result.with_header(lambda header: header.opset_import.add(domain=_EXTENSIONS, version=1))
    return result.with_header(lambda header: header.graph.ClearField("value_info"))


def _ranges(graph: Graph, plan: Plan) -> dict[str, tuple[float, float]]:
    """In front of a bias, a tensor need hold no more than what the sum's range keeps."""
    ranges = {**plan.extremes, **plan.ranges}
    for name, (low, high) in plan.ranges.items():
        if add := graph.made_by(name, "Add"):
            for source, other in (add.inputs, add.inputs[::-1]):
                bias = graph.value(other)
                if bias is not None and source in ranges and source not in plan.ranges and graph.sole_consumer(source):
                    least, most = ranges[source]
                    ranges[source] = max(least, low - float(bias.max())), min(most, high - float(bias.min()))
    return ranges


def _with_gelus(graph: Graph) -> Graph:
    """Each as one node."""
    whole = {}
    for erf in (node for node in graph.body.nodes if node.kind == "Erf"):
        if ends := gelu_around(graph, erf):
            source, result = ends
            whole[result] = Node("Gelu", (source,), (result,), name=erf.name, domain=_EXTENSIONS)
    return graph.with_body(graph.body.substituted(lambda node: [whole.get(node.output, node)]))


class _Writer:
    def __init__(self, graph: Graph, scheme: Scheme, ranges: Mapping[str, tuple[float, float]], wide: set[str]) -> None:
        self.graph, self.scheme, self.ranges, self.wide = graph, scheme, ranges, wide
        self.b, self.nodes = Builder(graph, "qdq"), list[Node]()
        self._versions: dict[str, dict[bool, tuple[str, _Codes]]] = {}
        """For each tensor, in 8 bits or in 16 or both: the name of its rounded values, and their codes."""
        self._absorbed: set[Node] = set()

    def take_input(self, name: str) -> None:
        if name in self.ranges:
            is_wide = all(node.output in self.wide for node in self.graph.consumers[name])
            self._round(name, self.b.fresh("input"), self._codes(*self.ranges[name], is_wide), name)

    def write(self, node: Node) -> None:
        graph, x = self.graph, node.input(0)
        if node in self._absorbed:
            return
        if (
            node.kind == "Cast" and graph.dtype(x) == np.uint8 and node.output in self.ranges
        ):  # Bytes are codes already.
            codes = _Codes(1.0, np.uint8(0))
            self._dequantize(x, node.output, codes.scale, codes.zero)
            self._versions[node.output] = {False: (node.output, codes)}
        elif graph.is_constant(node.output):
            self.nodes.append(node)
        elif keeps_grid(graph, node, self.scheme) and x in self._versions:
            source, codes = next(iter(self._versions[x].values()))
            self._add(replace(node, inputs=(source, *node.inputs[1:])), dict.fromkeys(node.outputs, codes))
        else:
            self._compute(node)

    def _compute(self, node: Node) -> None:
        is_wide, inputs = node.output in self.wide, list(node.inputs)
        for at, name in enumerate(inputs):
            value = self.graph.value(name)
            is_weights = at > 0 and (has_weights(self.graph, node) or (node.kind in NORMS and at == 2))
            if name in self._versions:
                inputs[at] = self._version(name, is_wide)[0]
            elif value is not None and value.dtype == np.float32 and node.kind in _READING_CONSTANTS and not is_weights:
                inputs[at] = self._constant(value, self._codes(*_span(value), is_wide and node.kind not in NORMS))
        if node.input(0) in self._versions:
            inputs[1:] = self._parameters(node, self._version(node.input(0), is_wide)[1].scale, inputs[1:])
        result, (least, most) = self._with_clip(node)
        codes = {}
        for name in (result, *node.outputs[1:]):
            if name in self.ranges:
                low, high = _FIXED.get(node.kind, self.ranges[name])
                codes[name] = self._codes(max(low, least), min(high, most), is_wide, node.kind in _FIXED)
        self._add(replace(node, inputs=tuple(inputs), outputs=(result, *node.outputs[1:])), codes)

    def _parameters(self, node: Node, input_scale: float, others: list[str]) -> list[str]:
        """A layer's weights, and its bias at the scale of their products with the input."""
        graph, bias = self.graph, self.graph.value(node.input(2))
        axis, steps = None, None
        if has_weights(graph, node):
            weights = np.asarray(graph.value(node.inputs[1]))
            is_grouped = node.kind == "ConvTranspose" and node.attrs.get("group", 1) > 1
            if self.scheme.per_channel and graph.opset >= _PER_AXIS_SINCE and not is_grouped:
                axis = output_axis(node, weights.ndim)
            shared = tuple(each for each in range(weights.ndim) if each != axis)
            steps = np.maximum(weight_steps(weights, shared, symmetric=True), 1e-12)
            if bias is not None and bias.size:  # Or the bias of a channel with faint weights would overflow.
                needed = np.abs(bias) / input_scale / _MOST_BIAS
                steps = np.maximum(steps, needed.reshape(steps.shape) if needed.size == steps.size else needed.max())
            codes, steps = np.rint(weights / steps).astype(np.int8), steps.reshape(-1 if axis is not None else ())
            others[0] = self._dequantize(self.b.operand(codes), "", steps, np.zeros(steps.shape, np.int8), axis)
        elif node.kind in NORMS and (gain := graph.value(node.input(1))) is not None:
            steps = np.array(self._codes(*_span(gain), False).scale)
        if steps is not None and bias is not None and (axis is None or bias.shape == steps.shape):
            scale = steps * input_scale
            codes = np.rint(bias / scale).clip(-_MOST_BIAS, _MOST_BIAS).astype(np.int32)
            zero = np.zeros(scale.shape, np.int32)
            others[1] = self._dequantize(self.b.operand(codes), "", scale, zero, None if axis is None else 0)
        return others

    def _with_clip(self, node: Node) -> tuple[str, tuple[float, float]]:
        """The node's result and its bounds. Quantizing clips, so a Relu or Clip behind it needs no node."""
        graph = self.graph
        clip = graph.sole_consumer(node.output)
        if clip and clip.kind in ("Relu", "Clip") and clip.output in self.ranges and node.kind not in _FIXED:
            given = (
                parameters(graph, clip) if all(map(graph.is_constant, filter(None, clip.inputs[1:]))) else {"min": 1}
            )
            least, most = float(given.get("min", 0 if clip.kind == "Relu" else -inf)), float(given.get("max", inf))
            if least == 0 < most and not self.scheme.symmetric:
                self._absorbed.add(clip)
                return clip.output, (least, most)
        return node.output, (-inf, inf)

    def _add(self, node: Node, codes: Mapping[str, _Codes]) -> None:
        unrounded = {name: self.b.fresh("float") for name in codes if name and self.graph.is_float(name)}
        self.nodes.append(replace(node, outputs=tuple(unrounded.get(name, name) for name in node.outputs)))
        for name, source in unrounded.items():
            self._round(source, name, codes[name], name)

    def _version(self, name: str, is_wide: bool) -> tuple[str, _Codes]:
        if is_wide not in self._versions[name]:
            source, codes = self._versions[name][not is_wide]
            info, zero = np.iinfo(codes.zero.dtype.name), codes.zero.item()
            ends = (info.min - zero) * codes.scale, (info.max - zero) * codes.scale
            self._round(source, self.b.fresh("converted"), self._codes(*ends, is_wide), name)
        return self._versions[name][is_wide]

    def _codes(self, low: float, high: float, is_wide: bool, is_fixed: bool = False) -> _Codes:
        levels, low, high = 2**16 if is_wide else 2**8, min(low, 0), max(high, 0)
        if self.scheme.symmetric:
            return _Codes(max(-low, high, 1e-6) / (levels // 2 - 1), np.int16(0) if is_wide else np.int8(0))
        scale = max(high - low, 1e-6) / (levels if is_fixed else levels - 1)
        return _Codes(scale, (np.uint16 if is_wide else np.uint8)(round(-low / scale)))

    def _round(self, source: str, result: str, codes: _Codes, tensor: str) -> None:
        quantized = self.b.fresh("codes")
        self._pair_node("QuantizeLinear", source, quantized, codes.scale, codes.zero, None)
        self._dequantize(quantized, result, codes.scale, codes.zero)
        self._versions.setdefault(tensor, {})[codes.is_wide] = result, codes

    def _constant(self, value: Array, codes: _Codes) -> str:
        info = np.iinfo(codes.zero.dtype.name)
        stored = np.clip(np.rint(value / codes.scale) + codes.zero.item(), info.min, info.max)
        return self._dequantize(self.b.operand(np.asarray(stored, codes.zero.dtype)), "", codes.scale, codes.zero)

    def _dequantize(
        self, source: str, result: str, scale: float | Array, zero: np.generic | Array, axis: int | None = None
    ) -> str:
        result = result or self.b.fresh("constant")
        self._pair_node("DequantizeLinear", source, result, scale, zero, axis)
        return result

    def _pair_node(
        self, op: str, source: str, result: str, scale: float | Array, zero: np.generic | Array, axis: int | None
    ) -> None:
        inputs = source, self.b.operand(np.asarray(scale, np.float32)), self.b.operand(np.asarray(zero))
        attrs, domain = {} if axis is None else {"axis": axis}, _EXTENSIONS if zero.itemsize == 2 else ""
        self.nodes.append(Node(op, inputs, (result,), attrs, self.b.fresh(op), domain))


def _span(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return float(finite.min(initial=0)), float(finite.max(initial=0))
