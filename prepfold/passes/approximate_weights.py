"""Quantizing the weights that a quantized model has left in float: with `--allow-approximate`, and in every build."""

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.ops import LAYERS
from prepfold.graph.patterns import has_float_weights
from prepfold.passes.base import Outcome, rewrite_each
from prepfold.passes.job import Job
from prepfold.quantization.grids import has_weights, output_axis, weight_steps
from prepfold.results import Change

_BY_CHANNEL_SINCE = 13


def approximate_weights(graph: Graph, job: Job) -> Outcome:
    def rewrite(b: Builder, node: Node) -> Change | None:
        if job.target.precision != "int8" or not (has_float_weights(graph, node) and has_weights(graph, node)):
            return None
        if not ((verdict := job.target.judge(graph, node)) and verdict.is_finding):
            return None
        if not job.request.allow_approximate:
            raise Refusal("quantizing its weights changes its results, so only `build` and --allow-approximate do it")
        weights = np.asarray(graph.value(node.inputs[1]))
        axis = output_axis(node, weights.ndim) if graph.opset >= _BY_CHANNEL_SINCE else None
        steps = weight_steps(weights, tuple(each for each in range(weights.ndim) if each != axis), symmetric=True)
        codes, scales = np.rint(weights / steps).astype(np.int8), steps.reshape(() if axis is None else -1)
        rounded = b.op("DequantizeLinear", codes, scales, np.zeros(scales.shape, np.int8), axis=axis)
        b.bind(b.copy(node, node.inputs[0], rounded), node.output)
        return Change(node=node.label, summary="its weights were quantized to int8", exact=False)

    return rewrite_each(graph, job, LAYERS, rewrite)
