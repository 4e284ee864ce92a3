"""`prepfold audit`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from prepfold.commands.jobs import make_job
from prepfold.errors import InputError
from prepfold.graph.storage import ModelLike, load_graph
from prepfold.options import Options, read_options
from prepfold.passes.pipeline import run_passes
from prepfold.results import Audit
from prepfold.targets.findings import find

if TYPE_CHECKING:
    from typing_extensions import Unpack


def audit(model: ModelLike, **options: Unpack[Options]) -> Audit:
    """List what `target` objects to in a model, and whether `convert` with the same options cures it."""
    request = read_options(options)
    if request.target is None:
        raise InputError("An audit needs a chip. Add --target; `prepfold targets` lists them.")
    graph = load_graph(model)
    job = make_job(graph, request)
    outcomes = run_passes(graph, job)
    left = {(each.node, each.op_type) for each in find(list(outcomes.values())[-1].graph, job.target)}
    findings = tuple(
        replace(each, fixable=(each.node, each.op_type) not in left)
        for each in find(outcomes["fold-constants"].graph, job.target)
    )
    passed = all(each.status == "unknown" for each in findings)
    return Audit(target=job.target.name, precision=job.target.precision, passed=passed, findings=findings)
