"""`audit --from`: a vendor's file, held against the model and the chip."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from prepfold.commands.describing import describe_inputs
from prepfold.commands.jobs import inputs_of
from prepfold.commands.staging import order_for
from prepfold.errors import InputError, in_file
from prepfold.graph import Graph
from prepfold.options import Request
from prepfold.preprocess.record import Record
from prepfold.results import Finding
from prepfold.targets.findings import finding
from prepfold.targets.target import Target
from prepfold.vendors.base import Checking
from prepfold.vendors.registry import VENDORS, VendorFile
from prepfold.verdicts import Source, Verdict

_OURS = Source("documented", "The file, read against the model")


def check_file(graph: Graph, request: Request, target: Target, atc_dynamic: str | None) -> list[Finding]:
    file = VendorFile.open(str(request.from_file))
    check, ports = VENDORS[file.vendor].check, order_for(graph, target, PurePath()).ports
    assert check
    with in_file(file.path):
        verdicts = list(check(file.text, Checking(ports, target, atc_dynamic)))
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
        verdicts += _twice(graph, request, {port.name for port in ports if port.normalized_in_graph})
    except InputError as error:
        if not any(each.status == "unsupported" for each in verdicts):
            verdicts.append(Verdict("unreadable", "wrong", str(error), _OURS))
    return [finding(target, file.path, "Settings", each) for each in dict.fromkeys(verdicts)]


def _twice(graph: Graph, request: Request, normalizing: set[str]) -> Iterator[Verdict]:
    record = Record.of(graph.metadata)
    # For a converted model, the record knows better than the nodes: some of those only serve a Pad.
    in_graph = {
        name
        for name, d in record.inputs.items()
        if d.normalizes and not (name in record.hardware and record.hardware[name].normalizes)
    }
    normalizing = (normalizing - set(record.hardware)) | in_graph
    inputs = {name: replace(each, dtype="float32") for name, each in inputs_of(graph, {}).items()}
    for name, stage in record.hardware.items():
        if len(stage.mean) == 4 and (shape := inputs[name].shape):  # A file is read without its alpha.
            inputs[name] = replace(inputs[name], shape=(shape[0], 3, *shape[2:]))
    for name, d in describe_inputs(inputs, request).items():
        if d.normalizes and name in normalizing:
            reason = f"The file normalizes {name!r}, and so does the model. Keep one of the two."
            yield Verdict("normalized-twice", "wrong", reason, _OURS)
