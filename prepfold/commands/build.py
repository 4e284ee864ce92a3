"""`prepfold build`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from prepfold.building.artifacts import Artifacts
from prepfold.building.attempts import Attempts
from prepfold.building.compiler import Compiler
from prepfold.building.goal import USUAL_COST, Goal
from prepfold.building.paths import BuildPaths
from prepfold.building.source import NO_CALIBRATION, SourceModel, with_static_shapes
from prepfold.building.tuning import Tuner
from prepfold.errors import InputError
from prepfold.graph import Graph
from prepfold.graph.patterns import is_quantized
from prepfold.graph.storage import ModelLike, load_graph
from prepfold.inputs.of_model import with_training_file
from prepfold.io.outputs import Outputs
from prepfold.io.picture_sets import PictureSet
from prepfold.io.reading import PathLike
from prepfold.options import values
from prepfold.options.keywords import Progress, ToolchainOptions
from prepfold.options.request import TOOLCHAIN, read_options
from prepfold.passes.user import UserPass, pass_files
from prepfold.results import Build, Candidate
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
    tune: bool = False,
    max_cost: float | None = None,
    min_snr: float | None = None,
    strict: bool = False,
    passes: Sequence[UserPass] = (),
    runner: str | Sequence[str] = (),
    progress: Progress = iter,
    on_step: Callable[[str], None] = lambda text: None,
    **options: Unpack[ToolchainOptions],
) -> Build:
    """Convert a model, compile it with the vendor's tool into `output`, and check it in the vendor's simulator.

    `calibration` and `images` are pictures, folders or lists: to calibrate on, and to judge on.
    `tune` searches for the most accurate build within `max_cost` times the plain one's memory traffic.
    `runner` is `python`, `c` or both: code for the board, written beside `output`.
    `on_step` is told what happens, a line at a time. A build that fails raises nothing: see `passed` and `problem`.
    """
    request = read_options(options, TOOLCHAIN, defaults={"cut": ("auto",)})
    if not request.only_target:
        raise InputError("A build needs a chip. Add --target; `prepfold targets` lists them.")
    chip, paths = read_target(request.only_target, request.precision)[0], BuildPaths(Path(output))
    backend, original = backend_of(chip), load_graph(model)
    request = with_training_file(request, original, model, feeds_pictures=True)
    level, goal = _level(backend, optimize), _goal(tune, max_cost, min_snr)
    if tune:
        _check_tunable(chip, backend, original)
    if paths.artifact.suffix.lower() == ".onnx":
        raise InputError(f"-o names the chip's own model, such as {paths.beside(vendor_of(chip).model_suffix)}.")
    calibrating, testing = (PictureSet.of(values.listed(each)) for each in (calibration, images))
    pictures = [*testing.files, *calibrating.files]
    runners = Runners.of(runner, paths.artifact, pictures)
    outputs = Outputs(output, [model, *original.data_files, *request.files, *pictures, *pass_files(passes)], True)
    paths.claim(outputs, original, chip, bool(calibrating.samples))
    outputs.claim(runners.paths)

    with started(backend, request.toolchain, request.timeout) if backend else nullcontext() as toolchain:
        if toolchain:
            if chip.precision == "int8" and not calibrating.samples and not is_quantized(original):
                raise InputError(NO_CALIBRATION + ("; or --precision fp16." if "fp16" in chip.precisions else "."))
            request = with_static_shapes(original, request)
        source = SourceModel.of(model, original, request, calibrating, testing, passes, progress)
        runners.check(original, source.job)
        artifacts = Artifacts(paths, outputs, runners, source.notes)
        with blaming_if_broken(original):
            if toolchain is None:
                result = artifacts.without_compiler(source.lowered(), calibrating.samples)
            else:
                if "c" in runners.languages:  # Before the compiler's minutes are spent.
                    runners.try_tail(source.lowered())
                tests = source.pictures.with_some_held_out() if tune else source.pictures
                compiler = Compiler(toolchain, paths, tests.or_synthetic(toolchain.scratch), level, progress)
                result = _compiled(Attempts(source, compiler, on_step, strict), goal if tune else None, artifacts)
    problem = result.problem or _shortfall(result, goal, strict)
    return replace(result, passed=not problem, problem=problem)


def _compiled(attempts: Attempts, goal: Goal | None, artifacts: Artifacts) -> Build:
    best = attempts.best()
    candidates: tuple[Candidate, ...] = ()
    if goal and best.built:
        best, candidates = Tuner(attempts.source, attempts.compiler, goal, attempts.say).best(best)
    best = attempts.finished(best)
    result = artifacts.of_success(best) if best.built else artifacts.of_failure(best, attempts)
    tried = tuple(each.as_attempt(chosen=each is best and best.built) for each in attempts.trials)
    return replace(result, attempts=tried, candidates=candidates)


def _level(backend: Backend | None, asked: str | int | None) -> str | None:
    if asked is None or backend is None:
        return None
    levels = {each.lower(): each for each in backend.levels}
    return levels[values.choice(levels)("--optimize", asked)]


def _goal(tune: bool, max_cost: float | None, min_snr: float | None) -> Goal:
    if max_cost is not None and not tune:
        raise InputError("--max-cost limits what --tune may spend. Add --tune.")
    if max_cost is not None and not max_cost >= 1:
        raise InputError(f"--max-cost is a multiple of the plain build's traffic, such as 1.3, and not {max_cost:g}.")
    return Goal(max_cost or USUAL_COST, min_snr)


def _check_tunable(chip: Chip, backend: Backend | None, original: Graph) -> None:
    if not (backend and backend.simulates):
        raise InputError(
            f"--tune needs the vendor's simulator, and prepfold cannot run {chip.name}'s. "
            "`prepfold accuracy` names the layers to keep in 16 bits."
        )
    if chip.precision != "int8":
        raise InputError(f"--tune chooses how to quantize, and this build is {chip.precision}. Leave it out.")
    if is_quantized(original):
        raise InputError("--tune chooses how to quantize, and the model brings its own scales. Leave it out.")


def _shortfall(result: Build, goal: Goal, strict: bool) -> str | None:
    if result.artifact and not result.accuracy:
        return "its results are unchecked, since the compiler has no simulator or onnxruntime cannot run the original"
    if strict and result.cpu_layers:
        return f"--strict allows no layer on the CPU, and there are {len(result.cpu_layers)}"
    if strict and result.artifact and result.cpu_layers is None:
        return "--strict allows no layer on the CPU, and the compiler's log does not show where they are"
    wrong = [each.reason for each in result.findings if each.status == "wrong" and not each.accepted]
    if wrong and not result.fail_on:
        return f"its results are wrong: {wrong[0].rstrip('.')}"
    if (result.fail_on or (strict and not result.artifact)) and not result.targets[0].passed:
        return "findings are left"
    return goal.shortfall(result.accuracy)
