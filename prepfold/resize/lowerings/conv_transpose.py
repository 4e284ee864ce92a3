"""A periodic upscale is a depthwise ConvTranspose."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from prepfold.graph import Builder
from prepfold.graph.build import END
from prepfold.resize.lowerings.common import (
    Emit,
    channel_by_channel,
    channels,
    check_size,
    conv,
    for_each_channel,
    onnx_pads,
)
from prepfold.resize.periodic import Filtering, Periodic, filterings
from prepfold.sampling.matrices import Floats, Sampling


def forms(sampling: Sampling) -> Iterator[Emit]:
    for filtering in filterings(sampling):
        if all(each.filter.down == 1 for each in filtering) and any(each.filter.up > 1 for each in filtering):
            # Targets limit a ConvTranspose's pads, or want them equal, or are not known to take groups.
            crops = any(any(_kernel(each)[1]) for each in filtering)
            for crop_by_slice, dense in product((False, True), repeat=2):
                if crops or not crop_by_slice:
                    yield partial(_emit, filtering=filtering, crop_by_slice=crop_by_slice, dense=dense)


def _emit(b: Builder, x: str, filtering: Filtering, crop_by_slice: bool, dense: bool) -> str:
    (rows, row_crop), (columns, column_crop) = map(_kernel, filtering)
    check_size(len(rows) * len(columns))
    taps = np.outer(rows, columns)[None]
    if dense:
        kernel, group = channel_by_channel(b, x, taps), 1
    else:
        kernel, group = for_each_channel(b, x, taps), channels(b, x)
    strides = [each.filter.up for each in filtering]
    pads = [0] * 4 if crop_by_slice else onnx_pads([row_crop, column_crop])
    y = conv(b, filtering.extend(b, x), kernel, "ConvTranspose", group=group, strides=strides, pads=pads)
    if crop_by_slice:
        crops = {2: row_crop, 3: column_crop}
        y = b.slice(y, {axis: range(crop[0], -crop[1] or END) for axis, crop in crops.items() if any(crop)})
    return filtering.correct(b, y)


def _kernel(periodic: Periodic) -> tuple[Floats, tuple[int, int]]:
    """The kernel, and how many outputs to drop at each end. Zero taps stand in for negative amounts."""
    kernel, before = periodic.shifted.transposed()
    after = periodic.filter.up * (periodic.length - 1) + len(kernel) - before - periodic.axis.size
    return np.pad(kernel, (max(-before, 0), max(-after, 0))), (max(before, 0), max(after, 0))
