"""How close quantized outputs are to the float model's."""

from dataclasses import replace

import numpy as np

from prepfold.graph import Array
from prepfold.quantization.sharing import unequal_parts
from prepfold.quantization.statistics import SignalToNoise
from prepfold.results import OutputAccuracy
from prepfold.tasks.base import Outputs


class Fidelity:
    """Signal to noise, gathered a picture at a time."""

    def __init__(self) -> None:
        self._tallies: list[_Tally] = []

    def add(self, exact: Outputs, rounded: Outputs) -> None:
        self._tallies = self._tallies or [_Tally(name, values) for name, values in exact.items()]
        for tally in self._tallies:
            tally.add(exact, rounded)

    def outputs(self) -> list[OutputAccuracy]:
        return [tally.accuracy() for tally in self._tallies]


class _Tally:
    """Of one output. A figure that one picture cannot give is given for none."""

    def __init__(self, name: str, first: Array) -> None:
        self._name, self._first = name, first
        self._is_comparable = isinstance(first, np.ndarray)
        self._parts = unequal_parts(first) if self._is_comparable else None
        self._whole, self._small = SignalToNoise(), SignalToNoise()
        self._equal = self._size = 0

    def add(self, exact: Outputs, rounded: Outputs) -> None:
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
        found = OutputAccuracy(name=self._name, snr_db=None)
        if not self._is_comparable:
            return found
        if self._first.dtype.kind != "f":
            return replace(found, snr_db=self._whole.decibels, agreement=self._equal / max(self._size, 1))
        return replace(found, snr_db=self._whole.decibels, small_part_snr_db=self._small.decibels)
