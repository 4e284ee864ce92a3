"""Holding what is said of the inputs against the model's own."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from prepfold.errors import InputError
from prepfold.graph import Graph, Shape, is_static
from prepfold.graph.limits import MAX_ELEMENTS, MAX_PICTURE_ELEMENTS
from prepfold.graph.shapes import element_count, shape_text
from prepfold.graph.sizes import at_size, largest_size, shape_at
from prepfold.graph.storage import ModelLike
from prepfold.inputs.describing import Input, check_names, describe_inputs, likely_pictures, the_one
from prepfold.inputs.file_reading import check_file_is_right
from prepfold.inputs.own_normalization import check_normalized_once
from prepfold.inputs.training_files import chosen, found_for, mention, under_flags
from prepfold.options.request import Request
from prepfold.options.vocabulary import AUTO
from prepfold.preprocess.description import Description
from prepfold.preprocess.record import Record
from prepfold.preprocess.resolve import could_be_picture, image_layouts
from prepfold.targets.files import Chip
from prepfold.vendors.spec import Port

_NUMBERS = {"preset", "divisor", "mean", "std"}


def inputs_of(graph: Graph, shapes: Mapping[str, Shape]) -> dict[str, Input]:
    inputs = {}
    for name in graph.inputs:
        shape, dtype = shapes.get(name) or graph.shape(name), str(graph.dtype(name))
        inputs[name] = Input(shape, dtype, could_be_picture(shape, dtype) and not _holds_features(graph, name, shape))
    return inputs


def _holds_features(graph: Graph, name: str, shape: Shape | None) -> bool:
    """A Conv takes it as its kernel, as a tracker's does, or shows that it has many channels."""
    convs = [node for node in graph.consumers[name] if node.kind == "Conv"]
    return any(node.inputs[0] != name or "nchw" not in image_layouts(shape) for node in convs)


def float_pictures(graph: Graph, request: Request) -> list[str]:
    """The inputs whose range the model does not show: those that take bytes take 0..255."""
    inputs = inputs_of(graph, pinned_shapes(graph, request))
    return [name for name, each in inputs.items() if each.is_picture and each.dtype.startswith("float")]


def with_training_file(request: Request, graph: Graph, model: ModelLike, feeds_pictures: bool = False) -> Request:
    """Makes a framework's `--from` file part of the description.

    Where nothing gives the normalization, the framework's file at hand is used. It is only mentioned if the command
    neither `feeds_pictures` nor is told anything about them, and so leaves the input as it is.
    """
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    note = "--from auto reads {}." if request.from_file == AUTO else ""
    if not request.from_file:
        is_normalized = any(_NUMBERS & said.keys() for said in request.descriptions.values())
        found = [] if is_normalized or Record.of(graph.metadata).inputs else found_for(path, graph.metadata)
        if not (found and float_pictures(graph, request)):
            return request
        if not (feeds_pictures or request.descriptions):
            return replace(request, notes=mention(found))
        request, note = replace(request, from_file=AUTO), "No flag gives the normalization, so it is read from {}."
    if (file := chosen(request, path, graph.metadata)) is None:
        return request
    shapes = pinned_shapes(graph, request)
    _check_not_moved(graph, list(request.input) or [""])
    names = _pictures(inputs_of(graph, shapes), request)
    request = replace(request, from_file=None, input_shape=shapes, notes=(note.format(file.title),) if note else ())
    for name in names:
        declared = shape_at(graph.shape(name), largest_size(graph)) or ()
        request = under_flags(request, file, name, shapes.get(name, declared), not is_static(declared[1:]))
    return request


def _pictures(inputs: Mapping[str, Input], request: Request) -> list[str]:
    """The inputs that a file is about, which itself names none."""
    likely = likely_pictures(inputs)
    tables = [name for name in request.descriptions if name in likely]
    return list(request.input) or tables or [the_one(likely, "images", "--input NAME")]


