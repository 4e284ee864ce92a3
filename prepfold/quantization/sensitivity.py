"""How much the rounding and the clipping of each tensor would add to the noise in the outputs, to first order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from prepfold.graph import Array, Block, Graph
from prepfold.graph.ir import tensor_type
from prepfold.graph.runtime import Session
from prepfold.graph.threads import streamed
from prepfold.quantization.gradients import Backward
from prepfold.quantization.layers import Activation, QuantizedGraph
from prepfold.quantization.objective import Objective
from prepfold.quantization.statistics import Tensors

_FLAT = 0.04
"""A picture has flat regions, in which any channel's errors are alike."""
_SHIFT, _BINS = 20, 2048
"""A float's leading bits sort it into one of eight bins for each octave, whatever its tensor's range."""
_FIRST, _LAST = 8 * (127 - 24), 8 * (127 + 24)
LIMITS = (np.arange(_FIRST, _LAST, dtype=np.uint32) << _SHIFT).view(np.float32)
"""The magnitudes at which clipping is weighed."""


@dataclass
class Sensitivity:
    """Of one tensor. Sums are over its values, and are means over the pictures."""

    low: Array
    high: Array
    mean: Array
    power: Array
    """The mean square."""
    energy: Array
    """Of the gradient: the output's noise for an error of variance 1. These five are for each channel."""
    drift: Array
    """The same for an error of 1 that all of a channel's values share."""
    clipping: Array
    """[2, LIMITS]: the noise from clipping below, and from clipping above."""
    transfer: Array | None = None
    """[2, LIMITS]: what its activation makes of the negative and the positive limits."""
    pictures: int = 1

    def joined(self, other: "Sensitivity") -> "Sensitivity":
        """Over the pictures of both."""
        if other.low.shape != self.low.shape:
            return self
        count, means = self.pictures + other.pictures, {}
        for key in ("mean", "power", "energy", "drift", "clipping"):
            means[key] = (self.pictures * getattr(self, key) + other.pictures * getattr(other, key)) / count
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return replace(self, low=low, high=high, pictures=count, **means)

    @property
    def variance(self) -> Array:
        return np.asarray(np.maximum(self.power - self.mean**2, 0))

    def rounding(self, steps: Array) -> Array:
        """The noise for each step."""
        return np.asarray(rounding_noise(steps[:, None], self.variance, self.energy, self.drift).sum(axis=1))


def rounding_noise(step: Array, variance: Array, energy: Array, drift: Array) -> Array:
    """For each channel. Values that hardly differ by a step are all rounded the same way."""
    alike = _FLAT + 1 / (1 + 12 * variance / np.maximum(step**2, 1e-60))
    return np.asarray(step**2 / 12 * (energy + alike * drift))


def channel_axis(rank: int) -> int:
    return 1 if rank >= 4 else max(rank - 1, 0)


def survey(
    model: QuantizedGraph, objective: Objective, pictures: Sequence[Tensors], start: int = 0
) -> dict[str, Sensitivity]:
    """For the tensors that are rounded, on the pictures from `start` on. It holds only one for each thread."""
    backward = Backward(model.graph)
    transfers = {name: transfer_of(model.graph, each) for name, each in model.activations.items()}
    results = {each.result for each in model.activations.values()}
    wanted = {*model.tensors, *results}

    def observe(number: int) -> dict[str, Sensitivity]:
        values = backward.values(pictures[number])
        gradients = backward.gradients(values, objective.seeds(values, np.random.default_rng(number)), wanted)
        found = {}
        for name in model.tensors:
            # Clipping in front of an activation matters only as far as it changes what that gives.
            after = model.activations[name].result if name in transfers else name
            x, zeros = values[name], np.broadcast_to(np.float32(0), values[name].shape)
            if x.size and x.dtype == np.float32:
                effects = np.zeros(0)  # An activation's result takes its range from its source.
                if name not in results:
                    effects = _clipping(x, values[after], gradients.get(after, zeros), transfers.get(name))
                found[name] = _of_channels(x, gradients.get(name, zeros), effects)
                found[name].transfer = transfers.get(name)
        return found

    return _merged(streamed(observe, range(start, len(pictures))))


def _merged(pictures: Iterable[dict[str, Sensitivity]]) -> dict[str, Sensitivity]:
    total: dict[str, Sensitivity] = {}
    for found in pictures:
        for name, each in found.items():
            total[name] = total[name].joined(each) if name in total else each
    return total


def _of_channels(x: Array, gradient: Array, clipping: Array) -> Sensitivity:
    axis = channel_axis(x.ndim)
    shape = (-1, x.shape[axis] if x.ndim else 1, int(np.prod(x.shape[axis + 1 :])))
    x, gradient = x.reshape(shape), gradient.reshape(shape)
    low, high = x.min(axis=(0, 2)), x.max(axis=(0, 2))
    if not np.isfinite([low, high]).all():
        x = np.nan_to_num(x, posinf=0, neginf=0)
        low, high = x.min(axis=(0, 2)), x.max(axis=(0, 2))
    if low.min() == 0:  # Behind a Relu. Zero is on every grid.
        gradient = gradient * (x != 0)
    count = x.shape[0] * x.shape[2]
    return Sensitivity(
        low=low.astype(np.float64),
        high=high.astype(np.float64),
        mean=_finite(np.einsum("ncp->c", x) / count),
        power=_finite(np.einsum("ncp,ncp->c", x, x) / count),
        energy=_finite(np.einsum("ncp,ncp->c", gradient, gradient)),
        drift=_finite(np.einsum("ncp->c", gradient)) ** 2,
        clipping=_finite(clipping),
    )


def _finite(values: Array) -> Array:
    values = values.astype(np.float64)
    return values if np.isfinite(values).all() else np.asarray(np.nan_to_num(values, posinf=1e30, neginf=-1e30))


def _clipping(x: Array, result: Array, gradient: Array, transfer: Array | None) -> Array:
    bins = np.right_shift(np.ravel(x).view(np.uint32), _SHIFT, dtype=np.int64)
    sums = (np.bincount(bins, np.ravel(each), 2 * _BINS) for each in (gradient, gradient * result))
    plain, weighted = (each.reshape(2, _BINS)[::-1, _FIRST:_LAST][:, ::-1].cumsum(axis=1)[:, ::-1] for each in sums)
    clipped = np.stack([-LIMITS, LIMITS]) if transfer is None else transfer
    return np.asarray(np.square(clipped * plain - weighted))


def transfer_of(graph: Graph, activation: Activation) -> Array:
    read = {name for node in activation.nodes for name in node.reads}
    alone = replace(
        graph.with_header(lambda header: header.ClearField("graph")),
        body=Block(activation.nodes, (activation.source,), (activation.result,)),
        constants={name: value for name in read if (value := graph.value(name)) is not None},
        types={name: tensor_type(np.float32, None) for name in (activation.source, activation.result)},
    )
    limits = np.stack([-LIMITS, LIMITS])
    values = Session(alone, threads=1).run({activation.source: limits})[activation.result]
    return _finite(values.reshape(limits.shape))
