"""Models that are already quantized: merging the source with the first quantizer and the weights after it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Node
from prepfold.passes.folding.layers import Folded, folded_weights
from prepfold.passes.folding.pending import Pending, StemBuilder, uniform
from prepfold.passes.job import Job
from prepfold.preprocess.affine import Affine, Floats

_NEAR_TIE = 1e-4
"""So close to a half, float32's own rounding decides the level."""
_CHANGES_ROUNDING = "merging with it would change a rounding; --allow-approximate permits that"


@dataclass(frozen=True)
class Quantized:
    """`(codes - zero) * scale`. Scale and zero point are scalars, or have one value for each output channel."""

    codes: Array
    scale: Array
    zero: Array

    def values(self) -> Floats:
        shape = (-1,) + (1,) * (self.codes.ndim - 1)
        return np.asarray((self.codes.astype(np.float64) - self.zero.reshape(shape)) * self.scale.reshape(shape))


@dataclass(frozen=True)
class Merged:
    """The output of the model's first quantizer, as `affine((codes - zero) * scale)`."""

    codes: Pending
    scale: float
    zero: int
    exact: bool

    def operands(self, b: StemBuilder) -> tuple[str, Array, Array]:
        return self.codes.raw, np.array(self.scale, self.codes.dtype), b.like(self.codes.raw, self.zero)


def _levels(b: StemBuilder, p: Pending) -> Array:
    return np.arange(256) - (128 if b.dtype(p.raw) == np.int8 else 0)


def _unrounded(b: StemBuilder, p: Pending, scale: float) -> Floats:
    """What the quantizer is about to round, for each channel of a gray ramp."""
    return np.asarray((np.outer(p.affine.matrix.sum(axis=1), _levels(b, p)) + p.affine.offset[:, None]) / scale)


def rounds_at_ties(b: StemBuilder, p: Pending, quantizer: Node) -> bool:
    scale = b.graph.value(quantizer.inputs[1])
    return scale is not None and bool((np.abs(_unrounded(b, p, scale.flat[0]) % 1 - 0.5) < _NEAR_TIE).any())


def _scale_and_zero(b: StemBuilder, names: tuple[str, ...], dtype: np.dtype[Any]) -> tuple[Array, Array]:
    scale = b.constant(names[0])
    if len(names) > 1 and names[1]:
        return scale, b.constant(names[1])
    return scale, np.zeros(scale.shape, dtype)


def _merge(b: StemBuilder, codes: str, reading: tuple[str, ...], job: Job) -> Merged:
    """`codes` come from a QuantizeLinear of the image; `reading` names the scale and zero point they are read with."""
    quantizer, dtype = b.base.made_by(codes, "QuantizeLinear"), b.dtype(codes)
    if quantizer is None or dtype not in (np.uint8, np.int8):
        raise Refusal("its input is not the image in 8 bits")
    p = b.need(quantizer.inputs[0])
    given = (*_scale_and_zero(b, quantizer.inputs[1:], dtype), *_scale_and_zero(b, reading, dtype))
    if any(each.size != 1 for each in given) or given[0] != given[2] or given[1] != given[3]:
        raise Refusal("the image is not quantized with one scale and zero point")
    scale, zero = float(given[0].flat[0]), int(given[1].flat[0])
    if p.affine.sources() is not None and not rounds_at_ties(b, p, quantizer):
        selection = Affine((p.affine.matrix != 0).astype(np.float64), np.zeros(p.affine.outputs))
        table = (np.rint(_unrounded(b, p, scale)) + zero).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        shift, levels = uniform((table - _levels(b, p)).ravel()), _levels(b, p)
        if b.dtype(p.raw).itemsize == 1 and shift is not None and zero - shift in levels:
            return Merged(b.ordered(p).mapped(selection), scale, int(zero - shift), exact=True)
        gain = uniform(p.affine.matrix.sum(axis=1))
        if gain is not None and gain > 0 and not p.affine.offset.any():
            rescaled = _quantized(b, p.mapped(selection.scaled(gain)), scale / gain, np.array(zero, dtype))
            return Merged(rescaled, scale / gain, zero, exact=True)
    if not job.request.allow_approximate:
        raise Refusal(_CHANGES_ROUNDING)
    # The pixels themselves become the codes, around the zero point that is closest to the mean.
    levels, mean = _levels(b, p), np.linalg.lstsq(p.affine.matrix, -p.affine.offset, rcond=None)[0]
    zero = int(np.rint(mean[np.abs(p.affine.matrix).any(axis=0)].mean()).clip(levels[0], levels[-1]))
    if b.dtype(p.raw).itemsize == 1:
        pixels = b.ordered(p)
    else:
        pixels = _quantized(b, p, 1.0, np.array(0, np.uint8))
    return Merged(pixels.mapped(Affine.scaling(p.affine.inputs, 1, zero).then(p.affine)), 1.0, zero, exact=False)


def _quantized(b: StemBuilder, p: Pending, scale: float, zero: Array) -> Pending:
    p = b.laid_out(p)
    return replace(p, raw=b.op("QuantizeLinear", p.raw, b.like(p.raw, scale), zero))


