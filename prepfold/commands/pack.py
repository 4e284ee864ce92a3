"""`prepfold pack`."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from prepfold.commands.feeding import Feeding, chip_for, feedings, the_input
from prepfold.commands.native import native_buffer
from prepfold.errors import InputError
from prepfold.files import PathLike
from prepfold.graph import Array
from prepfold.graph.storage import ModelLike, load_graph
from prepfold.images import picture_files
from prepfold.options import Options, Progress, read_options
from prepfold.preprocess.reference import in_layout, model_pixels
from prepfold.results import Packed
from prepfold.targets.files import Chip
from prepfold.vendors.horizon import is_nash
from prepfold.vendors.rknn.native import Attributes
from prepfold.writing import write_files

if TYPE_CHECKING:
    from typing_extensions import Unpack


def pack(
    model: ModelLike,
    image: PathLike,
    output: PathLike | None = None,
    *,
    native: bool = False,
    attributes: str | None = None,
    progress: Progress = iter,
    **options: Unpack[Options],
) -> Packed:
    """The bytes that the board wants for a picture, an .npy array or a raw frame.

    `native` gives RKNN's pass-through buffer; `attributes` is the line that RKNN's demos print for the tensor.
    For a folder, `output` becomes a calibration set, and `progress` wraps the list of its pictures.
    """
    request = read_options(options)
    graph = load_graph(model)
    chip = chip_for(graph, request)
    inputs = feedings(graph, request, chip)
    feeding = the_input(inputs, request)
    if Path(image).is_dir():
        if output is None or native or attributes:
            raise InputError("A folder becomes a calibration set. Name an output folder, and drop --native and --attr.")
        packed = _calibration_set(feeding, picture_files([image]), Path(output), chip, progress)
        others = [
            f"This is for {feeding.name!r} alone. Make a set for each input; RKNN wants their files side by side "
            "in one list."
        ]
        return replace(packed, notes=(*packed.notes, *others * (len(inputs) > 1)))
    frame = feeding.frame(Path(image))
    if native or attributes:
        buffer, layout, notes = native_buffer(
            feeding, frame, chip, Attributes.parse(attributes) if attributes else Attributes()
        )
    else:
        buffer, layout, notes = frame, _frame_layout(feeding), list(_frame_notes(feeding, chip))
    if output is not None:
        write_files({Path(output): [buffer.tobytes()]}, [model, image, *graph.data_files, *request.files])
    return _packed(feeding, output, buffer, layout, notes, 1)


def _packed(
    feeding: Feeding, output: PathLike | None, buffer: Array, layout: str, notes: Sequence[str], files: int
) -> Packed:
    return Packed(
        output=None if output is None else str(output),
        input=feeding.name,
        files=files,
        size=buffer.nbytes,
        dtype=buffer.dtype.name,
        shape=buffer.shape,
        layout=layout,
        notes=tuple(notes),
        _array=buffer,
    )


def _frame_layout(feeding: Feeding) -> str:
    if (d := feeding.description) is None:
        return "as the model's input"
    return f"{d.source_format.upper()}, {d.yuv or d.source_layout.upper()}"


def _frame_notes(feeding: Feeding, chip: Chip | None) -> Iterator[str]:
    d = feeding.description
    if d and d.source_dtype == "int8" and not d.source_quant:
        yield "Each value is pixel - 128. Feed it as it is: do not subtract again."
    if d and feeding.stage and feeding.stage.normalizes:
        yield "It is not normalized: the vendor's settings do that."
    if d and chip and chip.vendor == "horizon" and d.source_dtype == "uint8" and not d.yuv:
        yield "hrt_model_exec and the quantized ONNX take int8 instead: --source-dtype int8."
    if d and chip and chip.vendor == "rknn" and d.frame_size and d.frame_size[0] % chip.lanes:
        yield "Its rows are dense, which is right for pass_through = 0 only. Otherwise use --native."


def _calibration_set(
    feeding: Feeding, paths: Sequence[Path], folder: Path, chip: Chip | None, progress: Progress
) -> Packed:
    """RKNN and hb_mapper apply their own mean and scale to it; for the other tools it is the graph's input."""
    vendor = chip.vendor if chip else None
    uses_mapper = vendor == "horizon" and not (chip and is_nash(chip.chip))
    stage = feeding.stage if vendor == "rknn" or uses_mapper else None
    suffix = ".bin" if uses_mapper else ".npy"

    def sample(path: Path) -> Array:
        frame = feeding.frame(path)
        if stage is None:
            return feeding.graph_input(frame)
        scale, zero_point = stage.dequantization if vendor == "rknn" else (1, 0)  # RKNN's mean is of the codes.
        pixels = model_pixels(frame, stage) / scale + zero_point
        return np.ascontiguousarray(in_layout(pixels, "nhwc", stage.model_layout), np.float32)

    def contents(path: Path) -> Iterator[bytes]:
        next(pending)
        stream = io.BytesIO()
        np.save(stream, array := sample(path))
        yield array.tobytes() if uses_mapper else stream.getvalue()

    pending = iter(progress(paths))
    names = [f"{number:04}{suffix}" for number in range(len(paths))]
    files: dict[Path, Iterable[bytes]] = {
        folder / name: contents(path) for name, path in zip(names, paths, strict=True)
    }
    if vendor != "horizon":  # Its tools read every file in the folder.
        files[folder / "dataset.txt"] = ["".join(f"{name}\n" for name in names).encode()]
    if stale := [path.name for path in folder.glob("*") if path not in files]:
        raise InputError(f"{folder} already holds other files, such as {stale[0]}. Name a new or empty folder.")
    write_files(files)
    next(pending, None)
    layout = (feeding.stage.model_layout.upper() if feeding.stage else "as the model's input") + (
        ", raw" if uses_mapper else ", .npy"
    )
    notes = ["Not normalized: the vendor's tool does that." if stage else "These are the graph's own inputs."]
    if vendor not in ("rknn", "horizon"):
        notes.append(
            "prepfold knows no documented calibration form for this target; convert them if its tool wants another."
        )
    return _packed(feeding, folder, sample(paths[0]), layout, notes, len(paths))
