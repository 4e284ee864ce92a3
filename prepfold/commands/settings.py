"""`prepfold settings`. Without a model it loads neither onnx nor onnxruntime."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING

from prepfold.errors import InputError, Refusal
from prepfold.inputs.describing import Input, describe_inputs
from prepfold.inputs.file_reading import check_file_is_right, doubts_about_file
from prepfold.inputs.training_files import chosen, under_flags
from prepfold.io.outputs import write_output
from prepfold.io.reading import PathLike
from prepfold.options import values
from prepfold.options.keywords import Options
from prepfold.options.request import Request, read_options
from prepfold.options.vocabulary import AUTO
from prepfold.preprocess.description import Description
from prepfold.preprocess.imported import Imported
from prepfold.preprocess.record import Record
from prepfold.results import Settings
from prepfold.targets.files import Chip
from prepfold.vendors.registry import VendorFile, read_target, vendors
from prepfold.vendors.spec import UNNAMED_MODEL, ModelSpec, Port

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from prepfold.graph import Graph
    from prepfold.graph.storage import ModelLike

_MOST_INPUTS = 64


def settings(
    model: ModelLike | None = None,
    *,
    vendor: str | None = None,
    output: PathLike | None = None,
    dynamic: bool = False,
    **options: Unpack[Options],
) -> Settings:
    """The preprocessing as a vendor's settings, also written to `output` if one is named.

    `vendor` is `--for`, and defaults to the target's. `dynamic` asks for an input stage that is set
    for each inference.
    """
    request = read_options(options)
    if model is None:
        graph, record, request = None, Record(), _without_model(request)
    else:
        from prepfold.inputs.opening import opened

        graph, request = opened(model, request, feeds_pictures=True)
        record = Record.of(graph.metadata)
    chip = None
    if request.only_target:
        chip, _ = read_target(request.only_target, request.precision)
    elif record.target:
        chip, _ = read_target(record.target, request.precision or record.precision)
    if not (vendor := vendor or (chip.vendor if chip else None)):
        raise InputError(f"Say whose settings are wanted with --for: {', '.join(vendors())}.")
    vendor = values.choice(vendors())("--for", vendor)
    own = vendors()[vendor]
    if dynamic and not own.has_dynamic_stage:
        able = " or ".join(name for name, each in vendors().items() if each.has_dynamic_stage)
        raise InputError(f"--dynamic is for {able.upper()}. Use it with --for {able}.")
    if request.target and chip and chip.vendor != vendor and not own.is_library:
        raise InputError(f"{chip.name} takes no {vendor} settings. Drop --target or --for.")
    if chip is None or chip.vendor != vendor:
        file = VendorFile.open(request.from_file) if request.from_file else None
        chip = own.assumed_chip(request.precision, file.text if file and file.vendor == vendor else None)
    spec = _spec_of(graph, request, vendor, chip) if graph else ModelSpec(_imagined_ports(request, vendor, chip), chip)
    spec = replace(spec, file=PurePath(output) if output else None, dynamic=dynamic)
    if isinstance(model, str | os.PathLike):
        spec = replace(spec, model=PurePath(model))
    if not spec.stages and not (model is not None and own.builds_model):
        raise InputError(_nothing_to_set(request, record))
    try:
        result = own.settings(spec)
    except Refusal as refusal:
        raise InputError(
            f"{vendor} cannot express this: {refusal}. `prepfold convert` does in the graph what the vendor cannot, "
            "and writes the settings for the rest."
        ) from None
    notes = doubts_about_file(request, [port.name for port in spec.ports])
    notes += [
        f"The application must first fit its pictures to {port.name!r}: {d.fitting}, {d.filtering}."
        for _, port, d in spec.stages
        if d.is_fitted_by_application
    ]
    if output is not None:
        write_output(output, result.text.encode(), [model, *request.files, *(graph.data_files if graph else ())])
    return replace(result, notes=(*notes, *result.notes), file=str(output) if output else None)


def _nothing_to_set(request: Request, record: Record) -> str:
    if record.inputs:
        return "The graph does all of the preprocessing, so there is nothing to set. Feed it frames as they are."
    if request.from_file:
        return f"{request.from_file} holds no preprocessing (a dynamic input stage, or feature maps). Give it as flags."
    return "There is nothing to set. Describe the preprocessing with --preset, --mean, --std or --from."


def _without_model(request: Request) -> Request:
    if request.from_file == AUTO:
        raise InputError("--from auto looks in a model and beside it. Name the model, or the file.")
    if not (request.from_file and (file := chosen(request, None, {}))):
        return request
    for name in list(request.descriptions) or request.input or [""]:
        shape = request.input_shape.get(name, request.input_shape.get(""))
        request = under_flags(request, file, name, shape, is_free=True)
    return replace(request, from_file=None)


def _imagined_ports(request: Request, vendor: str, chip: Chip | None) -> list[Port]:
    """Without a model, the inputs are what the description implies."""
    imported = VendorFile.open(request.from_file).inputs() if request.from_file else []
    # A position counts the inputs before it, of which the file may say nothing.
    last = max((each.selector for each in imported if isinstance(each.selector, int)), default=-1)
    if last > _MOST_INPUTS:
        raise InputError(f"{request.from_file} is about input {last}. Fix the file, or name the model.")
    by_selector = {each.selector: each for each in imported}
    known = {
        selector if isinstance(selector, str) else f"input{selector or ''}": by_selector.get(
            selector, Imported(selector, {})
        )
        for selector in (*range(last + 1), *by_selector)
    }
    inputs = {}
    for name in known or [name or "input" for name in request.descriptions]:
        said = {
            **(known[name].said if name in known else {}),
            **request.descriptions.get(name, request.descriptions.get("", {})),
        }
        one_value = said.get("source_format") == "gray" and max(len(said.get(key, ())) for key in ("mean", "std")) < 3
        is_gray = said.get("model_color", "gray" if one_value and "preset" not in said else "rgb") == "gray"
        dims: dict[str, int | str] = {"n": 1, "c": 1 if is_gray else 3, "h": "h", "w": "w"}
        implied = tuple(dims[axis] for axis in ("nhwc" if said.get("model_layout", "").lower() == "nhwc" else "nchw"))
        pinned = request.input_shape.get(name, request.input_shape.get(""))
        inputs[name] = Input(pinned or (known[name].shape if name in known else None) or implied)
    if request.from_file:
        check_file_is_right(request, [Port(name, each.shape or ()) for name, each in inputs.items()])
    described = describe_inputs(inputs, request, vendor, chip)
    return [_port(name, each.shape or (), described.get(name)) for name, each in inputs.items()]


def _port(name: str, shape: tuple[int | str, ...], d: Description | None) -> Port:
    if d is None:
        return Port(name, shape)
    sizes = dict(zip("wh", d.model_size or (), strict=False))
    return Port(name, tuple(sizes.get(axis, dim) for axis, dim in zip(d.model_layout, shape, strict=True)), d)


def _spec_of(graph: Graph, request: Request, vendor: str, chip: Chip | None) -> ModelSpec:
    from prepfold.inputs.of_model import describe_model, pinned_shapes
    from prepfold.inputs.stage import spec_for

    spec, shapes = spec_for(graph, chip, UNNAMED_MODEL), pinned_shapes(graph, request)
    stages = describe_model(graph, request, shapes, vendor, chip)
    ports = [replace(p, shape=shapes.get(p.name, p.shape), stage=stages.get(p.name, p.stage)) for p in spec.ports]
    return replace(spec, ports=ports)
