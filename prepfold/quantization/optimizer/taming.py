"""Scaling down the few neurons that write huge values into a transformer's residual stream.

The tokens that get them serve as sinks for attention, and the next norm divides the size out again. So a smaller
size does nearly the same, and leaves the stream's grid to the other tokens (Sun et al., Massive Activations, 2024).
"""

from collections.abc import Mapping

import numpy as np

from prepfold.graph import Graph
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.optimizer.editing import Editor, Linear, along
from prepfold.quantization.sensitivity import Sensitivity

_USUAL = 0.98
"""The quantile of a layer's neurons that stands for a large one that is not huge."""


def tame(model: QuantizedGraph, surveyed: Mapping[str, Sensitivity], most: float) -> tuple[Graph, int]:
    """No neuron writes over `most` times what a large one of its layer does. Also gives the number of neurons."""
    graph, editor, count = model.graph, Editor(model.graph), 0
    for activation in model.activations.values():
        first, second = (
            Linear.making(graph, activation.source),
            Linear.at(graph, graph.sole_consumer(activation.result)),
        )
        if not (first and second and activation.result in surveyed):
            continue
        if not (_is_on_tokens(graph, first) and _is_on_tokens(graph, second)):
            continue
        peaks = surveyed[activation.result].high
        written = peaks * np.linalg.norm(editor.read(second)[0], axis=0).ravel()
        scales = np.minimum(most * np.quantile(written, _USUAL) / np.maximum(written, 1e-30), 1)
        scales[scales > 0.6] = 1
        if (scales < 1).any() and scales.min() > 0:
            # For such values the activation is linear, so a further factor may pass it, and spare its grid too.
            passing = np.clip(2 * np.quantile(peaks, _USUAL) / np.maximum(peaks * scales, 1e-30), 1 / 2, 1)
            passing[scales == 1] = 1
            weights, bias = editor.read(first)
            editor.write(first, weights * along(scales * passing, 0, weights.ndim), bias * scales * passing)
            weights, bias = editor.read(second)
            editor.write(second, weights / along(passing, 1, weights.ndim), bias)
            count += int((scales < 1).sum())
    return (editor.result() if count else graph), count


def _is_on_tokens(graph: Graph, linear: Linear) -> bool:
    """They may be held as one row of a feature map."""
    if linear.node.kind != "Conv":
        return True
    is_pointwise = (graph.shape(linear.node.inputs[1]) or ())[2:] == (1, 1)
    return linear.is_dense and is_pointwise and (graph.shape(linear.result) or ())[2:3] == (1,)
