"""Any order of a feature map's values, from picking channels, picking pixels, batching, and swapping C with W."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from math import prod

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Builder
from prepfold.passes.rewrites.cancel_transposes import as_transpose
from prepfold.passes.rewrites.cure import dims, shaped
from prepfold.passes.rewrites.picking import pick_channels
from prepfold.resize.lowerings.common import conv
from prepfold.sampling.matrices import consecutive_runs

_SWAP = [0, 3, 2, 1]
_MOST_PIECES = 16
WIDEST_ROW = 8192


def is_in_order(places: Array) -> bool:
    return bool(np.array_equal(places.ravel(), np.arange(places.size)))


def is_even(values: Array, axis: int) -> bool:
    """It has one value all along that axis."""
    return bool((values == values.take([0], axis)).all())


@dataclass(frozen=True)
class Mover:
    b: Builder
    lanes: int
    transposed: set[str] = field(default_factory=set)
    """Maps that a Transpose made, which a compiler would join with the next."""

    def arranged(self, x: str, wanted: Array) -> str:
        """`wanted` is [N, C, H, W], and has for each value its place in the feature map `x`."""
        b, shape = self.b, dims(self.b.graph, x)
        is_same = wanted.size == prod(shape) and is_in_order(wanted)
        if is_same and shape[:2] == list(wanted.shape[:2]):
            return shaped(b, x, wanted.shape)
        flat = wanted.reshape(*wanted.shape[:2], -1)
        for move in (self._straight, self._swapped, self._in_pieces):
            for merged, channels, pixels in _readings(shape, flat):
                if y := move(x, merged, channels, pixels, flat):
                    return shaped(b, y, wanted.shape)
        if wanted.size != prod(shape):
            raise Refusal("it picks values by no pattern of channels and pixels")
        lengths, perm = as_transpose(wanted.ravel())
        return shaped(b, b.transpose(shaped(b, x, lengths), perm), wanted.shape)

    def _straight(self, x: str, merged: int, channels: Array, pixels: Array, flat: Array) -> str | None:
        """Its batch is made of groups of pixels, as windows are, and in each of those of groups of channels."""
        if not (is_even(channels, 2) and is_even(pixels, 1)):
            return None
        count, depth, length = channels.shape
        heads = next((at for at in range(1, count) if (pixels[at, 0] != pixels[0, 0]).any()), count)
        if count % heads:
            return None
        rows, columns = pixels[:, 0].reshape(-1, heads, length), channels[..., 0].reshape(-1, heads * depth)
        if not (is_even(rows, 1) and is_even(columns, 0)):
            return None
        y = self._pixels(self._channels(self._unbatched(x, merged), columns[0]), rows[:, 0].ravel())
        if len(rows) > 1:
            y = self._regrouped(shaped(self.b, y, [1, heads * depth, 1, rows[:, 0].size]), 3, 0, len(rows))
        if heads > 1 and len(rows) == 1 and depth % self.lanes:
            return self._regrouped(y, 1, 0, heads)
        return shaped(self.b, y, [count, depth, *dims(self.b.graph, y)[2:]])

    def _swapped(self, x: str, merged: int, channels: Array, pixels: Array, flat: Array) -> str | None:
        """Both lengths must fill whole blocks, so the last value is repeated, and cut off again."""
        if not (is_even(channels, 1) and is_even(pixels, 2)):
            return None
        _, depth, length = flat.shape
        padded = np.pad(flat, [(0, 0), (0, -depth % self.lanes), (0, -length % self.lanes)], "edge")
        y = self.arranged(x, padded.swapaxes(1, 2)[:, :, None])
        if padded.shape == flat.shape:
            return self.b.transpose(y, _SWAP)
        if prod(dims(self.b.graph, x)[2:]) == 1 or x in self.transposed:
            y = self._fenced(y)
        y = self._fenced(self.b.transpose(y, _SWAP))
        return self.b.slice(y, {axis: range(n) for axis, n in ((1, depth), (3, length)) if n % self.lanes})

    def _fenced(self, x: str) -> str:
        """Behind a Conv that changes nothing. Otherwise a compiler moves the padding past the Transpose."""
        depth = dims(self.b.graph, x)[1]
        return conv(self.b, x, np.ones((depth, 1, 1, 1), np.float32), group=depth)

    def _in_pieces(self, x: str, merged: int, channels: Array, pixels: Array, flat: Array) -> str | None:
        """Patches that become channels, or channels that become patches."""
        runs = [len(list(run)) for _, run in groupby(pixels[0, :, 0].tolist())]
        if is_even(channels, 2) and 1 < len(runs) <= _MOST_PIECES:
            parts = np.split(flat[:, :, None], np.cumsum(runs)[:-1], axis=1)
            return self.b.concat([self.arranged(x, part) for part in parts], 1)
        kinds = channels[0, 0]
        if is_even(pixels, 1) and 1 < len(every := np.unique(kinds)) <= _MOST_PIECES:
            joined = self.b.concat([self.arranged(x, flat[:, :, None, kinds == each]) for each in every], 3)
            return self._pixels(joined, np.argsort(np.argsort(kinds, kind="stable")))
        return None

    def _unbatched(self, x: str, merged: int) -> str:
        """`merged` members of the batch go side by side in the channels, and the rest in the pixels."""
        count, depth, height, width = dims(self.b.graph, x)
        if merged == count and depth % self.lanes:
            return self._regrouped(x, 0, 1, count)
        if merged == count:
            return shaped(self.b, x, [1, count * depth, height, width])
        return self._regrouped(
            shaped(self.b, x, [count // merged, merged * depth, 1, height * width]), 0, 3, count // merged
        )

    def _regrouped(self, x: str, old: int, new: int, count: int) -> str:
        step = dims(self.b.graph, x)[old] // count
        return (
            self.b.concat([self.b.slice(x, {old: range(n * step, (n + 1) * step)}) for n in range(count)], new)
            if count > 1
            else x
        )

    def _channels(self, x: str, index: Array) -> str:
        runs = consecutive_runs(index)
        if len(runs) == 1 and len(index) < dims(self.b.graph, x)[1]:
            return self.b.slice(x, {1: runs[0]})
        return pick_channels(self.b, x, index)

    def _pixels(self, x: str, index: Array) -> str:
        count, depth, *size = dims(self.b.graph, x)
        runs, axis = consecutive_runs(index), 3 if len(index) <= WIDEST_ROW else 2
        if runs == [range(prod(size))]:
            return x
        line = shaped(self.b, x, [count, depth, *([1, prod(size)] if axis == 3 else [prod(size), 1])])
        if len(runs) == 1:
            return self.b.slice(line, {axis: runs[0]})
        return self.b.op("Gather", line, index.astype(np.int64), axis=axis)


def _readings(shape: list[int], places: Array) -> Iterator[tuple[int, Array, Array]]:
    """For each way to share out the batch among channels and pixels: each place's channel and pixel."""
    count, depth, size = shape[0], shape[1], prod(shape[2:])
    planes, pixels = np.divmod(places, size)
    for merged in (each for each in range(count, 0, -1) if count % each == 0):
        members, channels = np.divmod(planes, merged * depth)
        yield merged, channels, members * size + pixels
