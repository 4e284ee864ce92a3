"""Any band, as a sum over its diagonals: shift, stretch by a nearest Resize, weigh.

For targets that run a nearest Resize but no Gather.
"""

from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from prepfold.graph import Builder
from prepfold.resize.lowerings.common import Emit, channels, conv, for_each_channel, onnx_pads, weights
from prepfold.resize.lowerings.rename import REPEAT, resize
from prepfold.sampling.matrices import Axis, Sampling, along

_MAX_DIAGONALS = 16


def forms(sampling: Sampling) -> Iterator[Emit]:
    if sole := sampling.sole_axis:
        position, axis = sole
        nearest = REPEAT.axis(axis.length, axis.size)
        shifts = np.unique((axis.index - nearest.index)[axis.weights != 0]).tolist()
        stretch = Sampling(*(nearest if each is axis else each for each in sampling.axes.values()))
        if 0 < len(shifts) <= _MAX_DIAGONALS and not axis.equals(nearest):
            for by_sizes in (False, True):
                yield partial(_emit, position=position, axis=axis, stretch=stretch, shifts=shifts, by_sizes=by_sizes)


def _emit(b: Builder, x: str, position: int, axis: Axis, stretch: Sampling, shifts: list[int], by_sizes: bool) -> str:
    def diagonal(shift: int) -> str:
        y = _shifted(b, x, position, shift)
        if stretch.resized:
            y = resize(b, y, REPEAT, stretch, by_sizes)
        return b.op("Mul", y, weights(b, x, along(position, axis.at(stretch.axes[position].index + shift))))

    return reduce(partial(b.op, "Add"), map(diagonal, shifts))


def _shifted(b: Builder, x: str, position: int, shift: int) -> str:
    """`y[i] = x[i + shift]`, with zeros beyond the edges."""
    if not shift:
        return x
    kernel = along(position, np.arange(-abs(shift), abs(shift) + 1) == shift)[0]
    pads = onnx_pads([(abs(shift), abs(shift)) if axis == position else (0, 0) for axis in (2, 3)])
    return conv(b, x, for_each_channel(b, x, kernel), group=channels(b, x), pads=pads)
