"""Points of a body or a face, as the peaks of heat maps or as coordinates."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from prepfold.errors import Refusal
from prepfold.graph import Array
from prepfold.tasks.answers import Coordinates, HeatMaps, Readings
from prepfold.tasks.base import Evidence, Match, Outputs, Task
from prepfold.tasks.box_decoding import sigmoid
from prepfold.tasks.drawing import draw_points
from prepfold.tasks.ends import are_probabilities, stacked

_TOLERANCE = 0.04
"""Of the object's size. COCO's labellers differ by 0.025 for an eye, and by 0.1 for a hip."""
_NAMES = ("keypoint", "landmark", "heatmap", "simcc")
_FAINT = 0.1


def closeness(theirs: Array, ours: Array, size: float) -> Array:
    """From 1 for the same point towards 0, as in COCO's keypoint similarity."""
    squares = np.square(theirs - ours, dtype=np.float64).sum(axis=-1)
    return np.asarray(np.exp(-squares / (2 * max(_TOLERANCE * size, 1e-12) ** 2)))


@dataclass(frozen=True)
class Keypoints(Task):
    kind, metric, needed, pictures = "keypoints", "the points' places", 0.9, 16

    form: str = "maps"
    """`maps` or `maps-last` have a heat map for each point, `bins` a row for one coordinate, and `points` numbers."""
    are_logits: bool = False

    @classmethod
    def of(cls, evidence: Evidence, output: str) -> "Keypoints":
        values = stacked(evidence, output)
        shape = values.shape[1:]
        if values.dtype.kind != "f" or not 1 <= len(shape) <= 3 or (len(shape) == 1 and shape[0] % 2 and shape[0] % 3):
            raise Refusal("it is neither heat maps nor coordinates")
        if len(shape) == 1 or (len(shape) == 2 and shape[1] <= 4):
            return cls((output,), evidence, "points")
        form = "maps"
        if len(shape) == 2 and evidence.samples[0][output].ndim < 4:
            form = "bins"
        elif len(shape) == 3 and shape[0] == shape[1] != shape[2]:
            form = "maps-last"
        return cls((output,), evidence, form, are_logits=bool(np.median(values) < -2))

    @classmethod
    def shown_by_graph(cls, evidence: Evidence, output: str) -> str | None:
        word = next((each for each in _NAMES if each in output.lower().replace("_", "")), None)
        return word and f"its name has {word!r} in it"

    @classmethod
    def shown_by_values(cls, evidence: Evidence, output: str) -> str | None:
        values = stacked(evidence, output)
        if values.dtype.kind != "f" or values.ndim < 3:
            return None
        if values.ndim == 3 and values.shape[1] >= 5 and values.shape[2] in (2, 3) and values.shape[1] <= 500:
            return "it has two or three numbers for each of some points" if values.min() > -0.2 * values.max() else None
        if values.ndim != 4 or min(values.shape[2:]) < 16 or not 0.25 < values.max() < 2 or values.min() < -0.3:
            return None
        maps = values.reshape(-1, values.shape[2] * values.shape[3])
        maps = maps[maps.max(axis=1) > 0.25]
        is_peaked = np.median((maps > maps.max(axis=1, keepdims=True) / 2).mean(axis=1)) < 0.03
        return "its maps are dark but for a peak" if is_peaked and np.median(np.abs(values)) < 0.02 else None

    def compare(self, exact: Outputs, chip: Outputs) -> Match:
        (theirs, weights), (ours, _) = self._points(exact), self._points(chip)
        if self.form == "points":
            return Match(float(closeness(theirs, ours, np.ptp(theirs, axis=0).max()) @ weights), float(weights.sum()))
        maps = self._maps(exact)
        flat, chosen = maps.reshape(len(maps), -1), self._maps(chip).reshape(len(maps), -1).argmax(axis=1)
        # Another peak that the float model thinks almost as high is no error.
        heights = flat[np.arange(len(flat)), chosen] / np.maximum(flat.max(axis=1), 1e-30)
        kept = np.maximum(closeness(theirs, ours, max(maps.shape[1:]) * 0.75), heights.clip(0) ** 4)
        return Match(float(kept @ weights), float(weights.sum()))

    def readings(self) -> Readings:
        """None for bins, whose outputs each hold one coordinate."""
        sample = self.evidence.samples[0]
        if self.form == "points":
            values, (points, weights) = stacked(self.evidence, self.outputs[0]), self._points(sample)
            width, is_normalized = values[0].size // len(points), bool(np.abs(points).max() < 2)
            return Readings(points=Coordinates(self.columns(None), width, is_normalized, bool((weights != 1).any())))
        count, height, width = self._maps(sample).shape
        axis = None if count == 1 else 0 if self.form == "maps" else -1
        maps = HeatMaps(self.columns(axis), (width, height), self.are_logits)
        return Readings(points=None if self.form == "bins" else maps)

    def show(self, outputs: Outputs, picture: Image.Image) -> str:
        points, weights = self._points(outputs)
        if self.form.startswith("maps"):
            points = (points + 0.5) * picture.size / self._maps(outputs).shape[:0:-1]
        elif np.abs(points).max() < 2:
            points = points * picture.size
        if self.form != "bins":
            draw_points(picture, points[weights > 0])
        return f"{np.count_nonzero(weights)} points"

    def _maps(self, outputs: Outputs) -> Array:
        """[points, height, width]."""
        values = outputs[self.outputs[0]].squeeze().astype(np.float64)
        if self.form == "maps-last":
            values = np.moveaxis(values, -1, 0)
        elif self.form == "bins":
            values = values[:, None]
        return np.reshape(sigmoid(values) if self.are_logits else values, (-1, *values.shape[-2:]))

    def _points(self, outputs: Outputs) -> tuple[Array, Array]:
        """x and y of each, and how sure it is."""
        if self.form != "points":
            maps = self._maps(outputs)
            flat = maps.reshape(len(maps), -1)
            y, x = np.unravel_index(flat.argmax(axis=1), maps.shape[1:])
            return np.column_stack([x, y]), np.clip(flat.max(axis=1) - _FAINT, 0, 1)
        values = outputs[self.outputs[0]].squeeze().astype(np.float64)
        if values.ndim == 1:
            values = values.reshape(-1, 3 if values.size % 2 else 2)
        has_scores = values.shape[1] == 3 and are_probabilities(values[:, 2])
        return values[:, :2], values[:, 2] if has_scores else np.ones(len(values))
