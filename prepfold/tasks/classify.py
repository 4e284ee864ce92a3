"""One class for each picture."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from prepfold.errors import InputError, Refusal
from prepfold.graph import Array
from prepfold.graph.ops import MATMULS
from prepfold.results import TaskAgreement
from prepfold.tasks.answers import Ranking, Readings, View
from prepfold.tasks.base import RIVAL, Evidence, Match, Outputs, Task
from prepfold.tasks.box_decoding import softmax
from prepfold.tasks.ends import last_nodes, last_op, rows, sum_to_one
from prepfold.tasks.labels import class_labels, class_name

_IMAGENET = (1000, 1001, 21841, 21843)
_LARGEST_LOGIT = 100
_NAMES = ("logit", "score", "class", "prob")
_PROBABILITY_WEIGHT = 0.1
"""Of a picture, for the right class with next to none of its probability. With half of it, a quarter of that."""


@dataclass(frozen=True)
class Classify(Task):
    kind, metric, needed, pictures = "classify", "the classes and their probability", 0.92, 48

    are_probabilities: bool = False
    sharpening: float = 1.0
    """Logits so small that every class is about as likely would excuse any answer, so they are scaled up."""

    @classmethod
    def of(cls, evidence: Evidence, output: str) -> "Classify":
        values, best = rows(evidence, output), _top_k(evidence, output)
        if best:  # The first of the best classes is the answer.
            return cls(best, evidence)
        if values.dtype.kind in "iu" and values.shape[1] == 1:
            return cls((output,), evidence)
        if values.dtype.kind != "f" or values.shape[1] < 2:
            raise Refusal("it is no row of scores")
        are_probabilities = sum_to_one(values, 1)
        logits, sharpening = _logits(values, are_probabilities), 1.0
        while softmax(sharpening * logits).max(axis=1).mean() < 0.4 + 0.4 / logits.shape[1] and sharpening < 1e4:
            sharpening *= 1.25
        return cls((output,), evidence, are_probabilities, sharpening)

    @classmethod
    def shown_by_graph(cls, evidence: Evidence, output: str) -> str | None:
        op, values = last_op(evidence.graph, output), rows(evidence, output)
        if op in ("Softmax", "LogSoftmax") or (op == "ArgMax" and values.shape[1] == 1) or _top_k(evidence, output):
            return f"it ends in {op}"
        if op in ("Gemm", "MatMul", "Add", "Conv", "GlobalAveragePool") and values.shape[1] in _IMAGENET:
            return f"its last layer has ImageNet's {values.shape[1]} classes"
        is_linear = any(node.op in MATMULS for node in islice(last_nodes(evidence.graph, output), 2))
        if is_linear and len(evidence.stated.class_names) == values.shape[1]:
            return "it ends in a linear layer with a score for each named class"
        if is_linear and any(word in output.lower() for word in _NAMES):
            return "it ends in a linear layer, and is named for its scores"
        return None

    @classmethod
    def shown_by_values(cls, evidence: Evidence, output: str) -> str | None:
        values = rows(evidence, output)
        count = values.shape[1]
        if values.dtype.kind != "f" or count < 2:
            return None
        if sum_to_one(values, 1):
            return "its values add up to 1"
        if values.min() >= 0 or np.abs(values).max() > _LARGEST_LOGIT:  # Coordinates are positive or large.
            return None
        is_confident = np.median(softmax(values).max(axis=1)) >= min(0.75, 6 / count)
        if count < 8:  # Cross entropy leaves the logits' sum near 0, as nothing does for a few angles or offsets.
            stands_out = (np.abs(values.mean(axis=1)) <= np.ptp(values, axis=1) / 4 + 0.1).all()
        else:  # By more than the largest of so many normal numbers, which is what an embedding has.
            lead = np.median(values.max(axis=1) - values.mean(axis=1)) / max(np.median(values.std(axis=1)), 1e-30)
            stands_out = lead >= (0.9 if count < 64 else 1.15) * np.sqrt(2 * np.log(count))
        return "one value stands out on each picture, as a class's logit does" if is_confident and stands_out else None

    def compare(self, exact: Outputs, chip: Outputs) -> Match:
        theirs, ours = self._scores(exact), self._scores(chip)
        if theirs.size == 1:  # An ArgMax does not say how sure it was.
            same = int(theirs[0] == ours[0])
            return Match(same, 1, TaskAgreement(kind="classes", kept=same, total=1))
        ranked = np.argsort(-theirs, kind="stable")
        best, chosen, sure = ranked[0], ours.argmax(), softmax(theirs)
        lower, higher = sorted((sure[best], softmax(ours)[best]))
        # Where the float model is unsure it is often wrong, so there is less to lose by one of its other guesses.
        doubt = (1 - sure[best]) * min(1, sure[chosen] / sure[best] / RIVAL)
        kept = sure[chosen] + doubt - _PROBABILITY_WEIGHT * (1 - lower / higher) ** 2
        return Match(max(float(kept), 0), 1, TaskAgreement(kind="classes", kept=int(best == chosen), total=1))

    def readings(self) -> Readings:
        first, *others = (self.columns(-1, name) for name in self.outputs)
        if self.evidence.samples[0][first.output].dtype.kind != "f":
            ranking = Ranking(others[0] if others else None, labels=first)
        else:
            ranking = Ranking(first, activation=None if self.are_probabilities else "softmax")
        return Readings(self.evidence.stated.class_names, ranking)

    def show(self, outputs: Outputs, picture: Image.Image) -> str:
        scores, names = self._scores(outputs), self.evidence.stated.class_names
        if scores.size == 1:
            return class_name(names, int(scores[0]))
        shares = softmax(scores / self.sharpening)
        return ", ".join(f"{class_name(names, each)} {shares[each]:.0%}" for each in np.argsort(-shares)[:3])

    def read_labels(self, path: Path, pictures: Sequence[Path]) -> Mapping[Path, int]:
        count = self._count
        labels = class_labels(
            path,
            pictures,
            count if count > 1 else len(self.evidence.stated.class_names) or 2**31,
            self.evidence.stated.class_names,
        )
        for picture, classes in labels.items():
            if len(classes) != 1:
                raise InputError(f"{path} gives {picture.name} {len(classes)} classes. Give one, or --task multilabel.")
        return {picture: classes[0] for picture, classes in labels.items()}

    def against(self, outputs: Outputs, truth: int, view: View) -> float:
        """How many classes come before the true one."""
        scores = self._scores(outputs)
        if scores.size == 1:
            return 0 if scores[0] == truth else np.inf
        return int(np.flatnonzero(np.argsort(-scores, kind="stable") == truth)[0])

    def scores(self, results: Sequence[float]) -> dict[str, float]:
        count = self._count
        return {f"top-{k}": float(np.less(results, k).mean()) for k in (1, 5) if k < max(count, 2)}

    def _scores(self, outputs: Outputs) -> Array:
        """Logits, or the class alone."""
        values = np.ravel(outputs[self.outputs[0]])
        if values.dtype.kind != "f":
            return values[:1]
        return self.sharpening * _logits(values, self.are_probabilities)

    @property
    def _count(self) -> int:
        """Of the classes; 1 if only the best is given."""
        return self._scores(self.evidence.samples[0]).size


def _top_k(evidence: Evidence, output: str) -> tuple[str, ...]:
    """The classes and their scores, if the output is one of those of a TopK over one row."""
    graph = evidence.graph
    node = graph.made_by(output, "TopK")
    if not node or node.outputs[1] not in graph.outputs or not rows(evidence, output).size:
        return ()
    return tuple(name for name in reversed(node.outputs) if name in graph.outputs)


def _logits(values: Array, are_probabilities: bool) -> Array:
    return np.log(np.maximum(values, 1e-12), dtype=np.float64) if are_probabilities else values.astype(np.float64)
