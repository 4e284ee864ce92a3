"""What an importer gives back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from prepfold.errors import InputError


class Unfollowed(InputError):
    """The file may well be valid, but prepfold cannot say what it does to the pixels."""


class Misfit(InputError):
    """The file cannot be right for this model."""

    status = "unsupported"


class SilentMisfit(Misfit):
    """One that the vendor's tool may let through."""

    status = "wrong"


ONLY_IMAGE = ""
"""The selector of a file that names no input."""


@dataclass(frozen=True)
class Gap:
    """A step that prepfold cannot express. The file is refused, unless one of `options` stands in for it."""

    step: str
    options: tuple[str, ...]
    cure: str


@dataclass(frozen=True)
class Imported:
    """One input, as another tool's file describes it."""

    selector: str | int
    """Its name or its position."""
    said: Mapping[str, Any]
    """As options; empty if the file has no preprocessing for it."""
    shape: tuple[int, ...] | None = None
    turned_by: tuple[str, ...] = ()
    """The file says whether red and blue are swapped. These options may say which comes first, at both ends."""
    assumes_order: bool = False
    """Without one of those, the order in `said` is a guess."""
    doubts: tuple[str, ...] = ()
    size: tuple[int, int] | None = None
    """The width and height that a framework's steps end at."""
    gaps: tuple[Gap, ...] = ()


def tidy(values: Iterable[float]) -> list[float]:
    """Without the noise in the last digits, and still more exact than float32."""
    return [float(f"{value:.9g}") + 0.0 for value in values]


def as_options(mean: Sequence[float], factor: Sequence[float]) -> dict[str, Any]:
    return {"divisor": 1.0, "mean": tuple(mean), "std": tuple(1 / each if each else 0.0 for each in factor)}
