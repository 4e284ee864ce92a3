"""The ranges that a converter may have found for a model's tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prepfold.graph import Array
from prepfold.io.pictures import Picture
from prepfold.quantization.statistics import over_all

RAREST = 1e-4
"""The share of a picture's values that a calibrator which trims may give up."""
_SATURATIONS = (0.3, 0.6, 0.9)
_RECTANGLES = 400
"""Of the synthetic pictures: from nearly gray to vivid, and covered several times over."""
_CONTRAST = 80
"""The deviation of a vivid photograph's pixels."""
_WIDER, _SPREAD = 0.08, 0.15
"""Real calibration sets against the stand-ins, in the logarithm of a range: the median and the deviation."""
_SPREAD_IF_KNOWN = 0.005
"""Even on the same pictures, another decoder and resizer move a range a little."""
_LAST_LAYERS = 0.75
"""Where they begin, as a share of the tensors."""
_MOST_EXTREMES = 16
"""Pictures that are run again for each mistake in the settings."""


def stand_ins(picture: Picture) -> list[Picture]:
    """Pictures with the contrast and the edges of a whole calibration set, which one picture seldom has."""
    height, width, _ = picture.shape
    small = np.tile(picture[::2, ::2], (2, 2, 1))[height - 1 :: -1, width - 1 :: -1, [2, 1, 0, 3]]
    colors = small[..., :3] - small[..., :3].mean()
    small[..., :3] = (128 + colors * _CONTRAST / max(colors.std(), 1)).clip(0, 255)
    return [small, *(_rectangles((height, width), saturation) for saturation in _SATURATIONS)]


def _rectangles(size: tuple[int, ...], saturation: float) -> Picture:
    rng, picture = np.random.default_rng(int(100 * saturation)), np.full((*size, 4), 255, np.uint8)
    for _ in range(_RECTANGLES):
        top, left = (rng.random(2) * size).astype(int)
        height, width = (rng.random(2) ** 3 * size / 2 + 1).astype(int)
        picture[top : top + height, left : left + width, :3] = 255 * np.average(
            [np.full(3, rng.random()), rng.random(3)], 0, [1 - saturation, saturation]
        )
    return picture


@dataclass(frozen=True)
class Calibration:
    seen: Array
    """The range of each tensor on each picture. The user's own comes first, unless the real set is known."""
    is_known: bool

    def widths(self, seed: int) -> Array:
        """One guess at how a board's ranges differ from these."""
        rng = np.random.default_rng(seed)
        chance = rng.standard_normal((self.seen.shape[1],))
        if self.is_known:
            return np.asarray(_SPREAD_IF_KNOWN * chance)
        some = self.seen[[0, 1 + seed % (len(self.seen) - 1), int(rng.integers(len(self.seen)))]]
        return np.asarray(self._against_all(some) + self._freedom * (_WIDER + _SPREAD * chance))

    def trimming(self, bulks: Array, seed: int, everywhere: bool) -> Array:
        """One guess at what a calibrator takes off the `widths`. `bulks` is as `seen`, without the `RAREST`."""
        rng, gaps = np.random.default_rng((seed, 1)), self._against_all(bulks)
        # That the first layers' noise fits untrimmed ranges says nothing of the last ones, whose tails are longer.
        trims = everywhere | (np.linspace(0, 1, len(gaps)) >= _LAST_LAYERS) & (seed % 3 == 2)
        return np.where(trims, gaps * rng.uniform(0, 2) * rng.uniform(0.5, 1.5, len(gaps)), 0)

    def ranges(self, widths: Sequence[float]) -> Array:
        scaled = self._hull * np.exp(widths)[:, None]
        # A floor such as SiLU's does not shrink with the range.
        shift = np.minimum(self.seen[0, :, 0] - scaled[:, 0], 0)
        return np.asarray(scaled + shift[:, None])

    def extremes(self) -> list[int]:
        """The few pictures that decide most of the ranges."""
        decided = (self.seen == self._hull).sum(axis=(1, 2))
        return [int(each) for each in np.argsort(-decided, kind="stable")[:_MOST_EXTREMES]]

    def _against_all(self, ranges: Array) -> Array:
        return np.asarray(_log_width(over_all(ranges)) - _log_width(self._hull))

    @cached_property
    def _hull(self) -> Array:
        return over_all(self.seen)

    @cached_property
    def _freedom(self) -> Array:
        """0 for a range that is the same for every picture, such as a Sigmoid's."""
        return np.asarray(np.minimum(np.ptp(_log_width(self.seen), axis=0) / _SPREAD, 1))


def _log_width(ranges: Array) -> Array:
    return np.asarray(np.log(np.ptp(ranges, axis=-1) + 1e-20))
