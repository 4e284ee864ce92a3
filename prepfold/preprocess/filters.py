"""The weights with which OpenCV and Pillow resize, from their definitions."""

from typing import Any

import numpy as np
import numpy.typing as npt

from prepfold.preprocess.description import Geometry

Array = npt.NDArray[Any]

_REACH = {"area": 0.5, "bilinear": 1.0, "bicubic": 2.0}


def taps(geometry: Geometry, side: int) -> tuple[Array, Array]:
    """For each kept column (side 0) or row (1): the frame's pixels that it reads, and their weights."""
    length, size, kept = geometry.source[side], geometry.scaled[side], np.array(geometry.kept[side])
    if length == size:
        return kept[:, None], np.ones((len(kept), 1))
    if geometry.filter == "nearest":
        return _nearest(length, size, kept, geometry.antialias).clip(max=length - 1)[:, None], np.ones((len(kept), 1))
    if geometry.antialias:
        index, weights = _pillow(geometry.filter, length, size, kept)
    elif geometry.filter == "area":
        shrinks = all(new <= old for new, old in zip(geometry.scaled, geometry.source, strict=True))
        index, weights = (_covered if shrinks else _area_of_two)(length, size, kept)
    else:
        centres, reach = (kept[:, None] + 0.5) * length / size - 0.5, int(_REACH[geometry.filter])
        index = np.floor(centres).astype(int) + np.arange(1 - reach, reach + 1)
        weights = _kernel(geometry.filter, index - centres, sharpness=-0.75)
    return index.clip(0, length - 1), weights


def _nearest(length: int, size: int, kept: Array, as_pillow: bool) -> Array:
    """In each library's own order of operations, which decides the ties."""
    if as_pillow:
        return np.cumsum([length / size / 2, *[length / size] * kept[-1]])[kept].astype(int)
    return (kept * (1 / (size / length))).astype(int)


def _pillow(name: str, length: int, size: int, kept: Array) -> tuple[Array, Array]:
    """When it shrinks, the kernel grows. What would lie beyond an edge is left out."""
    centres, width = (kept[:, None] + 0.5) * (length / size), max(length / size, 1)
    reach = _REACH[name] * width
    first, end = ((centres + each + 0.5).astype(int).clip(0, length) for each in (-reach, reach))
    index = first + np.arange((end - first).max())
    weights = _kernel(name, (index - centres + 0.5) * (1 / width), sharpness=-0.5) * (index < end)
    return index, weights / weights.sum(axis=1, keepdims=True)


def _covered(length: int, size: int, kept: Array) -> tuple[Array, Array]:
    scale = length / size
    index = (kept[:, None] * length // size) + np.arange(int(np.ceil(scale)) + 1)
    overlap = np.minimum(index + 1, (kept[:, None] + 1) * scale) - np.maximum(index, kept[:, None] * scale)
    return index, overlap.clip(0) / scale


def _area_of_two(length: int, size: int, kept: Array) -> tuple[Array, Array]:
    """What OpenCV's INTER_AREA does along both axes once either grows."""
    first = (kept * (1 / (size / length))).astype(int)
    share = (kept + 1 - (first + 1) * (size / length)).astype(np.float32).clip(0) % 1
    return first[:, None] + np.arange(2), np.stack([1 - share, share], axis=1)


def _kernel(name: str, offsets: Array, sharpness: float) -> Array:
    if name == "area":
        return ((offsets > -0.5) & (offsets <= 0.5)).astype(float)
    d, a = np.abs(offsets), sharpness
    if name == "bilinear":
        return np.asarray((1 - d).clip(0))
    return np.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a * (d < 2))
