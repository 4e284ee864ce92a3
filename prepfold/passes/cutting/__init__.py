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
from prepfold.passes.cutting.objections import (
    Gravity,
    Objection,
    doomed_nodes,
    objections,
    overflow_verdicts,
    ruin_verdicts,
)
from prepfold.passes.cutting.work import work_left
from prepfold.passes.job import Job
from prepfold.passes.steps import Step
from prepfold.quantization.overflow import FLOAT16_MAX, peaks
from prepfold.quantization.sharing import shared_scales
from prepfold.results import Change, Skipped

AUTO = ("auto",)


def cut(graph: Graph, job: Job, later: Sequence[Step]) -> Outcome:
    """What the `later` passes can cure is no reason to cut. Without `--cut` it only says where one would help."""
    asked, end, shared = job.request.cut, End(graph), {}
    if job.quantizes:
        shared = shared_scales(graph, lambda: job.probes.typical(graph))
    overflows = {}
    if job.target.precision == "fp16":
        overflows = {name: peak for name, peak in peaks(graph, job.probes.typical).items() if peak > FLOAT16_MAX}
    uncut = Cut(ruin=ruin_verdicts(shared, end) | overflow_verdicts(overflows))
    if asked not in ((), AUTO):
        if job.has_tail:
            raise InputError("The model was cut already. Cut the original instead.")
        return _applied(graph, named_cut(graph, asked), uncut)
    if job.has_tail:
        return Outcome(graph, cut=uncut)
    if doomed := doomed_nodes(end, job, later):
        end = End(graph, doomed)
    beyond = Objection(Gravity.FATAL, "values go beyond fp16")
    found = {node: beyond for node in end.nodes if node.output in overflows} | objections(end, job, shared, later)
    try:
        plan = cheapest_cut(end, found, job.target)
    except Refusal as refusal:
        if not asked:
            return Outcome(graph, cut=uncut)
        return Outcome(graph, skipped=(Skipped(node=graph.body.name, reason=str(refusal)),), cut=uncut)
    if asked:
        outcome = _applied(graph, plan, uncut)
        return replace(outcome, warnings=(*outcome.warnings, *work_left(graph, plan, job.probes)))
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
