"""A whole vendor in one folder. Its compiler gives no estimate of cost."""

import json
from pathlib import Path

from prepfold.results import CompiledLayer, CompilerReport, Settings
from prepfold.vendors.backend import Backend
from prepfold.vendors.base import Vendor
from prepfold.vendors.stages import require


def write(spec):
    require(not spec.stages, "the toy has no input stage")
    fields = {"model": spec.model_from_file, "calibrator": spec.plan.calibrator, "wide": spec.wide_nodes}
    return Settings(vendor="toy", fields=fields, text=json.dumps(fields), command=(), notes=())


def read(job, log):
    rows = [line.split()[1:] for line in log.splitlines() if line.startswith("layer ")]
    layers = tuple(CompiledLayer(name=name, op_type=op, device=at, cycles=0, traffic_kb=0) for at, op, name in rows)
    return CompilerReport(tool="toycc", version="1", built=True, error=log[-200:], layers=layers, input_bytes={})


BACKEND = Backend(
    name="toycc",
    package="onnx",
    variable="PREPFOLD_TOY_PYTHON",
    installing="It is in this folder.",
    adapter=Path(__file__).with_name("adapter.py"),
    arguments=lambda job: {"settings": job.spec.file},
    artifact=lambda spec: "out.toy",
    is_whole=lambda model: model.endswith(b"END"),
    read=read,
    simulates=True,
)
VENDORS = [
    Vendor(
        "toy",
        ".toy.json",
        write,
        usual_source=lambda chip: {},
        model_suffix=".toy",
        backend=lambda chip: BACKEND,
        takes_wide=True,
    )
]
