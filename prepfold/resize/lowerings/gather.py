"""Any band: fetch each output's taps side by side, weigh them, and add them up with a strided Conv."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, is_static
from prepfold.resize.lowerings.common import Emit, channels, conv, for_each_channel, weights
from prepfold.sampling.matrices import Axis, Floats, Indices, Sampling, along, consecutive_runs

Fetch = Callable[[Builder, str, int, Indices], str]

_MAX_SLICES = 1024


def forms(sampling: Sampling) -> Iterator[Emit]:
    if sole := sampling.sole_axis:
        yield partial(_emit, position=sole[0], axis=sole[1], fetch=_by_gather)


def slice_forms(sampling: Sampling) -> Iterator[Emit]:
    if sole := sampling.sole_axis:
        yield partial(_emit, position=sole[0], axis=sole[1], fetch=_by_slices)
        if not sole[1].only_picks:  # Some targets stretch a factor over the channels, but not along H or W.
            yield partial(_emit, position=sole[0], axis=sole[1], fetch=_by_slices, as_plane=True)


def _emit(b: Builder, x: str, position: int, axis: Axis, fetch: Fetch, as_plane: bool = False) -> str:
    y = fetch(b, x, position, axis.index.clip(0, axis.length - 1).ravel())
    if not axis.only_picks:
        factors = along(position, axis.weights)
        if as_plane:
            factors = _over_plane(b, y, factors)
        y = b.op("Mul", y, weights(b, x, factors))
    if axis.taps == 1:
        return y
    window = along(position, np.ones(axis.taps))[0]
    return conv(b, y, for_each_channel(b, y, window), group=channels(b, y), strides=list(window.shape[1:]))


def _over_plane(b: Builder, x: str, factors: Floats) -> Floats:
    if not is_static(plane := b.shape(x)[2:]):
        raise Refusal("the other axis is dynamic")
    return np.broadcast_to(factors, (1, 1, *map(int, plane)))


def _by_gather(b: Builder, x: str, position: int, index: Indices) -> str:
    return b.op("Gather", x, index, axis=position)


def _by_slices(b: Builder, x: str, position: int, index: Indices) -> str:
    runs = consecutive_runs(index)
    if len(runs) > _MAX_SLICES:
        raise Refusal(f"it would need {len(runs)} Slices")
    slices = {run: b.slice(x, {position: run}) for run in dict.fromkeys(runs)}
    return b.concat([slices[run] for run in runs], position)
