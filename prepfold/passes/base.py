"""What a pass returns, and the loop that most of them are."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.build import absorb, apply_edits, inheriting
from prepfold.passes.cut import Cut
from prepfold.passes.job import Job
from prepfold.results import Change, Placement, Skipped


@dataclass(frozen=True)
class Outcome:
    graph: Graph
    changes: tuple[Change, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    warnings: tuple[str, ...] = ()
    placements: tuple[Placement, ...] = ()
    unverified: tuple[str, ...] = ()
    """What a check of the pass's own left in doubt."""
    separable: Mapping[str, str] = field(default_factory=dict)
    """For rewrites that can be undone one by one: each tensor that they make, and its key in `Job.undone`."""
    cut: Cut | None = None
    """If the graph is a body. A pass gives its own cut, and the manager adds the earlier ones."""


Pass = Callable[[Graph, Job], Outcome]


def rewrite_each(
    graph: Graph, job: Job, kinds: Collection[str], rewrite: Callable[[Builder, Node], Change | None]
) -> Outcome:
    """Offer every node of some kinds to `rewrite`, then apply all the drafts at once.

    It drafts the node's replacement and says what it did; or returns None if there is nothing to do; or refuses.
    """
    edits, changes, skipped = {}, {}, {}
    for node in graph.nodes:
        if node.kind not in kinds:
            continue
        draft = Builder(graph, node.output)
        try:
            if node.output in job.undone:
                raise Refusal(job.undone[node.output])
            if change := rewrite(draft, node):
                if node.label in job.request.keep:
                    raise Refusal("--keep asks for that")
                edits[node], changes[node] = draft, change
        except Refusal as refusal:
            skipped[node] = Skipped(node=node.label, reason=str(refusal))
    result = apply_edits(graph, edits) if edits else graph
    # A later rewrite may have swallowed an earlier one.
    made = {name: node for node, draft in edits.items() for new in draft.nodes for name in new.outputs}
    live = {node for name, node in made.items() if name in result.producers or edits[node].aliases}
    return Outcome(
        result,
        changes=tuple(change for node, change in changes.items() if node in live),
        skipped=tuple(each for node, each in skipped.items() if node.output in result.producers),
        separable={name: node.output for name, node in made.items()},
    )


def rewrite_in_turn(graph: Graph, prefix: str, rewrite: Callable[[Builder, Node], None]) -> Graph:
    """For a pass that holds tensors in another form from node to node, so that its drafts build on each other.

    `rewrite` drafts the node anew, up to its results under their old names; or refuses, and the node stays.
    Whatever no one reads in the end is dropped.
    """
    b, nodes = Builder(graph, prefix), []
    for node in graph.body.nodes:
        try:
            rewrite(b, node)
            nodes += inheriting(b.nodes, node)
        except Refusal:
            nodes.append(node)
        b.nodes.clear()
    return absorb(replace(graph, body=replace(graph.body, nodes=tuple(nodes))), [b])
