"""Shapes of subgraph that both the audit and the passes look for."""

from prepfold.graph.ir import Graph, Node

ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_REARRANGING = (
    "Identity",
    "Cast",
    "Transpose",
    "Gather",
    "Unsqueeze",
    "Slice",
    "Split",
    "Concat",
    "SpaceToDepth",
    "Pad",
)


def own_normalization(graph: Graph, image: str) -> list[Node]:
    """The nodes with which a model itself shifts or scales its input, before any layer."""
    reached, found = {image}, []
    for node in graph.body.nodes:
        if reached.isdisjoint(node.inputs):
            continue
        data = [name for name in node.inputs if name and not graph.is_constant(name)]
        by_constant = node.kind in ARITHMETIC and len(data) == 1
        if by_constant or (node.kind in _REARRANGING and reached.issuperset(data)):
            reached.update(node.outputs)
            found += [node] * by_constant
    return found
