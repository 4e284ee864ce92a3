"""The arithmetic of rounding to 8 bits."""

from dataclasses import dataclass

import numpy as np

from prepfold.graph import Array, Graph, Node

STEPS = 255
_TINY = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Grid:
    """The values that a tensor can hold: whole multiples of the step, with 0 among them."""

    step: float
    lowest: int

    @staticmethod
    def spanning(low: float, high: float, symmetric: bool) -> "Grid":
        low, high = min(low, 0), max(high, 0)
        if symmetric:
            return Grid(max(-low / 127, high / 127, _TINY), -128)
        step = max((high - low) / STEPS, _TINY)
        return Grid(step, round(low / step))

    @property
    def ends(self) -> tuple[float, float]:
        return self.lowest * self.step, (self.lowest + STEPS) * self.step

    def rounded(self, values: Array) -> Array:
        codes = np.asarray(np.clip(values, *self.ends, dtype=np.float32))
        np.rint(np.divide(codes, self.step, out=codes), out=codes)
        return np.asarray(np.multiply(codes, self.step, out=codes), values.dtype)


def has_weights(graph: Graph, node: Node) -> bool:
    if node.kind not in ("Conv", "ConvTranspose", "Gemm", "MatMul") or node.input(1) not in graph.constants:
        return False
    weights = graph.value(node.input(1))
    return weights is not None and weights.ndim > 1 and weights.dtype.kind == "f"


def rounded_weights(graph: Graph, layer: Node, per_channel: bool, symmetric: bool) -> Array:
    weights = np.asarray(graph.value(layer.inputs[1]), np.float32)
    others = None
    if per_channel:
        others = tuple(axis for axis in range(weights.ndim) if axis != output_axis(layer, weights.ndim))
    step = weight_steps(weights, others, symmetric)
    return np.asarray(np.rint(weights / step) * step, graph.dtype(layer.inputs[1]))


def weight_steps(weights: Array, axes: tuple[int, ...] | None, symmetric: bool) -> Array:
    """Weights share one along these axes."""
    low, high = weights.min(axes, keepdims=True, initial=0), weights.max(axes, keepdims=True, initial=0)
    step = np.maximum(-low, high) / 127 if symmetric else (high - low) / STEPS
    return np.asarray(np.maximum(step, _TINY))


def output_axis(layer: Node, rank: int) -> int:
    if layer.op == "Conv" or layer.attrs.get("transB"):
        return 0
    return rank - 1 if layer.op == "MatMul" else 1
