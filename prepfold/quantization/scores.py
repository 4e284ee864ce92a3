"""Calibration pictures without objects give only low scores, and a range that ends there caps every later one."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from prepfold.graph import Graph
from prepfold.graph.ops import LAYERS, NO_OPS, RESHAPING, RESIZE_OPS
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.statistics import Collector, Tensors, over_all, with_zero

_CARRYING = (*RESHAPING, *NO_OPS, *RESIZE_OPS, "Concat", "Split", "Slice", "Cast", "MaxPool")
_LEAST_SCORE, _LEAST_LOGIT, _FULL_LOGIT = 0.95, 3.0, 6.0
"""The last is that of 0.998."""
_HEADROOM = 2
"""Where no score reaches a half, the features in front of them have not met an object either."""


def score_ranges(
    body: QuantizedGraph, whole: Graph, pictures: Iterable[Tensors], vivid: Tensors
) -> dict[str, tuple[float, float]]:
    """For the body's tensors that hold scores or their logits, where the pictures do not reach a high one.

    `vivid` is a picture from black to white.
    """
    logits, scores = dict[str, None](), dict[str, None]()
    for node in whole.body.nodes:
        if node.kind == "Sigmoid" and _is_score(whole, node.output):
            logits |= dict.fromkeys(_sources(whole, node.inputs[0]))
            scores |= dict.fromkeys(_carriers(whole, node.output))
    graph = body.graph
    own = [name for name in (*logits, *scores) if name in graph.producers and not graph.is_constant(name)]
    if not own:
        return {}
    collector = Collector(graph, [*own, *body.tensors])
    seen = dict(zip(collector.tensors, with_zero(over_all(collector.ranges(pictures))).tolist(), strict=True))
    ranges = {}
    if not any(seen[name][1] > 0 for name in own if name in logits):
        ahead = graph.with_body(replace(graph.body, outputs=tuple(name for name in own if name in logits)))
        features = (name for name in body.tensors if name in ahead.producers)
        ranges = {name: (_HEADROOM * seen[name][0], _HEADROOM * seen[name][1]) for name in features}
        for name in set(graph.inputs) & set(body.tensors):
            ranges[name] = min(seen[name][0], float(vivid[name].min())), max(seen[name][1], float(vivid[name].max()))
    for name in own:
        low, high = seen[name]
        if name in logits and high < _LEAST_LOGIT:
            ranges[name] = low, _FULL_LOGIT
        elif name in scores and high < _LEAST_SCORE:
            ranges[name] = low, 1.0
    return ranges


def _is_score(graph: Graph, name: str) -> bool:
    """Not a gate: it multiplies no features, and no layer reads it."""
    for tensor in _carriers(graph, name):
        for node in graph.consumers[tensor]:
            factors = [each for each in node.inputs if each != tensor and not graph.is_constant(each)]
            is_gate = node.kind == "Mul" and not all(_is_squashed(graph, each) for each in factors)
            if is_gate or node.kind in LAYERS:
                return False
    return True


def _is_squashed(graph: Graph, name: str) -> bool:
    return any(graph.made_by(each, "Sigmoid", "Softmax") for each in _sources(graph, name))


def _sources(graph: Graph, name: str) -> Iterator[str]:
    """A tensor, and those whose values it holds."""
    yield name
    if node := graph.made_by(name, *_CARRYING):
        for each in node.inputs if node.kind == "Concat" else node.inputs[:1]:
            yield from _sources(graph, each)


def _carriers(graph: Graph, name: str) -> Iterator[str]:
    """A tensor, and those that hold its values."""
    yield name
    for node in graph.consumers[name]:
        if node.kind in _CARRYING:
            for each in node.outputs:
                yield from _carriers(graph, each)
