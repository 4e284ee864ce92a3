"""Parameters that are attributes in old opsets and inputs in new ones, so that no pass has to care."""

from typing import Any

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph.ir import Array, Graph, Node, Shape
from prepfold.graph.ops import REDUCTIONS

MOVED_TO_INPUTS: dict[str, tuple[int, tuple[str, ...]]] = {
    # op: the first opset with inputs, and the parameters in the order in which they follow the data
    "Upsample": (9, ("scales",)),
    "Slice": (10, ("starts", "ends", "axes", "steps")),
    "TopK": (10, ("k",)),
    "Clip": (11, ("min", "max")),
    "Pad": (11, ("pads", "value", "axes")),
    "Dropout": (12, ("ratio", "training_mode")),
    "Split": (13, ("split",)),
    "Squeeze": (13, ("axes",)),
    "Unsqueeze": (13, ("axes",)),
    **{op: (13 if op == "ReduceSum" else 18, ("axes",)) for op in REDUCTIONS},
}
_OF_DATA_TYPE = {"min", "max", "value"}
_SCALARS = {*_OF_DATA_TYPE, "k", "ratio", "training_mode"}
_TYPES = {"scales": np.float32, "ratio": np.float32, "training_mode": np.bool_}


def input_parameters(op: str, opset: int) -> tuple[str, ...]:
    since, names = MOVED_TO_INPUTS.get(op, (0, ()))
    return names if opset >= since else ()


def parameters(graph: Graph, node: Node) -> dict[str, Any]:
    """A node's attributes, together with the inputs that once were attributes."""
    found = dict(node.attrs)
    for key, name in zip(input_parameters(node.kind, graph.opset), node.inputs[1:], strict=False):
        if name:
            value = required_value(graph, name, f"{node.op} computes its {key} at run time")
            if key in _SCALARS and value.size != 1:
                raise Refusal(f"{node.op}'s {key} is not one number")
            found[key] = value.item() if key in _SCALARS else value.ravel().tolist()
    return found


def as_input(key: str, value: Any, data_type: np.dtype[Any] | None) -> Array:
    dtype = data_type if key in _OF_DATA_TYPE else _TYPES.get(key, np.int64)
    return np.array([value] if key == "k" else value, dtype)


def required_value(graph: Graph, name: str, reason: str = "its weights are computed at run time") -> Array:
    if (value := graph.value(name)) is None:
        raise Refusal(reason)
    return value


def kernel_shape(graph: Graph, node: Node) -> Shape:
    """A Conv may leave it to its weights. Empty if their shape is unknown."""
    return tuple(node.attrs.get("kernel_shape") or (graph.shape(node.input(1)) or ())[2:])


def softmax_axes(graph: Graph, node: Node, rank: int) -> range:
    """Before opset 13 it spans all axes from `axis` on; since then, that axis alone."""
    if graph.opset < 13:
        return range(node.attrs.get("axis", 1) % rank, rank)
    axis = node.attrs.get("axis", -1) % rank
    return range(axis, axis + 1)


def slice_bounds(graph: Graph, node: Node) -> list[tuple[int, int, int, int]]:
    """A Slice's axis, start, end and step, for each axis that it names."""
    given = parameters(graph, node)
    count = len(given["starts"])
    axes, steps = given.get("axes", range(count)), given.get("steps", [1] * count)
    return list(zip(axes, given["starts"], given["ends"], steps, strict=True))


def pad_amounts(graph: Graph, pad: Node) -> tuple[list[int], list[int]]:
    """What a Pad adds before and after each axis."""
    given = parameters(graph, pad)
    amounts, half = given["pads"], len(given["pads"]) // 2
    if "axes" not in given:
        return amounts[:half], amounts[half:]
    shape = graph.shape(pad.inputs[0])
    if shape is None:
        raise Refusal("the rank of Pad's input is unknown")
    before, after = [0] * len(shape), [0] * len(shape)
    for position, axis in enumerate(given["axes"]):
        before[axis], after[axis] = amounts[position], amounts[half + position]
    return before, after


def window_pads(graph: Graph, node: Node, kernel: tuple[int, ...]) -> list[int]:
    """The explicit `pads` of a Conv or a pool, with `auto_pad` worked out."""
    rank, mode = len(kernel), node.attrs.get("auto_pad", "NOTSET")
    if mode == "VALID":
        return [0] * 2 * rank
    if not mode.startswith("SAME"):
        return list(node.attrs.get("pads", [0] * 2 * rank))
    lengths = (graph.shape(node.inputs[0]) or ("?",) * rank)[-rank:]
    strides, dilations = (node.attrs.get(key, [1] * rank) for key in ("strides", "dilations"))
    totals = []
    for length, size, stride, dilation in zip(lengths, kernel, strides, dilations, strict=True):
        if stride > 1 and not isinstance(length, int):
            raise Refusal(f"{mode} padding depends on a dynamic size; pin it with --input-shape")
        leftover = (length - 1) % stride if isinstance(length, int) else 0
        totals.append(max((size - 1) * dilation - leftover, 0))
    before = [total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals]
    return before + [total - first for total, first in zip(totals, before, strict=True)]
