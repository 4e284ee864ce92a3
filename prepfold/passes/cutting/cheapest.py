"""The cheapest cut, as a minimum cut between the NPU and the host.

Prices are rough nanoseconds on a board's CPU. They choose between cuts, and predict no time.
"""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace

from prepfold.errors import Refusal
from prepfold.graph import Graph, Node
from prepfold.graph.ops import RESIZE_OPS, VIEWS
from prepfold.passes.cutting.end import End, is_side_input
from prepfold.passes.cutting.objections import Gravity, Objection
from prepfold.targets.cost import elements, node_cost
from prepfold.targets.target import Target
from prepfold.targets.traits import Traits
from prepfold.targets.verdicts import ILLEGAL

_PER_NODE, _PER_OUTPUT = 2_000, 20_000
_PER_CROSSING_VALUE = 2
"""The runtime dequantizes and reorders each one."""
_MULTIPLY_ADDS_PER_NANOSECOND = 4
_HOST_FACTORS = {
    **dict.fromkeys((*VIEWS, "Identity", "Shape"), 0),
    **dict.fromkeys(("Exp", "Log", "Pow", "Sigmoid", "Softmax", "Tanh", "Erf", *RESIZE_OPS), 4),
}
_FALLBACK = 20_000_000
"""For a layer on the CPU inside the vendor's runtime, which some chips refuse: more than any usual decoding takes."""
_STAYING = dict(zip(Gravity, (_FALLBACK // 2, _FALLBACK, 1000 * _FALLBACK, 1000 * _FALLBACK), strict=True))
_NEVER = 10**18
_OBJECTIONS_NAMED = 3


@dataclass(frozen=True)
class CutPlan:
    tail: Collection[Node]
    reasons: Mapping[str, str]
    """For each tensor that is cut, why there."""
    purpose: str = ""


def cheapest_cut(end: End, objections: Mapping[Node, Objection], target: Target) -> CutPlan:
    """Refuses if nothing is worth cutting."""
    worth = {node for node, each in objections.items() if each.gravity > Gravity.LOSSY}
    if not worth:
        raise Refusal("nothing behind its last layers is worth cutting")
    tail = _host_side(end, objections, target)
    if worth.isdisjoint(tail):
        what = _listed([objections[node] for node in end.nodes if node in worth])
        raise Refusal(f"{what}, but a cut before that would cost the host more, or hand it no float tensor")
    made = {name for node in tail for name in node.outputs}
    cut = {name for node in tail for name in end.sources(node)} - made - set(end.graph.inputs)
    ordered = [name for node in end.graph.body.nodes for name in node.outputs if name in cut]
    reasons = {name: _reason(end, name, tail, objections) for name in ordered}
    return CutPlan(tail, reasons, _listed([objections[node] for node in tail if node in worth]))


def _host_side(end: End, objections: Mapping[Node, Objection], target: Target) -> list[Node]:
    """An edge is paid for if it leads from the body to the tail, and one without a capacity must not."""
    import networkx as nx  # It takes a fifth of a second.

    graph, body, tail = end.graph, ("body",), ("tail",)
    network: nx.DiGraph[Hashable] = nx.DiGraph()
    network.add_nodes_from([body, tail])

    def maker(name: str) -> Hashable:
        return node if (node := graph.producers.get(name)) in end.nodes else body

    for node in end.nodes:
        network.add_edge(body, node, capacity=(work := _on_the_host(graph, node)))
        if node in end.doomed:
            network.add_edge(node, tail, capacity=_NEVER)
        elif node in objections:
            network.add_edge(node, tail, capacity=_STAYING[objections[node].gravity] + work)
        for name in end.sources(node):
            network.add_edge(name, node)  # A tensor is paid for once, however many read it.
            if maker(name) is not body:
                network.add_edge(node, maker(name))
    network.add_edges_from((name, tail) for name in graph.outputs)
    for name in [each for each in network if isinstance(each, str)]:
        network.add_edge(maker(name), name, capacity=_crossing(end, name, target))
    host = nx.minimum_cut(network, body, tail)[1][1]
    return [node for node in end.nodes if node in host]


def _on_the_host(graph: Graph, node: Node) -> int:
    cost = node_cost(graph, node, lanes=1, element_bytes=1)
    factor = _HOST_FACTORS.get(node.kind, 1)
    return _PER_NODE + factor * cost.traffic_bytes // 2 + cost.multiply_adds // _MULTIPLY_ADDS_PER_NANOSECOND


def _crossing(end: End, name: str, target: Target) -> float:
    """Infinite for a tensor that cannot cross."""
    graph = end.graph
    if is_side_input(graph, name):
        return 0
    is_plain = name in graph.producers and graph.is_float(name) and graph.shape(name) is not None
    if not is_plain and name not in graph.outputs:
        return float("inf")
    price = _PER_OUTPUT + _PER_CROSSING_VALUE * elements(graph, name)
    if end.is_native(name) and is_plain and not _is_illegal_as_last(graph, name, target):
        return price
    return price + _FALLBACK


def _is_illegal_as_last(graph: Graph, name: str, target: Target) -> bool:
    """Some compilers put an op on the CPU only if it ends the model."""
    node = graph.producers[name]
    if node.kind != "Div" and Traits(graph, node, target.precision, target.lanes).fused.endswith("norm"):
        return True  # Half a normalization is no longer fused.
    makers = {graph.producers[each]: None for each in node.inputs if each in graph.producers}
    ending = replace(graph, body=replace(graph.body, nodes=(*makers, node), outputs=(name,)))
    last, inner = (target.judge(each, node) for each in (ending, graph))
    return bool(last and last.status in ILLEGAL and not (inner and inner.status in ILLEGAL))


def _reason(end: End, name: str, tail: Collection[Node], objections: Mapping[Node, Objection]) -> str:
    reached, behind = {name}, []
    for node in tail:
        if not reached.isdisjoint(node.reads):
            reached.update(node.outputs)
            behind.append(node)
    what = "The cheapest place behind the last layer."
    if end.is_native(name):
        what = "A feature map, which the runtime hands over as it is."
    if found := [objections[node] for node in behind if node in objections]:
        return f"{what} Without the cut: {_listed(found)}."
    return f"{what} Behind it are only {', '.join(dict.fromkeys(node.op for node in behind))}."


def _listed(objections: Collection[Objection]) -> str:
    texts = list(dict.fromkeys(each.text for each in sorted(objections, key=lambda each: -each.gravity)))
    if len(texts) > _OBJECTIONS_NAMED:
        texts[_OBJECTIONS_NAMED:] = [f"and {len(texts) - _OBJECTIONS_NAMED} more"]
    return "; ".join(texts)
