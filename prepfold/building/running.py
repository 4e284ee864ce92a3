"""One build from its order to its files: taken from the cache where that has it, and else made."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from prepfold.building.artifacts import Artifacts
from prepfold.building.attempts import Attempts
from prepfold.building.compiler import Compiler
from prepfold.building.forecasting import calibration_warnings
from prepfold.building.keeping import Keeper
from prepfold.building.order import Order
from prepfold.building.pipeline import compiled
from prepfold.building.source import NO_CALIBRATION, SourceModel, with_static_shapes
from prepfold.caching.store import Cache
from prepfold.errors import InputError
from prepfold.graph.patterns import is_quantized
from prepfold.io.picture_sets import PictureSet
from prepfold.options.keywords import Progress
from prepfold.passes.user import pass_files
from prepfold.results import Build
from prepfold.runners.runners import Runners
from prepfold.vendors.toolchain import Toolchain
from prepfold.verification.soundness import blaming_if_broken


def fulfil(
    order: Order, toolchain: Toolchain | None, cache: Cache, progress: Progress, say: Callable[[str], None]
) -> Build:
    keeper = Keeper.of(order, toolchain.versions if toolchain else {}, cache)
    if result := keeper.up_to_date():
        return result
    request, run, artifact = order.request, order.request.run, order.paths.artifact
    calibrating, testing = (PictureSet.of(each, request.is_fed) for each in (run.calibration, run.images))
    runners = Runners.of(run.runner, artifact, [*testing.files, *calibrating.files])
    inputs = [*order.inputs, *pass_files(order.passes)]
    accepted, rejected = (
        Artifacts.claimed(each, runners, order.original, order.chip, inputs, bool(calibrating.samples))
        for each in (order.paths, order.paths.rejected)
    )
    places = accepted, rejected
    for each in places:
        each.outputs.provenance = keeper.provenance.to_json()
    is_stale = not toolchain and artifact.exists() and artifact.absolute() not in accepted.outputs.earlier
    with nullcontext(toolchain.scratch) if toolchain else TemporaryDirectory(prefix="prepfold-") as scratch:
        result = keeper.restored(places, Path(scratch, "restored"))
        if result is None:
            result = _made(order, toolchain, calibrating, testing, places, Path(scratch), cache, progress, say)
    if not result.cached:
        result = replace(result, provenance=keeper.provenance)
        if not toolchain or (result.artifact and not toolchain.was_cut_short):
            keeper.keep(result)
        result = replace(result, warnings=(*order.notes, *result.warnings))
    if is_stale:
        note = f"{artifact} was not compiled from these files. Run the vendor's command again."
        return replace(result, warnings=(note, *result.warnings))
    return result


def _made(
    order: Order,
    toolchain: Toolchain | None,
    calibrating: PictureSet,
    testing: PictureSet,
    places: tuple[Artifacts, Artifacts],
    scratch: Path,
    cache: Cache,
    progress: Progress,
    say: Callable[[str], None],
) -> Build:
    original, request, chip, runners = order.original, order.request, order.chip, places[0].runners
    if toolchain:
        if chip.precision == "int8" and not calibrating.samples and not is_quantized(original):
            raise InputError(NO_CALIBRATION + ("; or --precision fp16." if "fp16" in chip.precisions else "."))
        request = with_static_shapes(original, request)
    source = SourceModel.of(
        order.model, original, request, calibrating, testing, order.passes, progress, scratch, cache
    )
    runners.check(original, source.job)
    with blaming_if_broken(original):
        say("Converting and verifying")
        lowered = source.lowered()
        if toolchain:
            runners.try_tail(lowered)  # Before the compiler's minutes are spent.
            judge, tests = source.judge(lowered)
            for_tuning = source.for_tuning[1] if order.goal else None
            calibration = source.pictures.calibration
            doubts = functools.cache(lambda: calibration_warnings(lowered, calibration, tests, cache))
            paths, level = order.paths, order.level
            compiler = Compiler(toolchain, cache, paths, calibration, tests, for_tuning, judge, level, progress, doubts)
            attempts = Attempts(source, compiler, say, order.gate.strict)
            result = compiled(lowered, attempts, order.gate, order.goal, places)
            result = replace(result, warnings=(*result.warnings, *doubts()))
        else:
            result = places[0].without_compiler(lowered, calibrating.samples)
            result = replace(result, problem=next(order.gate.problems(result), None))
    return replace(result, passed=not result.problem, warnings=(*source.notes, *result.warnings))
