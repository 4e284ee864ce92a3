"""`prepfold pack` for a folder: a calibration set in the form that the target's tool reads."""

import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from prepfold.errors import InputError
from prepfold.graph import Array
from prepfold.inputs.feeding import Feeding
from prepfold.io.picture_sets import Sample
from prepfold.io.writing import Content
from prepfold.options.keywords import Progress
from prepfold.preprocess.reference import in_layout, model_pixels
from prepfold.targets.files import Chip
from prepfold.vendors.base import CalibrationFormat
from prepfold.vendors.registry import vendor_of

_ALL_INPUTS = "For all inputs, give a dataset.txt with a file for each on every line; an .npy for what is no image."


@dataclass(frozen=True)
class CalibrationSet:
    inputs: Sequence[Feeding]
    chip: Chip
    samples: Sequence[Sample]
    only: Sequence[str] = ()
    """The inputs that are wanted, if not all."""

    @cached_property
    def chosen(self) -> list[Feeding]:
        if self.only:
            return [each for each in self.inputs if each.name in self.only]
        images = [each for each in self.inputs if each.description]
        return images if images and len(self.samples[0]) == 1 else list(self.inputs)

    @property
    def format(self) -> CalibrationFormat:
        return vendor_of(self.chip).calibration(self.chip)

    @property
    def layout(self) -> str:
        stage = self.chosen[0].stage
        order = stage.model_layout.upper() if stage else "as the model's input"
        return f"{order}, {'raw' if self.format.raw else '.npy'}"

    def notes(self, folder: Path) -> Iterator[str]:
        if self.format.normalized_by_tool and any(each.stage for each in self.chosen):
            yield "Not normalized: the vendor's tool does that."
        else:
            yield "These are the graph's own inputs."
        if not self.format.documented:
            yield "No calibration form is documented for this target; convert these if its tool wants another."
        if len(self.chosen) < len(self.inputs):
            yield f"This is for {', '.join(repr(each.name) for each in self.chosen)} alone. {_ALL_INPUTS}"
        if len(self.chosen) > 1 and all(len(sample) == 1 for sample in self.samples):
            yield "Every input gets the same picture. For others, name them side by side in a dataset.txt."
        if (folders := self.folders(folder)) != [folder]:
            yield f"Each input has its own folder: {', '.join(map(str, folders))}."

    def source(self, feeding: Feeding, number: int) -> Path:
        sample = self.samples[number]
        for inputs in (self.inputs, self.chosen):
            if len(sample) == len(inputs):
                return sample[inputs.index(feeding)]
        if len(sample) == 1 and feeding.description:
            return sample[0]
        raise InputError(
            f"{len(sample)} files, from {sample[0].name} on, do not fit {len(self.inputs)} inputs. {_ALL_INPUTS}"
        )

    def frame(self, feeding: Feeding, number: int) -> Array:
        """A fixed batch is filled with the pictures that follow."""
        if (clip := feeding.whole_batch(self.source(feeding, number))) is not None:
            return clip
        frames = [feeding.frame(self.source(feeding, (number + k) % len(self.samples))) for k in range(feeding.batch)]
        return np.concatenate(frames) if feeding.batch > 1 else frames[0]

    def tensor(self, feeding: Feeding, number: int) -> Array:
        return self.tensor_of(feeding, self.frame(feeding, number))

    def tensor_of(self, feeding: Feeding, frame: Array) -> Array:
        if (stage := feeding.stage) is None or not self.format.normalized_by_tool:
            return feeding.graph_input(frame)
        scale, zero_point = stage.dequantization if self.format.holds_codes else (1, 0)
        pixels = model_pixels(frame, stage) / scale + zero_point
        return np.ascontiguousarray(in_layout(pixels, "nhwc", stage.model_layout), np.float32)

    def folders(self, folder: Path) -> list[Path]:
        if self.format.listed or len(self.only or self.inputs) == 1:
            return [folder]
        return [folder.with_name(f"{folder.name}_{self.inputs.index(each)}") for each in self.chosen]

    def files(self, folder: Path, progress: Progress = iter) -> dict[Path, Content]:
        """Each is made only as it is written, so that one picture is in memory at a time."""
        rows = [[self._path(folder, each, number) for each in self.chosen] for number in range(len(self.samples))]
        numbers = iter(progress(range(len(rows))))

        def content(feeding: Feeding, number: int) -> Iterator[bytes]:
            if feeding is self.chosen[0]:
                next(numbers)
            yield self._encoded(feeding, number)
            if feeding is self.chosen[-1] and number == len(rows) - 1:
                next(numbers, None)  # So that a progress bar ends.

        files: dict[Path, Content] = {}
        for number, row in enumerate(rows):
            files |= {path: content(each, number) for each, path in zip(self.chosen, row, strict=True)}
        if self.format.listed:
            files[folder / "dataset.txt"] = ["".join(" ".join(p.name for p in row) + "\n" for row in rows).encode()]
        if self.format.as_text:
            files |= {
                folder / f"input_{self.inputs.index(each)}.txt": self._lines(folder, each) for each in self.chosen
            }
        return files

    def _is_picture(self, feeding: Feeding) -> bool:
        """The tool reads a picture, and puts it through the input stage itself."""
        return self.format.as_text and feeding.is_staged

    def _path(self, folder: Path, feeding: Feeding, number: int) -> Path:
        folders, position = self.folders(folder), self.chosen.index(feeding)
        suffix = ".bin" if self.format.raw else ".npy"
        if self._is_picture(feeding):
            suffix = ".png"
        if len(folders) == len(self.chosen):
            return folders[position] / f"{number:04}{suffix}"
        return folder / f"{number:04}.{position}{suffix}"

    def _encoded(self, feeding: Feeding, number: int) -> bytes:
        if self.format.raw:
            return self.tensor(feeding, number).tobytes()
        stream, source = io.BytesIO(), self.source(feeding, number)
        picture = feeding.fitted(source) if feeding.whole_batch(source) is None else None
        if self._is_picture(feeding):
            if picture is None:
                raise InputError(f"This target calibrates on pictures, and {source} is a frame. Give a PNG or JPEG.")
            Image.fromarray(picture[..., :3]).save(stream, "PNG")
        elif picture is None or feeding.batch > 1:
            np.save(stream, self.tensor(feeding, number))
        else:
            np.save(stream, self.tensor_of(feeding, feeding.frame_of_fitted(picture)))
        if picture is not None and not self._is_picture(feeding):
            # A tensor does not show its channel order. Vendors' tools read the first array; prepfold reads this one.
            np.save(stream, picture)
        return stream.getvalue()

    def _lines(self, folder: Path, feeding: Feeding) -> Iterator[bytes]:
        for number in range(len(self.samples)):
            if self._is_picture(feeding):
                yield os.fsencode(self._path(folder, feeding, number).absolute()) + b"\n"
            else:
                yield " ".join(map(str, self.tensor(feeding, number).ravel())).encode() + b"\n"
