"""`audit --from`: a vendor's file, held against the model and the chip."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from prepfold.errors import InputError
from prepfold.graph import Array, Graph
from prepfold.inputs.describing import describe_inputs
from prepfold.inputs.file_reading import doubts_about_order
from prepfold.inputs.of_model import inputs_of, ports_of
from prepfold.inputs.own_normalization import cure_for_twice
from prepfold.options.request import Request
from prepfold.preprocess.description import Description
from prepfold.preprocess.imported import Misfit, Unfollowed
from prepfold.preprocess.record import Record
from prepfold.results import Finding
from prepfold.targets.findings import finding
from prepfold.targets.target import Target
from prepfold.targets.verdicts import Source, Verdict
from prepfold.vendors.registry import VendorFile
from prepfold.vendors.spec import Checking
from prepfold.vendors.stages import per_channel, swaps

_OURS = Source("documented", "The file, read against the model")
_NUMBERS = {"preset", "divisor", "mean", "std"}
_SAME_LEVELS = 1.0
"""People round a mean to whole levels, and some input stages hold no more."""


def check_file(graph: Graph, request: Request, target: Target) -> list[Finding]:
    file = VendorFile.open(str(request.from_file))
    verdicts: list[Verdict] = []
    # What stops the check here stops the reading below, which reports it.
    with suppress(Unfollowed):
        verdicts += file.verdicts(Checking(ports_of(graph), target, request.vendor_options))
    if target.vendor != file.vendor:
        verdicts.append(
            Verdict(
                "other-vendor",
                "unknown",
                f"This is a file for {file.vendor}; `convert --from` rewrites it for {target.name}.",
                _OURS,
            )
        )
    try:
        verdicts += _against_the_model(graph, request, file)
        doubts = [doubt for each in file.inputs() for doubt in each.doubts]
        if not any(each.rule == "colours" for each in verdicts):
            doubts += doubts_about_order(file, request, graph.inputs, assumptions=False)
        verdicts += [Verdict("doubt", "unknown", doubt, _OURS) for doubt in doubts]
    except InputError as error:
        if not any(each.status == "unsupported" for each in verdicts):
            verdicts.append(
                Verdict("unreadable", error.status if isinstance(error, Misfit) else "unknown", str(error), _OURS)
            )
    return [finding(target, file.path, "Settings", each) for each in dict.fromkeys(verdicts)]


def _against_the_model(graph: Graph, request: Request, file: VendorFile) -> Iterator[Verdict]:
    record = Record.of(graph.metadata)
    # For a converted model, the record knows better than the nodes: some of those only serve a Pad.
    in_graph = {
        name
        for name, d in record.inputs.items()
        if d.normalizes and not (name in record.hardware and record.hardware[name].normalizes)
    }
    inputs = {name: replace(each, dtype="float32") for name, each in inputs_of(graph, {}).items()}
    for name, stage in record.hardware.items():
        if len(stage.mean) == 4 and (shape := inputs[name].shape):  # A file is read without its alpha.
            inputs[name] = replace(inputs[name], shape=(shape[0], 3, *shape[2:]))
    # Flags that name colours help to read the file; those with numbers say what it should hold.
    # So does --source-format, unless it is what tells red from blue in the file.
    is_open = any("source_format" in each.turned_by for each in file.inputs())
    colors = {
        name: {
            key: value
            for key, value in said.items()
            if key not in _NUMBERS and (key != "source_format" or (is_open and "model_color" not in said))
        }
        for name, said in request.descriptions.items()
    }
    wanted = describe_inputs(inputs, request) | dict(record.hardware)
    for name, d in describe_inputs(inputs, replace(request, descriptions=colors)).items():
        is_repeated = name not in record.hardware and cure_for_twice(graph, name, d)
        if is_repeated or (d.normalizes and name in in_graph):
            reason = f"The file normalizes {name!r}, and so does the model. Keep one of the two."
            yield Verdict("normalized-twice", "wrong", reason, _OURS)
        elif _levels_apart(d, wanted[name]) > _SAME_LEVELS:
            reason = f"The file computes {d.formula} for {name!r}, but the model needs {wanted[name].formula}."
            yield Verdict("normalization", "wrong", reason, _OURS)
        if _color_step(d) != _color_step(wanted[name]):
            reason = f"The file has {_color_step(d)} for {name!r}, but the model needs {_color_step(wanted[name])}."
            yield Verdict("colours", "wrong", reason, _OURS)


def _levels_apart(ours: Description, wanted: Description) -> float:
    """At black and at white, in pixel levels."""

    def ends(d: Description) -> Array:
        mean, factor = np.array(per_channel(d))[:, :3]
        codes = [[-128], [127]] if d.source_dtype == "int8" else [[0], [255]]
        return np.asarray((np.array(codes) - mean) * factor)

    return float(np.abs((ends(ours) - ends(wanted)) / per_channel(wanted)[1][:3]).max())


def _color_step(d: Description) -> str:
    if d.yuv and d.model_color != "gray":
        return d.steps()["colour"]
    return "red and blue swapped" if swaps(d) else "the colours in their order"
