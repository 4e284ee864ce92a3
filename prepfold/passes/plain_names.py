"""Taking the spaces out of names, for converters whose own format separates words by them."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from prepfold.graph import Graph, Node
from prepfold.graph.build import with_names
from prepfold.passes.base import Outcome
from prepfold.passes.job import Job
from prepfold.results import Change


def plain_names(graph: Graph, job: Job) -> Outcome:
    """The names of inputs and outputs stay, since applications use them."""
    if not (objections := {verdict.rule for verdict in job.target.judge_model(graph)}):
        return Outcome(graph)
    inner = [name for name in (*graph.producers, *graph.constants) if name not in graph.results]
    tensors = _without_spaces(inner, {*graph.inputs, *graph.producers, *graph.constants, *graph.types})
    labels = dict.fromkeys(node.name for node in graph.nodes)
    nodes = _without_spaces(labels, labels)

    def plain(node: Node) -> list[Node]:
        return [replace(node, name=nodes.get(node.name, node.name), replaces=node.origins)]

    result = with_names(replace(graph, body=graph.body.substituted(plain)), tensors)
    if not {verdict.rule for verdict in job.target.judge_model(result)} < objections:
        return Outcome(graph)
    summary = f"spaces became underscores in {len(tensors) + len(nodes)} names"
    return Outcome(result, (Change(node=graph.body.name, summary=summary),))


def _without_spaces(names: Iterable[str], in_use: Collection[str]) -> dict[str, str]:
    taken, found = set(in_use), {}
    for name in names:
        if (new := re.sub(r"\s", "_", name)) != name:
            while new in taken:
                new += "_"
            taken.add(new)
            found[name] = new
    return found
