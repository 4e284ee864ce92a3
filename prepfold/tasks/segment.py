"""A class for each pixel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from prepfold.errors import InputError, Refusal
from prepfold.graph import Array
from prepfold.results import TaskAgreement
from prepfold.tasks.answers import ClassMap, Readings, View
from prepfold.tasks.base import Evidence, Match, Outputs, Task
from prepfold.tasks.drawing import colour, tint
from prepfold.tasks.ends import are_probabilities, are_whole, last_nodes, stacked, sum_to_one
from prepfold.tasks.labels import class_name, files_by_picture

_SMALLEST, _SMALLEST_OF_LOGITS = 16, 48
"""Sides. A detector's raw head is coarser, or has a coarser one beside it."""
_MOST_CLASSES, _LARGEST_LOGIT = 200, 100
_MOST_IN_FEW_BITS = 32
"""More values in a byte or a float are a picture or a depth."""
_DECIDED = float(np.log(9))
"""The logit of 0.9."""
_NEAR_TIE = 0.25
"""Of the median lead of a pixel's class. A pixel with less counts for less."""
_FULL_SHARE = 0.05
"""Of the pixels besides the background's. A rarer class counts for less, since a few pixels say little."""
_IGNORED = 255


@dataclass(frozen=True)
class Segment(Task):
    kind, metric, needed, pictures = "segment", "each class's area (IoU)", 0.92, 16

    axis: int | None = None
    """Of the classes' scores, among the long axes."""
    threshold: float | None = None
    """Of a single map of scores. With neither, the output holds the classes themselves."""

    @classmethod
    def of(cls, evidence: Evidence, output: str) -> "Segment":
        values = stacked(evidence, output)
        if values.ndim == 4 and values.dtype.kind == "f":
            return cls((output,), evidence, axis=_class_axis(values))
        if values.ndim != 3:
            raise Refusal("it is no map of classes or of their scores")
        if values.dtype.kind != "f" or (are_whole(values) and values.max() > 1):
            return cls((output,), evidence)
        return cls((output,), evidence, threshold=0.5 if are_probabilities(values) else 0)

    @classmethod
    def shown_by_graph(cls, evidence: Evidence, output: str) -> str | None:
        values = stacked(evidence, output)
        if values.ndim < 3 or evidence.samples[0][output].ndim < 3 or sorted(values.shape[1:])[-2] < _SMALLEST:
            return None
        ops = [node.op for node in islice(last_nodes(evidence.graph, output), 2)]
        if ops[:1] == ["ArgMax"] or (values.ndim == 4 and {"Softmax", "LogSoftmax"} & set(ops[:1])):
            return f"it is a map that ends in {ops[0]}"
        if values.ndim == 3 and ops[:1] == ["Sigmoid"] and (values < 0.1).mean() > 0.99:
            return "it is one map that ends in a Sigmoid, and is nearly empty"
        if values.ndim == 4 and 3 < values.shape[1] <= _MOST_CLASSES and ops == ["Resize", "Conv"]:
            return "it is a layer's map of several channels, enlarged"
        return None

    @classmethod
    def shown_by_values(cls, evidence: Evidence, output: str) -> str | None:
        values = stacked(evidence, output)
        if values.ndim not in (3, 4) or evidence.samples[0][output].ndim < 3 or not np.isfinite(values).all():
            return None
        if values.ndim == 3:
            is_mask = min(values.shape[1:]) >= _SMALLEST and (_are_classes(values) or _is_decided(values))
            return "nearly every pixel of its map is decided" if is_mask else None
        scores = np.moveaxis(values, _class_axis(values) + 1, -1)
        if values.dtype.kind != "f" or min(scores.shape[1:3]) < _SMALLEST:
            return None
        if sum_to_one(scores, -1):
            return "each pixel's values add up to 1"
        return "its channels compete for regions, as classes do" if _are_logits(scores) else None

    def compare(self, exact: Outputs, chip: Outputs) -> Match:
        """The detail has each class's pixels in the float model's mask, in the chip's, and in both."""
        theirs, ours, lead = self._classes(exact).ravel(), self._classes(chip).ravel(), self._lead(exact).ravel()
        same = theirs == ours
        weights = np.where(same, 1, np.minimum(lead / max(_NEAR_TIE * np.median(lead), 1e-30), 1))
        count = max(theirs.max(), ours.max()) + 1
        areas = np.stack([np.bincount(k, w, count) for k, w in ((theirs, weights), (ours, weights), (theirs, same))])
        pixels = TaskAgreement(kind="mask", kept=int(same.sum()), total=same.size)
        kept = _overlap(areas)
        return Match(kept or 0, float(kept is not None), pixels, areas)

    def agreement(self, matches: Sequence[Match]) -> float | None:
        return _overlap(_summed([each.detail for each in matches]))

    def show(self, outputs: Outputs, picture: Image.Image) -> str:
        classes = self._classes(outputs)
        shares = np.bincount(classes.ravel()) / classes.size
        for number in np.flatnonzero(shares[1:]) + 1:
            tint(picture, classes == number, colour(int(number)))
        largest = [each for each in np.argsort(-shares)[:3] if shares[each]]
        return ", ".join(f"{class_name(self.evidence.stated.class_names, each)} {shares[each]:.0%}" for each in largest)

    def read_labels(self, path: Path, pictures: Sequence[Path]) -> Mapping[Path, Path]:
        if not path.is_dir():
            raise InputError(f"A segmenter's labels are a folder of masks, each named as its picture; {path} is none.")
        files = files_by_picture(path, pictures, (".png", ".bmp", ".tif", ".tiff", ".gif"))
        for file in files.values():
            self._truth(file)
        return files

    def against(self, outputs: Outputs, truth: Path, view: View) -> Array:
        """At the mask's own size, where the model sees the picture."""
        true, classes = self._truth(truth), self._classes(outputs)
        cells = []
        for axis, length in ((1, len(true)), (0, true.shape[1])):
            in_model = (np.arange(length) + 0.5) * view.picture[axis] / length * view.scale[axis] + view.offset[axis]
            cells.append(np.floor(in_model * classes.shape[1 - axis] / view.model[axis]).astype(int))
        rows, columns = ((each >= 0) & (each < side) for each, side in zip(cells, classes.shape, strict=True))
        true, found = true[rows][:, columns], classes[cells[0][rows]][:, cells[1][columns]]
        true, found = true[true != _IGNORED], found[true != _IGNORED]
        count = max(true.max(initial=0), found.max(initial=0)) + 1
        return np.stack([np.bincount(each, minlength=count) for each in (true, found, true[true == found])])

    def scores(self, results: Sequence[Array]) -> dict[str, float]:
        """Over the classes that the labels or the model have."""
        true, found, both = _summed(results)
        union = true + found - both
        return {"mean IoU": float((both[union > 0] / union[union > 0]).mean())} if union.any() else {}

    def readings(self) -> Readings:
        return Readings(self.evidence.stated.class_names, class_map=self._map(self.evidence.samples[0]))

    def _map(self, outputs: Outputs) -> ClassMap:
        shape = outputs[self.outputs[0]].squeeze().shape
        height, width = (length for axis, length in enumerate(shape) if axis != self.axis)
        return ClassMap(self.columns(self.axis), (width, height), self.threshold)

    def _classes(self, outputs: Outputs) -> Array:
        return self._map(outputs).cells(outputs)

    def _lead(self, outputs: Outputs) -> Array:
        """Of each pixel's class over the next."""
        values = outputs[self.outputs[0]].squeeze()
        if self.axis is not None:
            second, first = np.moveaxis(np.partition(values, -2, self.axis), self.axis, 0)[-2:]
            return np.asarray(first - second)
        return np.ones(values.shape) if self.threshold is None else np.abs(values - self.threshold)

    def _truth(self, file: Path) -> Array:
        try:
            with Image.open(file) as image:
                mask = np.asarray(image).astype(int)
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"{file} does not open as a mask: {error}. Replace it.") from error
        if mask.ndim == 3:
            if mask.shape[2] > 2 and np.ptp(mask[..., :3], axis=2).any():
                raise InputError(f"{file} is in colour. Save each pixel's class as a grey level, or with a palette.")
            mask = mask[..., 0]
        count = 2 if self.threshold is not None else 2**16
        if self.axis is not None:
            count = self.evidence.samples[0][self.outputs[0]].squeeze().shape[self.axis]
        if count == 2 and not (mask == 1).any():  # Black and white.
            return np.asarray(mask > 127, int)
        if (largest := mask[mask != _IGNORED].max(initial=0)) >= count:
            raise InputError(f"{file} has the class {largest}, but the model's are 0 to {count - 1}. Correct it.")
        return mask


