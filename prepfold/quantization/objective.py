"""What noise is measured on: the model's last tensors that it changes by degrees, weighed by what they mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prepfold.graph import Array, Graph
from prepfold.graph.ops import SELECTIONS
from prepfold.graph.runtime import Session
from prepfold.quantization.gradients import Backward
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.sharing import unequal_parts
from prepfold.quantization.statistics import Tensors

_HOPELESS = 100.0

Emphasis = Callable[[Tensors], Tensors]
"""From the float outputs on a picture to a factor on the errors of some of them."""


@dataclass(frozen=True)
class Objective:
    """It holds for every version of a body that keeps the names of these tensors."""

    ends: Sequence[str]
    """Of the body."""
    tail: Graph | None
    """What leads from them to the outputs that are compared."""
    emphasis: Emphasis | None = None

    @staticmethod
    def of(model: QuantizedGraph, tail: Graph | None, emphasis: Emphasis | None = None) -> "Objective":
        """Behind a selection, a little noise changes nothing or everything. So it ends in front of one."""
        body = model.graph
        if tail and {*body.outputs, *body.inputs}.issuperset(tail.inputs) and _is_smooth(tail):
            return Objective(body.outputs, tail, emphasis)
        names, erratic = dict.fromkeys(body.outputs), set[str]()
        for layer in model.layers:
            if not erratic.isdisjoint(layer.inputs):
                erratic.update(layer.outputs)
            elif any(node.kind in SELECTIONS for step in layer.steps for node in step.nodes):
                erratic.update(layer.outputs)
                names |= dict.fromkeys(layer.inputs)
        ends = tuple(name for name in names if name not in erratic and body.is_float(name))
        if not tail and ends == body.outputs:
            return Objective(ends, None, emphasis)
        return Objective(ends, None)

    def outputs(self, values: Tensors) -> dict[str, Array]:
        """`values` has the ends and the model's inputs."""
        return self._session.run(values) if self.tail else {name: values[name] for name in self.ends}

    def weights(self, outputs: Tensors) -> dict[str, Array]:
        return error_weights(outputs, self.emphasis)

    def seeds(self, values: Tensors, rng: np.random.Generator) -> dict[str, Array]:
        """Gradients at the ends. The square of their product with an error is its weighted noise, on average."""
        outputs = self.outputs(values)
        signs = {name: rng.choice((-1, 1), each.shape) for name, each in outputs.items()}
        seeds = {name: np.asarray(signs[name] * each, np.float32) for name, each in self.weights(outputs).items()}
        if not self.tail:
            return seeds
        inner = self._backward.values({name: values[name] for name in self.tail.inputs})
        return self._backward.gradients(inner, seeds, self.ends)

    @cached_property
    def _session(self) -> Session:
        assert self.tail
        return Session(self.tail, threads=1)

    @cached_property
    def _backward(self) -> Backward:
        assert self.tail
        return Backward(self.tail)


def weighted_noise(exact: Tensors, rounded: Tensors, weights: Tensors) -> float:
    """Of one picture. At 0.01 a task's metric hardly changes, and at 1 it is ruined."""
    total = 0.0
    for name, weight in weights.items():
        if exact[name].shape != rounded[name].shape:
            return _HOPELESS
        with np.errstate(all="ignore"):
            errors = np.where(np.isfinite(exact[name]) & (weight > 0), (rounded[name] - exact[name]) * weight, 0)
            total += np.square(errors, dtype=np.float64).sum()
    return float(total) if total < _HOPELESS else _HOPELESS


def typical(noises: Sequence[float]) -> float:
    """Over pictures, so that no single one decides."""
    return float(np.mean(np.sqrt(noises)) ** 2)


def error_weights(outputs: Tensors, emphasis: Emphasis | None) -> dict[str, Array]:
    """For the outputs of floats."""
    given = emphasis(outputs) if emphasis else {}
    floats = {name: each for name, each in outputs.items() if isinstance(each, np.ndarray) and each.dtype.kind == "f"}
    return {name: given[name] if name in given else _by_spread(values) for name, values in floats.items()}


def _is_smooth(tail: Graph) -> bool:
    return all(map(tail.is_float, tail.outputs)) and not any(node.kind in SELECTIONS for node in tail.nodes)


def _by_spread(values: Array) -> Array:
    """So that the weighted noise is that over the signal, for large and for small channels alike."""

    def factor(part: Array) -> float:
        part = part[np.isfinite(part)].astype(np.float64)
        energy = part.size * (part.var() + 1e-3 * np.square(part).mean()) if part.size else 0
        return float(energy**-0.5) if energy else 0.0

    if values.size and values.min() >= 0 and values.max() <= 1:  # Probabilities: a small one's error counts more.
        return np.asarray((4 * max(values.sum(dtype=np.float64), 1) * (values * (1 - values) + 2e-3)) ** -0.5)
    if not (unequal := unequal_parts(values)):
        return np.asarray(factor(values))
    axis, large = unequal
    factors = np.where(large, factor(values.compress(large, axis)), factor(values.compress(~large, axis)))
    return factors.reshape(-1, *[1] * (values.ndim - axis - 1))
