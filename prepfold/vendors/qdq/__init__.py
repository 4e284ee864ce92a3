"""No chip, but a QDQ model for any runtime that reads one. onnxruntime stands in for the compiler and the simulator."""

from pathlib import Path

from prepfold.results import CompilerReport, Settings
from prepfold.vendors.backend import Backend, CompileJob
from prepfold.vendors.base import Vendor
from prepfold.vendors.spec import ModelSpec
from prepfold.vendors.stages import require


def _write(spec: ModelSpec) -> Settings:
    require(not spec.stages, "a QDQ model has no input stage")
    notes = () if spec.quantized else ("`prepfold build` quantizes this model.",)
    return Settings(vendor="qdq", fields={}, text="", command=(), notes=notes)


def _read(job: CompileJob, log: str) -> CompilerReport:
    error = log.strip().rpartition("\n")[2][:400]
    return CompilerReport(
        tool="onnxruntime", version=None, built=True, error=error, layers=(), input_bytes={}, places_layers=False
    )


_BACKEND = Backend(
    name="onnxruntime",
    package="onnxruntime",
    variable="PREPFOLD_QDQ_PYTHON",
    installing="prepfold's own interpreter has it: leave out --toolchain.",
    adapter=Path(__file__).with_name("adapter.py"),
    arguments=lambda job: {"model": job.spec.model, "inputs": [port.name for port in job.spec.ports]},
    artifact=lambda spec: str(spec.model),
    is_whole=bool,
    read=_read,
    simulates=True,
)
VENDORS = [
    Vendor(
        "qdq",
        ".qdq.txt",
        _write,
        usual_source=lambda chip: {},
        model_suffix=".onnx",
        backend=lambda chip: _BACKEND,
        reads_qdq=True,
    )
]