def check_described(graph: Graph, request: Request, described: Collection[str], tensors: Collection[str] = ()) -> None:
    """`described` have a description, if only of their frames. `tensors` are fed from arrays."""
    known = set(Record.of(graph.metadata).inputs)
    for name in described:
        said = request.descriptions.get(name, request.descriptions.get("", {}))
        if request.from_file or said.keys() & {*_NUMBERS, "model_color"}:
            known.add(name)
    for name in float_pictures(graph, request):
        if name not in known and not (known and name in tensors):
            raise InputError(
                f"Nothing says how the pictures for input {name!r} were normalized in training. Add --preset "
                "(unit for 0..1, imagenet, ...), or --divisor, --mean and --std, or --from with the framework's file. "
                "--divisor 1 says that the model takes 0..255."
            )


def _check_not_moved(graph: Graph, meant: Sequence[str]) -> None:
    if again := next((name for name in Record.of(graph.metadata).inputs for each in meant if each in ("", name)), None):
        raise InputError(
            f"prepfold already moved the preprocessing of input {again!r} for this model; doing it again would "
            "normalize twice. Start from the original model, or drop the preprocessing flags."
        )


def describe_model(
    graph: Graph, request: Request, shapes: Mapping[str, Shape], vendor: str | None = None, chip: Chip | None = None
) -> dict[str, Description]:
    _check_not_moved(graph, [*request.descriptions, ""] if request.from_file else list(request.descriptions))
    if request.from_file:
        check_file_is_right(request, ports_of(graph))
    largest = largest_size(graph)
    descriptions = describe_inputs(inputs_of(at_size(graph, largest), shapes), request, vendor, chip)
    for name, d in descriptions.items():
        check_normalized_once(graph, name, d)
        if largest and (d.source_size or d.yuv):
            raise InputError("With several shapes, frames are RGB, BGR or gray at the model's size. Give one shape.")
        if largest and not is_static((graph.shape(name) or ())[1:]):
            descriptions[name] = replace(d, model_size=None)
    return descriptions


def ports_of(graph: Graph) -> list[Port]:
    hardware = Record.of(graph.metadata).hardware
    return [Port(name, graph.shape(name) or (), hardware.get(name), str(graph.dtype(name))) for name in graph.inputs]


def pinned_shapes(graph: Graph, request: Request) -> dict[str, tuple[int, ...]]:
    check_names(graph.inputs, request.input)
    asked = sorted(request.input_shape.items())
    shapes = {name: shape for said, shape in asked for name in inputs_meant(graph, request, said, shape)}
    for name, shape in shapes.items():
        if not fits(graph.shape(name), shape):
            raise InputError(
                f"--input-shape {list(shape)} does not fit input {name!r}, which is {shape_text(graph.shape(name))}. "
                "Give all its lengths, in the model's own layout; and another size only to the original model."
            )
    check_size(graph, shapes)
    return shapes


def inputs_meant(graph: Graph, request: Request, said: str, shape: Shape) -> Sequence[str]:
    """By an --input-shape, which may name none."""
    check_names(graph.inputs, (said, *request.input))
    if said:
        return [said]
    dynamic = [name for name in graph.inputs if not is_static(graph.shape(name))]
    others = [name for name in dynamic or graph.inputs if name not in request.input_shape] or dynamic or graph.inputs
    fitting = [name for name in others if fits(graph.shape(name), shape)]
    alike = [name for name in others if len(graph.shape(name) or ()) == len(shape)]
    meant = request.input or [the_one(fitting or alike or list(others), "inputs", "--input-shape NAME:SHAPE")]
    return [name for name in meant if name not in request.input_shape] or meant


def check_size(graph: Graph, shapes: Mapping[str, Shape]) -> None:
    for name, each in inputs_of(graph, shapes).items():
        limit = MAX_PICTURE_ELEMENTS if each.is_picture else MAX_ELEMENTS
        if (element_count(each.shape) or 0) > limit:
            raise InputError(f"Input {name!r} is above the limit of {limit:,} elements. Check its shape.")


def fits(declared: Shape | None, shape: Shape) -> bool:
    return declared is None or (
        len(declared) == len(shape)
        and all(isinstance(old, str) or old in (0, new) for old, new in zip(declared, shape, strict=True))
    )
