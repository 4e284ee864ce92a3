"""The pictures of a build. Calibration, tuning and the verdict each have their own."""

import io
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from prepfold.errors import InputError
from prepfold.graph import Array, Graph
from prepfold.io.picture_sets import PictureSet, Sample
from prepfold.io.pictures import is_picture_file, read_picture
from prepfold.io.reading import read_arrays
from prepfold.passes.cutting.end import is_side_input
from prepfold.verification.probes import Probes, synthetic_picture

_FEWEST_TO_SPARE = 24
_EVERY, _MOST_HELD_OUT = 4, 48
_TO_FIT_ON, _TO_CHOOSE_BY = 32, 16
_MOST_COPIES = 8
"""Of one picture. More would only repeat its luck."""
_MOST_SETTINGS = 16
"""An array with no more values holds sizes or scales, which a copy must keep."""


@dataclass(frozen=True)
class TestSet:
    source: str
    """`images`, `held-out`, `altered` or `synthetic`."""
    originals: Sequence[Sample]
    """None of them is judged if the source is `altered`: calibration has seen them."""
    copies: Sequence[Sample] = ()
    """Altered, of each original in turn."""

    @property
    def unseen(self) -> Sequence[Sample]:
        return () if self.source == "altered" else self.originals

    @property
    def samples(self) -> list[Sample]:
        return [*self.unseen, *self.copies]

    @property
    def origins(self) -> list[int]:
        """For each sample, the number of its original."""
        return [number % len(self.originals) for some in (self.unseen, self.copies) for number in range(len(some))]

    def filled(self, count: int, folder: Path, seed: int = 0) -> "TestSet":
        """With enough copies, written into `folder`, to make `count` samples."""
        if self.source == "synthetic":
            return self
        copies = []
        for number in range(min(count - len(self.unseen), _MOST_COPIES * len(self.originals))):
            sample = enumerate(self.originals[number % len(self.originals)])
            copies.append(tuple(_copy(file, folder / f"{seed}-{number}-{k}", [seed, number]) for k, file in sample))
        return replace(self, copies=copies)


@dataclass(frozen=True)
class Pictures:
    calibration: Sequence[Sample]
    tests: TestSet

    @staticmethod
    def of(calibration: PictureSet, images: PictureSet, synthetic: Callable[[], Sample]) -> "Pictures":
        samples = calibration.samples
        if unseen := images.without(calibration).samples:
            return Pictures(samples, TestSet("images", unseen))
        if len(samples) >= _FEWEST_TO_SPARE:
            step = max(_EVERY, ceil(len(samples) / _MOST_HELD_OUT))
            kept = [each for number, each in enumerate(samples, 1) if number % step]
            return Pictures(kept, TestSet("held-out", samples[step - 1 :: step]))
        if samples:
            return Pictures(samples, TestSet("altered", samples))
        return Pictures((), TestSet("synthetic", [synthetic()]))

    def for_tuning(self, folder: Path) -> tuple[list[Sample], TestSet]:
        """Samples to fit on, and others to choose by. Choices by the former would favour a tight fit."""
        every = list(self.calibration)
        held_out = TestSet("held-out", _spread(every[_EVERY - 1 :: _EVERY], _TO_CHOOSE_BY))
        if not held_out.originals:
            held_out = TestSet("altered", every)
        fitting = TestSet("images", _spread([each for each in every if each not in held_out.unseen], _TO_FIT_ON))
        return fitting.filled(_TO_FIT_ON, folder, seed=1).samples, held_out.filled(_TO_CHOOSE_BY, folder, seed=2)


def synthetic_sample(graph: Graph, pictures: Collection[str], probes: Probes, folder: Path) -> Sample:
    """One picture, and a probe's values for the other inputs."""
    picture = saved(folder / "synthetic.png", Image.fromarray(synthetic_picture()))
    if all(name in pictures or is_side_input(graph, name) for name in graph.inputs):
        return (picture,)
    [values] = probes.typical(graph)[0]
    files = (
        picture if name in pictures else saved(folder / f"synthetic.{at}.npy", values[name])
        for at, name in enumerate(graph.inputs)
    )
    return tuple(files)


def _spread(samples: Sequence[Sample], most: int) -> list[Sample]:
    """From all over the set, and in an order of which any start is too."""
    order = np.random.default_rng(0).permutation(len(samples))
    return [samples[at] for at in order[:most]]


def _copy(file: Path, stem: Path, seed: list[int]) -> Path:
    """The files of one sample share a seed, so that a stereo pair stays one. A raw frame is used as it is."""
    rng = np.random.default_rng(seed)
    if is_picture_file(file):
        return saved(stem.with_suffix(".jpg"), _altered(read_picture(file), rng))
    if file.suffix.lower() != ".npy":
        return file
    *tensors, array = read_arrays(file)
    if tensors:  # A sample of a calibration set, with its picture.
        return saved(stem.with_suffix(".png"), _altered(array, rng))
    if array.size <= _MOST_SETTINGS:
        return file
    return saved(stem.with_suffix(".npy"), np.roll(array, rng.integers(1, 4), axis=int(np.argmax(array.shape))))


def saved(path: Path, content: Image.Image | Array) -> Path:
    stream = io.BytesIO()  # Pillow overlooks a short write to a file.
    if isinstance(content, Image.Image):
        content.save(stream, "JPEG" if path.suffix == ".jpg" else "PNG", quality=95, subsampling=0)
    else:
        np.save(stream, content)
    try:
        path.write_bytes(stream.getvalue())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Make room there, or set TMPDIR.") from error
    return path


def _altered(pixels: Array, rng: np.random.Generator) -> Image.Image:
    """Another view in other light. It is not mirrored, which text does not survive."""
    picture = Image.fromarray(pixels[..., :3])
    width, height = picture.size
    margin = min(width, height) * 0.12
    left, top, right, bottom = rng.uniform(0, margin, 4)
    picture = picture.resize(picture.size, Image.Resampling.BICUBIC, (left, top, width - right, height - bottom))
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        picture = enhancer(picture).enhance(rng.uniform(0.8, 1.15))
    return picture
