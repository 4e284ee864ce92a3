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
    outcomes = []
    for name in graph.inputs:
        if description := job.record.inputs.get(name):
            outcomes += [Outcome(graph, placements=_left_to_application(name, description))]
            outcomes += [_left_to_hardware(graph, name, job)]
            outcomes.append(rebuild_stem(graph, name, job.in_graph[name], job))
        elif _only_tidies(graph, name, job):
            as_it_is = describe({}, name, graph.shape(name), str(graph.dtype(name)))
            outcomes.append(rebuild_stem(graph, name, as_it_is, job))
        graph = outcomes[-1].graph if outcomes else graph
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


def _left_to_application(name: str, d: Description) -> tuple[Placement, ...]:
    if not (d.is_fitted_by_application and d.model_size):
        return ()
    what = "{} to {}x{}".format(d.fitting, *d.model_size)
    detail = f"{d.filtering}; with --source-size the model would do it"
    return (Placement(input=name, step="geometry", what=what, where="application", detail=detail),)


def _left_to_hardware(graph: Graph, name: str, job: Job) -> Outcome:
    steps = job.record.hardware[name].steps() if name in job.record.hardware else {}
    detail = f"by {job.target.name}'s input stage, as its settings say"
    return Outcome(
        graph,
        changes=(Change(node=name, summary=f"left {', '.join(steps)} to the vendor's settings"),) if steps else (),
        placements=tuple(
            Placement(input=name, step=k, what=v, where="vendor", detail=detail) for k, v in steps.items()
        ),
    )


def _only_tidies(graph: Graph, name: str, job: Job) -> bool:
    """Without a description the input stays as it is, but the model's own normalization can still be folded."""
    wanted = job.request.preprocess == "fold" or (job.request.preprocess == "auto" and job.request.target)
    is_free = name not in (*Record.of(graph.metadata).inputs, *graph.outputs)
    return bool(wanted and is_free and image_layouts(graph.shape(name)))
