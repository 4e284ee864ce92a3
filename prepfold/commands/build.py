"""`prepfold build`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from prepfold.building.artifacts import Artifacts
from prepfold.building.attempts import Attempts
from prepfold.building.baseline import Baseline
from prepfold.building.compiler import Compiler
from prepfold.building.gate import Gate
from prepfold.building.goal import USUAL_COST, Goal
from prepfold.building.paths import BuildPaths
from prepfold.building.pipeline import compiled
from prepfold.building.source import NO_CALIBRATION, SourceModel, with_static_shapes
from prepfold.errors import InputError
from prepfold.graph import Graph
from prepfold.graph.patterns import is_quantized
from prepfold.graph.storage import ModelLike
from prepfold.inputs.opening import opened
from prepfold.io.picture_sets import PictureSet
from prepfold.io.reading import PathLike
from prepfold.options import values
from prepfold.options.keywords import Progress, ToolchainOptions
from prepfold.options.request import TOOLCHAIN, read_options
from prepfold.passes.user import UserPass, pass_files
from prepfold.results import Build
from prepfold.runners.runners import Runners
from prepfold.targets.files import Chip
from prepfold.vendors.backend import Backend
from prepfold.vendors.registry import backend_of, read_target, vendor_of
from prepfold.vendors.toolchain import started
from prepfold.verification.soundness import blaming_if_broken

if TYPE_CHECKING:
    from typing_extensions import Unpack


def build(
    model: ModelLike,
    output: PathLike,
    *,
    calibration: PathLike | Sequence[PathLike] = (),
    images: PathLike | Sequence[PathLike] = (),
    optimize: str | int | None = None,
    labels: PathLike | None = None,
    min_agreement: float | None = None,
    baseline: PathLike | None = None,
    tune: bool | None = None,
    max_cost: float | None = None,
    min_snr: float | None = None,
    strict: bool = False,
    passes: Sequence[UserPass] = (),
    runner: str | Sequence[str] = (),
    progress: Progress = iter,
    on_step: Callable[[str], None] = lambda text: None,
    **options: Unpack[ToolchainOptions],
) -> Build:
    """Convert a model, compile it with the vendor's tool into `output`, and judge it in the vendor's simulator.

    `calibration` and `images` are pictures, folders or lists: to calibrate on, and to judge on.
    `labels` are the truth for `images`, and `baseline` is the JSON report of an earlier build.
    Tuning searches for a more accurate build within `max_cost` times the plain one's memory traffic: always if `tune`
    is true, and by default where plain int8 loses more than noise.
    `runner` is `python`, `c` or both: code for the board, written beside `output`.
    `on_step` is told what happens, a line at a time. A build that fails raises nothing: see `passed` and `problem`.
    """
    request = read_options(options, TOOLCHAIN, defaults={"cut": ("auto",)})
    if not request.only_target:
        raise InputError("A build needs a chip. Add --target; `prepfold targets` lists them.")
    chip, paths = read_target(request.only_target, request.precision)[0], BuildPaths(Path(output))
    backend, (original, request) = backend_of(chip), opened(model, request, feeds_pictures=True)
    level, gate = (
        _level(backend, optimize),
        Gate(strict, min_snr, Baseline.read(baseline, chip.name) if baseline else None),
    )
    goal = _goal(gate, tune, max_cost, _why_untunable(chip, backend, original))
    if not backend and (labels or baseline or min_agreement):
        raise InputError(
            f"prepfold cannot run {chip.name}'s compiler, so there is no verdict. Try `prepfold accuracy`."
        )
    if paths.artifact.suffix.lower() == ".onnx":
        raise InputError(f"-o names the chip's own model, such as {paths.beside(vendor_of(chip).model_suffix)}.")
    calibrating, testing = (PictureSet.of(values.listed(each), request.is_fed) for each in (calibration, images))
    pictures = [*testing.files, *calibrating.files]
    runners = Runners.of(runner, paths.artifact, pictures)
    inputs = [model, labels, baseline, *original.data_files, *request.files, *pictures, *pass_files(passes)]
    accepted, rejected = (
        Artifacts.claimed(each, runners, original, chip, inputs, bool(calibrating.samples))
        for each in (paths, paths.rejected)
    )

    with ExitStack() as cleanup:
        if backend:
            toolchain = cleanup.enter_context(started(backend, request.toolchain, request.timeout))
            if chip.precision == "int8" and not calibrating.samples and not is_quantized(original):
                raise InputError(NO_CALIBRATION + ("; or --precision fp16." if "fp16" in chip.precisions else "."))
            request, scratch = with_static_shapes(original, request), toolchain.scratch
        else:
            scratch = Path(cleanup.enter_context(TemporaryDirectory(prefix="prepfold-")))
        source = SourceModel.of(model, original, request, calibrating, testing, passes, progress, scratch)
        runners.check(original, source.job)
        cleanup.enter_context(blaming_if_broken(original))
        on_step("Converting and verifying")
        lowered = source.lowered()
        if backend:
            runners.try_tail(lowered)  # Before the compiler's minutes are spent.
            judge, tests = source.judge(lowered, min_agreement, labels)
            for_tuning = source.for_tuning[1] if goal else None
            compiler = Compiler(
                toolchain, paths, source.pictures.calibration, tests, for_tuning, judge, level, progress
            )
            result = compiled(lowered, Attempts(source, compiler, on_step, strict), gate, goal, (accepted, rejected))
        else:
            result = accepted.without_compiler(lowered, calibrating.samples)
            result = replace(result, problem=next(gate.problems(result), None))
    return replace(result, passed=not result.problem, warnings=(*source.notes, *result.warnings))


def _level(backend: Backend | None, asked: str | int | None) -> str | None:
    if asked is None or backend is None:
        return None
    levels = {each.lower(): each for each in backend.levels}
    return levels[values.choice(levels)("--optimize", asked)]


def _goal(gate: Gate, tune: bool | None, max_cost: float | None, obstacle: str | None) -> Goal | None:
    if tune and obstacle:
        raise InputError(f"--tune chooses how to quantize, and {obstacle}. Leave it out.")
    if max_cost is not None and tune is False:
        raise InputError("--max-cost limits what tuning may spend. Leave out --no-tune.")
    if max_cost is not None and not max_cost >= 1:
        raise InputError(f"--max-cost is a multiple of the plain build's traffic, such as 1.3, and not {max_cost:g}.")
    if tune is False or obstacle:
        return None
    return Goal(gate, max_cost or USUAL_COST, is_eager=bool(tune))


def _why_untunable(chip: Chip, backend: Backend | None, original: Graph) -> str | None:
    if not (backend and backend.simulates):
        return f"prepfold cannot run {chip.name}'s simulator; `prepfold accuracy` names the layers to keep in 16 bits"
    if chip.precision != "int8":
        return f"this build is {chip.precision}"
    if is_quantized(original):
        return "the model brings its own scales"
    return None
