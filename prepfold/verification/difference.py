"""How two values of one tensor differ."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from prepfold.graph import Array

Channels = Mapping[tuple[int, int], Array]
"""For each axis and its length, one number for each slice across it. Any axis may be the one that holds channels."""

_SAMPLED = 2**16


@dataclass(frozen=True)
class Difference:
    """A summary that is small enough to keep for every probe."""

    fingerprint: int
    """Where it changes, so has the expected value."""
    mismatch: str | None = None
    """A difference that no tolerance covers."""
    peak: float = 0.0
    largest: float = 0.0
    peaks: Channels | None = None
    largests: Channels | None = None
    cosine: float = 1.0

    @staticmethod
    def of(expected: Any, actual: Any, is_output: bool = False) -> "Difference":
        if isinstance(expected, list) and _outline(expected) != _outline(actual):
            return Difference(0, "is a sequence of other shapes")
        expected, actual = _as_array(expected), _as_array(actual)
        if expected.shape != actual.shape:
            return Difference(0, f"has shape {list(actual.shape)}, not {list(expected.shape)}")
        are_floats = expected.dtype.kind == actual.dtype.kind == "f"
        if expected.dtype != actual.dtype and (is_output or not are_floats):
            return Difference(0, f"is {actual.dtype}, not {expected.dtype}")
        if are_floats and expected.size:
            precision = np.promote_types(expected.dtype, np.float32)
            expected, actual = (np.atleast_1d(each).astype(precision, copy=False) for each in (expected, actual))
            return _of_floats(expected, actual, is_output)
        wrong = np.count_nonzero(expected != actual)
        mismatch = f"differs in {wrong:,} of {expected.size:,} values" if wrong else None
        return Difference(_fingerprint(expected), mismatch, float(np.any(expected != 0)), float(bool(wrong)))


def _of_floats(expected: Array, actual: Array, with_cosine: bool) -> Difference:
    fingerprint, peaks = _fingerprint(expected), _by_channel(np.abs(expected))
    if not np.isfinite(_overall(peaks)):  # NaN, or a mask of -inf, is fair if both have it in the same places.
        special = ~np.isfinite(expected)
        if not np.array_equal(expected[special], actual[special], equal_nan=True):
            return Difference(fingerprint, "is not NaN or infinite where the original is", largest=np.inf)
        expected, actual = np.where(special, 0, expected), np.where(special, 0, actual)
        peaks = _by_channel(np.abs(expected))
    if np.array_equal(expected, actual):
        return Difference(fingerprint, peak=_overall(peaks), peaks=peaks)
    with np.errstate(over="ignore"):
        errors = expected - actual
        largests = _by_channel(np.abs(errors, out=errors))
    if not np.isfinite(_overall(largests)):
        return Difference(fingerprint, "is NaN or infinite", largest=np.inf)
    cosine = _cosine(expected, actual) if with_cosine else 1.0
    return Difference(fingerprint, None, _overall(peaks), _overall(largests), peaks, largests, cosine)


def _by_channel(magnitudes: Array) -> Channels:
    """Halving the axes each time costs two passes over the tensor, whatever its rank."""
    found = {}

    def reduce(part: Array, first: int) -> None:
        if part.ndim == 1:
            found[first, len(part)] = part
        else:
            half = part.ndim // 2
            table = part.reshape(int(np.prod(part.shape[:half])), -1)
            reduce(table.max(axis=1).reshape(part.shape[:half]), first)
            reduce(table.max(axis=0).reshape(part.shape[half:]), first + half)

    reduce(magnitudes, 0)
    return found


def _overall(channels: Channels) -> float:
    return float(next(iter(channels.values())).max())


def _fingerprint(values: Array) -> int:
    sample = values.ravel()[:: values.size // _SAMPLED | 1]
    if values.dtype.kind == "f":
        return zlib.crc32((sample + 0.0).data)  # Adding 0 turns -0 into 0.
    if values.dtype.hasobject:
        return zlib.crc32(str(sample.tolist()).encode())
    return zlib.crc32(sample.tobytes())


def _outline(value: Any) -> list[tuple[int, ...]] | None:
    return [np.shape(item) for item in value] if isinstance(value, list) else None


def _as_array(value: Any) -> Array:
    """Sequences are compared as one long tensor."""
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        return np.concatenate([item.ravel() for item in value])
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return np.array([list(item.values()) for item in value])
    return np.asarray(value)


def _cosine(first: Array, second: Array) -> float:
    norm = np.sqrt(_dot(first, first) * _dot(second, second))
    return _dot(first, second) / float(norm) if 0 < norm < np.inf else 1.0


def _dot(first: Array, second: Array) -> float:
    return float(np.einsum("i,i", first.ravel(), second.ravel(), dtype=np.float64))
