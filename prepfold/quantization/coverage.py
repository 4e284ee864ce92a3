"""Whether a calibration set is large enough, and like the pictures that the model is judged on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from prepfold.graph import Array
from prepfold.quantization.statistics import over_all, with_zero

_ADVICE = "Vendors advise 20 to 100."
_UNLIKE = "The calibration set is unlike the test pictures:"
_CURE = "Calibrate on pictures like those that the model will see."

_FEWEST = 10
_GROWTH, _MOST_GROWING = 1.1, 0.08
"""The last of 12 photographs widens 2 to 5% of a trained model's ranges by a tenth, and the last of 4, 9 to 21%."""
_BEYOND, _NARROWER = 1.25, 1.5
_MOST_UNLIKE = {"beyond": (0.15, 0.35), "narrow": (0.25, 0.4)}
"""Shares of the tensors, and those for too few pictures, which differ more by chance."""
_FEWEST_TO_TEST = 3
_GRAY, _NOISE = 1e-3, 0.8
"""Photographs have a colour of 0.02 and more, and a roughness below 0.4. White noise has 1.13."""


@dataclass(frozen=True)
class Look:
    """What ranges do not show of a picture. Neither figure depends on its normalization."""

    colour: float
    """1 minus the lowest correlation of two channels."""
    roughness: float
    """The mean step between neighbours, in standard deviations. 0 is a blank picture."""

    @property
    def kind(self) -> str:
        if self.roughness > _NOISE:
            return "noise"
        return "picture" if self.roughness else "blank"

    @staticmethod
    def of(picture: Array) -> "Look | None":
        """Of a model's input, with its channels first or last. None if it is no picture."""
        values = picture
        if picture.ndim == 4 and len(picture):
            values = picture[0]
        if values.ndim != 3 or min(values.shape[0], values.shape[2]) not in (1, 3):
            return None
        planes = values.astype(np.float64)
        if len(planes) not in (1, 3):
            planes = np.moveaxis(planes, 2, 0)
        if min(planes.shape[1:]) < 2 or not np.isfinite(planes).all():
            return None
        planes = planes[np.ptp(planes, axis=(1, 2)) > 0]
        if not len(planes):
            return Look(0, 0)
        steps = np.abs(np.diff(planes)).mean() + np.abs(np.diff(planes, axis=1)).mean()
        colour = 1 - np.min(np.corrcoef(planes.reshape(len(planes), -1)))
        return Look(float(colour), float(steps / 2 / planes.std(axis=(1, 2)).mean()))


def warnings_about(
    calibration: Array,
    test: Array | None,
    calibration_looks: Sequence[Look | None] = (),
    test_looks: Sequence[Look | None] = (),
) -> list[str]:
    """The arrays are [pictures, tensors, 2]: each tensor's lowest and highest value, the model's input first.

    `test` is None if there are no other pictures. The looks are `Look.of` the input on each picture; without them,
    gray pictures go unnoticed, and blank or noisy ones are noticed only beside test pictures.
    """
    seen = with_zero(calibration)
    small = _too_small(seen, calibration_looks)
    unlike = _looks_unlike(*([each for each in looks if each] for looks in (calibration_looks, test_looks)))
    if not unlike and test is not None and len(test):
        is_chancy = bool(small) or len(test) < _FEWEST_TO_TEST
        unlike = _inputs_unlike(calibration, test, is_chancy) or _unlike(seen, with_zero(test), is_chancy)
    return [f"{doubt} {advice}" for doubt, advice in ((small, _ADVICE), (unlike, _CURE)) if doubt]


def _too_small(seen: Array, looks: Sequence[Look | None]) -> str | None:
    keys = zip_longest((each.tobytes() for each in seen), looks)
    distinct = seen[list({key: at for at, key in enumerate(keys)}.values())]
    count = "1 picture" if len(seen) == 1 else f"{len(seen)} pictures"
    if repeated := len(seen) - len(distinct):
        verb = "repeats" if repeated == 1 else "repeat"
        count += f", of which {repeated} {verb} another"
    if len(distinct) < _FEWEST:
        return f"The calibration set is too small: {count}."
    # All but one picture span what all do, unless that one holds the extreme: then the runner-up does.
    ends = np.sort(distinct * [-1, 1], axis=0)
    others = np.where(distinct * [-1, 1] == ends[-1], ends[-2], ends[-1])
    growing = (ends[-1].sum(axis=-1) > _GROWTH * others.sum(axis=-1)).mean()
    if growing > _MOST_GROWING:
        return f"The calibration set is too small: with {count}, one more still widens {growing:.0%} of the ranges."
    return None


def _looks_unlike(calibration: Sequence[Look], test: Sequence[Look]) -> str | None:
    if not calibration:
        return None
    for what in ("blank", "noise"):
        count = sum(each.kind == what for each in calibration)
        if 2 * count >= len(calibration) and all(each.kind != what for each in test):
            return f"The calibration set is unlike real pictures: {count} of its {len(calibration)} are {what}."
    if test and max(each.colour for each in calibration) < _GRAY < np.median([each.colour for each in test]):
        return f"{_UNLIKE} it is gray, and they are in colour."
    return None


def _inputs_unlike(calibration: Array, test: Array, is_chancy: bool) -> str | None:
    """A network hides a difference in brightness after its first layers, but the input's own range does not."""
    ours, theirs = (float(np.ptp(each[:, 0].astype(np.float64))) for each in (calibration, test))
    if theirs > _NARROWER * ours:
        return f"{_UNLIKE} it is darker or flatter, and spans {ours / theirs:.0%} of their values."
    if ours > (2 if is_chancy else 1) * _NARROWER * theirs:
        return f"{_UNLIKE} they are darker or flatter, and span {theirs / ours:.0%} of its values."
    return None


def _unlike(seen: Array, test: Array, is_chancy: bool) -> str | None:
    low, high = over_all(seen).T
    beyond = (np.maximum(test[..., 1], high) - np.minimum(test[..., 0], low) > _BEYOND * (high - low)).mean()
    narrow = (_NARROWER * np.median(np.ptp(test, axis=2), axis=0) < np.median(np.ptp(seen, axis=2), axis=0)).mean()
    if beyond > _MOST_UNLIKE["beyond"][is_chancy]:
        return f"{_UNLIKE} they go well beyond the calibrated range in {beyond:.0%} of the tensors, which saturate."
    if narrow > _MOST_UNLIKE["narrow"][is_chancy]:
        return f"{_UNLIKE} they use much less of the calibrated range than it does in {narrow:.0%} of the tensors."
    return None
