"""`prepfold pack` for a folder: a calibration set in the form that the target's tool reads."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from prepfold.commands.feeding import Feeding
from prepfold.errors import InputError
from prepfold.graph import Array
from prepfold.options import Progress
from prepfold.preprocess.description import Description
from prepfold.preprocess.reference import in_layout, model_pixels
from prepfold.targets.files import Chip
from prepfold.vendors.horizon.reading import is_nash
from prepfold.writing import write_files


@dataclass(frozen=True)
class CalibrationSet:
    feeding: Feeding
    chip: Chip

    @property
    def for_hb_mapper(self) -> bool:
        return self.chip.vendor == "horizon" and not is_nash(self.chip.chip)

    @property
    def left_to_the_tool(self) -> Description | None:
        """RKNN and hb_mapper apply their own mean and scale to the set; the others take the graph's input."""
        return self.feeding.stage if self.chip.vendor == "rknn" or self.for_hb_mapper else None

    @property
    def layout(self) -> str:
        order = self.feeding.stage.model_layout.upper() if self.feeding.stage else "as the model's input"
        return f"{order}, {'raw' if self.for_hb_mapper else '.npy'}"

    def notes(self) -> Iterator[str]:
        if self.left_to_the_tool:
            yield "Not normalized: the vendor's tool does that."
        else:
            yield "These are the graph's own inputs."
        if self.chip.vendor not in ("rknn", "horizon"):
            yield "No calibration form is documented for this target; convert these if its tool wants another."

    def sample(self, path: Path) -> Array:
        frame = self.feeding.frame(path)
        if (stage := self.left_to_the_tool) is None:
            return self.feeding.graph_input(frame)
        scale, zero_point = (1, 0) if self.for_hb_mapper else stage.dequantization  # RKNN's mean is of the codes.
        pixels = model_pixels(frame, stage) / scale + zero_point
        return np.ascontiguousarray(in_layout(pixels, "nhwc", stage.model_layout), np.float32)

    def write(self, pictures: Sequence[Path], folder: Path, progress: Progress) -> None:
        pending = iter(progress(pictures))

        def next_file() -> Iterator[bytes]:
            """Made only as it is written, so that one picture is in memory at a time."""
            np.save(stream := io.BytesIO(), array := self.sample(next(pending)))
            yield array.tobytes() if self.for_hb_mapper else stream.getvalue()

        names = [f"{number:04}{'.bin' if self.for_hb_mapper else '.npy'}" for number in range(len(pictures))]
        files: dict[Path, Iterable[bytes]] = {folder / name: next_file() for name in names}
        if self.chip.vendor != "horizon":  # Its tools read every file in the folder.
            files[folder / "dataset.txt"] = ["".join(f"{name}\n" for name in names).encode()]
        if stale := [path.name for path in folder.glob("*") if path not in files]:
            raise InputError(f"{folder} already holds other files, such as {stale[0]}. Name a new or empty folder.")
        write_files(files)
        next(pending, None)
