"""A fold is exact in float32. This looks at what it does to the narrower types that NPUs compute in."""

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Node
from prepfold.passes.folding.pending import Pending
from prepfold.preprocess.affine import Floats
from prepfold.targets.files import Chip

_FLOAT16_MAX = 65504.0
_FLOAT16_LOSS = 1e-3
"""Rounding alone loses about a fifth of this; more means that weights have become subnormal."""
_NOISE_GROWTH = 2.0


def check_precision(layer: Node, p: Pending, old: Floats, new: Floats, bias: Floats, chip: Chip) -> tuple[str, ...]:
    """Warnings about dense weights `[outputs, channels, kH, kW]`. What is to run in fp16 is refused instead."""
    found = []
    cure = "use --preprocess insert, or leave normalization to the vendor's settings"
    if (peak := max(np.abs(new).max(), np.abs(bias).max())) > _FLOAT16_MAX:
        found.append(f"a folded weight or bias of {peak:.3g} overflows fp16")
    elif (loss := _float16_loss(new)) > max(_FLOAT16_LOSS, 2 * _float16_loss(old)):
        found.append(f"the folded weights underflow fp16, which changes them by {loss:.1%}")
    if found and (p.dtype == np.float16 or chip.precision == "fp16"):
        raise Refusal(found[0])
    # Each channel's weights now carry its scale, so one channel can crowd the others out of 8 bits.
    before, after = _worst_channel_noise(old), _worst_channel_noise(new)
    if after > _NOISE_GROWTH * before > 0:
        found.append(f"as 8-bit weights, one channel's lose {20 * np.log10(after / before):.0f} dB of precision")
    return tuple(f"{layer.op} {layer.label!r}: {problem}; {cure}" for problem in found)


def _float16_loss(weights: Floats) -> float:
    rounded = weights.clip(-_FLOAT16_MAX, _FLOAT16_MAX).astype(np.float16)
    return float(np.linalg.norm(rounded - weights) / (np.linalg.norm(weights) or 1))


def _worst_channel_noise(weights: Floats) -> float:
    """Each output channel's quantization step, against the weights of the input channel that has the smallest."""
    steps = np.abs(weights).max(axis=(1, 2, 3))[:, None] * weights.any(axis=(2, 3))
    sizes = np.sqrt(np.square(weights).mean(axis=(2, 3)).sum(axis=0))
    return float((np.linalg.norm(steps, axis=0) / np.where(sizes > 0, sizes, 1)).max())
