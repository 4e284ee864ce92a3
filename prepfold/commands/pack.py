"""`prepfold pack`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from prepfold.errors import InputError
from prepfold.graph import Array
from prepfold.graph.storage import ModelLike
from prepfold.inputs.calibration_set import CalibrationSet
from prepfold.inputs.describing import check_names
from prepfold.inputs.feeding import Feeding, chip_for, feedings, the_input
from prepfold.inputs.file_reading import doubts_about_file
from prepfold.inputs.opening import opened
from prepfold.io.outputs import Outputs, write_output
from prepfold.io.picture_sets import PictureSet, is_picture_set
from prepfold.io.reading import PathLike
from prepfold.options.keywords import Options, Progress
from prepfold.options.request import read_options
from prepfold.results import Packed
from prepfold.targets.files import Chip
from prepfold.vendors.registry import vendor_of
from prepfold.vendors.tensor_attributes import Attributes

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

    `native` gives the NPU's own buffer; `attributes` is the line that the vendor's demos print for the tensor.
    For a folder or a `dataset.txt`, `output` becomes a calibration set, and `progress` wraps the list of its pictures.
    """
    graph, request = opened(model, read_options(options), feeds_pictures=True)
    chip = chip_for(graph, request)
    pictures = PictureSet.of([image] if is_picture_set(Path(image)) else [], request.is_fed)
    inputs, doubts = feedings(graph, request, chip, pictures.samples), doubts_about_file(request, graph.inputs)
    sources = [model, image, *graph.data_files, *request.files]
    if pictures.samples:
        if output is None or native or attributes:
            raise InputError("A folder becomes a calibration set. Name an output folder, and drop --native and --attr.")
        check_names(inputs, request.input)
        samples = CalibrationSet(list(inputs.values()), chip or Chip(), pictures.samples, request.input)
        outputs = Outputs(output, [*sources, *pictures.files])
        for folder in samples.folders(Path(output)):
            outputs.claim_folder(folder)
        outputs.write(samples.files(Path(output), progress))
        notes, first = [*samples.notes(Path(output)), *pictures.notes, *doubts], samples.chosen[0]
        return _packed(first, output, samples.tensor(first, 0), samples.layout, notes, len(pictures.samples))
    feeding = the_input(inputs, request)
    frame = feeding.frame(Path(image))
    if native or attributes:
        made = feeding.native_buffer(frame, chip, Attributes.parse(attributes) if attributes else Attributes())
        buffer, layout, notes = made.array, made.layout, list(made.notes)
    else:
        buffer, layout, notes = frame, _frame_layout(feeding), list(_frame_notes(feeding, chip))
        if feeding.is_staged and feeding.stage:
            buffer = vendor_of(chip).padded(frame, feeding.stage)
    if output is not None:
        write_output(output, buffer.tobytes(), sources)
    return _packed(feeding, output, buffer, layout, [*notes, *doubts], 1)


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
    yield from feeding.frame_notes(chip)
