"""The output types of one node."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
import onnx
from onnx import numpy_helper

from prepfold.graph.ir import UNNAMED, Dim, Graph, Node, Shape, is_static, tensor_type
from prepfold.graph.ops import CONVS, FUSED_OPS, RESIZE_OPS
from prepfold.graph.proto import LARGE, node_proto

_TYPED_BY_SHAPES = {*CONVS, "Gather", "MatMul", "Add", "Mul"}
"""Common ops whose inference is not worth handing constants to."""


def unfused(node: Node) -> Node:
    """The standard op inside a fused one."""
    if node.kind not in FUSED_OPS:
        return node
    attrs = {key: value for key, value in node.attrs.items() if not key.startswith("activation")}
    return replace(node, op=FUSED_OPS[node.kind], domain="", inputs=node.inputs[:3], attrs=attrs)


def output_types(graph: Graph, node: Node) -> dict[str, onnx.TypeProto]:
    """What can be inferred; outputs about which nothing is known are left out."""
    node = unfused(node)
    if node.kind in ("GreaterOrEqual", "LessOrEqual"):  # onnx 1.16 infers no shape for them.
        node = replace(node, op="Greater")
    inputs = {name: known for name in node.reads if (known := graph.type(name)) is not None}
    if not all(name in inputs for name in node.inputs if name):
        return {}
    if node.kind in ("GroupNormalization", "MeanVarianceNormalization"):  # onnx infers nothing for them.
        return {node.output: inputs[node.inputs[0]]}
    if (scaled := _scaled_shape(graph, node)) is not None:
        return {node.output: tensor_type(graph.dtype(node.inputs[0]) or np.float32, scaled)}
    values = {name: graph.value(name) for name in node.inputs if node.op not in _TYPED_BY_SHAPES}
    data = {k: numpy_helper.from_array(v) for k, v in values.items() if v is not None and v.size <= LARGE}
    inputs[""] = onnx.TypeProto()  # onnx 1.16 looks up omitted inputs too.
    try:
        schema = onnx.defs.get_schema(node.op, graph.opsets.get(node.domain, 1), node.domain)
        found = onnx.shape_inference.infer_node_outputs(
            schema, node_proto(node, graph), inputs, data, opset_imports=list(graph.header.opset_import)
        )
    except (onnx.defs.SchemaError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return {}
    return {name: known for name, known in found.items() if name and known.WhichOneof("value")}


def scaled_length(length: int, scale: float) -> int:
    """onnxruntime multiplies in float32, so 10 x 0.7 is 7; onnx's own inference says 6."""
    with np.errstate(over="ignore"):
        return int(np.clip(np.float32(scale) * np.float32(length), 0, 2.0**62))


def resize_scales(graph: Graph, node: Node, rank: int) -> list[float] | None:
    """The scale of every axis, if a Resize or Upsample is given constant scales."""
    given = node.attrs.get("scales", graph.value(node.input(2 if graph.opset >= 11 else 1)))
    axes = node.attrs.get("axes", range(rank))
    if given is None or np.shape(given) != (len(axes),) or not np.isfinite(given).all():
        return None
    by_axis = {axis % rank: float(scale) for axis, scale in zip(axes, given, strict=True)}
    return [by_axis.get(axis, 1.0) for axis in range(rank)]


def _scaled_shape(graph: Graph, node: Node) -> Shape | None:
    if node.kind not in RESIZE_OPS or not (shape := graph.shape(node.input(0))):
        return None
    if (scales := resize_scales(graph, node, len(shape))) is None:
        return _sized_shape(graph, node, shape)
    return tuple(_scaled_dim(dim, scale) for dim, scale in zip(shape, scales, strict=True))


def _scaled_dim(dim: Dim, scale: float) -> Dim:
    if scale == 1:
        return dim
    return scaled_length(dim, scale) if isinstance(dim, int) else f"{UNNAMED}{dim}*{scale}"


def _sized_shape(graph: Graph, node: Node, shape: Shape) -> Shape | None:
    """onnx 1.16 cannot infer this for one node whose scales are omitted."""
    sizes, axes = graph.value(node.input(3)), [axis % len(shape) for axis in node.attrs.get("axes", range(len(shape)))]
    if sizes is None or sizes.shape != (len(axes),):
        return None
    wanted = dict(zip(axes, sizes.tolist(), strict=True))
    if (policy := node.attrs.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
        lengths = {axis: np.float32(shape[axis]) for axis in axes if isinstance(shape[axis], int) and shape[axis]}
        if len(lengths) < len(axes):
            return None
        scale = (min if policy == "not_larger" else max)(np.float32(wanted[axis]) / lengths[axis] for axis in axes)
        wanted = {axis: int(float(scale * length) + 0.5) for axis, length in lengths.items()}
    return tuple(wanted.get(axis, dim) for axis, dim in enumerate(shape))


def reshaped(shape: Shape, wanted: Sequence[Dim]) -> Shape:
    """Resolve the 0 and -1 in a Reshape's argument, cancelling the symbols that stand on both sides."""
    dims = [shape[axis] if dim == 0 and axis < len(shape) else dim for axis, dim in enumerate(wanted)]
    if -1 not in dims:
        return tuple(dims)
    symbols = Counter(dim for dim in shape if isinstance(dim, str))
    symbols.subtract(dim for dim in dims if isinstance(dim, str))
    given = prod(dim for dim in dims if isinstance(dim, int) and dim != -1)
    rest: Dim = _volume(shape) // max(given, 1)
    if left := [symbol for symbol, times in symbols.items() if times]:
        alone = len(left) == 1 and symbols[left[0]] == 1 and _volume(shape) == given
        rest = left[0] if alone else f"{UNNAMED}{shape}/{tuple(dims)}"
    return tuple(rest if dim == -1 else dim for dim in dims)


def _volume(shape: Shape) -> int:
    return prod(dim for dim in shape if isinstance(dim, int))


def element_count(shape: Shape | None) -> int | None:
    return _volume(shape) if shape is not None and is_static(shape) else None


def shape_text(shape: Shape | None) -> str:
    dims = (UNNAMED if str(dim).startswith(UNNAMED) else str(dim) for dim in shape or ())
    return "of unknown shape" if shape is None else f"[{', '.join(dims)}]"
