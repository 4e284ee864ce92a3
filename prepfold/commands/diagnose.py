"""`prepfold diagnose`."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from prepfold.diagnosis.board_input import check_buffer
from prepfold.diagnosis.camera import Camera
from prepfold.diagnosis.catalogue import ways_to_err
from prepfold.diagnosis.conclusion import diagnosis, is_left_to_noise, with_underflows
from prepfold.diagnosis.dumps import Dump
from prepfold.diagnosis.faults import UNRELATED
from prepfold.diagnosis.parts import in_parts
from prepfold.diagnosis.readings import Evidence, Reading
from prepfold.diagnosis.replay import Replay, Shot, feeds
from prepfold.diagnosis.search import search
from prepfold.diagnosis.simulations import FLOAT
from prepfold.diagnosis.trials import Trials
from prepfold.errors import InputError
from prepfold.graph import Array, Graph
from prepfold.graph.halves import joined
from prepfold.graph.ops import RESIZE_OPS
from prepfold.graph.runtime import RunError
from prepfold.graph.storage import ModelLike, load_tail, tail_beside
from prepfold.inputs.feeding import Feeding, chip_for, feedings, the_input
from prepfold.inputs.file_reading import doubts_about_file
from prepfold.inputs.opening import opened
from prepfold.io.picture_sets import PictureSet
from prepfold.io.pictures import read_picture
from prepfold.io.reading import PathLike
from prepfold.options import values
from prepfold.options.keywords import Options, Progress
from prepfold.options.request import read_options
from prepfold.passes.job import Job
from prepfold.passes.prepare import fold_constants, inline_functions, pin_shapes
from prepfold.passes.rewrites.decompose import unfuse
from prepfold.preprocess.record import Record
from prepfold.quantization.intervals import Intervals
from prepfold.results import Diagnosis
from prepfold.vendors.buffers import DTYPES

if TYPE_CHECKING:
    from typing_extensions import Unpack

BoardOutput = PathLike | Array

_UNDESCRIBED = (
    "Nothing says how the model was trained, so it is taken to expect plain RGB in 0..255. If it does not, this "
    "answer is void: add --preset, or --model-color, --divisor, --mean and --std."
)
_UNCALIBRATED = (
    "The board's int8 noise can hide a small mistake. To see through it, add --calibration with the pictures that "
    "the converter calibrated on."
)


def diagnose(
    model: ModelLike,
    images: PathLike | Sequence[PathLike],
    board_output: BoardOutput | Sequence[BoardOutput] = (),
    *,
    board_input: PathLike | None = None,
    board_dtype: str | None = None,
    board_quant: str | tuple[float, int] | None = None,
    calibration: PathLike | Sequence[PathLike] = (),
    tail: ModelLike | None = None,
    native: bool = False,
    pairs: bool = True,
    progress: Progress = iter,
    **options: Unpack[Options],
) -> Diagnosis:
    """Name the mistake that explains what the board gave.

    `images` has one picture for each input, and then again for each further run. `board_output` has the
    outputs of each run in turn: files, arrays or pasted numbers, as `NAME=...` where the order leaves a doubt.
    `board_input` is the buffer that was fed, which is a pass-through buffer if `native` is set.
    `calibration` names the pictures, or folders of them, that the converter calibrated on.
    For a model that was cut, the outputs may be the body's or those of its `tail`, by default the one beside it.
    `NAME=` may also name any tensor inside the model.
    """
    graph, request = opened(model, read_options(options), feeds_pictures=True)
    chip = chip_for(graph, request)
    inputs = feedings(graph, request, chip)
    shots = _shots(inputs, values.listed(images))
    cameras = {
        name: Camera(each.description, each.stage, each.fitting) for name, each in inputs.items() if each.description
    }
    if not cameras or not (values.listed(board_output) or board_input):
        raise InputError(
            "A diagnosis needs a model with an image input, and --board-output FILE or --board-input FILE."
        )
    if board_input:
        name = the_input(inputs, request).name
        found = check_buffer(inputs[name], cameras[name], shots[0][name], board_input, chip, native)
        if found.causes[0].id != "none" or not values.listed(board_output):
            return found
    dtype = board_dtype and values.choice(DTYPES)("--board-dtype", board_dtype)
    quant = values.quantization("--board-quant", board_quant) if board_quant else None
    pictures = PictureSet.of(values.listed(calibration))
    try:
        graph, ending = _with_named_tensors(graph, values.listed(board_output)), _tail(graph, model, tail)
        replay = _replay(graph, cameras, shots, pictures.files, progress, ending)
        scored = Intervals(joined(replay.graph, ending) if ending else replay.graph).scored
        whole = _evidence(values.listed(board_output), replay.outputs((), FLOAT), dtype, quant, scored)
        evidence, underflows = in_parts(list(whole))
        # A mistake is made on all image inputs alike, as one piece of code would make it.
        scene = next(iter(cameras.values())).scene([n for n in replay.graph.body.nodes if n.kind in RESIZE_OPS])
        with threadpool_limits(1, "blas"):  # Its threads spin between calls, on the cores that the trials need.
            explanations = search(Trials(evidence, replay.outputs, progress), list(ways_to_err(scene)), pairs, replay)
        vendor = chip.vendor if chip else None
        result = diagnosis(evidence, explanations, replay.outputs([UNRELATED], FLOAT), vendor)
        result = with_underflows(result, underflows, vendor)
    except RunError as error:
        raise InputError(
            f"onnxruntime cannot run the model on these pictures: {error}. Check --input-shape."
        ) from error
    is_described = request.descriptions or request.from_file or Record.of(graph.metadata).inputs
    notes = [*result.notes] if is_described else [_UNDESCRIBED, *result.notes]
    if not values.listed(calibration) and is_left_to_noise(explanations):
        notes.append(_UNCALIBRATED)
    return replace(result, notes=(*notes, *pictures.notes, *doubts_about_file(request, graph.inputs)))


def _tail(graph: Graph, model: ModelLike, given: ModelLike | None) -> Graph | None:
    """The body's outputs need no tail, so one that is not there, or needs more inputs, is no error."""
    tail = tail_beside(graph, model) if given is None else load_tail(graph, model, given)
    return tail if tail and tail.inputs == graph.outputs else None


