"""Lowerings know NCHW only. This shows them every other tensor as one."""

from collections.abc import Callable, Mapping
from math import prod

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Dim
from prepfold.sampling.matrices import Axis, Sampling
from prepfold.sampling.resize_node import NEEDS_SHAPE, STAND_IN

Lower = Callable[[str, Sampling], str]


def through_nchw(b: Builder, x: str, axes: Mapping[int, Axis], lower: Lower) -> str:
    """Apply a matrix to each of some axes."""
    shape = b.shape(x)

    def planar(image: str, rows: int, columns: int) -> str:
        pair = (axes.get(position) or _untouched(shape[position]) for position in (rows, columns))
        return lower(image, Sampling(*pair))

    if not axes:
        return x
    if len(shape) == 4 and set(axes) <= {2, 3}:
        return planar(x, 2, 3)
    if len(shape) == 4 and set(axes) <= {1, 2}:
        return b.transpose(planar(b.transpose(x, (0, 3, 1, 2)), 1, 2), (0, 2, 3, 1))
    if len(shape) == 3 and set(axes) == {2}:
        line = lower(b.op("Unsqueeze", x, axes=[2]), Sampling(Axis.identity(1), axes[2]))
        return b.op("Squeeze", line, axes=[2])
    for position, axis in axes.items():
        x = _one_axis(b, x, position, axis, lower)
    return x


def _one_axis(b: Builder, x: str, position: int, axis: Axis, lower: Lower) -> str:
    """Everything before the axis becomes channels, and everything after it the width."""
    shape = b.shape(x)
    dims = [dim for dim in shape[1:] if isinstance(dim, int)]
    if len(dims) < len(shape) - 1 or axis.dynamic:
        raise Refusal(f"resizing axis {position} of a rank-{len(shape)} tensor needs its shape; {NEEDS_SHAPE}")
    dims.insert(0, -1)
    width = prod(dims[position + 1 :])
    image = b.reshape(x, [-1, prod(dims[1:position]), axis.length, width])
    dims[position] = axis.size
    return b.reshape(lower(image, Sampling(axis, Axis.identity(width))), dims)


def _untouched(length: Dim) -> Axis:
    return Axis.identity(length) if isinstance(length, int) else Axis.identity(STAND_IN, dynamic=True)


def fill_outside(b: Builder, y: str, axes: Mapping[int, Axis], value: float) -> str:
    """Give `value` to the outputs that a crop takes from outside the input; their rows are all zero."""
    inside = np.ones([1] * len(b.shape(y)), bool)
    for position, axis in axes.items():
        inside = inside & np.expand_dims(axis.weights.any(axis=1), [i for i in range(inside.ndim) if i != position])
    if value == 0 or inside.all():
        return y
    return b.op("Add", y, b.like(y, np.where(inside, 0, value)))
