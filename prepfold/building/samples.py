"""The pictures of a build: those that it calibrates on, and those that it is judged on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from PIL import Image

from prepfold.building.judging import accuracy_of
from prepfold.conversion.lowered import LoweredModel
from prepfold.errors import InputError
from prepfold.graph import Graph
from prepfold.inputs.calibration_set import CalibrationSet
from prepfold.inputs.feeds import calibration_set
from prepfold.io.picture_sets import Sample
from prepfold.results import Accuracy
from prepfold.vendors.base import Tensors
from prepfold.verification.probes import synthetic_picture

_MOST_REUSED = 8
"""Of the calibration pictures, where no others are given. Simulators are slow."""
_EVERY = 4
"""One in so many is held out, at most."""


@dataclass(frozen=True)
class Pictures:
    calibration: Sequence[Sample]
    images: Sequence[Sample]
    source: str = "images"

    def with_some_held_out(self) -> "Pictures":
        """Choices that are judged on the calibration pictures would favour whatever fits those most tightly."""
        if self.images and self.source == "images":
            return self
        if len(self.calibration) < 2:
            raise InputError("--tune judges on pictures that it did not calibrate on. Add --images, or more pictures.")
        step = max(min(_EVERY, len(self.calibration)), -(-len(self.calibration) // _MOST_REUSED))
        kept = [each for number, each in enumerate(self.calibration, 1) if number % step]
        return Pictures(kept, self.calibration[step - 1 :: step], "held-out")


@dataclass(frozen=True)
class TestSet:
    converted: LoweredModel
    samples: Sequence[Sample]
    source: str

    @staticmethod
    def of(converted: LoweredModel, pictures: Pictures, scratch: Path) -> "TestSet":
        if pictures.images:
            return TestSet(converted, pictures.images, pictures.source)
        if calibration := pictures.calibration:
            return TestSet(converted, calibration[:: -(-len(calibration) // _MOST_REUSED)], "calibration")
        Image.fromarray(synthetic_picture()).save(path := scratch / "synthetic.png")
        return TestSet(converted, [(path,)], "synthetic")

    @cached_property
    def _set(self) -> CalibrationSet:
        return calibration_set(self.converted.graph, self.converted.job.target, self.samples)

    @cached_property
    def tensors(self) -> list[Tensors]:
        """As the vendor's tool takes them."""
        numbers = range(len(self.samples))
        return [{each.name: self._set.tensor(each, number) for each in self._set.chosen} for number in numbers]

    @cached_property
    def frames(self) -> list[Tensors]:
        numbers = range(len(self.samples))
        return [{each.name: self._set.frame(each, n) for each in self._set.chosen} for n in numbers]

    def feeds(self, graph: Graph) -> list[Tensors]:
        return list(self.converted.feeds(self.samples, graph))

    def accuracy(self, simulated: Sequence[Tensors]) -> Accuracy | None:
        """Of the body's outputs in a simulator, put through the tail. None if a model did not run."""
        return accuracy_of(self.converted, self.samples, simulated, self.source)
