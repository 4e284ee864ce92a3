"""A node's form in another opset: the same op where that can say the same, otherwise others."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np
from onnx import numpy_helper

from prepfold.errors import Refusal
from prepfold.graph import Builder, Node, is_static
from prepfold.graph.build import END, Operand
from prepfold.graph.ops import RESIZE_OPS
from prepfold.graph.parameters import input_parameters, parameters, required_value
from prepfold.graph.shapes import resize_scales
from prepfold.passes.opsets import history
from prepfold.passes.opsets.adjustments import ADJUSTMENTS, never_negative
from prepfold.passes.opsets.move import Move, Parameters, check_signature
from prepfold.passes.rewrites.conditions import non_finite
from prepfold.resize.planner import resampled
from prepfold.resize.views import fill_outside
from prepfold.sampling.resize_node import NEEDS_SHAPE, read_method, read_resize


def translate(move: Move, node: Node) -> Builder | None:
    """None if the node can stay as it is."""
    if node.domain:
        return None
    if not history.schema(node.op, move.old.opset):
        raise Refusal(f"{node.op} is not an op of opset {move.old.opset}")
    # An older onnx does not know that opset 22 changed these.
    rounds_up = node.attrs.get("ceil_mode") and move.crosses(22)
    if not history.changes(node.op, move.old.opset, move.new.opset) and not rounds_up:
        return None
    if node.op not in (*RESIZE_OPS, "Scatter"):
        history.live_schema(node.op, move.new.opset)
        if opset := history.unreviewed(node.op, move.old.opset, move.new.opset):
            raise Refusal(f"{node.op} changed in opset {opset}, and prepfold has no exact way across that")
    if node.blocks:
        _check_control_flow(move, node)
        return None
    b = Builder(move.new, node.output)
    _FORMS.get(node.op, _same_op)(move, b, node)
    move.check(b, node)
    return b


def _check_control_flow(move: Move, node: Node) -> None:
    """The nodes of its subgraphs are translated like any other."""
    check_signature(move.new, node)
    if not move.drops_below(11):
        return
    if any(axis < 0 for key in ("scan_input_axes", "scan_output_axes") for axis in node.attrs.get(key, ())):
        raise Refusal("Scan has no negative axes there")
    shapes = {tuple(map(move.old.shape, block.outputs)) for block in node.blocks.values()}
    if node.op == "If" and (len(shapes) > 1 or None in shapes.pop()):
        raise Refusal("the branches of an If must give the same shapes there")


def _same_op(move: Move, b: Builder, node: Node) -> None:
    moved = input_parameters(node.op, move.old.opset) != input_parameters(node.op, move.new.opset)
    moved = moved or (node.op == "Pad" and bool(node.input(3)) and move.drops_below(18))
    inputs, given = node.inputs, dict(node.attrs)
    if moved:
        inputs, given = node.inputs[:1], parameters(move.old, node)
    if adjust := ADJUSTMENTS.get(node.op):
        adjust(move, node, given)
    _write(move, b, node, inputs, given)


def _write(move: Move, b: Builder, node: Node, inputs: tuple[Operand, ...], given: Parameters) -> None:
    """Whatever only spells out a default is dropped, and a default that changes is spelt out."""
    old, new = history.schema(node.op, move.old.opset), history.live_schema(node.op, move.new.opset)
    old_defaults, new_defaults = history.defaults(old or new), history.defaults(new)
    accepted = {*new.attributes, *input_parameters(node.op, move.new.opset)}
    changed = {key: value for key, value in old_defaults.items() if new_defaults.get(key, value) != value}
    given = {key: value for key, value in {**changed, **given}.items() if value is not None}
    for key in sorted(set(given) - accepted):
        if given.pop(key) != old_defaults.get(key):
            raise Refusal(f"{node.op} has no `{key}` there")
    history.check_values(node.op, given, move.new.opset)
    for key in ("axis", "axes"):
        if move.drops_below(11) and np.min(given.get(key, 0), initial=0) < 0:  # No negative axes yet.
            rank = len(b.shape(node.output if node.op in ("Unsqueeze", "OneHot") else node.inputs[0]))
            given[key] = np.mod(given[key], rank).tolist()
    b.op(node.op, *inputs, outputs=node.outputs, **given)
    b.nodes[-1] = replace(b.nodes[-1], name=node.name, extras=node.extras)


def _softmax(move: Move, b: Builder, node: Node) -> None:
    """Before opset 13 it spans all axes from `axis` on; since then, that axis alone."""
    x, axis = node.inputs[0], node.attrs.get("axis", 1 if move.old.opset < 13 else -1)
    if not move.crosses(13) or (axis == -1 and move.old.shape(x) is None):
        return _same_op(move, b, node)
    shape = b.shape(x)
    rank = len(shape)
    if (axis := axis % rank) == rank - 1:
        y = b.copy(node, axis=axis)
    elif move.drops_below(13):
        last = [*range(axis), *range(axis + 1, rank), axis]
        y = b.transpose(b.copy(node, b.transpose(x, last), axis=rank - 1), np.argsort(last).tolist())
    else:
        flat, static = b.copy(node, b.op("Flatten", x, axis=axis), axis=1), is_static(shape) and 0 not in shape
        if static:
            y = b.reshape(flat, list(map(int, shape)))
        elif move.new.opset >= 14:
            y = b.op("Reshape", flat, b.op("Shape", x), allowzero=1)
        else:
            raise Refusal(f"{node.op} needs a Reshape there, which fails on a length of 0; {NEEDS_SHAPE}")
    return b.bind(y, node.output)


def _shape(move: Move, b: Builder, node: Node) -> None:
    if move.drops_below(15) and node.attrs:
        bounds = range(node.attrs.get("start", 0), node.attrs.get("end", END))
        b.bind(b.slice(b.op("Shape", node.inputs[0]), {0: bounds}), node.output)
    else:
        _same_op(move, b, node)


def _dropout(move: Move, b: Builder, node: Node) -> None:
    """Only since opset 12 is the mask defined outside training: it is all true."""
    if not move.crosses(12) and not move.crosses(10):
        return _same_op(move, b, node)
    if node.input(2) and ((training := move.old.value(node.input(2))) is None or training.any()):
        raise Refusal("Dropout may be in training mode; export the model for inference")
    x, ratio = node.inputs[0], node.attrs.get("ratio", move.old.value(node.input(1)))
    given = {"ratio": None if ratio is None else np.asarray(ratio).item()}
    _write(move, b, replace(node, outputs=node.outputs[:1]), (x,), given)
    for mask in filter(None, node.outputs[1:]):
        if move.drops_below(12):
            b.op("ConstantOfShape", b.op("Shape", x), outputs=[mask], value=numpy_helper.from_array(np.ones(1, bool)))
        elif move.old.consumers[mask] or mask in move.old.results:
            raise Refusal("Dropout's mask is used, and has no defined value before opset 12")
    return None


def _equal(move: Move, b: Builder, node: Node) -> None:
    """Before opset 11 it takes no floats."""
    if move.drops_below(11) and move.old.is_float(node.inputs[0]):
        unequal = [b.op(op, *node.inputs) for op in ("Less", "Greater")] + [b.op("IsNaN", x) for x in node.inputs]
        b.bind(b.op("Not", reduce(lambda one, other: b.op("Or", one, other), unequal)), node.output)
    else:
        _same_op(move, b, node)


def _gather(move: Move, b: Builder, node: Node) -> None:
    """Indices count from the end only since opset 11."""
    x, name = node.inputs
    if not move.drops_below(11) or never_negative(move.old, name):
        return _same_op(move, b, node)
    indices = required_value(
        move.old, name, "Gather takes no negative indices there, and these are computed at run time"
    )
    if not isinstance(length := b.shape(x)[node.attrs.get("axis", 0)], int):
        raise Refusal(f"Gather takes no negative indices there; {NEEDS_SHAPE}")
    counted = np.where(indices < 0, indices + length, indices).astype(indices.dtype)
    return _write(move, b, node, (x, counted), dict(node.attrs))


def _gemm(move: Move, b: Builder, node: Node) -> None:
    if move.drops_below(29) and len(b.shape(node.inputs[0])) != 2:
        raise Refusal("Gemm takes only matrices there")
    inputs: tuple[Operand, ...] = node.inputs
    if move.drops_below(11) and not node.input(2):
        inputs = (*inputs[:2], b.like(node.inputs[0], [0]))
    _write(move, b, node, inputs, dict(node.attrs))


def _scatter(move: Move, b: Builder, node: Node) -> None:
    """Renamed in opset 11."""
    _same_op(move, b, replace(node, op="ScatterElements") if move.new.opset >= 11 else node)


def _resize(move: Move, b: Builder, node: Node) -> None:
    """By its attributes where those carry over, since they work for any size; otherwise by its matrices."""
    if opset := history.unreviewed("Resize", max(move.old.opset, 10), max(move.new.opset, 10)):
        raise Refusal(f"Resize changed in opset {opset}, and prepfold has no exact way across that")
    try:
        _resize_by_attributes(move, Builder(move.new, "draft"), node)
    except Refusal:
        resize = read_resize(move.old, node)
        doubt = non_finite(move.old, node.inputs[0])
        if doubt and read_method(move.old, node).mode != "nearest":
            raise Refusal(f"{doubt}, which other ops would spread") from None
        y = resampled(b, node.inputs[0], resize.axes, move.target, finite=not doubt)
        b.bind(fill_outside(b, y, resize.axes, resize.fill), node.output)
    else:
        _resize_by_attributes(move, b, node)


def _resize_by_attributes(move: Move, b: Builder, node: Node) -> None:
    x, method, nothing = node.inputs[0], read_method(move.old, node), np.zeros(0, np.float32)
    lacking = {"half_pixel_symmetric": move.new.opset < 19, "tf_half_pixel_for_nn": move.new.opset >= 13}
    if move.new.opset < 11 or lacking.get(method.coordinates):
        raise Refusal("the attributes do not carry over")
    if move.old.opset >= 11:
        rest = [node.input(position) or nothing for position in (1, 2)]
        if move.new.opset >= 13:
            rest = [node.input(1), "" if node.input(3) else node.input(2)]
        _write(move, b, node, (x, *rest, *node.inputs[3:]), dict(node.attrs))
        return
    scales = resize_scales(move.old, node, len(b.shape(x)))
    if method.mode == "nearest" and (scales is None or min(scales) < 1 < max(scales)) and node.op == "Resize":
        raise Refusal("opset 10 rounds down when enlarging and up when shrinking")
    rounding = "ceil" if scales and min(scales) < 1 else "floor"
    attrs = {"mode": method.mode, "coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
    operands = (x, nothing, node.input(1) or np.array(scales, np.float32))
    b.bind(b.copy(replace(node, op="Resize", attrs=attrs), *operands), node.output)


_FORMS: dict[str, Callable[[Move, Builder, Node], None]] = {
    **dict.fromkeys(RESIZE_OPS, _resize),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _softmax),
    "Dropout": _dropout,
    "Equal": _equal,
    "Gather": _gather,
    "Gemm": _gemm,
    "Scatter": _scatter,
    "Shape": _shape,
}