def _summed(areas: Sequence[Array]) -> Array:
    total = np.zeros((3, max(each.shape[1] for each in areas)))
    for each in areas:
        total[:, : each.shape[1]] += each
    return total


def _overlap(areas: Array) -> float | None:
    """The largest class is taken for the background, which can only lower the figure."""
    theirs, ours, both = areas
    union = theirs + ours - both
    overlaps, background = both / np.maximum(union, 1e-30), theirs.argmax()
    others = np.arange(len(union)) != background
    if not theirs[others].any():
        return None if background == 0 and not ours[others].any() else float(overlaps[background])
    weights = np.minimum(union[others] / (_FULL_SHARE * union[others].sum()), 1)
    return float(min(overlaps[background], np.average(overlaps[others], weights=weights)))


def _class_axis(values: Array) -> int:
    if sum_to_one(values, 3) != sum_to_one(values, 1):
        return 0 if sum_to_one(values, 1) else 2
    return 0 if values.shape[1] <= values.shape[3] or values.shape[2] == values.shape[3] else 2


def _are_classes(values: Array) -> bool:
    if values.dtype.kind == "b":
        return True
    is_index = values.dtype.kind == "i" and values.itemsize >= 4
    if not are_whole(values) or values.max() > (1000 if is_index else 255):
        return False
    return is_index or 1 < len(np.unique(values)) <= _MOST_IN_FEW_BITS


