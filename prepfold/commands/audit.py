"""`prepfold audit`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from prepfold.conversion.outlook import with_outlook
from prepfold.conversion.overhead import overhead_warnings
from prepfold.conversion.overruling import ask_compiler, check_compiler
from prepfold.conversion.settings_file import check_file
from prepfold.conversion.summary import assess
from prepfold.errors import InputError
from prepfold.graph.storage import ModelLike
from prepfold.inputs.opening import opened
from prepfold.io.picture_sets import PictureSet
from prepfold.io.reading import PathLike
from prepfold.options import values
from prepfold.options.keywords import Progress, ToolchainOptions
from prepfold.options.request import read_options
from prepfold.options.vocabulary import TOOLCHAIN
from prepfold.passes.job import Job, make_job
from prepfold.passes.manager import run_passes
from prepfold.passes.steps import Property
from prepfold.preprocess.record import METADATA_KEY
from prepfold.results import Assessment, Audit, Finding
from prepfold.targets.findings import Judged
from prepfold.vendors.registry import vendor_flags
from prepfold.verification.soundness import blaming_if_broken

if TYPE_CHECKING:
    from typing_extensions import Unpack


def audit(
    model: ModelLike,
    *,
    images: Sequence[PathLike] = (),
    progress: Progress = iter,
    **options: Unpack[ToolchainOptions],
) -> Audit:
    """List what each `target` objects to in a model, and whether `convert` with the same options cures it.

    A vendor's `from_file` is checked as it stands, with that vendor's own flags as further keywords.
    `images` are pictures, or folders of them, to measure ranges on.
    """
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    own = {
        flag.key: values.choice(flag.choices)(flag.name, given.pop(flag.key))
        for flag in vendor_flags()
        if flag.key in given
    }
    request = replace(read_options(given, TOOLCHAIN), vendor_options=own)
    if not request.target:
        raise InputError("An audit needs a chip. Add --target; `prepfold targets` lists them.")
    graph, request = opened(model, request)
    # With a file, the model is judged as it is, and the flags only help to read the file.
    plain = replace(request, from_file=None, descriptions={}) if request.from_file else request
    pictures = PictureSet.of(images).files
    jobs = [make_job(graph, replace(plain, target=(name,)), pictures) for name in dict.fromkeys(request.target)]
    check_compiler([job.target for job in jobs], request)

    def audited(job: Job) -> tuple[Assessment, tuple[Finding, ...], tuple[str, ...]]:
        run = run_passes(graph, job, progress=progress)
        prepared, cut = run.prepared, run.cut
        # The rules also judge what the vendor's input stage would be asked to do.
        staged = prepared.with_metadata(METADATA_KEY, job.record.to_text()) if job.record.hardware else prepared
        before, after = (Judged(each, job.target, cut.ruin) for each in (staged, run.graph))
        found = with_outlook(before, after)
        found += check_file(prepared, request, job.target) if request.from_file else []
        assessment, marked = assess(
            job.request, before, after, found, ask_compiler(prepared, job.target, request), prepared
        )
        warnings = (*run.giving(Property.CUT).warnings, *overhead_warnings(run, job))
        return replace(assessment, cut_would_help=cut.would_help), marked, warnings

    with blaming_if_broken(graph):
        targets, findings, warnings = zip(*map(audited, jobs), strict=True)
    passed = all(each.passed for each in targets)
    return Audit(passed=passed, findings=sum(findings, ()), targets=targets, warnings=sum(warnings, request.notes))
