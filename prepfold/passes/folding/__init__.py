"""Moving preprocessing into the model: into the first layer's weights where that is exact, else into nodes."""

from dataclasses import replace

from prepfold.graph import Graph
from prepfold.passes.base import Outcome
from prepfold.passes.folding.walk import rebuild_stem
from prepfold.passes.job import Job
from prepfold.preprocess.description import Description
from prepfold.preprocess.record import METADATA_KEY, Record
from prepfold.preprocess.resolve import describe, image_layouts
from prepfold.results import Change, Placement
from prepfold.vendors.registry import vendor_of


def move_preprocessing(graph: Graph, job: Job) -> Outcome:
    outcomes: list[Outcome] = []
    for name in graph.inputs:
        if description := job.record.inputs.get(name):
            outcomes.append(_left_to_others(graph, name, description, job))
            outcomes.append(rebuild_stem(graph, name, job.in_graph[name], job))
            graph = outcomes[-1].graph
        elif _only_tidies(graph, name, job):
            as_it_is = describe({}, name, graph.shape(name), str(graph.dtype(name)))
            outcomes.append(rebuild_stem(graph, name, as_it_is, job))
            graph = outcomes[-1].graph
    if job.record.inputs or (job.record.target and vendor_of(job.target).calibration(job.target).raw):
        # `pack` must know the target, whose tool would misread the usual .npy files.
        earlier, new = Record.of(graph.metadata), job.record
        record = replace(new, inputs={**earlier.inputs, **new.inputs}, hardware={**earlier.hardware, **new.hardware})
        graph = graph.with_metadata(METADATA_KEY, record.to_text())
    return Outcome(
        graph,
        changes=tuple(change for outcome in outcomes for change in outcome.changes),
        warnings=tuple(warning for outcome in outcomes for warning in outcome.warnings),
        placements=tuple(placement for outcome in outcomes for placement in outcome.placements),
    )


def _left_to_others(graph: Graph, name: str, d: Description, job: Job) -> Outcome:
    """What the application and the vendor's input stage do."""
    changes, placements = [], []
    if d.is_fitted_by_application and d.model_size:
        what = "{} to {}x{}".format(d.fitting, *d.model_size)
        detail = f"{d.filtering}; with --source-size the model would do it"
        placements.append(Placement(input=name, step="geometry", what=what, where="application", detail=detail))
    if name in job.record.hardware and (steps := job.record.hardware[name].steps()):
        detail = f"by {job.target.name}'s input stage, as its settings say"
        changes.append(Change(node=name, summary=f"left {', '.join(steps)} to the vendor's settings"))
        placements += [Placement(input=name, step=k, what=v, where="vendor", detail=detail) for k, v in steps.items()]
    return Outcome(graph, tuple(changes), placements=tuple(placements))


def _only_tidies(graph: Graph, name: str, job: Job) -> bool:
    """Without a description the input stays as it is, but the model's own normalization can still be folded."""
    wanted = job.request.preprocess == "fold" or (job.request.preprocess == "auto" and job.request.target)
    is_free = name not in (*Record.of(graph.metadata).inputs, *graph.outputs)
    return bool(wanted and is_free and image_layouts(graph.shape(name)))
