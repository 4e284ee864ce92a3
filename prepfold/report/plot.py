"""Where the marks of the loss along the network go. The page's template draws them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor

from prepfold.results import LayerLoss

_MOST_DB = 60
"""An exact tensor has 150, which would flatten the rest."""
_RANKED = 5
_MOST_TICKS = 10


@dataclass(frozen=True)
class Mark:
    layer: LayerLoss
    x: float
    y: float | None
    """Of its signal to noise."""
    bar_top: float
    rank: int | None


@dataclass(frozen=True)
class LossPlot:
    """Two panels over one axis of positions: the accumulated signal to noise, and below it each layer's share."""

    marks: Sequence[Mark]
    slot: float
    """The width that each layer has."""
    levels: Sequence[tuple[float, str]]
    """Heights and labels of the horizontal lines."""
    ticks: Sequence[tuple[float, int]]

    left, right = 60, 990
    top, bottom = 30, 220
    bars_top, bars_bottom = 275, 375

    @classmethod
    def of(cls, layers: Sequence[LayerLoss]) -> "LossPlot":
        """`layers` has the worst first, and is not empty."""
        first, last = min(each.position for each in layers), max(each.position for each in layers)
        slot = (cls.right - cls.left) / (last - first + 1)
        figures = [_shown(each.snr_db) for each in layers if each.snr_db is not None] or [0]
        low = min(10 * floor(min(figures) / 10), 0)
        high = max(10 * ceil(max(figures) / 10), low + 10)
        tenths = max(ceil(10 * max(each.share for each in layers)), 1)

        def x(position: int) -> float:
            return round(cls.left + slot * (position - first + 0.5), 2)

        def y(db: float) -> float:
            return round(cls.bottom - (cls.bottom - cls.top) * (_shown(db) - low) / (high - low), 2)

        def bar(share: float) -> float:
            return round(cls.bars_bottom - (cls.bars_bottom - cls.bars_top) * max(share, 0) * 10 / tenths, 2)

        marks = [
            Mark(
                each,
                x(each.position),
                None if each.snr_db is None else y(each.snr_db),
                bar(each.share),
                rank if rank <= _RANKED and each.share >= 0.01 else None,
            )
            for rank, each in enumerate(layers, 1)
        ]
        levels = [(y(db), f"{db} dB") for db in range(low, high + 1, 10)]
        levels += [(bar(percent / 100), f"{percent}%") for percent in (0, 5 * tenths, 10 * tenths)]
        steps = (digit * 10**power for power in range(9) for digit in (1, 2, 5))
        step = next(each for each in steps if each * _MOST_TICKS >= last - first)
        ticks = [(x(position), position) for position in range(step * ceil(first / step), last + 1, step)]
        return cls(sorted(marks, key=lambda each: each.x), slot, levels, ticks)

    @property
    def line(self) -> str:
        return " ".join(f"{each.x},{each.y}" for each in self.marks if each.y is not None)


def _shown(db: float) -> float:
    return min(max(db, -_MOST_DB), _MOST_DB)
