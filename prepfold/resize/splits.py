"""A sampling as the product of two simpler ones."""

from collections.abc import Iterator

from prepfold.resize.sampling import Axis, Sampling


def splits(sampling: Sampling) -> Iterator[tuple[Sampling, Sampling]]:
    rows, columns = sampling.rows, sampling.columns
    if len(sampling.resized) == 2:
        yield Sampling(rows, _before(columns)), Sampling(_after(rows), columns)
        yield Sampling(_before(rows), columns), Sampling(rows, _after(columns))


def _before(axis: Axis) -> Axis:
    return Axis.identity(axis.length, axis.dynamic)


def _after(axis: Axis) -> Axis:
    return Axis.identity(axis.size, axis.dynamic)