def _refolded(weights: Quantized, groups: int, merged: Merged) -> tuple[Quantized, int, Floats]:
    """New weights, their groups, and what must be added to the bias."""
    affine = merged.codes.affine
    values, groups, shift = folded_weights(weights.values(), groups, affine)
    limits, shape = np.iinfo(weights.codes.dtype), (-1, 1, 1, 1)
    scale, zero = weights.scale * np.abs(affine.matrix).max(), weights.zero
    if not merged.exact:
        peaks = np.abs(values).max(axis=(1, 2, 3) if weights.scale.size > 1 else None)
        # Keep to the old codes' range: a model may use 7 bits on purpose.
        reach = np.clip(np.abs(weights.codes.astype(int) - weights.zero.reshape(shape)).max(), 1, 127)
        scale = np.where(peaks > 0, peaks / reach, 1.0).reshape(weights.scale.shape)
        zero = np.full_like(zero, limits.min + 128)
    codes = np.rint(values / scale.reshape(shape)) + zero.reshape(shape)
    if not limits.min <= codes.min() <= codes.max() <= limits.max:
        raise Refusal("the summed weights no longer fit their 8 bits")
    new = Quantized(codes.astype(weights.codes.dtype), scale.astype(weights.scale.dtype), zero)
    return new, groups, shift.sum(axis=(1, 2))


def _bias_codes(bias: Floats, scale: Floats) -> Array:
    codes = np.rint(bias / scale)
    if not np.abs(codes).max() < 2**31:
        raise Refusal("the folded bias does not fit its 32 bits")
    return np.asarray(codes, np.int32)


def fold_into_qlinear_conv(b: StemBuilder, conv: Node, job: Job) -> Folded:
    merged = _merge(b, conv.inputs[0], conv.inputs[1:3], job)
    old = Quantized(*map(b.constant, conv.inputs[3:6]))
    dtype = b.dtype(conv.inputs[0])
    if b.dtype(merged.codes.raw) != dtype:
        raise Refusal(f"it takes {dtype}; with --source-dtype {dtype} the pixels could go straight in")
    new, groups, shift = _refolded(old, conv.attrs.get("group", 1), merged)
    operands: list[str | Array] = [*merged.operands(b), new.codes, new.scale, new.zero, *conv.inputs[6:8]]
    if not merged.exact:
        if conv.input(8):
            shift = shift + b.constant(conv.inputs[8]) * b.constant(conv.inputs[1]) * old.scale
        operands.append(_bias_codes(shift, merged.scale * new.scale))
    return Folded(b.copy(conv, *operands, group=groups), merged.codes.affine, exact=merged.exact)


def fold_into_qdq_conv(b: StemBuilder, conv: Node, job: Job) -> Folded:
    """QuantizeLinear, DequantizeLinear, then a Conv whose weights and bias are dequantized too."""
    dequantizer = b.base.producers[conv.inputs[0]]
    merged = _merge(b, dequantizer.inputs[0], dequantizer.inputs[1:], job)
    new, groups, shift = _refolded(_dequantized(b, conv.inputs[1]), conv.attrs.get("group", 1), merged)

    def dequantize(each: Quantized) -> str:
        return b.op("DequantizeLinear", each.codes, each.scale, each.zero, axis=0 if each.scale.size > 1 else None)

    image = b.once((dequantizer, "merged"), lambda: b.op("DequantizeLinear", *merged.operands(b)))
    operands = [image, dequantize(new)]
    if not merged.exact:
        if (bias := b.graph.value(conv.input(2))) is not None:
            shift = shift + bias
        elif conv.input(2):
            shift = shift + _dequantized(b, conv.inputs[2]).values()
        scale = (merged.scale * new.scale).astype(new.scale.dtype)
        codes = _bias_codes(shift, scale)
        operands.append(dequantize(Quantized(codes, scale, np.zeros(scale.shape, np.int32))))
    return Folded(b.copy(conv, *operands, group=groups), merged.codes.affine, exact=merged.exact)


def _dequantized(b: StemBuilder, name: str) -> Quantized:
    node = b.base.made_by(name, "DequantizeLinear")
    if node is None:
        raise Refusal("its input is quantized but its weights are not")
    dtype = b.dtype(node.inputs[0])
    scale, zero = _scale_and_zero(b, node.inputs[1:], dtype)
    if scale.ndim > 1 or (scale.size > 1 and node.attrs.get("axis", 1) % len(b.shape(name))):
        raise Refusal("its weights are not quantized by output channel")
    quantizer = b.base.made_by(node.inputs[0], "QuantizeLinear")
    if quantizer is None:
        return Quantized(b.constant(node.inputs[0]), scale, zero)
    # Quantization-aware training exports float weights behind a pair of nodes.
    floats = b.constant(quantizer.inputs[0])
    own_scale, own_zero = _scale_and_zero(b, quantizer.inputs[1:], dtype)
    shape = (-1,) + (1,) * (floats.ndim - 1)
    codes = np.rint(floats / own_scale.reshape(shape)) + own_zero.reshape(shape)
    return Quantized(codes.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype), scale, zero)
