"""The order of the passes, and running them with or without verification."""

from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches

from prepfold.errors import InputError
from prepfold.graph import Graph
from prepfold.passes import approximate_resize, prepare, resize
from prepfold.passes.base import Job, Outcome, Pass
from prepfold.passes.preprocess import move_preprocessing
from prepfold.results import Skipped

PASSES: dict[str, Pass] = {
    "inline-functions": prepare.inline_functions,
    "pin-shapes": prepare.pin_shapes,
    "fold-constants": prepare.fold_constants,
    "preprocess": move_preprocessing,
    "approximate-resize": approximate_resize.approximate,
    "legalize-resize": resize.legalize,
}
WHOLE_PASS = ""
"""In place of a tensor's name: everything that the pass did is undone."""


def run_passes(graph: Graph, job: Job, undone: Mapping[str, Mapping[str, str]] | None = None) -> dict[str, Outcome]:
    """`undone` says, by pass and tensor, which rewrites to leave out and why."""
    outcomes = {}
    for name, run in PASSES.items():
        barred = (undone or {}).get(name, {})
        if WHOLE_PASS in barred:
            outcomes[name] = Outcome(graph, skipped=(Skipped(node=graph.body.name, reason=barred[WHOLE_PASS]),))
        else:
            outcomes[name] = run(graph, replace(job, undone=barred))
        graph = outcomes[name].graph
    _check_node_names(job, outcomes["inline-functions"].graph)
    return outcomes


def _check_node_names(job: Job, graph: Graph) -> None:
    labels = {node.label: None for node in graph.nodes}
    for name in (*job.request.keep, *job.request.lowering):
        if name and name not in labels:
            close = "".join(f"Did you mean {each!r}? " for each in get_close_matches(name, labels, n=1))
            raise InputError(f"The model has no node {name!r}. {close}`prepfold audit` shows the names to use.")
