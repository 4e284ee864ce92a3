"""With the same period on both axes, a Conv computes the phases and DepthToSpace interleaves them."""

from collections.abc import Iterator
from functools import partial

from prepfold.errors import Refusal
from prepfold.graph import Builder
from prepfold.resize.lowerings.common import Emit, polyphase_conv
from prepfold.resize.periodic import Filtering, filterings
from prepfold.sampling.matrices import Sampling


def forms(sampling: Sampling) -> Iterator[Emit]:
    for filtering in filterings(sampling):
        if filtering.rows.filter.up == filtering.columns.filter.up > 1:
            yield partial(_emit, filtering=filtering)


def _emit(b: Builder, x: str, filtering: Filtering) -> str:
    if b.graph.opset < 11:
        raise Refusal("DepthToSpace has no CRD mode before opset 11")
    period = filtering.rows.filter.up
    y = b.op("DepthToSpace", polyphase_conv(b, x, filtering), blocksize=period, mode="CRD")
    partial_periods = {i: range(each.axis.size) for i, each in enumerate(filtering, 2) if each.axis.size % period}
    return filtering.correct(b, b.slice(y, partial_periods))
