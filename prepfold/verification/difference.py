"""How two values of one tensor differ."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from prepfold.graph import Array

_SAMPLED = 2**16


@dataclass(frozen=True)
class Difference:
    expected: Array
    actual: Array

    @staticmethod
    def of(expected: Any, actual: Any) -> "Difference":
        expected, actual = _as_array(expected), _as_array(actual)
        if expected.dtype.kind in "fiub":
            precision = np.promote_types(expected.dtype, np.float32)
            expected, actual = expected.astype(precision, copy=False), actual.astype(precision, copy=False)
        return Difference(expected, actual)

    @cached_property
    def peak_and_largest(self) -> tuple[float, float]:
        """The largest magnitude that is expected, and the largest difference."""
        expected, actual = np.atleast_1d(self.expected, self.actual)
        if np.isinf(peak := _largest(expected)):  # A mask of -inf is fair, if both models have it in the same places.
            masked = np.isinf(expected) & (expected == actual)
            expected, actual = np.where(masked, 0, expected), np.where(masked, 0, actual)
            peak = _largest(expected)
        with np.errstate(invalid="ignore", over="ignore"):
            return peak, 0.0 if np.array_equal(expected, actual) else _largest(expected - actual)

    @cached_property
    def fingerprint(self) -> tuple[float, int]:
        """Where it changes, so has the expected value."""
        sample = self.expected.ravel()[:: self.expected.size // _SAMPLED | 1]
        return self.peak_and_largest[0], zlib.crc32((sample + 0.0).data)  # Adding 0 turns -0 into 0.

    @cached_property
    def cosine(self) -> float:
        norm = np.sqrt(_dot(self.expected, self.expected) * _dot(self.actual, self.actual))
        return _dot(self.expected, self.actual) / float(norm) if 0 < norm < np.inf else 1.0


def _as_array(value: Any) -> Array:
    """Sequences are compared as one long tensor."""
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        return np.concatenate([item.ravel() for item in value])
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return np.array([list(item.values()) for item in value])
    return np.asarray(value)


def _largest(values: Array) -> float:
    return abs(float(np.maximum(values.max(), -values.min())))


def _dot(first: Array, second: Array) -> float:
    return float(np.einsum("i,i", first.ravel(), second.ravel(), dtype=np.float64))
