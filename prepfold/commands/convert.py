"""`prepfold convert`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from prepfold.conversion.lowered import LoweredModel
from prepfold.conversion.overruling import ask_compiler, check_compiler
from prepfold.errors import InputError
from prepfold.graph.storage import ModelLike, tail_beside, tail_path
from prepfold.inputs.opening import opened
from prepfold.io.outputs import Outputs
from prepfold.io.picture_sets import PictureSet
from prepfold.io.reading import PathLike
from prepfold.options.keywords import Progress, ToolchainOptions
from prepfold.options.request import read_options
from prepfold.options.vocabulary import TOOLCHAIN
from prepfold.passes.job import make_job
from prepfold.passes.user import UserPass, pass_files, user_passes
from prepfold.results import Conversion
from prepfold.runners.runners import Code, Runners
from prepfold.verification.soundness import blaming_if_broken

if TYPE_CHECKING:
    from typing_extensions import Unpack


def convert(
    model: ModelLike,
    output: PathLike | None = None,
    *,
    passes: Sequence[UserPass] = (),
    images: Sequence[PathLike] = (),
    runner: str | Sequence[str] = (),
    progress: Progress = iter,
    **options: Unpack[ToolchainOptions],
) -> Conversion:
    """Run the passes, verifying each, and write the result to `output` if one is named.

    `passes` are functions that edit a `gs.Graph`, or their places as `FILE.py[:FUNCTION]`.
    `images` are pictures, or folders of them, to verify on besides the built-in probes.
    `runner` is `python`, `c` or both: code for the board, written beside `output`.
    `progress` wraps the list of passes, and then that of the probes.
    Raises InputError for bad input, and VerificationError if preprocessing cannot be moved faithfully or
    one of `passes` changes the results.
    """
    request = read_options(options, TOOLCHAIN, images=images, runner=runner)
    images, runner = request.run.images, request.run.runner
    if request.run.strict:
        request = replace(request, fail_on=request.fail_on or "cpu")
    original, request = opened(model, request, feeds_pictures=bool(runner))
    pictures = PictureSet.of(images)
    sources = [model, *original.data_files, *request.files, *images, *pictures.files, *pass_files(passes)]
    path = None if output is None else Path(output)
    if runner and not path:
        raise InputError("`runner` writes its files beside `output`. Name one.")
    runners = path and Runners.of(runner, path, pictures.files)
    tail = tail_beside(original, model)
    job = make_job(original, request, pictures.files, has_tail=tail is not None)
    check_compiler([job.target], request)
    if runners:
        runners.check(original, job)
    with blaming_if_broken(original):
        converted = LoweredModel.of(original, job, user_passes(passes, job.probes), tail, progress)
        settings = converted.settings(spec := converted.spec(path))
        code = runners.code(converted, spec) if runners else Code()
        if path and runners:
            files, outputs = converted.files(path, settings) | code.files, Outputs(path, sources)
            outputs.claim([*files, tail_path(path), *runners.paths])
        report = converted.report(path, settings, ask_compiler(converted.graph, job.target, request), pictures.notes)
    if path:
        outputs.write(files)
    return replace(code.added_to(report), output=None if output is None else str(output))
