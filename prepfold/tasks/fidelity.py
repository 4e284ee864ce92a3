"""How close quantized outputs are to the float model's."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from prepfold.graph import Array
from prepfold.quantization.sharing import unequal_parts
from prepfold.quantization.statistics import SignalToNoise
from prepfold.results import OutputAccuracy, TaskAgreement
from prepfold.tasks.agreement import Judge, judges
from prepfold.tasks.boxes import Outputs

_PICTURES_TO_RECOGNIZE = 16
"""The first ones say what the outputs mean. No others are held."""


def fidelity(pairs: Iterable[tuple[Outputs, Outputs]]) -> list[OutputAccuracy]:
    """From the float outputs and the chip's for each picture, of which there is at least one."""
    remaining = iter(pairs)
    first = list(islice(remaining, _PICTURES_TO_RECOGNIZE))
    by_output = judges(*zip(*first, strict=True))
    tallies = [_Tally(name, values, by_output.get(name)) for name, values in first[0][0].items()]
    for exact, rounded in chain(first, remaining):
        for tally in tallies:
            tally.add(exact, rounded)
    return [tally.accuracy() for tally in tallies]


class _Tally:
    """Of one output. A figure that one picture cannot give is given for none."""

    def __init__(self, name: str, first: Array, judge: Judge | None) -> None:
        self._name, self._first, self._judge = name, first, judge
        self._is_comparable = isinstance(first, np.ndarray)
        self._parts = unequal_parts(first) if self._is_comparable else None
        self._whole, self._small = SignalToNoise(), SignalToNoise()
        self._equal = self._size = 0
        self._task: TaskAgreement | None = None

    def add(self, exact: Outputs, rounded: Outputs) -> None:
        if self._judge:
            self._add_task(self._judge(exact, rounded))
        theirs, ours = exact[self._name], rounded[self._name]
        self._is_comparable = self._is_comparable and theirs.shape == ours.shape
        if not self._is_comparable:
            return
        self._whole.add(theirs, ours)
        self._equal += int(np.count_nonzero(theirs == ours))
        self._size += theirs.size
        if theirs.shape != self._first.shape:
            self._parts, self._small = None, SignalToNoise()
        if self._parts:
            axis, large = self._parts
            self._small.add(theirs.compress(~large, axis), ours.compress(~large, axis))

    def accuracy(self) -> OutputAccuracy:
        found = OutputAccuracy(name=self._name, snr_db=None, task=self._task)
        if not self._is_comparable:
            return found
        if self._first.dtype.kind != "f":
            return replace(found, snr_db=self._whole.decibels, agreement=self._equal / max(self._size, 1))
        return replace(found, snr_db=self._whole.decibels, small_part_snr_db=self._small.decibels)

    def _add_task(self, new: TaskAgreement | None) -> None:
        if new is None:
            self._judge = None
        elif old := self._task:
            new = replace(
                new, kept=old.kept + new.kept, total=old.total + new.total, invented=old.invented + new.invented
            )
        self._task = new
