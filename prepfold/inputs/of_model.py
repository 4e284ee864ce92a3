"""Holding what is said of the inputs against the model's own."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from prepfold.errors import InputError
from prepfold.graph import Graph, Shape, is_static
from prepfold.graph.limits import MAX_ELEMENTS
from prepfold.graph.patterns import own_normalization
from prepfold.graph.shapes import element_count, shape_text
from prepfold.graph.storage import ModelLike
from prepfold.inputs.describing import Input, check_names, describe_inputs, the_one
from prepfold.inputs.training_files import chosen, found_for, mention, under_flags
from prepfold.options.request import AUTO, Request
from prepfold.preprocess.description import Description
from prepfold.preprocess.record import Record
from prepfold.preprocess.resolve import image_layouts
from prepfold.targets.files import Chip


def inputs_of(graph: Graph, shapes: Mapping[str, Shape]) -> dict[str, Input]:
    return {name: Input(shapes.get(name) or graph.shape(name), str(graph.dtype(name))) for name in graph.inputs}


def with_training_file(request: Request, graph: Graph, model: ModelLike) -> Request:
    """A framework's `--from` file becomes part of the description. With no description, one at hand is mentioned."""
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    if not request.from_file:
        is_described = request.descriptions or Record.of(graph.metadata).inputs
        return request if is_described else replace(request, notes=mention(found_for(path, graph.metadata)))
    if (file := chosen(request, path, graph.metadata)) is None:
        return request
    shapes = pinned_shapes(graph, request)
    _check_not_moved(graph, list(request.input) or [""])
    names = _pictures(inputs_of(graph, shapes), request)
    said = f"--from auto reads {file.title}."
    request = replace(request, from_file=None, input_shape=shapes, notes=(said,) * (request.from_file == AUTO))
    for name in names:
        declared = graph.shape(name) or ()
        request = under_flags(request, file, name, shapes.get(name, declared), not is_static(declared[1:]))
        if own_normalization(graph, name):
            request = replace(request, notes=(*request.notes, *_twice(request.descriptions[name], name, file.title)))
    return request


def _pictures(inputs: Mapping[str, Input], request: Request) -> list[str]:
    """The inputs that a file is about, which itself names none."""
    images = [name for name, each in inputs.items() if len(each.shape or ()) == 4]
    likely = [name for name in images if image_layouts(inputs[name].shape)] or images
    tables = [name for name in request.descriptions if name in likely]
    return list(request.input) or tables or [the_one(likely or list(inputs), "images", "--input NAME")]


def _twice(said: Mapping[str, Any], name: str, title: str) -> tuple[str, ...]:
    numbers = {key: said[key] for key in ("divisor", "mean", "std") if key in said}
    note = (
        f"{title} normalizes {name!r}, and the model begins with arithmetic of its own. If that is the same "
        "normalization, it is done twice: add --divisor 1 --mean 0 --std 1."
    )
    return (note,) if Description(**numbers).normalizes else ()


def _check_not_moved(graph: Graph, meant: Sequence[str]) -> None:
    if again := next((name for name in Record.of(graph.metadata).inputs for each in meant if each in ("", name)), None):
        raise InputError(
            f"prepfold already moved the preprocessing of input {again!r} for this model; doing it again would "
            "normalize twice. Start from the original model, or drop the preprocessing flags."
        )


def describe_model(
    graph: Graph, request: Request, shapes: Mapping[str, Shape], vendor: str | None = None, chip: Chip | None = None
) -> dict[str, Description]:
    _check_not_moved(graph, [*request.descriptions, *[""] * bool(request.from_file)])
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
