"""`prepfold make`."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache as memoized
from functools import partial
from pathlib import Path

from prepfold.building.keeping import Keeper, detached, read_from_disk
from prepfold.building.order import Order
from prepfold.building.planning import check_files, with_outputs
from prepfold.building.processes import Say, Work, machine_memory, side_by_side, usual_jobs
from prepfold.caching.store import Cache
from prepfold.commands.build import built
from prepfold.errors import InputError, in_file
from prepfold.io.reading import PathLike, read_bytes
from prepfold.options import values
from prepfold.options.project import USUAL_FILE, Entry, read_project, selected
from prepfold.options.request import Request
from prepfold.report.saving import PROJECT_KINDS, check_report_path, claim_reports, write_report
from prepfold.results import Build, BuildList, Made, PlannedBuild, ProjectBuild
from prepfold.vendors.backend import Backend
from prepfold.vendors.registry import backend_of, read_target
from prepfold.vendors.toolchain import chosen_toolchain

_LEAST_MEMORY, _MEMORY_PER_WEIGHT = 1.5e9, 16
"""A build's peak with its compiler, in bytes: for a small model, and for each byte of weights."""


def make(
    names: str | Sequence[str] = (),
    *,
    file: PathLike = USUAL_FILE,
    jobs: int | None = None,
    cache: PathLike | None = None,
    toolchain: PathLike | Sequence[PathLike] = (),
    baseline: PathLike | None = None,
    report: PathLike | Sequence[PathLike] = (),
    on_step: Callable[[str, str], None] = lambda build, text: None,
) -> Made:
    """Build what is out of date in a project file, or those of its builds that `names` select.

    Each build takes the first `toolchain` that has its vendor's compiler. `baseline` is an earlier JSON `report`.
    `on_step` is told which build does what. A build that fails raises nothing: see `passed` and `builds`.
    """
    entries, reports = _entries(file, names, baseline), values.files("--report", report)
    store, toolchains = Cache.at(cache), values.files("--toolchain", toolchain)
    _claim(entries, reports, file, store)
    chosen = memoized(partial(chosen_toolchain, candidates=toolchains))
    results: dict[Entry, ProjectBuild] = {}

    def finish(entry: Entry, seconds: float, build: Build | None, error: str | None = None) -> None:
        result = results[entry] = ProjectBuild(
            name=entry.name, target=entry.target, seconds=round(seconds, 1), build=build, error=error
        )
        if build:
            _write_reports(build, entry.request.run.report, store)
        on_step(entry.title, f"{result.outcome} ({len(results)} of {len(entries)})")

    works: dict[Work, Entry] = {}
    for entry in entries:
        start = time.monotonic()
        try:
            request, build, memory = _examined(entry.request, chosen, store)
        except InputError as error:
            finish(entry, time.monotonic() - start, None, str(error).rstrip("."))
            continue
        if build:
            finish(entry, time.monotonic() - start, build)
        else:
            works[Work(partial(_build, request, store.folder or "none"), memory, partial(on_step, entry.title))] = entry
    with closing(side_by_side(list(works), jobs or usual_jobs(), machine_memory())) as endings:
        for each in endings:
            finish(works[each.work], each.seconds, each.result and read_from_disk(each.result), each.error)
    made = Made(passed=all(each.passed for each in results.values()), builds=tuple(results[each] for each in entries))
    _write_reports(made, reports, store)
    return made


def list_builds(names: str | Sequence[str] = (), *, file: PathLike = USUAL_FILE) -> BuildList:
    """What `make` would look at. The project file is checked, and no compiler is needed."""

    def planned(entry: Entry) -> PlannedBuild:
        run = entry.request.run
        return PlannedBuild(name=entry.name, target=entry.target, model=str(run.model), artifact=str(run.output))

    return BuildList(builds=tuple(map(planned, _entries(file, names, None))))


def _entries(file: PathLike, names: str | Sequence[str], baseline: PathLike | None) -> list[Entry]:
    entries = selected(with_outputs(read_project(Path(file))), values.listed(names))
    if baseline:
        runs = {each: replace(each.request.run, baseline=os.fspath(baseline)) for each in entries}
        entries = [replace(each, request=replace(each.request, run=run)) for each, run in runs.items()]
        read_bytes(baseline)
    for entry in entries:
        check_files(entry)
    return entries


def _claim(entries: Sequence[Entry], reports: Sequence[str], file: PathLike, store: Cache) -> None:
    runs = [each.request.run for each in entries]
    taken = [os.fspath(file), *(path for run in runs for path in (run.output, run.baseline, run.labels))]
    for path in reports:
        check_report_path(path, PROJECT_KINDS)
        with store.locked(path):
            claim_reports([path], *taken, *(path for run in runs for path in run.report))
    for entry in entries:
        for path in entry.request.run.report:
            with in_file(entry.table), store.locked(path):
                check_report_path(path)
                claim_reports([path], *taken)


def _examined(
    request: Request, chosen: Callable[[Backend], tuple[str | None, dict[str, str]]], store: Cache
) -> tuple[Request, Build | None, float]:
    """The request with its toolchain; the build, if it is up to date; and the memory to plan with."""
    backend = backend_of(read_target(request.target[0], request.precision)[0])
    toolchain, versions = chosen(backend) if backend else (None, {})
    request = replace(request, toolchain=toolchain)
    order = Order.of(str(request.run.model), request)
    weights = sum(getattr(each, "nbytes", 0) for each in order.original.constants.values())
    build = None
    with suppress(OSError):  # Another `make` may be moving the files. The build then waits for that.
        build = Keeper.of(order, versions, store).up_to_date()
    return request, build, _LEAST_MEMORY + _MEMORY_PER_WEIGHT * weights


def _build(request: Request, cache: PathLike, say: Say) -> Build:
    return detached(built(str(request.run.model), request, (), cache, iter, say))


def _write_reports(result: Build | Made, paths: Sequence[str], store: Cache) -> None:
    for path in paths:
        with store.locked(path):
            write_report(result, path)
