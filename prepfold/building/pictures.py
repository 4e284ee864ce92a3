"""The pictures of a build: those that it calibrates on, and those that it is judged on."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path

from PIL import Image

from prepfold.errors import InputError
from prepfold.io.picture_sets import PictureSet, Sample
from prepfold.verification.probes import synthetic_picture

_MOST_REUSED = 8
"""Of the calibration pictures, where no others are given. Simulators are slow."""
_EVERY = 4
"""One in so many is held out, at most."""


@dataclass(frozen=True)
class Pictures:
    calibration: Sequence[Sample]
    tests: Sequence[Sample]
    source: str
    """Of the tests: `images`, `calibration`, `held-out` or `synthetic`."""

    @staticmethod
    def of(calibration: PictureSet, images: PictureSet) -> "Pictures":
        samples = calibration.samples
        if unseen := images.without(calibration).samples:
            return Pictures(samples, unseen, "images")
        return Pictures(samples, images.samples or samples[:: ceil(len(samples) / _MOST_REUSED) or 1], "calibration")

    def with_some_held_out(self) -> "Pictures":
        """Choices that are judged on the calibration pictures would favour whatever fits those most tightly."""
        if self.source == "images":
            return self
        if len(self.calibration) < 2:
            raise InputError("--tune judges on pictures that it did not calibrate on. Add --images, or more pictures.")
        step = max(min(_EVERY, len(self.calibration)), ceil(len(self.calibration) / _MOST_REUSED))
        kept = [each for number, each in enumerate(self.calibration, 1) if number % step]
        return Pictures(kept, self.calibration[step - 1 :: step], "held-out")

    def or_synthetic(self, scratch: Path) -> "Pictures":
        if self.tests:
            return self
        Image.fromarray(synthetic_picture()).save(path := scratch / "synthetic.png")
        return Pictures(self.calibration, [(path,)], "synthetic")
