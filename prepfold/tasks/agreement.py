"""Agreement with the float model in its task's own terms: top classes, a mask's pixels, or detections.

Only the float outputs' shapes and values say what they are. Where those leave a doubt, nothing is claimed.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from prepfold.graph import Array
from prepfold.results import TaskAgreement
from prepfold.tasks.box_decoding import BoxLayout, softmax
from prepfold.tasks.boxes import Outputs, are_labels, are_probabilities, box_layout, sum_to_one
from prepfold.tasks.detections import box_agreement

Decision = Callable[[Array], Array]
"""From an output on one picture, without its axes of length 1, to the answers that an application takes from it."""
Judge = Callable[[Outputs, Outputs], TaskAgreement | None]
"""From the float outputs and the chip's on one picture. None if they are not what the task takes."""

_IMAGENET = (1000, 1001)
_LARGEST_LOGIT = 100
_SMALLEST_MASK = 16
_SMALLEST_MAP_OF_LOGITS = 48
"""A side. A detector's raw head is coarser, or has a coarser one beside it."""
_MOST_MASK_CLASSES = 200
_MOST_IN_FEW_BITS = 32
"""More values in a byte or a float are a picture or a depth."""
_DECIDED = float(np.log(9))
"""The logit of 0.9."""


def judges(exact: Sequence[Outputs], rounded: Sequence[Outputs]) -> dict[str, Judge]:
    """By output. That of boxes goes to the output that holds their coordinates."""
    layout = box_layout(exact)
    if layout and all(map(layout.fits, rounded, exact)):
        return {layout.boxes.output: partial(_judge_boxes, layout)}
    stacks = {name: _stacked([each[name] for each in exact], [each[name] for each in rounded]) for name in exact[0]}
    values = {name: each for name, each in stacks.items() if each is not None}
    maps = {name: each for name, each in values.items() if each.ndim > 2 and exact[0][name].ndim > 2}
    label_maps = {name: _label for name, each in maps.items() if _is_label_map(each)}
    masks = {name: _mask(each) for name, each in maps.items() if name not in label_maps}
    if not all(masks.values()):  # Scores beside other maps are a detector's head.
        masks = {}
    classes = {name: _class(each, len(stacks) == 1) for name, each in values.items() if each.ndim <= 2}
    found: dict[str, Judge] = {}
    for kind, decisions in (("mask", {**masks, **label_maps}), ("classes", classes)):
        for name, decide in decisions.items():
            if decide:
                found[name] = partial(_judge_decisions, kind, name, exact[0][name].shape, decide)
    return found


def _judge_boxes(layout: BoxLayout, exact: Outputs, rounded: Outputs) -> TaskAgreement | None:
    if not layout.fits(rounded, exact):
        return None
    return box_agreement(layout, exact, rounded)


def _judge_decisions(
    kind: str, name: str, shape: tuple[int, ...], decide: Decision, exact: Outputs, rounded: Outputs
) -> TaskAgreement | None:
    if not exact[name].shape == rounded[name].shape == shape or not np.isfinite(exact[name]).all():
        return None
    same = np.equal(decide(exact[name].squeeze()), decide(rounded[name].squeeze()))
    return TaskAgreement(kind=kind, kept=int(same.sum()), total=same.size)


def _stacked(exact: Sequence[Array], rounded: Sequence[Array]) -> Array | None:
    """An axis for the pictures, and those of the output that are longer than 1."""
    if not all(isinstance(each, np.ndarray) and each.dtype.kind in "fiub" for each in (*exact, *rounded)):
        return None
    if len({each.shape for each in (*exact, *rounded)}) > 1 or not exact[0].size:
        return None
    if exact[0].ndim > 1 and len(exact[0]) > 1:  # A batch cannot be told from rows of something else.
        return None
    values = np.stack([each.squeeze() for each in exact])
    values = values.astype(np.float32) if values.dtype == np.float16 else values
    return values if np.isfinite(values).all() else None


def _label(values: Array) -> Array:
    return np.rint(values) if values.dtype.kind == "f" else values


def _top(axis: int) -> Decision:
    return lambda values: np.asarray(values.argmax(axis))


def _class(values: Array, is_only_output: bool) -> Decision | None:
    if values.ndim == 1:  # An ArgMax; beside other outputs it may be a count.
        return _label if is_only_output and values.dtype.kind == "i" else None
    return _top(0) if values.dtype.kind == "f" and _are_class_scores(values) else None


def _are_class_scores(values: Array) -> bool:
    count = values.shape[1]
    if sum_to_one(values, 1) or (values.max() <= 0 and sum_to_one(np.exp(values), 1)):
        return True
    # Embeddings come in round widths, and coordinates are positive or large.
    if count % 32 == 0 or values.min() >= 0 or np.abs(values).max() > _LARGEST_LOGIT:
        return False
    if count in _IMAGENET:
        return True
    is_confident = np.median(softmax(values).max(axis=1)) >= min(0.75, 6 / count)
    if count < 8:  # Cross entropy leaves the logits' sum near 0, as nothing does for a few angles or offsets.
        return bool(is_confident and (np.abs(values.mean(axis=1)) <= np.ptp(values, axis=1) / 4 + 0.1).all())
    lead = np.median(values.max(axis=1) - values.mean(axis=1)) / max(np.median(values.std(axis=1)), 1e-30)
    return bool(is_confident and lead >= 0.9 * np.sqrt(2 * np.log(count)))  # More than the largest of normal numbers.


def _is_label_map(values: Array) -> bool:
    if values.ndim != 3 or min(values.shape[1:]) < _SMALLEST_MASK:
        return False
    if values.dtype.kind == "b":
        return True
    is_index = values.dtype.kind == "i" and values.itemsize >= 4
    if not are_labels(values) or values.max() > (1000 if is_index else 255):
        return False
    return is_index or 1 < len(np.unique(values)) <= _MOST_IN_FEW_BITS


def _mask(values: Array) -> Decision | None:
    if values.dtype.kind != "f" or values.ndim > 4:
        return None
    if values.ndim == 3:
        return _binary_mask(values) if min(values.shape[1:]) >= _SMALLEST_MASK else None
    for axis in (0, 2):
        scores = np.moveaxis(values, axis + 1, -1)
        if min(scores.shape[1:3]) >= _SMALLEST_MASK and sum_to_one(scores, -1):
            return _top(axis)
    axis = 0 if values.shape[1] <= values.shape[3] or values.shape[2] == values.shape[3] else 2
    return _top(axis) if _are_mask_logits(np.moveaxis(values, axis + 1, -1)) else None


def _binary_mask(values: Array) -> Decision | None:
    """Nearly every pixel is decided, in regions. A depth has every value between, and a heat map only peaks."""
    low, threshold, high = (0.1, 0.5, 0.9) if are_probabilities(values) else (-_DECIDED, 0, _DECIDED)
    off, on = (values < low).mean(), (values > high).mean()
    is_decided = 1 - off - on < min(off, on, 0.2) and np.abs(values).max() <= _LARGEST_LOGIT
    return (lambda each: each > threshold) if is_decided and _coherence(values > threshold) > 0.9 else None


def _are_mask_logits(scores: Array) -> bool:
    """`scores` has the classes last."""
    _, *sides, count = scores.shape
    is_features = count >= 16 and count % 8 == 0
    if min(sides) < _SMALLEST_MAP_OF_LOGITS or count > _MOST_MASK_CLASSES or is_features:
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
