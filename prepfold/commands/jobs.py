"""Holding the user's options against the model."""

from collections.abc import Mapping

from prepfold.commands.describing import Input, check_names, describe_inputs, the_one
from prepfold.commands.staging import hand_over
from prepfold.errors import InputError, unknown_name
from prepfold.graph import Graph, Shape, is_static
from prepfold.graph.limits import MAX_ELEMENTS
from prepfold.graph.shapes import element_count, shape_text
from prepfold.options import Request
from prepfold.passes.base import Job
from prepfold.preprocess.description import Description
from prepfold.preprocess.record import Record
from prepfold.resize.lowerings import LOWERINGS
from prepfold.targets.catalog import load_target
from prepfold.targets.files import Chip, builtin_for
from prepfold.targets.target import Target


def make_job(graph: Graph, request: Request) -> Job:
    if len(request.target) > 1:
        raise InputError("A model is converted for one --target at a time. `prepfold audit` compares several.")
    for lowering in request.lowering.values():
        if lowering not in LOWERINGS:
            raise unknown_name("lowering", lowering, LOWERINGS)
    target = load_target(request.target[0], request.precision) if request.target else Target()
    shapes = pinned_shapes(graph, request)
    uses_hardware = request.preprocess in ("auto", "vendor")
    descriptions = describe_model(graph, request, shapes, target.vendor if uses_hardware else None, target)
    if not descriptions and request.preprocess in ("insert", "vendor"):
        raise InputError(
            f"--preprocess {request.preprocess} has nothing to place. "
            "Describe the preprocessing with --preset, --mean, --std or --source-dtype."
        )
    cuts = {name: hand_over(graph, name, d, target, request.preprocess) for name, d in descriptions.items()}
    hardware = {name: cut.hardware for name, (cut, _) in cuts.items() if cut}
    return Job(
        request,
        target,
        shapes,
        Record(descriptions, hardware, builtin_for(target), target.precision if request.target else None),
        in_graph={name: cut.graph if cut else descriptions[name] for name, (cut, _) in cuts.items()},
        notes=tuple(note for _, note in cuts.values() if note),
    )


def inputs_of(graph: Graph, shapes: Mapping[str, Shape]) -> dict[str, Input]:
    return {name: Input(shapes.get(name) or graph.shape(name), str(graph.dtype(name))) for name in graph.inputs}


def describe_model(
    graph: Graph, request: Request, shapes: Mapping[str, Shape], vendor: str | None = None, chip: Chip | None = None
) -> dict[str, Description]:
    moved = Record.of(graph.metadata).inputs
    meant = [*request.descriptions, *[""] * bool(request.from_file)]
    if again := next((name for name in moved for each in meant if each in ("", name)), None):
        raise InputError(
            f"prepfold already moved the preprocessing of input {again!r} for this model; doing it again would "
            "normalize twice. Start from the original model, or drop the preprocessing flags."
        )
    return describe_inputs(inputs_of(graph, shapes), request, vendor, chip)


def pinned_shapes(graph: Graph, request: Request) -> dict[str, tuple[int, ...]]:
    check_names(graph.inputs, (*request.input_shape, *request.input))
    shapes = dict(request.input_shape)
    if (wanted := shapes.pop("", None)) is not None:
        dynamic = [name for name in graph.inputs if not is_static(graph.shape(name))] or list(graph.inputs)
        fitting = [name for name in dynamic if _fits(graph.shape(name), wanted)] or dynamic
        shapes.update(dict.fromkeys(request.input or [the_one(fitting, "inputs", "--input-shape NAME:SHAPE")], wanted))
    for name, shape in shapes.items():
        if not _fits(graph.shape(name), shape):
            raise InputError(
                f"--input-shape {list(shape)} does not fit input {name!r}, which is {shape_text(graph.shape(name))}. "
                "It pins dynamic lengths only: repeat the fixed ones, in the model's own layout."
            )
    for name in graph.inputs:
        if (element_count(shapes.get(name) or graph.shape(name)) or 0) > MAX_ELEMENTS:
            raise InputError(f"Input {name!r} is above the limit of {MAX_ELEMENTS:,} elements. Check its shape.")
    return shapes


def _fits(declared: Shape | None, shape: Shape) -> bool:
    return declared is None or (
        len(declared) == len(shape)
        and all(isinstance(old, str) or old in (0, new) for old, new in zip(declared, shape, strict=True))
    )
