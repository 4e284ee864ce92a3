"""Where two versions of a model must be compared, found from the graphs alone: no pass is asked."""

from dataclasses import replace
from typing import Any

import numpy as np

from prepfold.graph import Block, Graph, Node
from prepfold.graph.ops import ORDERINGS, SELECTIONS

_ROUNDING = ("QuantizeLinear", "DynamicQuantizeLinear", "Round", "Floor", "Ceil", "Sign")
_DECISIONS = {*SELECTIONS, *ORDERINGS, *_ROUNDING, "Hardmax", "Equal"}


def compare_points(reference: Graph, candidate: Graph) -> list[str]:
    """The tensors that both have but compute differently: where the rewrites rejoin the graph."""
    return [
        name
        for node in candidate.nodes
        for name in node.outputs
        if name in reference.producers and not does_the_same(reference, reference.producers[name], candidate, node)
    ]


def computes_alike(first: Graph, second: Graph) -> bool:
    """Whether onnxruntime would be given the same nodes, weights and types for both."""

    def outline(graph: Graph) -> list[object]:
        blocks = [graph.body, *graph.body.wiring.inner_blocks]
        ends = [(name, graph.type(name)) for block in blocks for name in (*block.inputs, "", *block.outputs)]
        # A function's overload is among the extras.
        nodes = [(node.outputs, graph.opsets.get(node.domain), node.domain and node.extras) for node in graph.nodes]
        return [nodes, ends, graph.tail_nodes, graph.header.functions, graph.header.graph.sparse_initializer]

    pairs = zip(first.nodes, second.nodes, strict=True)
    return outline(first) == outline(second) and all(
        does_the_same(first, ours, second, theirs) for ours, theirs in pairs
    )


def does_the_same(graph: Graph, node: Node, other_graph: Graph, other: Node) -> bool:
    if node is not other and (
        (node.kind, node.inputs, node.outputs) != (other.kind, other.inputs, other.outputs)
        or node.attrs.keys() != other.attrs.keys()
        or not all(_equal(value, other.attrs[key]) for key, value in node.attrs.items())
    ):
        return False
    return all(
        _equal(graph.constants[name], other_graph.constants.get(name))
        for name in node.inputs
        if name in graph.constants
    )


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, Block) and isinstance(second, Block):
        return first.outputs == second.outputs  # Their nodes are compared in their own right.
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return first is second or (
            np.array_equal(first, second) and np.asarray(first).dtype == np.asarray(second).dtype
        )
    return bool(first == second)


def hold_decisions(reference: Graph, candidate: Graph) -> tuple[Graph, dict[str, tuple[str, str]]]:
    """Feed the candidate's discontinuous ops from outside.

    At a tie, a last-bit difference flips an ArgMax or a quantizer, and everything after it moves.
    So what goes into such an op is compared strictly, and the op is then given the reference's value.
    Returns the rewired graph and, for each new input, the reference's tensor and the candidate's own.
    """
    held: dict[str, tuple[str, str]] = {}
    types = dict(candidate.types)

    def rewired(node: Node) -> Node:
        counterpart = reference.producers.get(node.output)
        if not _decides(candidate, node) or counterpart is None or counterpart.kind != node.kind:
            return node
        inputs = list(node.inputs)
        for position, (theirs, ours) in enumerate(zip(counterpart.inputs, node.inputs, strict=False)):
            if candidate.is_float(ours) and candidate.value(ours) is None and theirs not in reference.constants:
                inputs[position] = f"{ours}/held/{theirs}"
                held[inputs[position]] = theirs, ours
                types[inputs[position]] = types[ours]
        return replace(node, inputs=tuple(inputs))

    nodes = tuple(map(rewired, candidate.body.nodes))
    body = replace(candidate.body, nodes=nodes, inputs=(*candidate.inputs, *held))
    return replace(candidate, body=body, types=types), held


def _decides(graph: Graph, node: Node) -> bool:
    truncates = node.kind == "Cast" and not graph.is_float(node.output)
    gives_indices = node.kind == "MaxPool" and len(node.outputs) > 1
    return node.kind in _DECISIONS or truncates or gives_indices
