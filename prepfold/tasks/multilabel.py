"""Any number of classes for each picture, each with a probability of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from prepfold.errors import Refusal
from prepfold.graph import Array
from prepfold.tasks.answers import Ranking, Readings, View
from prepfold.tasks.base import Evidence, Match, Outputs, Task
from prepfold.tasks.box_decoding import sigmoid
from prepfold.tasks.ends import are_probabilities, last_op, rows, shared_scores
from prepfold.tasks.labels import class_labels, class_name, column_classes

_LEAST = 0.1
"""No user takes a lower threshold."""


@dataclass(frozen=True)
class Multilabel(Task):
    kind, metric, needed, pictures = "multilabel", "the classes, at any threshold", 0.85, 48

    are_logits: bool = False

    @classmethod
    def of(cls, evidence: Evidence, output: str) -> "Multilabel":
        values = rows(evidence, output)
        if values.dtype.kind != "f":
            raise Refusal("it is no row of scores")
        return cls((output,), evidence, not are_probabilities(values))

    @classmethod
    def shown_by_graph(cls, evidence: Evidence, output: str) -> str | None:
        return "it is one row of Sigmoids" if last_op(evidence.graph, output) == "Sigmoid" else None

    def compare(self, exact: Outputs, chip: Outputs) -> Match:
        theirs, ours = self._probabilities(exact), self._probabilities(chip)
        if theirs.size == 1:  # Yes or no: both are answers.
            theirs, ours = np.append(theirs, 1 - theirs), np.append(ours, 1 - ours)
        return Match(*shared_scores(theirs, ours, _LEAST))

    def readings(self) -> Readings:
        ranking = Ranking(self.columns(-1), activation="sigmoid" if self.are_logits else None, is_multilabel=True)
        return Readings(self.evidence.stated.class_names, ranking)

    def show(self, outputs: Outputs, picture: Image.Image) -> str:
        shares, names = self._probabilities(outputs), self.evidence.stated.class_names
        return ", ".join(f"{class_name(names, each)} {shares[each]:.0%}" for each in np.argsort(-shares)[:3])

    def read_labels(self, path: Path, pictures: Sequence[Path]) -> Mapping[Path, list[int]]:
        count = rows(self.evidence, self.outputs[0]).shape[1]
        labels = class_labels(path, pictures, max(count, 2), self.evidence.stated.class_names if count > 1 else ())
        is_flags = all(len(each) == count and max(each) <= 1 for each in labels.values())
        if is_flags and (count != 2 or any(each[0] >= each[1] for each in labels.values())):  # A 0 or 1 for each class.
            columns = column_classes(path, count, self.evidence.stated.class_names)
            return {picture: [columns[at] for at in np.flatnonzero(each)] for picture, each in labels.items()}
        return labels

    def against(self, outputs: Outputs, truth: list[int], view: View) -> tuple[Array, Array]:
        shares = self._probabilities(outputs)
        return shares, np.isin(np.arange(shares.size), truth)

    def scores(self, results: Sequence[tuple[Array, Array]]) -> dict[str, float]:
        """Over the classes that some picture has."""
        shares, truths = (np.stack(each, axis=1) for each in zip(*results, strict=True))
        precisions = [_average_precision(*each) for each in zip(shares, truths, strict=True) if each[1].any()]
        return {"mAP": float(np.mean(precisions))} if precisions else {}

    def _probabilities(self, outputs: Outputs) -> Array:
        values = np.ravel(outputs[self.outputs[0]]).astype(np.float64)
        return sigmoid(values) if self.are_logits else values


def _average_precision(shares: Array, is_true: Array) -> float:
    """The mean precision at each true picture's own threshold, which equal scores pass together."""
    passing, true_passing = (
        len(each) - np.sort(each).searchsorted(shares[is_true]) for each in (shares, shares[is_true])
    )
    return float((true_passing / passing).mean())
