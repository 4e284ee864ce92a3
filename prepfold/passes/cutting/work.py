"""How much of a model's work a cut leaves to the host."""

from collections.abc import Iterator, Mapping
from math import prod

from prepfold.graph import Graph, Node
from prepfold.graph.runtime import RunError
from prepfold.passes.cutting.cheapest import CutPlan
from prepfold.passes.cutting.end import is_heavy
from prepfold.quantization.statistics import Collector
from prepfold.targets.cost import elements, lengths
from prepfold.verification.probes import Probes


def work_left(graph: Graph, plan: CutPlan, probes: Probes) -> Iterator[str]:
    """Nothing, unless layers with weights lie behind the cut."""
    tail = {*plan.tail, *(inner for node in plan.tail for block in node.blocks.values() for inner in block.walk())}
    layers = [node for node in graph.nodes if is_heavy(graph, node) and not node.blocks]
    if not (left := tail.intersection(layers)):
        return
    sizes = _sizes(graph, [node.output for node in graph.body.nodes if node in layers], probes)
    work = {node: sizes.get(node.output, elements(graph, node.output)) * _depth(graph, node) for node in layers}
    share = sum(work[node] for node in left) / max(sum(work.values()), 1)
    trips = ", and more for each further trip of a loop" if left.difference(plan.tail) else ""
    yield (
        f"The NPU's model ends early, since {plan.purpose}. That leaves {len(left)} of the {len(layers)} layers with "
        f"weights to the host: about {max(share, 0.01):.0%} of the multiply-adds{trips}."
    )


def _sizes(graph: Graph, tensors: list[str], probes: Probes) -> Mapping[str, int]:
    """On a usual picture, since a second stage's depend on how many boxes the first finds."""
    try:
        return next(Collector(graph, tensors).observe(probes.typical(graph)[0], lambda _, values: values.size))
    except RunError:
        return {}


def _depth(graph: Graph, layer: Node) -> float:
    """The multiply-adds for one value of its result."""
    shapes = (lengths(graph, name) for name in layer.inputs[:3] if graph.is_constant(name))
    weights = sum(prod(each) for each in shapes if len(each) > 1)
    result = lengths(graph, layer.output) or [1]
    return weights / result[1 if "Conv" in layer.op and len(result) > 1 else -1]
