"""A kernel that drifts linearly along the axis, as align_corners x2 has.

    Y = ConvTranspose(X, fixed) + ConvTranspose(ramp * X, drift)

The ramp is applied at the small size, and zero padding gives the borders exactly.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product

import numpy as np

from prepfold.graph import Builder
from prepfold.resize.lowerings.common import (
    Emit,
    channel_by_channel,
    channels,
    conv,
    for_each_channel,
    onnx_pads,
    weights,
)
from prepfold.sampling.matrices import Axis, Floats, Sampling


@dataclass(frozen=True)
class _Ramped:
    terms: list[tuple[Floats, Floats]]
    """What the input is multiplied by, and the kernel that then spreads it."""
    stride: int = 1
    crop: tuple[int, int] = (0, 0)


def forms(sampling: Sampling) -> Iterator[Emit]:
    rows, columns = _fit(sampling.rows), _fit(sampling.columns)
    if rows and columns:
        yield partial(_emit, rows=rows, columns=columns, stacked=False)
        yield partial(_emit, rows=rows, columns=columns, stacked=True)


def _fit(axis: Axis) -> _Ramped | None:
    if axis.is_identity:
        return _Ramped([(np.ones(1), np.ones(1))])
    stride, leftover = divmod(axis.size, axis.length)
    if axis.dynamic or leftover or stride < 2 or axis.length < 3:
        return None
    # Two periods of kernel, centred on each input: entry [d, m] weighs input m into output stride * m + d - before.
    before, inputs = stride // 2, np.arange(axis.length)
    outputs = stride * inputs + np.arange(2 * stride)[:, None] - before
    ramp, exists = np.linspace(-1, 1, axis.length), (outputs >= 0) & (outputs < axis.size)
    index = (np.arange(axis.size)[:, None] + before) // stride - np.arange(2)
    entries = axis.at(index)[outputs.clip(0, axis.size - 1), np.arange(2 * stride)[:, None] // stride]
    drift, fixed = np.array([np.polyfit(ramp[kept], row[kept], 1) for row, kept in zip(entries, exists, strict=True)]).T
    place = np.arange(axis.size)[:, None] + before - stride * index
    fitted = (fixed[place] + ramp[index.clip(0, axis.length - 1)] * drift[place]) * np.isin(index, inputs)
    if not Axis.from_taps(axis.length, index, fitted, axis.step).equals(axis) or np.abs(drift).max() < 1e-4:
        return None
    return _Ramped([(np.ones(1), fixed), (ramp, drift)], stride, (before, stride - before))


def _emit(b: Builder, x: str, rows: _Ramped, columns: _Ramped, stacked: bool) -> str:
    """`stacked` lets one dense ConvTranspose add up the terms: less traffic, more arithmetic."""
    inputs, kernels = [], []
    for (row_gain, row_kernel), (column_gain, column_kernel) in product(rows.terms, columns.terms):
        gain = np.outer(row_gain, column_gain)[None, None]
        if gain.size > 1:
            inputs.append(b.op("Mul", x, weights(b, x, gain)))
        else:
            inputs.append(x)
        kernels.append(np.outer(row_kernel, column_kernel))
    spread = partial(
        conv, b, op="ConvTranspose", strides=[rows.stride, columns.stride], pads=onnx_pads([rows.crop, columns.crop])
    )
    count = channels(b, x)
    if stacked:
        return spread(b.concat(inputs, 1), channel_by_channel(b, x, np.array(kernels)))
    terms = (
        spread(each, for_each_channel(b, x, kernel[None]), group=count)
        for each, kernel in zip(inputs, kernels, strict=True)
    )
    return reduce(partial(b.op, "Add"), terms)
