"""Shapes of subgraph that both the audit and the passes look for."""

from prepfold.graph.ir import Graph, Node
from prepfold.graph.ops import ARITHMETIC

_REARRANGING = {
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
}


def stem_of(graph: Graph, image: str) -> list[Node]:
    """The nodes that only shift, scale or rearrange an input, before any layer."""
    reached, found = {image}, []
    for node in graph.body.nodes:
        if reached.isdisjoint(node.inputs):
            continue
        data = [name for name in node.inputs if name and not graph.is_constant(name)]
        by_constant = node.kind in ARITHMETIC and len(data) == 1
        if by_constant or (node.kind in _REARRANGING and reached.issuperset(data)):
            reached.update(node.outputs)
            found.append(node)
    return found


def own_normalization(graph: Graph, image: str) -> list[Node]:
    """The nodes with which a model itself shifts or scales its input."""
    return [node for node in stem_of(graph, image) if node.kind in ARITHMETIC]


def is_feature_map(graph: Graph, name: str) -> bool:
    """Whether a tensor still has the axes that a convolution gave it: batch, channels, and then space."""
    while (node := graph.producers.get(name)) and "Conv" not in node.op:
        sources = [each for each in node.inputs if each and not graph.is_constant(each)]
        reorders = node.kind in ("Transpose", "Reshape") or (node.kind == "Concat" and node.attrs.get("axis") != 1)
        if reorders or not sources or len(graph.shape(sources[0]) or ()) != len(graph.shape(name) or ()):
            return False
        name = sources[0]
    return node is not None


def is_quantized(graph: Graph) -> bool:
    """Whether the model brings scales of its own for its activations."""
    return any(node.kind == "QuantizeLinear" and not graph.is_constant(node.output) for node in graph.nodes)
