"""What the lowerings share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Builder
from prepfold.resize.periodic import Filtering, Periodic
from prepfold.sampling.matrices import Floats, Sampling

Emit = Callable[[Builder, str], str]
"""Adds nodes that read a tensor, and names their result. It may refuse."""
Lowering = Callable[[Sampling], Iterator[Emit]]

MAX_WEIGHTS = 2**24
"""No form adds a larger constant to the model."""


def channels(b: Builder, x: str) -> int:
    count = b.shape(x)[1]
    if not isinstance(count, int):
        raise Refusal("the number of channels is dynamic")
    return count


def require_float(b: Builder, x: str) -> None:
    if not b.graph.is_float(x):
        raise Refusal(f"arithmetic on {b.dtype(x)} would round differently")


def weights(b: Builder, x: str, values: Floats) -> Array:
    """Constants to compute with on `x`."""
    require_float(b, x)
    return b.like(x, values)


def for_each_channel(b: Builder, x: str, kernels: Floats) -> Array:
    """Depthwise weights that apply the same kernels `[M, kH, kW]` to every channel."""
    check_size(channels(b, x) * kernels.size)
    return np.tile(weights(b, x, kernels), (channels(b, x), 1, 1))[:, None]


def channel_by_channel(b: Builder, x: str, kernels: Floats) -> Array:
    """Dense ConvTranspose weights that apply kernel `m` to the m-th block of inputs, and mix no channels."""
    check_size(channels(b, x) ** 2 * kernels.size)
    diagonal = np.eye(channels(b, x), dtype=b.dtype(x))[..., None, None]
    return np.concatenate([diagonal * kernel for kernel in weights(b, x, kernels)])


def check_size(count: int) -> None:
    if count > MAX_WEIGHTS:
        raise Refusal(f"it would need {count:,} weights")


def conv(b: Builder, x: str, kernel: Array, op: str = "Conv", bias: Array | None = None, **attrs: Any) -> str:
    """With every attribute spelt out, since some converters know no defaults."""
    defaults = {"dilations": [1, 1], "group": 1, "pads": [0] * 4, "strides": [1, 1]}
    operands = [kernel] if bias is None else [kernel, bias]
    return b.op(op, x, *operands, kernel_shape=list(kernel.shape[2:]), **{**defaults, **attrs})


def onnx_pads(pairs: Sequence[tuple[int, int]]) -> list[int]:
    return [int(pair[side]) for side in (0, 1) for pair in pairs]


def polyphase_conv(b: Builder, x: str, filtering: Filtering) -> str:
    """A depthwise Conv that gives, for each channel, one channel for every phase of the two filters."""
    (rows, row_pads), (columns, column_pads) = map(_as_window, filtering)
    check_size(channels(b, x) * rows.size * columns.size)
    kernels = np.einsum("ai,bj->abij", rows, columns).reshape(-1, rows.shape[1], columns.shape[1])
    strides = [each.filter.down for each in filtering]
    pads = onnx_pads([row_pads, column_pads])
    x = filtering.extend(b, x)
    return conv(b, x, for_each_channel(b, x, kernels), group=channels(b, x), strides=strides, pads=pads)


def _as_window(periodic: Periodic) -> tuple[Floats, tuple[int, int]]:
    """The phases and pads of a Conv with just enough outputs. Zero taps stand in for negative pads."""
    moved = periodic.shifted
    periods = -(-periodic.axis.size // moved.up)
    overhang = moved.down * (periods - 1) + moved.offset + moved.taps - periodic.length
    ignorable = 0 if periodic.axis.dynamic else moved.down - 1
    zeros = (max(moved.offset, 0), max(-overhang - ignorable, 0))
    return np.pad(moved.phases, ((0, 0), zeros)), (max(-moved.offset, 0), max(overhang, 0))
