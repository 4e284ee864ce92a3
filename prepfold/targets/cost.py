"""What a node moves and computes: a yardstick for choosing between equal graphs, not a prediction of time."""

from math import ceil, prod

from prepfold.graph.ir import Graph, Node
from prepfold.graph.ops import ARITHMETIC, CONVS
from prepfold.results import Cost

_ASSUMED_LENGTH = 128
"""For dynamic lengths other than the batch."""


def lengths(graph: Graph, name: str) -> list[int]:
    shape = graph.shape(name) or ()
    assumed = [1] + [_ASSUMED_LENGTH] * len(shape)
    return [dim if isinstance(dim, int) else assumed[axis] for axis, dim in enumerate(shape)]


def elements(graph: Graph, name: str, lanes: int = 1) -> int:
    """NPUs store feature maps in blocks of `lanes` channels, so a thin one moves its padding too."""
    dims = lengths(graph, name)
    if len(dims) == 4 and name not in graph.constants:
        dims[1] = -(-dims[1] // lanes) * lanes
    return prod(dims)


def node_cost(graph: Graph, node: Node, lanes: int, element_bytes: int, packed: bool = False) -> Cost:
    """A `packed` first input has no padded channels."""
    moved = sum(elements(graph, name, lanes) for name in {*node.inputs, *node.outputs} if name)
    if node.op == "Slice":  # It reads only what it writes.
        moved = 2 * elements(graph, node.output, lanes)
    if packed:
        moved -= elements(graph, node.inputs[0], lanes) - elements(graph, node.inputs[0])
    return Cost(traffic_bytes=moved * element_bytes, multiply_adds=_multiply_adds(graph, node, lanes))


def unpacking_cost(graph: Graph, name: str, lanes: int, element_bytes: int) -> Cost:
    moved = elements(graph, name) + elements(graph, name, lanes)
    return Cost(traffic_bytes=moved * element_bytes, multiply_adds=elements(graph, name) * lanes)


def can_be_packed(graph: Graph, name: str) -> bool:
    shape = graph.shape(name) or ()
    return name in graph.inputs and len(shape) == 4 and shape[1] in (1, 3, 4)


def is_dense_conv(node: Node) -> bool:
    return node.op == "Conv" and bool(node.attrs.get("group", 1) == 1)


def node_cycles(graph: Graph, node: Node, tile: int, least_cycles: int) -> float:
    """A Conv with few channels takes as long as one that fills the tile."""
    if node.op == "MatMul":
        return _multiply_adds(graph, node, 1) / tile**2
    if node.op not in CONVS:
        return 0.0
    batch, channels, *size = lengths(graph, node.output) or [1, 1]
    first, second, *kernel = lengths(graph, node.inputs[1]) or [1, 1]
    depth = second if node.op == "Conv" else first / node.attrs.get("group", 1)
    return float(batch * prod(size) * ceil(channels / tile) * max(prod(kernel) * ceil(depth / tile), least_cycles))


def _multiply_adds(graph: Graph, node: Node, lanes: int) -> int:
    outputs = elements(graph, node.output)
    match node.op:
        case "Conv":
            _, depth, *kernel = lengths(graph, node.inputs[1]) or [1, 1]
            if is_dense_conv(node):  # It multiplies the padding in its input's last block too.
                depth = -(-depth // lanes) * lanes
            return outputs * prod(kernel) * depth
        case "ConvTranspose":
            return elements(graph, node.inputs[0]) * prod(lengths(graph, node.inputs[1])[1:])
        case "MatMul":
            return outputs * prod(lengths(graph, node.inputs[0])[-1:])
        case "AveragePool":
            return outputs * int(prod(node.attrs["kernel_shape"]))
        case "Resize" | "Upsample":
            return outputs * {"linear": 4, "cubic": 16}.get(node.attrs.get("mode", ""), 0)
    return outputs if node.op in ARITHMETIC else 0
