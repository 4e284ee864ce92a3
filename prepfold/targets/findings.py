"""Everything that a target objects to in a graph."""

from collections.abc import Iterator

from prepfold.graph import Graph
from prepfold.results import Finding
from prepfold.targets.target import Target
from prepfold.verdicts import Verdict


def find(graph: Graph, target: Target) -> Iterator[Finding]:
    for node in graph.nodes:
        # Every converter computes constant nodes ahead of time.
        if not graph.is_constant(node.output) and (verdict := target.judge(graph, node)):
            yield from _finding(node.label, node.op, verdict)


def _finding(node: str, op_type: str, verdict: Verdict) -> Iterator[Finding]:
    if verdict.status != "undocumented":
        yield Finding(
            node=node,
            op_type=op_type,
            status=verdict.status,
            reason=verdict.reason,
            source=str(verdict.source),
            evidence=verdict.source.kind,
            rule=verdict.rule,
        )
