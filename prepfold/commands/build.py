"""`prepfold build`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from prepfold.errors import InputError
from prepfold.io.reading import PathLike
from prepfold.options.keywords import Progress, ToolchainOptions
from prepfold.options.layers import Layer
from prepfold.options.request import Request, layers_of, merged
from prepfold.options.vocabulary import TOOLCHAIN
from prepfold.report.saving import check_report_path, claim_reports, write_report
from prepfold.results import Build
from prepfold.vendors.registry import backend_of, read_target
from prepfold.vendors.toolchain import started

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from prepfold.graph.storage import ModelLike
    from prepfold.passes.user import UserPass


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
    report: PathLike | Sequence[PathLike] = (),
    cache: PathLike | None = None,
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
    `report` names files for `write_report`, and `cache` the cache's folder, or "none".
    `on_step` is told what happens, a line at a time. A build that fails raises nothing: see `passed` and `problem`.
    """
    layers = layers_of(
        options,
        TOOLCHAIN,
        output=output,
        calibration=calibration,
        images=images,
        optimize=optimize,
        labels=labels,
        min_agreement=min_agreement,
        baseline=baseline,
        tune=tune,
        max_cost=max_cost,
        min_snr=min_snr,
        strict=strict or None,
        runner=runner,
        report=report,
    )
    request = merged([Layer({"cut": ("auto",)}), *layers])
    run = replace(request.run, model=os.fspath(model) if isinstance(model, str | os.PathLike) else None)
    if not run.output:
        raise InputError("The output has no name. Give -o a file, such as model.bin.")
    for path in run.report:
        check_report_path(path)
    claim_reports(run.report, run.output, run.baseline, run.labels)
    result = built(model, replace(request, run=run), passes, cache, progress, on_step)
    for path in run.report:
        write_report(result, path)
    return result


def built(
    model: ModelLike,
    request: Request,
    passes: Sequence[UserPass],
    cache: PathLike | None,
    progress: Progress,
    say: Callable[[str], None],
) -> Build:
    if not request.only_target:
        raise InputError("A build needs a chip. Add --target; `prepfold targets` lists them.")
    backend = backend_of(read_target(request.only_target, request.precision)[0])
    with ExitStack() as cleanup:
        toolchain = cleanup.enter_context(started(backend, request.toolchain, request.timeout)) if backend else None
        # Only now, so that these imports overlap with the vendor's.
        from prepfold.building.order import Order
        from prepfold.building.running import fulfil
        from prepfold.caching.store import Cache

        order, store = Order.of(model, request, passes), Cache.at(cache)
        with store.locked(order.paths.body):
            return fulfil(order, toolchain, store, progress, say)
