"""The ops that preprocessing can be carried past, or merged with, on its way to the first layer."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from prepfold.errors import Refusal
from prepfold.graph import Node, is_static
from prepfold.graph.ops import ARITHMETIC
from prepfold.graph.parameters import pad_amounts, parameters, slice_bounds
from prepfold.passes.folding.pending import IN_ORDER, Pending, StemBuilder
from prepfold.preprocess.affine import Affine

_CarryRule = Callable[[StemBuilder, Node], list[Pending]]
"""What is pending for each of a node's outputs."""


def _identity(b: StemBuilder, node: Node) -> list[Pending]:
    return [b.need(node.inputs[0])]


def _cast(b: StemBuilder, node: Node) -> list[Pending]:
    p = b.need(node.inputs[0])
    if node.attrs["to"] not in (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE):
        raise Refusal("it rounds to integers" if b.dtype(node.output).kind in "iub" else "it rounds")
    return [replace(p, dtype=b.dtype(node.output))]


def _transpose(b: StemBuilder, node: Node) -> list[Pending]:
    p = b.need(node.inputs[0])
    return [replace(p, order=tuple(p.order[axis] for axis in node.attrs.get("perm", IN_ORDER[::-1])))]


def _arithmetic(b: StemBuilder, node: Node) -> list[Pending]:
    image_first = node.inputs[0] in b.pending
    image, other = node.inputs if image_first else node.inputs[::-1]
    p, constant = b.need(image), b.constant(other).astype(np.float64)
    shape = (1,) * (4 - constant.ndim) + constant.shape
    if len(shape) > 4 or constant.size != shape[p.axis] or constant.size not in (1, p.affine.outputs):
        raise Refusal("its constant is not one value for each channel")
    if p.dtype.kind != "f" or (node.op == "Div" and not (image_first and constant.all())):
        raise Refusal("it is not linear")
    values = constant.ravel()
    if node.op == "Sub" and not image_first:
        return [p.mapped(p.affine.scaled(-1, values))]
    if node.op in ("Add", "Sub"):
        return [p.mapped(p.affine.scaled(1, values if node.op == "Add" else -values))]
    return [p.mapped(p.affine.scaled(values if node.op == "Mul" else 1 / values))]


def _batch_norm(b: StemBuilder, node: Node) -> list[Pending]:
    p = b.need(node.inputs[0])
    if p.axis != 1 or len(node.outputs) > 1 or node.attrs.get("training_mode"):
        raise Refusal("it does not just scale each channel")
    gamma, beta, mean, variance = (b.constant(name).astype(np.float64) for name in node.inputs[1:])
    variance += node.attrs.get("epsilon", 1e-5)
    if any(each.shape != (p.affine.outputs,) for each in (gamma, beta, mean, variance)) or variance.min() <= 0:
        raise Refusal("it does not just scale each channel")
    scale = gamma / np.sqrt(variance)
    return [p.mapped(p.affine.scaled(scale, beta - mean * scale))]


def _channels(p: Pending, picked: Sequence[int]) -> Pending:
    if not picked or not all(-p.affine.outputs <= channel < p.affine.outputs for channel in picked):
        raise Refusal("it picks no channel, or one that the image lacks")
    return p.mapped(p.affine.rows(picked))


def _gather(b: StemBuilder, node: Node) -> list[Pending]:
    p, indices = b.need(node.inputs[0]), b.constant(node.inputs[1])
    if node.attrs.get("axis", 0) % 4 != p.axis or indices.ndim != 1:
        raise Refusal("it does not pick channels")
    return [_channels(p, indices.tolist())]


def _unsqueeze(b: StemBuilder, node: Node) -> list[Pending]:
    """`x[:, c].unsqueeze(1)`, as in torchvision's `transform_input`."""
    gather = b.base.made_by(node.inputs[0], "Gather")
    if gather is None:
        raise Refusal("it changes the rank")
    p, index = b.need(gather.inputs[0]), b.constant(gather.inputs[1])
    axes = [axis % 4 for axis in (gather.attrs.get("axis", 0), *parameters(b.graph, node)["axes"])]
    if index.ndim or axes != [p.axis, p.axis]:
        raise Refusal("it changes the rank")
    return [_channels(p, [int(index)])]


def _slice(b: StemBuilder, node: Node) -> list[Pending]:
    p = b.need(node.inputs[0])
    ranges = {axis % 4: range(*bounds) for axis, *bounds in slice_bounds(b.graph, node)}
    if (kept := ranges.pop(p.axis, None)) is not None:
        p = _channels(p, range(p.affine.outputs)[kept.start : kept.stop : kept.step])
    if ranges:
        p = b.laid_out(p)
        p = replace(p, raw=b.slice(p.raw, ranges))
    return [p]


def _split(b: StemBuilder, node: Node) -> list[Pending]:
    p = b.need(node.inputs[0])
    if node.attrs.get("axis", 0) % 4 != p.axis:
        raise Refusal("it does not split channels")
    counts = [b.shape(name)[p.axis] for name in node.outputs]
    if not is_static(counts):
        raise Refusal("its parts are known only at run time")
    ends = np.cumsum([0, *map(int, counts)])
    return [_channels(p, range(ends[i], ends[i + 1])) for i in range(len(node.outputs))]


def _concat(b: StemBuilder, node: Node) -> list[Pending]:
    parts = [b.need(name) for name in node.inputs]
    if any(p.axis != node.attrs["axis"] % 4 for p in parts):
        raise Refusal("it does not join channels")
    if len({(p.raw, p.order) for p in parts}) == 1:
        return [parts[0].mapped(Affine.stacked([p.affine for p in parts]))]
    parts = [b.laid_out(p) for p in parts]
    affine = Affine.side_by_side([p.affine for p in parts])
    return [replace(parts[0], raw=b.copy(node, *(p.raw for p in parts)), affine=affine)]


def _space_to_depth(b: StemBuilder, node: Node) -> list[Pending]:
    p = b.laid_out(b.need(node.inputs[0]))
    if p.axis != 1 or node.attrs.get("mode", "DCR") != "DCR":
        raise Refusal("it reorders the channels")
    affine = Affine.side_by_side([p.affine] * node.attrs["blocksize"] ** 2)
    return [replace(p, raw=b.copy(node, p.raw), affine=affine)]


def _pad(b: StemBuilder, node: Node) -> list[Pending]:
    p = b.laid_out(b.need(node.inputs[0]))
    (before, after), given = pad_amounts(b.graph, node), parameters(b.graph, node)
    if before[p.axis] or after[p.axis]:
        raise Refusal("it adds channels")
    if given.get("mode", "constant") != "constant":
        return [replace(p, raw=b.copy(node, p.raw))]
    if not np.isfinite(value := given.get("value", 0.0)):
        raise Refusal("no pixel value stands for the padding")
    return [b.padded(p, before + after, value)]


STEPS: dict[str, _CarryRule] = {
    "Identity": _identity,
    "Cast": _cast,
    "Transpose": _transpose,
    **dict.fromkeys(ARITHMETIC, _arithmetic),
    "BatchNormalization": _batch_norm,
    "Gather": _gather,
    "Unsqueeze": _unsqueeze,
    "Slice": _slice,
    "Split": _split,
    "Concat": _concat,
    "SpaceToDepth": _space_to_depth,
    "Pad": _pad,
}
