"""Loops and branches as plain nodes, for a target that has none."""

from functools import partial

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.inference import infer
from prepfold.passes.base import Outcome, rewrite_each
from prepfold.passes.control_flow.branches import select
from prepfold.passes.control_flow.loops import unroll_loop, unroll_scan
from prepfold.passes.control_flow.sequences import join_sequence, pick_from_sequence
from prepfold.passes.job import Job
from prepfold.passes.prepare import fold_constants
from prepfold.results import Change

_DRAFTS = {
    "If": select,
    "Loop": unroll_loop,
    "Scan": unroll_scan,
    "SequenceAt": pick_from_sequence,
    "ConcatFromSequence": join_sequence,
}


def straighten(graph: Graph, job: Job) -> Outcome:
    """From the outside in: what a round copies out of a body, the next one meets with its constants known."""
    changes, separable, size = list[Change](), dict[str, str](), len(graph.nodes)
    while True:
        outcome = rewrite_each(graph, job, _DRAFTS, partial(_rewrite, job=job, added=[len(graph.nodes) - size]))
        if not outcome.changes:
            return Outcome(graph, tuple(changes), outcome.skipped, separable=separable)
        changes += outcome.changes
        separable |= outcome.separable
        graph = fold_constants(infer(outcome.graph), job).graph


def _rewrite(b: Builder, node: Node, job: Job, added: list[int]) -> Change | None:
    """`added` counts the nodes of all drafts so far."""
    verdict = job.target.judge(b.base, node)
    if not (verdict and verdict.is_finding) or node not in b.base.body.nodes:
        return None
    if b.base.opset < 11:
        raise Refusal("that needs opset 11")
    summary = _DRAFTS[node.kind](b, node, sum(added))
    added.append(len(b.nodes))
    return Change(node=node.label, summary=summary)
