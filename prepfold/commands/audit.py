"""`prepfold audit`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from prepfold.commands.assessment import ask_compiler, assess, check_compiler
from prepfold.commands.jobs import make_job
from prepfold.errors import InputError
from prepfold.files import PathLike
from prepfold.graph import Graph
from prepfold.graph.storage import ModelLike, load_graph
from prepfold.options import Options, read_options
from prepfold.passes.base import Job
from prepfold.passes.pipeline import LAST_PREPARATION, final, run_passes
from prepfold.results import Assessment, Audit, Finding
from prepfold.targets.findings import find

if TYPE_CHECKING:
    from typing_extensions import Unpack


def audit(
    model: ModelLike,
    *,
    rknn_python: PathLike | None = None,
    rknn_timeout: float | None = None,
    **options: Unpack[Options],
) -> Audit:
    """List what each `target` objects to in a model, and whether `convert` with the same options cures it.

    `rknn_python` is an interpreter with rknn-toolkit2, whose compiler is then asked as well.
    """
    request = read_options(options)
    if not request.target:
        raise InputError("An audit needs a chip. Add --target; `prepfold targets` lists them.")
    graph = load_graph(model)
    jobs = [make_job(graph, replace(request, target=(name,))) for name in dict.fromkeys(request.target)]
    check_compiler([job.target for job in jobs], rknn_python)
    assessments, findings = zip(*(_dry_run(graph, job, rknn_python, rknn_timeout) for job in jobs), strict=True)
    return Audit(
        passed=all(each.passed for each in assessments),
        findings=tuple(each for group in findings for each in group),
        targets=assessments,
    )


def _dry_run(
    graph: Graph, job: Job, rknn_python: PathLike | None, rknn_timeout: float | None
) -> tuple[Assessment, tuple[Finding, ...]]:
    """A finding is fixable if it is gone after the very passes that `convert` runs."""
    outcomes = run_passes(graph, job)
    before, after = outcomes[LAST_PREPARATION].graph, final(outcomes)
    left = {_identity(each) for each in find(after, job.target)}
    findings = [replace(each, fixable=_identity(each) not in left) for each in find(before, job.target)]
    compilation = ask_compiler(before, job.target, rknn_python, rknn_timeout)
    return assess(job.target, job.request, before, after, findings, compilation)


def _identity(finding: Finding) -> tuple[str, ...]:
    """A node has one finding, its worst; the model and its inputs have one for each rule."""
    return finding.node, finding.op_type, finding.rule if finding.op_type in ("Model", "Input") else ""
