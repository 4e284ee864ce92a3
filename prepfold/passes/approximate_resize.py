"""With `--allow-approximate`: giving a Resize the closest attributes that make it clearly cheaper."""

from functools import partial

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node, is_static
from prepfold.graph.ops import RESIZE_OPS
from prepfold.passes.base import Outcome, rewrite_each
from prepfold.passes.job import Job
from prepfold.passes.rewrites.lower_resize import LowerResize
from prepfold.resize.lowerings.rename import COMMON_METHODS, resize
from prepfold.results import Change
from prepfold.sampling.matrices import Sampling
from prepfold.sampling.resize_node import read_resize

_WORTHWHILE = 0.7
"""Exactness is given up only for a plan that costs at most this share."""


def approximate(graph: Graph, job: Job) -> Outcome:
    if not job.request.allow_approximate:
        return Outcome(graph)
    return rewrite_each(graph, job, RESIZE_OPS, partial(_approximate, lowering=LowerResize(job)))


def _approximate(b: Builder, node: Node, lowering: LowerResize) -> Change | None:
    x, current = node.inputs[0], lowering.job.target.price(b.base, [node])
    if current.legal or lowering.forced(node) or node.label in lowering.job.request.keep:
        return None
    try:
        own = read_resize(b.base, node)
        planar = len(own.before) == 4 and is_static((*own.before[2:], *own.after[2:])) and {2, 3} >= set(own.axes)
        if not planar or not own.axes or own.rois:
            return None
    except Refusal:
        return None
    plan = partial(lowering.planner(b.base).plan, leading=own.before[:2], dtype=b.dtype(x))
    exact = Sampling(*(own.axis(i, own.method, own.scales.get(i, 1.0)) for i in (2, 3)))
    best = plan(exact)
    budget = _WORTHWHILE * best.price.score if best and best.price.legal else float("inf")
    # Interpolation is never traded for nearest: that loss is the one people retrain for.
    methods = [each for each in COMMON_METHODS if (each.mode == "nearest") == (own.method.mode == "nearest")]
    samplings = {method: Sampling(own.axis(2, method), own.axis(3, method)) for method in methods}
    for method in sorted(methods, key=lambda each: samplings[each].distance(exact)):
        cheaper = plan(samplings[method])
        if cheaper and cheaper.price.legal and cheaper.price.score <= budget and b.graph.opset >= 11:
            b.bind(resize(b, x, method, samplings[method], by_sizes=is_static(own.before)), node.output)
            return Change(
                node=node.label,
                summary=f"approximated as {method.mode}, {method.coordinates}",
                exact=False,
                cost_before=(best.price if best else current).cost,
                cost_after=cheaper.price.cost,
            )
    return None
