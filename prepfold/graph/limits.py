"""What is refused before anything is run, because running it would take the process down."""

from math import prod

from prepfold.errors import InputError, Refusal
from prepfold.graph.ir import Graph, Node
from prepfold.graph.ops import RESIZE_OPS
from prepfold.graph.shapes import element_count, resize_scales, shape_text

MAX_ELEMENTS = 2**31
"""Eight times a 4K frame with 32 channels. A larger tensor is a mistake, and would exhaust memory."""
MAX_PICTURE_ELEMENTS = 2**27
"""More than an 8K frame has. A model's first layers make several times as much of it."""
MAX_RESIZED_LENGTH, MAX_SCALE = 2**20, 2**14
"""A Resize's matrices have a row for each output, however few channels there are."""
MAX_UNROLLED = 4096
"""The nodes that a model's loops may become, or one recurrent layer. Compilers take minutes over so many."""


def check_limits(graph: Graph, node: Node) -> None:
    _check_size(graph, node)
    if node.kind in RESIZE_OPS and (shape := graph.shape(node.input(0))):
        for name in filter(None, node.inputs[2 if graph.opset >= 11 else 1 :]):
            if (count := element_count(graph.shape(name)) or 0) > len(shape):  # onnxruntime 1.23 crashes on those.
                raise InputError(
                    f"{node.op} {node.label!r} has {count} scales or sizes for {len(shape)} axes. Export it again."
                )


def _check_size(graph: Graph, node: Node) -> None:
    for shape in filter(None, map(graph.shape, filter(None, node.outputs))):
        lengths, limit = [dim for dim in shape if isinstance(dim, int)], ""
        if prod(lengths) > MAX_ELEMENTS:
            limit = f"{MAX_ELEMENTS:,} elements"
        elif node.kind in RESIZE_OPS and max(lengths, default=0) > MAX_RESIZED_LENGTH:
            limit = f"{MAX_RESIZED_LENGTH:,} on one axis"
        elif node.kind in RESIZE_OPS and max(resize_scales(graph, node, len(shape)) or [1]) > MAX_SCALE:
            limit = f"{MAX_SCALE:,} times its input"
        if limit:
            raise InputError(
                f"{node.op} {node.label!r} makes a tensor of shape {shape_text(shape)}, above the limit of {limit}. "
                "Check its scales or shape, and the input's size."
            )


def check_unrolled(nodes: int) -> None:
    if nodes > MAX_UNROLLED:
        raise Refusal(f"unrolling it would make over {MAX_UNROLLED:,} nodes")
