"""Ending the NPU's model early, and leaving the rest to the host."""

from collections.abc import Sequence
from dataclasses import replace

from prepfold.errors import InputError, Refusal
from prepfold.graph import Graph
from prepfold.graph.halves import as_files, halves
from prepfold.passes.base import Outcome
from prepfold.passes.cut import PASSES_THROUGH, Cut, body_output
from prepfold.passes.cutting.cheapest import CutPlan, cheapest_cut
from prepfold.passes.cutting.end import End
from prepfold.passes.cutting.named import named_cut
from prepfold.passes.cutting.objections import objections, ruin_verdicts
from prepfold.passes.job import Job
from prepfold.passes.steps import Step
from prepfold.quantization.sharing import shared_scales
from prepfold.results import Change, Skipped

AUTO = ("auto",)


def cut(graph: Graph, job: Job, later: Sequence[Step]) -> Outcome:
    """What the `later` passes can cure is no reason to cut. Without `--cut` it only says where one would help."""
    asked, end, shared = job.request.cut, End(graph), {}
    if job.quantizes:
        shared = shared_scales(graph, lambda: job.probes.typical(graph))
    uncut = Cut(ruin=ruin_verdicts(shared, end))
    if asked not in ((), AUTO):
        if job.has_tail:
            raise InputError("The model was cut already. Cut the original instead.")
        return _applied(graph, named_cut(graph, asked), uncut)
    if job.has_tail:
        return Outcome(graph, cut=uncut)
    try:
        plan = cheapest_cut(end, objections(end, job, shared, later), job.target)
    except Refusal as refusal:
        if not asked:
            return Outcome(graph, cut=uncut)
        return Outcome(graph, skipped=(Skipped(node=graph.body.name, reason=str(refusal)),), cut=uncut)
    if asked:
        return _applied(graph, plan, uncut)
    advice = f"--cut auto would help {job.target.name}, by leaving the model's end to the host: there, {plan.purpose}."
    return Outcome(graph, warnings=(advice,), cut=replace(uncut, would_help=True))


def _applied(graph: Graph, plan: CutPlan, uncut: Cut) -> Outcome:
    if not plan.tail:
        return Outcome(graph, skipped=(Skipped(node=graph.body.name, reason="no node lies behind the cut"),), cut=uncut)
    first, second = halves(graph, plan.tail, list(plan.reasons))
    body, tail = as_files(first, second)
    outputs = tuple(
        body_output(body, name, plan.reasons.get(own, PASSES_THROUGH))
        for own, name in zip(first.outputs, body.outputs, strict=True)
    )
    change = Change(node=graph.body.name, summary=f"left {len(plan.tail)} of {len(graph.body.nodes)} nodes to the host")
    outcome = Outcome(body, (change,), cut=replace(uncut, tail=tail, outputs=outputs))
    if beside := tail.inputs[len(outputs) :]:
        return replace(outcome, warnings=(f"The tail also takes the model's own {', '.join(map(repr, beside))}.",))
    return outcome
