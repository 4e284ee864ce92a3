"""Ending the NPU's model early, and leaving the rest to the host."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from prepfold.errors import InputError, Refusal
from prepfold.graph import Graph
from prepfold.graph.halves import METADATA_KEY, as_files, halves
from prepfold.passes.base import Outcome
from prepfold.passes.cutting.cheapest import Plan, cheapest_cut
from prepfold.passes.cutting.end import End
from prepfold.passes.cutting.named import named_cut
from prepfold.passes.cutting.objections import Legalize, objections, ruin_verdicts
from prepfold.passes.job import Job
from prepfold.quantization.sharing import shared_scales
from prepfold.results import BodyOutput, Change, Skipped
from prepfold.targets.verdicts import Verdict

AUTO = ("auto",)
PASSES_THROUGH = "It needs no tail, and passes through."


@dataclass(frozen=True)
class Cut(Outcome):
    """Its graph is the body."""

    tail: Graph | None = None
    outputs: tuple[BodyOutput, ...] = ()
    ruin: Mapping[str, Verdict] = field(default_factory=dict)
    """By tensor, in the whole model."""
    would_help: bool = False

    def moved_up(self, later: "Cut") -> "Cut":
        """With a `later` cut of this one's body, whose tail must mean the same at any opset and comes first."""
        first, second = later.tail, self.tail
        if first is None or second is None:
            return replace(later, ruin=self.ruin)
        inputs = (*first.inputs, *second.inputs[len(first.outputs) :])
        tail = replace(
            second,
            body=replace(second.body, nodes=(*first.body.nodes, *second.body.nodes), inputs=inputs),
            constants={**first.constants, **second.constants},
            types={**first.types, **second.types},
        )
        outputs = tuple(
            old if old.name == new.name else replace(new, reason=_both(old.reason, new.reason))
            for old, new in zip(self.outputs, later.outputs, strict=True)
        )
        body = later.graph.with_metadata(METADATA_KEY, json.dumps(tail.outputs))
        return replace(later, graph=body, tail=tail, outputs=outputs, ruin=self.ruin)


def body_output(body: Graph, name: str, reason: str) -> BodyOutput:
    shape = tuple(dim if isinstance(dim, int) else None for dim in body.shape(name) or ())
    return BodyOutput(name=name, dtype=str(body.dtype(name)), shape=shape, reason=reason)


def cut(graph: Graph, job: Job, legalize: Legalize) -> Cut:
    """Without `--cut` it only says where one would help."""
    asked, end = job.request.cut, End(graph)
    shared = shared_scales(graph, lambda: job.probes.typical(graph)) if job.quantizes else {}
    ruin = ruin_verdicts(shared, end)
    if job.has_tail and asked not in ((), AUTO):
        raise InputError("The model was cut already. Cut the original instead.")
    if job.has_tail:
        return Cut(graph, ruin=ruin)
    if asked not in ((), AUTO):
        return _applied(graph, named_cut(graph, asked), ruin)
    try:
        plan = cheapest_cut(end, objections(end, job, shared, legalize), job.target)
    except Refusal as refusal:
        return Cut(graph, skipped=(Skipped(node=graph.body.name, reason=str(refusal)),) * bool(asked), ruin=ruin)
    if asked:
        return _applied(graph, plan, ruin)
    advice = f"--cut auto would help {job.target.name}, by leaving the model's end to the host: there, {plan.purpose}."
    return Cut(graph, warnings=(advice,), ruin=ruin, would_help=True)


def _applied(graph: Graph, plan: Plan, ruin: Mapping[str, Verdict]) -> Cut:
    if not plan.tail:
        return Cut(graph, skipped=(Skipped(node=graph.body.name, reason="no node lies behind the cut"),), ruin=ruin)
    first, second = halves(graph, plan.tail, list(plan.reasons))
    body, tail = as_files(first, second)
    outputs = tuple(
        body_output(body, name, plan.reasons.get(own, PASSES_THROUGH))
        for own, name in zip(first.outputs, body.outputs, strict=True)
    )
    summary = f"left {len(plan.tail)} of {len(graph.body.nodes)} nodes to the host"
    beside = tail.inputs[len(outputs) :]
    warnings = (f"The tail also takes the model's own {', '.join(map(repr, beside))}.",) * bool(beside)
    change = Change(node=graph.body.name, summary=summary)
    return Cut(body, (change,), warnings=warnings, tail=tail, outputs=outputs, ruin=ruin)


def _both(reason: str, later: str) -> str:
    return later if reason == PASSES_THROUGH else f"{reason} {later}"
