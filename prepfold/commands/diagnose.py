"""`prepfold diagnose`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from prepfold import values
from prepfold.commands.feeding import Feeding, chip_for, feedings, the_input
from prepfold.commands.pack import native_buffer
from prepfold.diagnosis.catalogue import BY_ID, MISTAKES
from prepfold.diagnosis.dumps import Dump, View
from prepfold.diagnosis.ranking import FITS, Evidence, Explanation, explain, ranked, rivals, search
from prepfold.diagnosis.replay import Camera, Replay
from prepfold.diagnosis.twists import Scene, Twist
from prepfold.errors import InputError
from prepfold.files import PathLike, read_bytes
from prepfold.graph import Array, Graph
from prepfold.graph.runtime import RunError
from prepfold.graph.storage import ModelLike, load_graph
from prepfold.options import Options, read_options
from prepfold.passes.base import Job
from prepfold.passes.prepare import pin_shapes
from prepfold.preprocess.description import MODEL_COLORS
from prepfold.preprocess.reference import model_input
from prepfold.results import Cause, Diagnosis
from prepfold.targets.files import Chip
from prepfold.vendors.rknn.native import Attributes

if TYPE_CHECKING:
    from typing_extensions import Unpack

BoardOutput = PathLike | Array
Progress = Callable[[Sequence[Any]], Iterable[Any]]

_CAUSES_LISTED = 4


def diagnose(
    model: ModelLike,
    images: PathLike | Sequence[PathLike],
    board_output: BoardOutput | Sequence[BoardOutput] = (),
    *,
    board_input: PathLike | None = None,
    board_dtype: str | None = None,
    board_quant: str | tuple[float, int] | None = None,
    native: bool = False,
    pairs: bool = True,
    progress: Progress = iter,
    **options: Unpack[Options],
) -> Diagnosis:
    """Name the mistake that explains what the board gave.

    `images` has one picture for each input, and then again for each further run. `board_output` has the
    outputs of each run in turn: files, arrays or pasted numbers, as `NAME=...` where the order leaves a doubt.
    `board_input` is the buffer that was fed, which is a pass-through buffer if `native` is set.
    """
    request = read_options(options)
    graph = load_graph(model)
    chip = chip_for(graph, request)
    inputs = feedings(graph, request, chip)
    shots = _shots(inputs, _listed(images))
    cameras = {
        name: Camera(each.description, each.stage, each.fitting) for name, each in inputs.items() if each.description
    }
    if not cameras or not (_listed(board_output) or board_input):
        raise InputError(
            "A diagnosis needs a model with an image input, and --board-output FILE or --board-input FILE."
        )
    vendor = chip.vendor if chip else None
    if board_input:
        feeding = the_input(inputs, request)
        found = _check_buffer(
            graph, feeding, cameras[feeding.name], shots[0][feeding.name], board_input, chip if native else None, vendor
        )
        if found.causes[0].id != "none" or not _listed(board_output):
            return found
    dtype = board_dtype and values.choice(("float32", "float16", "int16", "int8", "uint8"))(
        "--board-dtype", board_dtype
    )
    quant = values.quantization("--board-quant", board_quant) if board_quant else None
    try:
        return _check_outputs(graph, cameras, shots, _listed(board_output), dtype, quant, vendor, progress, pairs)
    except RunError as error:
        raise InputError(
            f"onnxruntime cannot run the model on these pictures: {error}. Check --input-shape."
        ) from error


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _shots(inputs: Mapping[str, Feeding], paths: Sequence[PathLike]) -> list[dict[str, Array]]:
    if not paths or len(paths) % len(inputs):
        raise InputError(
            f"The model has inputs {list(inputs)}. Give one picture for each, in that order, for each run."
        )
    runs = [paths[start : start + len(inputs)] for start in range(0, len(paths), len(inputs))]
    return [
        {name: each.picture_or_tensor(Path(path)) for (name, each), path in zip(inputs.items(), run, strict=True)}
        for run in runs
    ]


def _twists(graph: Graph, camera: Camera) -> list[tuple[str, Twist]]:
    """Those that suit one input. Each is then made on all image inputs alike, as one piece of code would."""
    scene = Scene(graph, camera.description, camera.stage_or_nothing, camera.fitting.fit or "stretch")
    return [(mistake.id, twist) for mistake in MISTAKES for twist in mistake.replays(scene)]


def _check_outputs(
    graph: Graph,
    cameras: Mapping[str, Camera],
    shots: Sequence[Mapping[str, Array]],
    given: Sequence[BoardOutput],
    dtype: str | None,
    quant: tuple[float, int] | None,
    vendor: str | None,
    progress: Progress,
    pairs: bool,
) -> Diagnosis:
    shapes = {name: each.shape for name, each in Replay(graph, cameras, shots).feeds(shots[0], (), False).items()}
    replay = Replay(pin_shapes(graph, Job(shapes=shapes)).graph, cameras, shots)
    [right] = replay.outputs(())
    evidence = list(_evidence(given, right, dtype, quant))
    found = search(evidence, _twists(replay.graph, next(iter(cameras.values()))), replay.outputs, progress, pairs)
    # How far off an output is when nothing about the picture is right.
    [unrelated] = replay.outputs([Twist(picture=lambda rgba: 255 - rgba[::-1, ::-1])])
    return _diagnosis(evidence, found, unrelated, vendor)


def _evidence(
    given: Sequence[BoardOutput],
    right: Sequence[Mapping[str, Array]],
    dtype: str | None,
    quant: tuple[float, int] | None,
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
                shapes = ", ".join(f"{name} {list(shape)}" for name, shape in free.items()) or "none is left"
                raise InputError(
                    f"The size of {dump.name} fits no output ({shapes}), or it holds NaN. "
                    "Give each output whole and in the model's order, with --board-dtype for raw files."
                )
            # A whole output of that size is likelier than the start of a larger one, or a padded smaller one.
            name, views = min(fitting, key=lambda pair: dump.readings[0].size != np.prod(free[pair[0]]))
            del free[name]
            yield Evidence(shot, name, views)


def _check_buffer(
    graph: Graph,
    feeding: Feeding,
    camera: Camera,
    picture: Array,
    path: PathLike,
    native_chip: Chip | None,
    vendor: str | None,
) -> Diagnosis:
    """The same search, with the buffer in the place of the model's output."""
    d, data = camera.description, read_bytes(path)

    def buffers(twists: Sequence[Twist]) -> Iterator[list[dict[str, Array]]]:
        frame = camera.frame(picture, twists)
        if any(twist.stage for twist in twists):  # Here that means: normalized by the application already.
            frame = model_input(frame, replace(d, model_layout=d.source_layout))
        yield [{"": native_buffer(feeding, frame, native_chip, Attributes())[0] if native_chip else frame}]

    [[wanted]] = buffers(())
    frame = camera.frame(picture, ())
    readings = [each for each in Dump.read(os.fspath(path), None, None).readings if each.size == wanted[""].size]
    if len(data) == wanted[""].nbytes:
        readings = [np.nan_to_num(np.frombuffer(data, wanted[""].dtype).astype(np.float64))]
    if not readings:
        rows = frame.shape[d.source_layout.index("h")] * frame.shape[d.source_layout.index("c")]
        name = "row-stride" if len(data) % rows == 0 and 0.5 < len(data) / wanted[""].nbytes < 1.5 else "unexplained"
        detail = f"the buffer has {len(data):,} bytes, and {wanted[''].nbytes:,} are wanted"
        return Diagnosis(causes=(_cause({name: detail}, vendor, 0.0, 1.0),), numbers=0, notes=())
    twists = [
        (name, t)
        for name, t in _twists(graph, camera)
        if not t.resizes
        and name != "row-stride"
        and (
            not t.stage
            or (
                name == "normalized-twice"
                and d.source_format in MODEL_COLORS
                and len(d.source_format) == len(d.model_color)
                and not d.geometry
                and not native_chip
            )
        )
    ]
    evidence = [Evidence(0, "", [View(each) for each in readings])]
    [unrelated] = buffers([Twist(picture=lambda rgba: 255 - rgba[::-1, ::-1])])
    return _diagnosis(evidence, search(evidence, twists, buffers, iter, pairs=True), unrelated, vendor)


