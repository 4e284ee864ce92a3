"""Any matrix at all can be multiplied by as it is."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import permutations, product

from prepfold.graph import Builder
from prepfold.resize.lowerings.common import Emit, check_size, conv, weights
from prepfold.sampling.matrices import Axis, Sampling


def matmul_forms(sampling: Sampling) -> Iterator[Emit]:
    if sole := sampling.sole_axis:
        # Some targets want operands of equal rank, others a plain matrix.
        yield from (partial(_matmul, position=sole[0], axis=sole[1], rank=rank) for rank in (2, 4))


def _matmul(b: Builder, x: str, position: int, axis: Axis, rank: int) -> str:
    check_size(axis.size * axis.length)
    matrix = weights(b, x, axis.dense())[(None,) * (rank - 2)]
    if position == 2:
        return b.op("MatMul", matrix, x)
    return b.op("MatMul", x, matrix.swapaxes(-1, -2))


def conv_forms(sampling: Sampling) -> Iterator[Emit]:
    """Each resized axis in turn is made the channels of a 1x1 Conv."""
    if sampling.is_static:
        for turns in permutations(sampling.resized.items()):
            # Targets differ in which Transposes they run, so the other two axes go either way round.
            for flips in product((False, True), repeat=len(turns)):
                yield partial(_convs, turns=turns, flips=flips)


def _convs(b: Builder, x: str, turns: Sequence[tuple[int, Axis]], flips: Sequence[bool]) -> str:
    held = [0, 1, 2, 3]
    for (position, axis), flip in zip(turns, flips, strict=True):
        check_size(axis.size * axis.length)
        others = [each for each in held[1:] if each != position]
        wanted = [0, position, *(others[::-1] if flip else others)]
        x, held = b.transpose(x, [held.index(each) for each in wanted]), wanted
        x = conv(b, x, weights(b, x, axis.dense()[..., None, None]))
    return b.transpose(x, [held.index(each) for each in range(4)])
