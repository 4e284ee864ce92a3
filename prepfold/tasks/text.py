"""A line of text, read by connectionist temporal classification: a character or a blank for each step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from prepfold.errors import InputError, Refusal
from prepfold.graph import Array
from prepfold.results import TaskAgreement
from prepfold.tasks.answers import Line, Readings, View, best_line
from prepfold.tasks.base import RIVAL, Evidence, Match, Outputs, Task
from prepfold.tasks.box_decoding import softmax
from prepfold.tasks.ends import last_op, stacked, sum_to_one
from prepfold.tasks.labels import lines_by_picture

_FEWEST_CHARACTERS, _FEWEST_STEPS, _MOST_STEPS = 10, 4, 1000
_LEAST_WEIGHT = 0.2
"""Even a line of which the float model is unsure counts this much."""


@dataclass(frozen=True)
class Text(Task):
    kind, metric, needed, pictures = "text", "the lines", 0.93, 48

    are_probabilities: bool = False
    axis: int = 1
    """Of the characters, among the two long axes."""
    blank: int = 0

    @classmethod
    def of(cls, evidence: Evidence, output: str) -> "Text":
        values = stacked(evidence, output)
        if values.ndim != 3 or values.dtype.kind != "f":
            raise Refusal("it has no scores for each step of a line")
        axis = max((1, 0), key=lambda axis: (sum_to_one(values, axis + 1), _blanks(values, axis).max() > 0.3))
        blank = 0 if _blanks(values, axis).argmax() == 0 else values.shape[axis + 1] - 1
        return cls((output,), evidence, sum_to_one(values, axis + 1), axis, blank)

    @classmethod
    def shown_by_graph(cls, evidence: Evidence, output: str) -> str | None:
        if not _is_shaped_as_a_line(evidence, output):
            return None
        if (op := last_op(evidence.graph, output)) in ("Softmax", "LogSoftmax"):
            return f"it ends in a {op} for each step along a wide picture"
        is_recurrent = any(node.kind in ("LSTM", "GRU", "RNN") for node in evidence.graph.nodes)
        return "it is a recurrent network's scores for each step along a wide picture" if is_recurrent else None

    @classmethod
    def shown_by_values(cls, evidence: Evidence, output: str) -> str | None:
        if not _is_shaped_as_a_line(evidence, output):
            return None
        has_blank = any(_blanks(stacked(evidence, output), axis).max() > 0.3 for axis in (0, 1))
        return "it has a blank at many steps along a wide picture" if has_blank else None

    def compare(self, exact: Outputs, chip: Outputs) -> Match:
        """Another line counts as far as the float model thought it likely."""
        steps = self._steps(exact)
        theirs, ours = best_line(steps, self.blank), best_line(self._steps(chip), self.blank)
        if not theirs and not ours:
            return Match(0, 0)
        sure = self._log_likelihood(steps, theirs)
        share = np.exp(min(self._log_likelihood(steps, ours) - sure, 0))
        weight = max(float(np.exp(sure)), _LEAST_WEIGHT)
        # A line of which the float model is unsure is seldom right, so one of its other readings loses little.
        kept = np.exp(sure) * share + (weight - np.exp(sure)) * min(1, share / RIVAL)
        return Match(float(kept), weight, TaskAgreement(kind="lines", kept=int(theirs == ours), total=1))

    def readings(self) -> Readings:
        return Readings(line=Line(self.columns(self.axis), self.blank, tuple(self._alphabet)))

    def show(self, outputs: Outputs, picture: Image.Image) -> str:
        if self._alphabet:
            return self._text(outputs)
        return "characters " + " ".join(map(str, best_line(self._steps(outputs), self.blank)))

    def read_labels(self, path: Path, pictures: Sequence[Path]) -> Mapping[Path, str]:
        if not self._alphabet:
            count = self._steps(self.evidence.samples[0]).shape[1] - 1
            raise InputError(
                f"--labels needs the model's {count} characters. Give --names a file with one on each line."
            )
        lines = lines_by_picture(path, pictures)
        return {picture: text.strip().removeprefix('"').removesuffix('"') for picture, (text, _) in lines.items()}

    def against(self, outputs: Outputs, truth: str, view: View) -> tuple[int, int]:
        from rapidfuzz.distance import Levenshtein  # Only labelled lines need it.

        return Levenshtein.distance(self._text(outputs), truth), len(truth)

    def scores(self, results: Sequence[tuple[int, int]]) -> dict[str, float]:
        edits, lengths = np.transpose(results)
        return {"lines read": float((edits == 0).mean()), "CER": float(edits.sum() / max(lengths.sum(), 1))}

    @property
    def _alphabet(self) -> list[str]:
        """By class. Empty unless the names fit. PaddleOCR adds a space to those of its dictionary."""
        names, count = list(self.evidence.stated.class_names), self._steps(self.evidence.samples[0]).shape[1]
        if len(names) == count - 2:
            names.append(" ")
        if len(names) == count - 1:
            names.insert(self.blank, "")
        return names if len(names) == count else []

    def _text(self, outputs: Outputs) -> str:
        alphabet = self._alphabet
        return "".join(alphabet[each] for each in best_line(self._steps(outputs), self.blank)).strip()

    def _steps(self, outputs: Outputs) -> Array:
        """[steps, characters], as probabilities."""
        values = np.moveaxis(outputs[self.outputs[0]].squeeze(), self.axis, 1)
        return values if self.are_probabilities else softmax(values)

    def _log_likelihood(self, steps: Array, line: Sequence[int]) -> float:
        """Over all the ways to spread a line over the steps: the forward pass of Graves et al., 2006."""
        states = np.full(2 * len(line) + 1, self.blank)
        states[1::2] = line
        may_skip = np.flatnonzero(states[2:] != states[:-2]) + 2
        reached = np.full(len(states), -np.inf)
        reached[0] = 0
        for scores in np.log(np.maximum(steps[:, states], 1e-30), dtype=np.float64):
            before = reached.copy()
            reached[1:] = np.logaddexp(before[1:], before[:-1])
            reached[may_skip] = np.logaddexp(reached[may_skip], before[may_skip - 2])
            reached += scores
        return float(np.logaddexp.reduce(reached[-2:]))


def _is_shaped_as_a_line(evidence: Evidence, output: str) -> bool:
    values, (width, height) = stacked(evidence, output), evidence.size or (0, 1)
    if values.ndim != 3 or values.dtype.kind != "f" or evidence.samples[0][output].ndim != 3 or width < 1.9 * height:
        return False
    sides = values.shape[1:]
    return sides != (height, width) and _FEWEST_STEPS <= min(sides) <= _MOST_STEPS and max(sides) >= _FEWEST_CHARACTERS


def _blanks(values: Array, axis: int) -> Array:
    """The shares of the steps at which the first class wins, and the last."""
    best = values.argmax(axis + 1)
    return np.array([(best == 0).mean(), (best == values.shape[axis + 1] - 1).mean()])