def _with_named_tensors(graph: Graph, given: Sequence[BoardOutput]) -> Graph:
    texts = [os.fspath(each) for each in given if not isinstance(each, np.ndarray)]
    made = (name for node in graph.body.nodes for name in node.outputs if name)
    return graph.exposing(name for name in made if any(text.startswith(f"{name}=") for text in texts))


def _shots(inputs: Mapping[str, Feeding], paths: Sequence[PathLike]) -> list[dict[str, Array]]:
    if not paths or len(paths) % len(inputs):
        raise InputError(
            f"The model has inputs {list(inputs)}. For each run, give a picture or an .npy for each, in that order."
        )
    runs = [paths[start : start + len(inputs)] for start in range(0, len(paths), len(inputs))]
    return [
        {name: each.picture_or_tensor(Path(path)) for (name, each), path in zip(inputs.items(), run, strict=True)}
        for run in runs
    ]


def _replay(
    graph: Graph,
    cameras: Mapping[str, Camera],
    shots: Sequence[Shot],
    calibration: Sequence[Path],
    progress: Progress,
    tail: Graph | None,
) -> Replay:
    shapes = {name: each.shape for name, each in feeds(cameras, shots[0], ()).items()}
    job = Job(shapes=shapes)
    for prepare in (inline_functions, pin_shapes, fold_constants, unfuse):  # As it was on its way to the board.
        graph = prepare(graph, job).graph
    return Replay(graph, cameras, shots, map(read_picture, calibration), progress, tail)


def _evidence(
    given: Sequence[BoardOutput],
    right: Sequence[Mapping[str, Array]],
    dtype: str | None,
    quant: tuple[float, int] | None,
    scored: Collection[str],
) -> Iterator[Evidence]:
    if len(given) % len(right):
        raise InputError(
            f"There are {len(right)} runs but {len(given)} board outputs. Give the same outputs for each run."
        )
    for shot, outputs in enumerate(right):
        free = {name: each.shape for name, each in outputs.items() if isinstance(each, np.ndarray)}
        for each in given[shot * len(given) // len(right) : (shot + 1) * len(given) // len(right)]:
            text = each if isinstance(each, np.ndarray) else os.fspath(each)
            named = [name for name in free if isinstance(text, str) and text.startswith(f"{name}=")]
            dump = Dump.read(text[len(named[0]) + 1 :] if named else text, dtype, quant)
            fitting = [(name, views) for name in named or free if (views := list(dump.views(free[name])))]
            if not fitting:
                sizes = " or ".join(dict.fromkeys(f"{reading.size:,}" for reading in dump.readings))
                shapes = ", ".join(f"{name} {list(shape)}" for name, shape in free.items()) or "none is left"
                raise InputError(
                    f"{dump.name} has {sizes or 0} numbers, which fits no output ({shapes}). "
                    "Give each output whole and in the model's order, with --board-dtype for raw files."
                )
            # A whole output of that size is likelier than the start of a larger one, or a padded smaller one.
            name, views = min(fitting, key=lambda pair: dump.readings[0].size != np.prod(free[pair[0]]))
            shape, expected = free.pop(name), outputs[name]
            reading = partial(Reading, is_float=expected.dtype.kind == "f", expected=expected)
            yield Evidence(shot, name, [reading(view, shape, has_sigmoid=name in scored) for view in views])
