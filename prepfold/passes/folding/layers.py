"""The layers whose weights can take over an affine map of their input."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Node, is_static
from prepfold.graph.parameters import window_pads
from prepfold.passes.folding.pending import Pending, StemBuilder, uniform
from prepfold.passes.folding.precision import check_precision
from prepfold.passes.job import Job
from prepfold.preprocess.affine import Affine, Floats


@dataclass(frozen=True)
class Folded:
    result: str
    affine: Affine
    """What the weights took over."""
    border: str = ""
    """How the padding was kept exact, if that took a node."""
    warnings: tuple[str, ...] = ()
    exact: bool = True


FoldRule = Callable[[StemBuilder, Node, Job], Folded]

BORDERS = {
    "add": "one Add in front centres the pixels, so that zero padding stays right",
    "pad": "a Pad in front pads with the mean",
    "map": "a constant map added afterwards corrects the padded border",
}


def ungrouped(weights: Floats, groups: int) -> Floats:
    """The weights of the same Conv with one group."""
    outputs, inputs = len(weights) // groups, weights.shape[1]
    dense = np.zeros((len(weights), inputs * groups, *weights.shape[2:]))
    for group in range(groups):
        rows = slice(group * outputs, (group + 1) * outputs)
        dense[rows, group * inputs : (group + 1) * inputs] = weights[rows]
    return dense


def folded_weights(weights: Floats, groups: int, affine: Affine) -> tuple[Floats, int, Floats]:
    """New weights, their number of groups, and what the offset adds at each kernel position."""
    dense = ungrouped(weights, groups)
    shift = np.einsum("oc...,c->o...", dense, affine.offset)
    if affine.sources() == list(range(affine.inputs)):
        scales = np.diag(affine.matrix).reshape(groups, -1).repeat(len(weights) // groups, axis=0)
        return weights * scales[..., None, None], groups, shift
    return np.einsum("oc...,cs->os...", dense, affine.matrix), 1, shift


def fold_into_conv(b: StemBuilder, conv: Node, job: Job) -> Folded:
    p = b.need(conv.inputs[0])
    if p.axis != 1:
        raise Refusal("the image's channels are not the Conv's channels")
    p = b.laid_out(p)
    outputs, _, *kernel = b.constant(conv.inputs[1]).shape
    if conv.input(2) and b.constant(conv.inputs[2]).shape != (outputs,):  # Older onnxruntime runs such a model.
        raise Refusal("its bias does not have one value for each channel")
    pads = conv.attrs.get("auto_pad", "").startswith("SAME") and set(kernel) != {1}
    if not p.affine.offset.any() or not (pads or any(conv.attrs.get("pads", ()))):
        return _conv(b, conv, p, "", job)
    prices, refusals = {}, []
    for border in BORDERS:
        draft = StemBuilder(b.graph, "draft")
        try:
            _conv(draft, conv, p, border, job)
            prices[border] = job.target.price_draft(draft).rank
        except Refusal as refusal:
            refusals.append(refusal)
    if not prices:
        raise refusals[0]
    border = job.request.border if job.request.border in prices else min(prices, key=lambda k: prices[k])
    return _conv(b, conv, p, border, job)


def _conv(b: StemBuilder, conv: Node, p: Pending, border: str, job: Job) -> Folded:
    """Zero padding after normalization is padding with the mean before it; `border` says how that is met."""
    old = b.constant(conv.inputs[1]).astype(np.float64)
    attrs: dict[str, object] = {}
    if border == "add":
        p = b.centred(p, 0.0)
    elif border == "pad":
        if uniform(p.affine.preimage(0.0)) is None:
            raise Refusal("Pad has one value for all channels")
        top, left, bottom, right = window_pads(b.graph, conv, old.shape[2:])
        p, attrs = b.padded(p, [0, 0, top, left, 0, 0, bottom, right], 0.0), {"pads": [0] * 4, "auto_pad": None}
    groups = conv.attrs.get("group", 1)
    weights, new_groups, shift = folded_weights(old, groups, p.affine)
    bias = shift.sum(axis=(1, 2))
    if conv.input(2):
        bias = bias + b.constant(conv.inputs[2])
    warnings = check_precision(conv, p, ungrouped(old, groups), ungrouped(weights, new_groups), bias, job.target)
    operands = [b.like(p.raw, weights)]
    if conv.input(2) or bias.any():
        operands.append(b.like(p.raw, bias))
    y = b.copy(conv, p.raw, *operands, group=new_groups, **attrs)
    if border == "map":
        y = b.op("Add", y, b.like(y, _border_map(b, conv, shift)))
    return Folded(y, p.affine, border, warnings)


def _border_map(b: Builder, conv: Node, shift: Floats) -> Floats:
    """Takes back from each output what the bias added for the kernel positions that lie in the padding."""
    if conv.domain:
        raise Refusal("the activation comes before anything could be added")
    lengths, sizes = b.shape(conv.inputs[0])[2:], b.shape(conv.output)[2:]
    if not is_static(lengths):
        raise Refusal("a border map needs a static size")
    pads = window_pads(b.graph, conv, shift.shape[1:])
    inside = []
    for axis in (0, 1):
        stride, dilation = (conv.attrs.get(key, [1, 1])[axis] for key in ("strides", "dilations"))
        taps = np.arange(shift.shape[1 + axis])[:, None] * dilation + np.arange(int(sizes[axis])) * stride - pads[axis]
        inside.append((taps >= 0) & (taps < int(lengths[axis])))
    padding = ~(inside[0][:, None, :, None] & inside[1][None, :, None, :])
    return -np.tensordot(shift, padding.astype(np.float64), axes=2)[None]


def fold_into_gemm(b: StemBuilder, node: Node, job: Job) -> Folded:
    """A flattened image into a Gemm or MatMul. The weights take over the layout as well."""
    flatten = b.base.made_by(node.inputs[0], "Flatten", "Reshape")
    if flatten is None:
        raise Refusal("its input is not the flattened image")
    p, dims, old = b.need(flatten.inputs[0]), b.shape(flatten.inputs[0])[1:], b.constant(node.inputs[1])
    per_image = is_static(dims) and b.shape(flatten.output)[1:] == (prod(map(int, dims)),)
    if not per_image or p.order[0] != 0 or p.axis == 0 or old.ndim != 2 or node.attrs.get("transA"):
        raise Refusal("it does not take one whole image in each row")
    if p.dtype.kind != "f":
        raise Refusal("its weights are integers")
    rows = (old if node.attrs.get("transB") else old.T) * np.float64(node.attrs.get("alpha", 1.0))
    channels_first = np.moveaxis(rows.reshape(-1, *map(int, dims)), p.axis, 1)
    weights, _, shift = folded_weights(channels_first, 1, p.affine)
    bias = shift.sum(axis=(1, 2))
    if node.input(2):
        bias = bias + node.attrs.get("beta", 1.0) * b.constant(node.inputs[2])
    warnings = check_precision(node, p, channels_first, weights, bias, job.target)
    in_raw_order = np.moveaxis(weights, 1, p.axis).transpose(np.argsort(p.order)).reshape(len(rows), -1)
    flat = b.op("Flatten", b.typed(p, p.dtype).raw, axis=1)
    gemm = replace(node, op="Gemm") if node.op == "MatMul" else node
    y = b.copy(gemm, flat, b.like(flat, in_raw_order), b.like(flat, bias), transB=1, alpha=None, beta=None)
    return Folded(y, p.affine, "", warnings)
