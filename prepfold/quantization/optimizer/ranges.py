"""Each tensor's range: where a finer grid gains the outputs as much as the clipped values lose them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from prepfold.graph import Array
from prepfold.quantization.grids import STEPS
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.sensitivity import LIMITS, Sensitivity

_OCTAVES = 7
"""So far below its extreme a range may end."""
_MARGIN = 1.1
"""Other pictures reach further."""
_NEGLIGIBLE = 4.0
"""Logits this much lower get next to nothing. The gradient cannot show what lifting them would do."""
_OUTPUT_MARGIN = 1.25


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    noise: float
    """That its rounding and clipping are expected to add to the outputs."""


def best_ranges(
    model: QuantizedGraph, surveyed: Mapping[str, Sensitivity], caution: float = 1, margin: float = _MARGIN
) -> dict[str, Range]:
    """`caution` multiplies the harm of clipping."""
    found: dict[str, Range] = {}
    for name, own in surveyed.items():
        if name in found:
            continue
        result = model.activations[name].result if name in model.activations else ""
        follower = surveyed.get(result)
        is_output = not model.ending.isdisjoint((name, result))
        below, above = (_side(own, side, _OUTPUT_MARGIN if is_output else margin, is_output) for side in (0, 1))
        if name in model.graph.inputs:  # Pixels have no more than their 256 levels, and no others beyond them.
            below, above = (_side(own, side, 1, True) for side in (0, 1))
        if (reader := model.graph.sole_consumer(name)) and reader.kind == "Softmax":
            below = replace(below, limits=np.minimum(below.limits + _NEGLIGIBLE, below.limits[0]))
        lows, highs = -below.limits[:, None], above.limits[None]
        noise = caution * (below.harm[:, None] + above.harm[None]) + _rounding(model, own, lows, highs)
        if follower:
            ends = (
                np.minimum(below.least[:, None], above.least[None]),
                np.maximum(below.most[:, None], above.most[None]),
            )
            further = _rounding(model, follower, *ends)
            row, column = np.unravel_index(np.argmin(noise + further), noise.shape)
            found[result] = Range(*(float(each[row, column]) for each in (*ends, further)))
        else:
            row, column = np.unravel_index(np.argmin(noise), noise.shape)
        found[name] = Range(float(lows[row, 0]), float(highs[0, column]), float(noise[row, column]))
    return found


@dataclass(frozen=True)
class _Side:
    """The ends that one side of zero may have, the widest first."""

    limits: Array
    harm: Array
    least: Array
    most: Array
    """The extremes of the tensor's activation, from zero to each end."""


def _side(own: Sensitivity, side: int, margin: float, stays_whole: bool) -> _Side:
    extreme = max(own.high.max() if side else -own.low.min(), 0)
    last = min(int(LIMITS.searchsorted(extreme)), len(LIMITS) - 1)
    places = np.arange(last, last - 1 if stays_whole else max(last - 8 * _OCTAVES, -1), -1)
    limits = np.minimum(LIMITS[places], extreme) * margin
    harm = np.maximum.accumulate(own.clipping[side, places])  # Clipping more is never less harm, but for chance.
    if own.transfer is None:
        return _Side(limits, harm, limits, limits)
    reached = np.stack([np.minimum.accumulate(own.transfer[side]), np.maximum.accumulate(own.transfer[side])])
    least, most = (np.interp(limits, LIMITS, each) for each in reached)
    return _Side(limits, harm, np.minimum(least, 0), np.maximum(most, 0))


def _rounding(model: QuantizedGraph, own: Sensitivity, lows: Array, highs: Array) -> Array:
    is_centred = np.where(lows < 0, model.scheme.is_centred(-1), model.scheme.is_centred(0))
    steps = np.where(is_centred, np.maximum(-lows, highs) / 127, (highs - lows) / STEPS)
    # Each channel's noise is dear to work out for every pair of ends, and is smooth in the step.
    some = np.geomspace(max(steps.min(), 1e-6 * steps.max(), 1e-30), max(steps.max(), 1e-29), 24)
    return np.asarray(steps**2 * np.interp(steps, some, own.rounding(some) / some**2))
