"""Moving preprocessing into the model: into the first layer's weights where that is exact, else into nodes."""

from dataclasses import replace

from prepfold.graph import Graph
from prepfold.graph.patterns import own_normalization
from prepfold.passes.base import Job, Outcome
from prepfold.passes.preprocess.walk import rebuild_front
from prepfold.preprocess.description import METADATA_KEY, Description, from_metadata, to_metadata
from prepfold.preprocess.resolve import describe, doubts, image_layouts


def move_preprocessing(graph: Graph, job: Job) -> Outcome:
    outcomes = []
    for name in graph.inputs:
        if description := job.descriptions.get(name):
            outcome = rebuild_front(graph, name, description, job)
            outcomes.append(replace(outcome, warnings=_warnings(graph, name, description) + outcome.warnings))
        elif _only_tidies(graph, name, job):
            as_it_is = describe({}, name, graph.shape(name), str(graph.dtype(name)))
            outcomes.append(rebuild_front(graph, name, as_it_is, job))
        graph = outcomes[-1].graph if outcomes else graph
    if job.descriptions:
        stored = {**from_metadata(graph.metadata), **job.descriptions}
        graph = graph.with_metadata(METADATA_KEY, to_metadata(stored))
    return Outcome(
        graph,
        changes=tuple(change for outcome in outcomes for change in outcome.changes),
        warnings=tuple(warning for outcome in outcomes for warning in outcome.warnings),
        placements=tuple(placement for outcome in outcomes for placement in outcome.placements),
    )


def _only_tidies(graph: Graph, name: str, job: Job) -> bool:
    """Without a description the input stays as it is, but the model's own normalization can still be folded."""
    wanted = job.request.preprocess == "fold" or (job.request.preprocess == "auto" and job.request.target)
    return bool(wanted and image_layouts(graph.shape(name)))


def _warnings(graph: Graph, name: str, description: Description) -> tuple[str, ...]:
    found = doubts(description)
    if description.normalizes and (nodes := own_normalization(graph, name)):
        found.append(
            f"input {name!r} may now be normalized twice: the model already does it with "
            f"{', '.join(f'{node.op} {node.label!r}' for node in nodes[:4])}. "
            "If so, drop --divisor, --mean, --std and --preset"
        )
    return tuple(found)
