"""A periodic downscale is a strided depthwise Conv."""

from collections.abc import Iterator
from functools import partial

from prepfold.graph import Builder
from prepfold.resize.lowerings.common import Emit, polyphase_conv
from prepfold.resize.periodic import Filtering, filterings
from prepfold.resize.sampling import Sampling


def conv_forms(sampling: Sampling) -> Iterator[Emit]:
    for filtering in filterings(sampling):
        if all(each.filter.up == 1 for each in filtering):
            yield partial(_conv, filtering=filtering)


def _conv(b: Builder, x: str, filtering: Filtering) -> str:
    return filtering.correct(b, polyphase_conv(b, x, filtering))
