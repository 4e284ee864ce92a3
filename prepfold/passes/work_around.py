"""Noting in the model which of the vendor's settings it needs, so that its script or yaml has them."""

import json
from collections import Counter
from dataclasses import replace

from prepfold.graph import Graph, Node
from prepfold.passes.base import Outcome
from prepfold.passes.job import Job
from prepfold.results import Change
from prepfold.targets.workarounds import METADATA_KEY, recorded, spelt_out


def work_around(graph: Graph, job: Job) -> Outcome:
    needs = {node: verdicts for node in graph.nodes if (verdicts := job.target.workarounds(graph, node))}
    uses = Counter(node.name for node in graph.nodes)

    def name(node: Node) -> str:
        """A setting that lists nodes needs each to have a name of its own."""
        return node.name if node.name and uses[node.name] == 1 else f"{node.output}/{node.op}"

    wanted = {spelt_out(each.workaround, name(node)): node.label for node in needs for each in needs[node]}
    wanted |= {each: graph.body.name for each in job.workarounds if each not in wanted}
    known = recorded(graph.metadata)
    if not (new := [each for each in wanted if each not in known]):
        return Outcome(graph)
    body = graph.body.substituted(lambda node: [replace(node, name=name(node)) if node in needs else node])
    changes = tuple(Change(node=wanted[each], summary=f"the vendor's settings get {each}") for each in new)
    return Outcome(replace(graph, body=body).with_metadata(METADATA_KEY, json.dumps([*known, *new])), changes)
