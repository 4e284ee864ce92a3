"""Qualcomm's Hexagon NPU, through onnxruntime's QNN provider. It has no calibrator, and no input stage."""

import json
import re
from pathlib import Path

from prepfold.io.templates import rendered
from prepfold.results import CompiledLayer, CompilerReport, Settings
from prepfold.targets.files import Chip
from prepfold.vendors.backend import Backend, CompileJob, announced
from prepfold.vendors.base import CalibrationFormat, Vendor
from prepfold.vendors.spec import ModelSpec
from prepfold.vendors.stages import NEEDS_CALIBRATION, require

_DEFAULT_SOC = "57"
_COMPLAINT = re.compile(
    r"(?:\[E:.*?\] |<E> |\[ ERROR \] |^\S*(?:Error|Fail|Exception|InvalidGraph): |^SystemExit: )(.+)", re.M
)


def _write(spec: ModelSpec) -> Settings:
    require(not spec.stages, "Hexagon has no input stage, and takes the frame's bytes in the graph")
    soc, notes = spec.chip.chip if spec.chip else _DEFAULT_SOC, []
    require(soc.isdecimal(), f"a target's `chip` must be Qualcomm's number for it, and not {soc!r}")
    if not spec.chip:
        notes.append("soc_model is that of SM8650, since no --target was given.")
    calibrates = not spec.quantized and not (spec.chip and spec.chip.precision == "fp16")
    if calibrates:
        notes.append(NEEDS_CALIBRATION)
    text = rendered(
        Path(__file__).with_name("build_script.py.j2"),
        model=spec.model_from_file,
        soc=soc,
        calibration=spec.calibration if calibrates else None,
        inputs=[port.name for port in spec.ports],
        artifact=_artifact(spec),
    )
    command = spec.script_command(".qnn.py")
    return Settings(vendor="qnn", fields={"soc_model": soc}, text=text, command=command, notes=tuple(notes))


def _usual_source(chip: Chip | None) -> dict[str, str]:
    """In fp16 it reads bytes wrongly."""
    return {"source_layout": "nhwc", "source_dtype": "float32" if chip and chip.precision == "fp16" else "uint8"}


def _artifact(spec: ModelSpec) -> str:
    return spec.artifact_name(".bin")


def _read(job: CompileJob, log: str) -> CompilerReport:
    rows = json.loads(announced("placement", log) or "[]")
    layers = tuple(CompiledLayer(name=name, op_type=op, device=at, cycles=0, traffic_kb=0) for name, op, at in rows)
    said = list(dict.fromkeys(each.strip(" .") for each in _COMPLAINT.findall(log)))
    error = "; ".join(each[:200] for each in (said[:1] + said[1:][-1:])) or "it gives no reason"
    return CompilerReport(
        tool=_BACKEND.name, version=announced("version", log), built=True, error=error, layers=layers, input_bytes={}
    )


_BACKEND = Backend(
    name="onnxruntime-qnn",
    package="onnxruntime_qnn",
    distributions=("onnxruntime-qnn",),
    variable="PREPFOLD_QNN_PYTHON",
    installing="With Python 3.11 or newer, install it by `python3 -m venv qnn && qnn/bin/pip install "
    "onnxruntime-qnn==2.7.0 onnxruntime==1.32.0 onnx`, and name that environment's python: --toolchain qnn/bin/python.",
    adapter=Path(__file__).with_name("adapter.py"),
    arguments=lambda job: {"script": job.spec.file, "inputs": [port.name for port in job.spec.ports]},
    artifact=_artifact,
    is_whole=bool,  # The format is not public.
    read=_read,
    simulates=True,
)
VENDORS = [
    Vendor(
        "qnn",
        ".qnn.py",
        _write,
        builds_model=True,
        usual_source=_usual_source,
        calibration=lambda chip: CalibrationFormat(documented=True),
        fixes={
            "not-dequantized": "Apply (q + offset) * scale, with the figures that the context gives for the tensor."
        },
        backend=lambda chip: _BACKEND,
        takes_wide=True,
        reads_qdq=True,
    )
]
