"""For ops whose meaning changed: the parameters that keep it, or a refusal."""

from collections.abc import Callable

import numpy as np
import onnx

from prepfold.errors import Refusal
from prepfold.graph import Graph, Node
from prepfold.graph.ops import POOLS, QUANTIZERS, REDUCTIONS
from prepfold.graph.parameters import pad_amounts
from prepfold.graph.shapes import element_count
from prepfold.passes.opsets.move import Move, Parameters
from prepfold.passes.opsets.pools import adjust_pool
from prepfold.sampling.resize_node import NEEDS_SHAPE

_WITHOUT_INFINITY = (onnx.TensorProto.FLOAT8E4M3FNUZ, onnx.TensorProto.FLOAT8E5M2FNUZ)


def _reshape(move: Move, node: Node, given: Parameters) -> None:
    if move.drops_below(14) and given.pop("allowzero", 0) and not _zeros_agree(move.old, node):
        raise Refusal(f"Reshape cannot ask for a length of 0 there; if the model's input is dynamic, {NEEDS_SHAPE}")


def _zeros_agree(graph: Graph, node: Node) -> bool:
    """Whether no 0 in the new shape can mean anything but the input's length on that axis."""
    before, after = graph.shape(node.inputs[0]), graph.shape(node.output)
    joined = graph.made_by(node.inputs[1], "Concat")
    parts = map(graph.value, joined.inputs if joined else node.inputs[1:])
    if element_count(before) or any(part is not None and -1 in part for part in parts):  # -1 excludes 0.
        return True
    return after is not None and all(
        (isinstance(dim, int) and dim > 0) or (before or ())[axis : axis + 1] == (dim,)
        for axis, dim in enumerate(after)
    )


def _split(move: Move, node: Node, given: Parameters) -> None:
    """Only since opset 18 may the last of equal parts be shorter."""
    if not move.crosses(18) or "split" in given or node.input(1):
        return
    count, shape = len(node.outputs), move.old.shape(node.inputs[0])
    given["num_outputs"] = count if move.new.opset >= 18 else None
    if move.new.opset < 18 and count > 1:
        if not shape or not isinstance(length := shape[given.get("axis", 0)], int):
            raise Refusal(f"Split needs a length that {count} divides there, and this one is dynamic; {NEEDS_SHAPE}")
        part = -(-length // count)
        if length % count:
            given["split"] = [part] * (count - 1) + [length - part * (count - 1)]


def _reduce(move: Move, node: Node, given: Parameters) -> None:
    if given.get("axes"):
        given.pop("noop_with_empty_axes", None)
    else:
        given.pop("axes", None)


def _pad(move: Move, node: Node, given: Parameters) -> None:
    if "axes" in given:
        given["pads"], given["axes"] = [amount for side in pad_amounts(move.old, node) for amount in side], None
    if move.drops_below(11):
        _check_float32(node, given.get("value", 0))


def _clip(move: Move, node: Node, given: Parameters) -> None:
    """An omitted bound is float32's largest value before opset 11, and since then that of the input's type."""
    if given.get("min", -np.inf) > given.get("max", np.inf):  # All becomes `max`, which old opsets do not allow for.
        given["min"] = given["max"]
    dtype = move.old.dtype(node.inputs[0])
    if not move.crosses(11) or dtype is None or dtype.kind != "f" or dtype == np.float32:
        return
    largest = float(np.finfo(dtype if move.drops_below(11) else np.float32).max)
    largest = largest if largest <= float(np.finfo(dtype).max) else np.inf
    for key, bound in (("min", -largest), ("max", largest)):
        _check_float32(node, given.setdefault(key, bound))


def _check_float32(node: Node, value: float) -> None:
    with np.errstate(over="ignore"):
        if not np.array_equal(float(np.float32(value)), value, equal_nan=True):
            raise Refusal(f"{node.op}'s attributes are float32 there, which cannot hold {value}")


def _slice(move: Move, node: Node, given: Parameters) -> None:
    if set(given.get("steps", ())) == {1}:
        del given["steps"]


def _batch_norm(move: Move, node: Node, given: Parameters) -> None:
    if move.crosses(14) and (given.get("training_mode") or any(node.outputs[1:])):
        raise Refusal("BatchNormalization is in training mode; export the model for inference")


def _conv_transpose(move: Move, node: Node, given: Parameters) -> None:
    if move.drops_below(11) and ("output_shape" in given or given.get("auto_pad", "").startswith("SAME")):
        raise Refusal("ConvTranspose works out its padding otherwise there")


def _one_hot(move: Move, node: Node, given: Parameters) -> None:
    if move.crosses(11) and not never_negative(move.old, node.inputs[0]):
        raise Refusal("OneHot's indices may be negative, which count from the end only since opset 11")


def never_negative(graph: Graph, name: str) -> bool:
    if (value := graph.value(name)) is not None:
        return bool((value >= 0).all())
    if top := graph.made_by(name, "TopK"):
        return name == top.outputs[1]
    return bool(graph.made_by(name, "ArgMax", "ArgMin", "NonZero"))


def _mod(move: Move, node: Node, given: Parameters) -> None:
    if move.drops_below(28) and move.old.is_float(node.inputs[0]) and not given.get("fmod"):
        raise Refusal("Mod needs fmod=1 for floats there")


def _cast(move: Move, node: Node, given: Parameters) -> None:
    known = move.old.type(node.output)
    if move.crosses(24) and known and known.tensor_type.elem_type in _WITHOUT_INFINITY and given.get("saturate", 1):
        raise Refusal(f"{node.op} to this float8 saturates infinities only since opset 24")


def _roi_align(move: Move, node: Node, given: Parameters) -> None:
    key = "coordinate_transformation_mode"
    if move.crosses(16) and move.new.opset >= 16:
        given[key] = "output_half_pixel"
    elif move.crosses(16) and given.pop(key, "half_pixel") != "output_half_pixel":
        raise Refusal("RoiAlign has no half_pixel there")


def _grid_sample(move: Move, node: Node, given: Parameters) -> None:
    if move.drops_below(20) and 4 not in (len(move.old.shape(name) or ()) for name in node.inputs):
        raise Refusal("GridSample takes only 4-D inputs there")
    if move.crosses(20):
        mode = given.get("mode", "linear").removeprefix("bi")
        given["mode"] = f"bi{mode}" if move.new.opset < 20 and mode != "nearest" else mode


def _quantizer(move: Move, node: Node, given: Parameters) -> None:
    _cast(move, node, given)
    if node.op == "QuantizeLinear" and node.input(2):  # The zero point has that type.
        given.pop("output_dtype", None)
    if move.drops_below(13):
        if element_count(move.old.shape(node.inputs[1])) != 1:
            raise Refusal(f"{node.op} has one scale for the whole tensor there")
        given.pop("axis", None)


ADJUSTMENTS: dict[str, Callable[[Move, Node, Parameters], None]] = {
    **dict.fromkeys(REDUCTIONS, _reduce),
    **dict.fromkeys((*POOLS, "LpPool"), adjust_pool),
    **dict.fromkeys(QUANTIZERS, _quantizer),
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    "BatchNormalization": _batch_norm,
    "Clip": _clip,
    "ConvTranspose": _conv_transpose,
    "GridSample": _grid_sample,
    "Mod": _mod,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Reshape": _reshape,
    "RoiAlign": _roi_align,
    "Slice": _slice,
    "Split": _split,
}
