"""Making a plan's ranges recognizable to a converter that rewrites the graph and renames its tensors."""

from collections.abc import Iterable
from dataclasses import replace

from prepfold.graph import Graph, Node
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.plan import Plan
from prepfold.quantization.statistics import Collector, Tensors, over_all

_MARGIN = 1.1


def with_extremes(plan: Plan, model: QuantizedGraph, calibration: Iterable[Tensors]) -> Plan:
    """A converter may also give a part of a tensor a grid of its own, or round in front of a fused Relu."""
    graph, parents = model.graph, dict[str, str]()
    for node in graph.body.nodes:
        source = parents.get(node.input(0), node.input(0))
        if source in plan.ranges and node.output in model.in_int8:
            parents |= {name: source for name in node.outputs if name not in plan.ranges and name not in model.tensors}
    picked = (name for name in parents if graph.made_by(name, "Split", "Slice", "Gather", "MaxPool"))
    rectified = {relu.inputs[0]: name for name in plan.ranges if (relu := _private_relu(graph, name))}
    plan = replace(plan, ranges={**{name: plan.ranges[result] for name, result in rectified.items()}, **plan.ranges})
    collector = Collector(graph, [*plan.ranges, *picked])
    seen = dict(zip(collector.tensors, map(tuple, over_all(collector.ranges(calibration)).tolist()), strict=True))
    ranges = dict(plan.ranges)
    for name in seen.keys() & parents.keys():
        (low, high), (least, most) = plan.ranges[parents[name]], seen[name]
        ranges[name] = max(low, min(_MARGIN * least, 0)), min(high, max(_MARGIN * most, 0))
    return replace(plan, ranges={name: ranges[name] for name in seen}, extremes=seen)


def with_all_extremes(plan: Plan, graph: Graph, calibration: Iterable[Tensors]) -> Plan:
    """For a QDQ model, in which every float tensor has a range."""
    made = (name for node in graph.body.nodes for name in node.outputs if name and not graph.is_constant(name))
    collector = Collector(graph, [name for name in (*graph.inputs, *made) if graph.dtype(name) == "float32"])
    seen = over_all(collector.ranges(calibration)).tolist()
    return replace(plan, extremes=dict(zip(collector.tensors, map(tuple, seen), strict=True)))


def _private_relu(graph: Graph, name: str) -> Node | None:
    node = graph.made_by(name, "Relu", "Clip")
    return node if node and graph.sole_consumer(node.inputs[0]) else None
