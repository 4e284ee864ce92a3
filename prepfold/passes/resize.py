"""Replacing each Resize that the target objects to with the cheapest exact plan that it accepts."""

from functools import partial

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.passes.base import Job, Outcome, rewrite_each
from prepfold.resize.lowerings import LOWERINGS
from prepfold.resize.planner import Planner
from prepfold.resize.reading import NEEDS_SHAPE, RESIZE_OPS, read_resize
from prepfold.resize.sampling import Sampling
from prepfold.resize.views import fill_outside, resample
from prepfold.results import Change


def legalize(graph: Graph, job: Job) -> Outcome:
    planner = Planner(graph, LOWERINGS, job.target.price_draft)
    return rewrite_each(graph, job, RESIZE_OPS, partial(_legalize, job=job, planner=planner))


def _legalize(b: Builder, node: Node, job: Job, planner: Planner) -> Change | None:
    before = job.target.price(b.base, [node])
    if before.legal:
        return None
    resize = read_resize(b.base, node)
    used: list[str] = []

    def lower(x: str, sampling: Sampling) -> str:
        plan = planner.plan(sampling, b.shape(x)[:2], b.dtype(x))
        if plan is None:
            raise Refusal("no exact form exists" if sampling.is_static else f"it needs its size; {NEEDS_SHAPE}")
        used.extend(name for name, _ in plan.steps)
        return plan.emit(b, x)

    b.bind(
        fill_outside(b, resample(b, node.inputs[0], resize.axes, lower), resize.axes, resize.fill),
        node.output,
    )
    after = job.target.price_draft(b)
    if not after.legal:
        raise Refusal(f"no exact form is legal: {after.objections[0].reason}")
    return Change(node=node.label, summary=", ".join(used), cost_before=before.cost, cost_after=after.cost)