def _is_decided(values: Array) -> bool:
    """In regions. A depth has every value between, and a heat map only peaks."""
    low, threshold, high = (0.1, 0.5, 0.9) if are_probabilities(values) else (-_DECIDED, 0, _DECIDED)
    off, on = (values < low).mean(), (values > high).mean()
    is_decided = 1 - off - on < min(off, on, 0.2) and np.abs(values).max() <= _LARGEST_LOGIT
    return values.dtype.kind == "f" and is_decided and _coherence(values > threshold) > 0.9


def _are_logits(scores: Array) -> bool:
    """`scores` has the classes last."""
    _, *sides, count = scores.shape
    is_features = count >= 16 and count % 8 == 0
    if min(sides) < _SMALLEST_OF_LOGITS or count > _MOST_CLASSES or is_features:
        return False
    sample = scores[:, ::3, ::3].reshape(-1, count)
    if not 2 < np.abs(sample).max() <= _LARGEST_LOGIT or any(map(are_probabilities, sample.T)):
        return False
    if (sample < 0).mean() < 0.2 or (sample.max(axis=1) > 0).mean() < 0.8:  # Activations, or a heat map's logits.
        return False
    if count <= 4:  # Classes compete, so that their sum is steady. A picture's colours or a flow's two parts do not.
        return bool(sample.sum(axis=1).var() < sample.var(axis=0).sum() / 4)
    return _coherence(scores.argmax(axis=-1)) > 0.5


def _coherence(labels: Array) -> float:
    """How often a pixel has its neighbours' label."""
    return float(min((labels[:, 1:] == labels[:, :-1]).mean(), (labels[:, :, 1:] == labels[:, :, :-1]).mean()))