def _diagnosis(
    evidence: Sequence[Evidence],
    found: Sequence[Explanation],
    unrelated: Sequence[Mapping[str, Array]],
    vendor: str | None,
) -> Diagnosis:
    numbers = sum(each.views[0].values.size for each in evidence)
    start = explain(evidence, (), found[0].outputs, as_it_is=True).residual
    best, *others = ranked(found, numbers)
    causes = [
        _cause(
            {**{name: twist.detail for name, twist in each.made}, **each.misread},
            vendor,
            1 - each.residual / start,
            each.residual,
        )
        for each in (best, *others)
        if each is best or each.residual < min(start, 4 * best.residual)
    ]
    if best.residual > min(FITS * explain(evidence, (), unrelated).residual, 1):  # 1 is what a constant leaves.
        causes.insert(0, _cause({"unexplained": ""}, vendor, 0.0, start))
    notes = []
    if alike := [name for each in rivals(best, others, numbers) for name in each.ids if name not in best.ids]:
        wanted = dict.fromkeys(BY_ID[name].telling_image for name in alike)
        more = "the whole output, and " if numbers < 100 else ""
        notes.append(
            f"This data cannot tell {causes[0].id} from {', '.join(dict.fromkeys(alike))}. Try "
            f"{more}{'; '.join(list(wanted)[:2])}."
        )
    return Diagnosis(causes=tuple(causes[:_CAUSES_LISTED]), numbers=numbers, notes=tuple(notes))


def _cause(details: Mapping[str, str], vendor: str | None, removed: float, residual: float) -> Cause:
    ids = list(details) or ["none"]
    mistakes = [BY_ID[name] for name in ids]
    return Cause(
        id=ids[0],
        also=tuple(ids[1:]),
        explanation=" ".join(
            f"{each.explanation}{f': {details[each.id]}' if details.get(each.id) else ''}." for each in mistakes
        ),
        fix=" ".join(each.fixes.get(vendor or "", each.fixes[""]) for each in mistakes),
        removed=removed,
        residual=float(np.sqrt(residual)),
    )
