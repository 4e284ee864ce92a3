"""Where a picture lands in a model's input. Runners hold a copy: see runners/standalone."""

from __future__ import annotations

import math
from typing import NamedTuple


class Fit(NamedTuple):
    """Pairs are width and height, or x and y."""

    mode: str | None
    resize: int | tuple[int, int] | None
    rounding: str
    centering: str
    anchor: tuple[int, int] | None

    def placement(self, size: tuple[int, int], room: tuple[int, int]) -> tuple[tuple[int, int], tuple[int, int]]:
        """The size to which a picture is resized, and where its corner goes in the room."""
        width, height = self._scaled(size, room)
        return (width, height), self.anchor or (self._centred(width, room[0]), self._centred(height, room[1]))

    def _scaled(self, size: tuple[int, int], room: tuple[int, int]) -> tuple[int, int]:
        width, height = size
        if isinstance(self.resize, int):
            ratio = self.resize / min(size)
        elif self.resize or self.mode == "stretch":
            return self.resize or room
        elif self.mode == "letterbox":
            ratio = min(room[0] / width, room[1] / height)
        elif self.mode == "cover":
            ratio = max(room[0] / width, room[1] / height)
        else:
            return size
        return max(self._rounded(width * ratio), 1), max(self._rounded(height * ratio), 1)

    def _rounded(self, length: float) -> int:
        # The 1e-9 keeps a whole length whole, though a division left it a little off.
        whole = {"down": math.floor(length + 1e-9), "nearest": round(length), "up": math.ceil(length - 1e-9)}
        return whole[self.rounding]

    def _centred(self, length: int, room: int) -> int:
        if self.centering == "even" and length > room:
            return round((room - length) / 2)
        return int((room - length) / 2)
