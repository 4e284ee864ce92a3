"""Holding the user's options against the model."""

from collections.abc import Iterable, Mapping

from prepfold.errors import InputError, unknown_name
from prepfold.graph import Graph, Shape, is_static
from prepfold.graph.inference import MAX_ELEMENTS
from prepfold.graph.ir import UNNAMED
from prepfold.graph.shapes import element_count
from prepfold.options import Request
from prepfold.passes.base import Job
from prepfold.preprocess.description import Description, from_metadata
from prepfold.preprocess.resolve import describe, image_layouts
from prepfold.resize.lowerings import LOWERINGS
from prepfold.targets.catalog import load_target
from prepfold.targets.target import Target


def make_job(graph: Graph, request: Request) -> Job:
    if len(request.target) > 1:
        raise InputError("A model is converted for one --target at a time. `prepfold audit` compares several.")
    target = load_target(request.target[0], request.precision) if request.target else Target()
    shapes = pinned_shapes(graph, request)
    descriptions = describe_inputs(graph, request, shapes)
    if not descriptions and request.preprocess in ("insert", "vendor"):
        raise InputError(
            f"--preprocess {request.preprocess} has nothing to place. "
            "Describe the preprocessing with --preset, --mean, --std or --source-dtype."
        )
    for lowering in request.lowering.values():
        if lowering not in LOWERINGS:
            raise unknown_name("lowering", lowering, LOWERINGS)
    return Job(request, target, shapes, descriptions)


def describe_inputs(graph: Graph, request: Request, shapes: Mapping[str, Shape]) -> dict[str, Description]:
    _check_names(graph, (*request.descriptions, *request.input))
    known = {name: shapes.get(name) or graph.shape(name) for name in graph.inputs}
    images = [name for name, shape in known.items() if image_layouts(shape)] or list(graph.inputs)
    described = {
        name or _the_one(images, "images", "--input NAME"): said for name, said in request.descriptions.items()
    }
    if moved := [name for name in described if name in from_metadata(graph.metadata)]:
        raise InputError(
            f"prepfold already moved the preprocessing of input {moved[0]!r} into this model; doing it again would "
            "normalize twice. Start from the original model, or drop the preprocessing flags."
        )
    return {name: describe(said, name, known[name], str(graph.dtype(name))) for name, said in described.items()}


def pinned_shapes(graph: Graph, request: Request) -> dict[str, tuple[int, ...]]:
    _check_names(graph, (*request.input_shape, *request.input))
    shapes = dict(request.input_shape)
    if (wanted := shapes.pop("", None)) is not None:
        dynamic = [name for name in graph.inputs if not is_static(graph.shape(name))] or list(graph.inputs)
        fitting = [name for name in dynamic if _fits(graph.shape(name), wanted)] or dynamic
        shapes.update(dict.fromkeys(request.input or [_the_one(fitting, "inputs", "--input-shape NAME:SHAPE")], wanted))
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


def shape_text(shape: Shape | None) -> str:
    dims = (UNNAMED if str(dim).startswith(UNNAMED) else str(dim) for dim in shape or ())
    return "of unknown shape" if shape is None else f"[{', '.join(dims)}]"


def _fits(declared: Shape | None, shape: Shape) -> bool:
    return declared is None or (
        len(declared) == len(shape)
        and all(isinstance(old, str) or old == new for old, new in zip(declared, shape, strict=True))
    )


def _the_one(names: list[str], kind: str, flag: str) -> str:
    if len(names) != 1:
        raise InputError(
            f"The model has {len(names)} {kind} ({', '.join(map(repr, names))}). Say which is meant with {flag}, "
            "once for each, or use a recipe with a table for each."
        )
    return names[0]


def _check_names(graph: Graph, names: Iterable[str]) -> None:
    for name in names:
        if name and name not in graph.inputs:
            raise unknown_name("input", name, graph.inputs)
