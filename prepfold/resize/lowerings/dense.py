"""Any matrix at all can be multiplied by as it is."""

from collections.abc import Iterator
from functools import partial

from prepfold.graph import Builder
from prepfold.resize.lowerings.common import Emit, check_size, weights
from prepfold.resize.sampling import Axis, Sampling


def matmul_forms(sampling: Sampling) -> Iterator[Emit]:
    if sole := sampling.sole_axis:
        # Some targets want operands of equal rank, others a plain matrix.
        yield from (partial(_matmul, position=sole[0], axis=sole[1], rank=rank) for rank in (2, 4))


def _matmul(b: Builder, x: str, position: int, axis: Axis, rank: int) -> str:
    check_size(axis.size * axis.length)
    matrix = weights(b, x, axis.dense())[(None,) * (rank - 2)]
    return b.op("MatMul", matrix, x) if position == 2 else b.op("MatMul", x, matrix.swapaxes(-1, -2))
