"""Rounding weights by their effect: each one's error is made up for by those not yet rounded (GPTQ, Frantar et al.)."""

from collections.abc import Mapping
from math import ceil

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from prepfold.graph import Array, Graph
from prepfold.graph.parameters import window_pads
from prepfold.quantization.gradients import spatial
from prepfold.quantization.grids import weight_steps
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.optimizer.editing import Linear
from prepfold.quantization.sensitivity import Sensitivity
from prepfold.targets.int8 import Scheme

_MOST_INPUTS, _BLOCK = 3072, 64
_DAMPING = 0.02
"""Of the inputs' mean power. It keeps the choice from fitting these pictures alone."""


def weight_noise(model: QuantizedGraph, surveyed: Mapping[str, Sensitivity]) -> dict[str, float]:
    """What plain rounding of each layer's weights adds to the outputs, by the weights' name."""
    graph, found = model.graph, {}
    for step in model.steps:
        if len(step.weighted) != 1 or not (linear := Linear.at(graph, step.weighted[0])):
            continue
        source = linear.source
        while source not in surveyed and source in model.in_int8 and source in graph.producers:
            source = graph.producers[source].inputs[0]
        weights = np.asarray(graph.value(linear.node.inputs[1]))
        if linear.node.kind != "Conv" and not linear.node.attrs.get("transB"):
            weights = weights.T
        before, after = surveyed.get(source), surveyed.get(step.outputs[0])
        if not (before and after and len(after.energy) == len(weights)):
            continue
        groups = linear.node.attrs.get("group", 1)
        groups = groups if len(before.power) % groups == 0 else 1
        power, mean = (
            e.reshape(groups, -1).mean(axis=1).repeat(len(weights) // groups) for e in (before.power, before.mean**2)
        )
        steps = weight_steps(weights, (*range(1, weights.ndim),), model.scheme.symmetric_weights).ravel()
        found[linear.node.inputs[1]] = float(
            weights[0].size * steps**2 / 12 @ (after.energy * power + after.drift * mean)
        )
    return found


def rounded_by_effect(weights: Array, rows: Array, scheme: Scheme) -> Array:
    """Weights that the converter rounds as was chosen here. Each row keeps its extremes, and so its grid."""
    if weights[0].size > _MOST_INPUTS or not scheme.per_channel:
        return weights
    groups = rows.shape[1] // weights[0].size
    rows = np.nan_to_num(rows, posinf=0, neginf=0).reshape(len(rows), groups, -1).transpose(1, 0, 2)
    rows = rows - rows.mean(axis=1, keepdims=True)  # The bias takes up a constant error.
    hessian = (rows.transpose(0, 2, 1) @ rows).astype(np.float64)
    width = hessian.shape[-1]
    hessian += np.eye(width) * (_DAMPING * np.einsum("gii->g", hessian)[:, None, None] / width + 1e-20)
    factor = np.linalg.cholesky(np.linalg.inv(hessian)).transpose(0, 2, 1)
    factor = (factor / np.einsum("gii->gi", factor)[..., None]).astype(np.float32)

    original = weights.reshape(groups, -1, width)
    low, high = original.min(axis=2), original.max(axis=2)
    steps = weight_steps(original, (2,), scheme.symmetric_weights)[..., 0]
    left, chosen = original.copy(), original.copy()
    for start in range(0, width, _BLOCK):
        stop, errors = min(start + _BLOCK, width), []
        for at in range(start, stop):
            is_extreme = (original[..., at] == low) | (original[..., at] == high)
            value = np.where(is_extreme, original[..., at], np.clip(np.rint(left[..., at] / steps) * steps, low, high))
            chosen[..., at] = value
            errors.append(left[..., at] - np.rint(value / steps) * steps)
            left[..., at:stop] -= errors[-1][..., None] * factor[:, None, at, at:stop]
        left[..., stop:] -= np.stack(errors, axis=2) @ factor[:, start:stop, stop:]
    return chosen.reshape(weights.shape)


def patches(graph: Graph, linear: Linear, x: Array, most: int) -> Array:
    """Some of the rows of values that the weights multiply."""
    if linear.node.kind != "Conv":
        rows = x.reshape(-1, x.shape[-1])
        return rows[:: ceil(len(rows) / most)].copy()
    kernel, rank, attrs = np.asarray(graph.value(linear.node.inputs[1])).shape[2:], x.ndim - 2, linear.node.attrs
    pads, dilations = window_pads(graph, linear.node, kernel), attrs.get("dilations", [1] * rank)
    padded = np.pad(np.moveaxis(x, 1, -1), [(0, 0), *zip(pads[:rank], pads[rank:], strict=True), (0, 0)])
    reach = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    windows = sliding_window_view(padded, reach, axis=tuple(range(1, rank + 1)))
    count = int(np.prod(windows.shape[: rank + 1]))
    places = np.unravel_index(np.linspace(0, count - 1, min(most, count)).astype(int), windows.shape[: rank + 1])
    taken = windows[places][spatial(slice(None, None, each) for each in dilations)]
    return np.asarray(taken.reshape(len(taken), -1))
