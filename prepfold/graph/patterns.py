"""Shapes of subgraph that both the audit and the passes look for."""

from prepfold.graph.ir import Graph, Node
from prepfold.graph.ops import ARITHMETIC, RESHAPING, SHAPE_QUERIES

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
_SHAPING = {
    # op: its first input that decides the shape of its result
    **dict.fromkeys(("Reshape", "Resize", "Upsample", "Slice", "Split", "Expand", "Tile", "TopK"), 1),
    **dict.fromkeys(("ConstantOfShape", "Range"), 0),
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
    while (node := graph.producers.get(name)) and "Conv" not in node.op and node.op != "InstanceNormalization":
        sources = [each for each in node.inputs if each and not graph.is_constant(each)]
        reorders = node.kind in ("Transpose", "Reshape") or (node.kind == "Concat" and node.attrs.get("axis") != 1)
        if reorders or not sources or len(graph.shape(sources[0]) or ()) != len(graph.shape(name) or ()):
            return False
        name = sources[0]
    return node is not None


def is_quantized(graph: Graph) -> bool:
    """Whether the model brings scales of its own for its activations."""
    return any(node.kind == "QuantizeLinear" and not graph.is_constant(node.output) for node in graph.nodes)


def steering_inputs(graph: Graph, node: Node) -> list[str]:
    """The model's inputs whose values decide the shape of a node's result, its branch, or its number of trips."""
    controls = {"If": node.inputs[:1], "Loop": node.inputs[:2], "Pad": node.inputs[1:2]}
    names = list(controls.get(node.kind, node.inputs[_SHAPING.get(node.kind, len(node.inputs)) :]))
    seen = set(names)
    for name in names:
        maker = graph.producers.get(name)
        if maker and maker.kind not in SHAPE_QUERIES and not graph.is_constant(name):
            names += [each for each in dict.fromkeys(maker.reads) if each not in seen]
            seen.update(maker.reads)
    return [name for name in graph.inputs if name in seen]


def has_float_weights(graph: Graph, layer: Node) -> bool:
    """In a model that quantizes the layer's input."""
    source = layer.input(0)
    while mover := graph.made_by(source, *RESHAPING):
        source = mover.inputs[0]
    return bool(graph.made_by(source, "DequantizeLinear")) and layer.input(1) in graph.constants
