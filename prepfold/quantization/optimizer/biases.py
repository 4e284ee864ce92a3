"""Correcting each layer's bias for the mean error that rounding brings (Nagel et al., Data-Free Quantization).

Clipping is left out: its mean comes from a few values, and shifting all the others for their sake does harm.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from prepfold.graph import Array, Graph
from prepfold.graph.ir import tensor_type
from prepfold.graph.runtime import Session, session_for
from prepfold.graph.threads import in_parallel
from prepfold.quantization.grids import weight_steps
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.optimizer.editing import Editor, Linear
from prepfold.quantization.optimizer.weights import patches, rounded_by_effect
from prepfold.quantization.plan import Plan
from prepfold.quantization.simulator import Simulator
from prepfold.quantization.statistics import Collector, Tensors

_ROWS = 4096
"""Of a layer's inputs, over all the pictures, by which its weights are rounded."""


def corrected(model: QuantizedGraph, plan: Plan, pictures: Sequence[Tensors], by_effect: Collection[str]) -> Graph:
    """The weights that `by_effect` names are first rounded by their effect."""
    graph, scheme = model.graph, model.scheme
    linears = [each for node in graph.body.nodes if (each := Linear.at(graph, node))]
    rows = {each: list[Array]() for each in linears if each.node.inputs[1] in by_effect}
    rounding = _Rounding(Simulator(model, {}, plan))
    means: dict[str, Array] = {each.source: np.zeros((), np.float32) for each in linears}
    drifts = dict(means)
    for values in Collector(graph, rounding.needs(means)).observe(pictures, lambda _, each: each):
        for name in means:
            means[name] = means[name] + values[name] / len(pictures)
            drifts[name] = drifts[name] + rounding.errors(values, name) / len(pictures)
        for linear, some in rows.items():
            some.append(patches(graph, linear, values[linear.source], _ROWS // len(pictures)))
    editor = Editor(graph)
    for linear in linears:
        exact, bias = editor.read(linear)
        weights = exact
        if linear in rows:
            weights = rounded_by_effect(exact, np.concatenate(rows.pop(linear)), scheme)
        axes = tuple(range(1, weights.ndim)) if scheme.per_channel else None
        steps = weight_steps(weights, axes, scheme.symmetric_weights)
        bias = bias + _mean_result(graph, linear, exact - np.rint(weights / steps) * steps, means[linear.source])
        editor.write(linear, weights, bias - _mean_result(graph, linear, exact, drifts[linear.source]))
    return editor.result()


def recentred(model: QuantizedGraph, plan: Plan, original: Graph, pictures: Sequence[Tensors]) -> Graph | None:
    """With the mean error against the original taken out of the last layers' biases. None if no layer ends it."""
    graph, simulator = model.graph, Simulator(model, {}, plan)
    last = {name: linear for name in graph.outputs if (linear := Linear.making(graph, name))}
    if not last:
        return None
    session, editor = Session(original, threads=1), Editor(graph)

    def errors(feeds: Tensors) -> dict[str, Array]:
        exact, rounded = session.run(feeds), simulator.rounded(feeds, last)
        by_channel = {name: np.moveaxis(exact[name] - rounded[name], last[name].axis(graph), -1) for name in last}
        return {name: each.reshape(-1, each.shape[-1]).mean(axis=0) for name, each in by_channel.items()}

    found = in_parallel(errors, pictures)
    for name, linear in last.items():
        weights, bias = editor.read(linear)
        editor.write(linear, weights, bias + np.nan_to_num(np.mean([each[name] for each in found], axis=0)))
    return editor.result()


class _Rounding:
    """Of one tensor and of any in front of its activation, with nothing clipped."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, model = simulator, simulator.model
        self._activating = {s.outputs[0]: s for s in model.steps if s.inputs and s.inputs[0] in model.activations}

    def needs(self, names: Collection[str]) -> list[str]:
        return [*names, *(self._activating[name].inputs[0] for name in names if name in self._activating)]

    def errors(self, values: Tensors, name: str) -> Array:
        result = values[name]
        if step := self._activating.get(name):
            source = step.inputs[0]
            result = self._simulator.run_step(step, {source: self._rounded(source, values[source])}, False)[name]
        return self._rounded(name, result) - values[name]

    def _rounded(self, name: str, values: Array) -> Array:
        grid = self._simulator.grids.get(name)
        return np.asarray(np.rint(values / grid.step) * grid.step, np.float32) if grid else values


def _mean_result(graph: Graph, linear: Linear, weights: Array, mean: Array) -> Array:
    """For each channel. A layer is linear, so it makes the mean of its results from that of its inputs."""
    mean = np.nan_to_num(mean, posinf=0, neginf=0)
    if linear.node.kind != "Conv":
        return np.asarray(weights @ mean.reshape(-1, mean.shape[-1]).mean(axis=0))
    types = dict.fromkeys(("x", "w"), tensor_type(np.float32, None))
    session = session_for(replace(linear.node, inputs=("x", "w"), outputs=("y",)), types, graph)
    result = session.run({"x": mean, "w": weights.astype(np.float32)})["y"]
    return np.asarray(result.mean(axis=(0, *range(2, result.ndim))))
