"""Values that count as they are: depths, mattes, pictures, and whatever is not recognized."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from prepfold.graph import Array
from prepfold.quantization.sharing import unequal_parts
from prepfold.tasks.base import Match, Outputs, Task

_FEWEST_FOR_A_SPREAD = 16


@dataclass(frozen=True)
class Dense(Task):
    kind, metric, needed, pictures = "dense", "the values (1 minus the relative error)", 0.9, 8

    picked_by: tuple[str, ...] = ()
    """Scores by which a tail picks the places that the output is for. They must agree as well."""

    def compare(self, exact: Outputs, chip: Outputs) -> Match:
        names = (self.outputs[0], *self.picked_by)
        matches = [each for name in names for each in _matches(np.asarray(exact[name]), np.asarray(chip[name]))]
        return min(matches, key=lambda each: each.kept / each.total if each.total else 1)

    def show(self, outputs: Outputs, picture: Image.Image) -> str:
        values = np.asarray(outputs[self.outputs[0]], np.float32).squeeze()
        if values.ndim == 3 and len(values) == 3:
            values = np.moveaxis(values, 0, -1)
        if (values.ndim == 2 or (values.ndim == 3 and values.shape[2] == 3)) and min(values.shape[:2]) >= 8:
            levels = (values - values.min()) * (255 / (np.ptp(values) or 1))
            picture.paste(Image.fromarray(levels.astype(np.uint8)).resize(picture.size))
        return f"from {values.min(initial=np.inf):.4g} to {values.max(initial=-np.inf):.4g}"


def _matches(theirs: Array, ours: Array) -> list[Match]:
    if theirs.shape != ours.shape:
        return [Match(0, 1)]
    if theirs.dtype.kind != "f":
        return [Match(np.count_nonzero(theirs == ours) / max(theirs.size, 1), float(theirs.size > 0))]
    if unequal := unequal_parts(theirs):  # Large channels must not excuse small ones.
        axis, large = unequal
        return [_compared(theirs.compress(some, axis), ours.compress(some, axis)) for some in (large, ~large)]
    return [_compared(theirs, ours)]


def _compared(theirs: Array, ours: Array) -> Match:
    """The error is held against the spread of the values, since a large constant would excuse any."""
    theirs = theirs.astype(np.float64)
    if not theirs.size:
        return Match(0, 0)
    error, size = np.sqrt(np.square(theirs - ours).mean()), np.sqrt(np.square(theirs).mean())
    if theirs.size >= _FEWEST_FOR_A_SPREAD and theirs.std() > 1e-3 * size:
        size = theirs.std()
    return Match(max(float(size - error), 0), float(max(size, error)))
