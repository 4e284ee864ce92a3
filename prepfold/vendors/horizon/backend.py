"""Horizon's real converter, hb_mapper, and its simulation of the quantized model."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from prepfold.preprocess.reference import Array, in_layout, yuv_planes
from prepfold.results import CompiledLayer, CompilerReport
from prepfold.vendors.backend import Backend, CompileJob
from prepfold.vendors.horizon.settings import WORKING_DIR, output_prefix
from prepfold.vendors.spec import ModelSpec, Port

_LAYER = re.compile(r"^(?P<name>\S.*?) +(?P<device>BPU|CPU) +(?:id\((?P<part>\d+)\)|--) +(?P<op>\w+)", re.MULTILINE)
_ESTIMATE = re.compile(r"latency = ([\d.]+) us, DDR = (\d+) bytes")
_COMPLAINT = re.compile(r"(?:\bERROR:? |^(?=\w*(?:Error|Exception): ))(.+)", re.MULTILINE)
_WRAPPING = re.compile(r"\*\*\* ERROR-OCCUR-DURING \S+ \*\*\*, error message: |INFO: .*")
_STEP = re.compile(r"Start to (\w+) the (?:onnx )?model")


def _arguments(job: CompileJob) -> dict[str, Any]:
    return {
        "yaml": job.spec.file,
        "quantized": _made(job.spec, "_quantized_model.onnx"),
        "inputs": [port.name for port in job.spec.ports],
        "images": [port.name for port in job.spec.ports if port.stage],
        "outputs": job.outputs,
    }


def _simulator_input(port: Port, frame: Array, tensor: Array) -> Array:
    """Packed bytes. The quantized model starts behind the hardware that turns NV12 into YUV444."""
    if (d := port.stage) is None:
        return tensor
    pixels = in_layout(frame.astype(np.int16), d.source_layout, "nhwc")
    if d.source_dtype == "int8":
        pixels = pixels + 128
    if d.yuv:
        pixels = np.stack(yuv_planes(pixels, d.source_format), axis=-1)
    return pixels.astype(np.uint8)


def _made(spec: ModelSpec, ending: str) -> str:
    return f"{WORKING_DIR}/{output_prefix(spec)}{ending}"


def _read(job: CompileJob, log: str) -> CompilerReport:
    # One for each run of layers on the BPU. The CPU's time is in none of them.
    parts = [(float(latency), int(traffic) / 1024) for latency, traffic in _ESTIMATE.findall(log)]
    # There is no figure for a layer, so the first of a run carries that of the whole run.
    unclaimed = {str(number): round(traffic) for number, (_, traffic) in enumerate(parts)}
    layers = tuple(
        CompiledLayer(
            name=_in_full(row["name"], job.nodes),
            op_type=row["op"],
            device="npu" if row["device"] == "BPU" else "cpu",
            cycles=0,
            traffic_kb=unclaimed.pop(row["part"], 0),
        )
        for row in _LAYER.finditer(log.partition("node information:")[2])
    )
    totals = (round(sum(column), 1) for column in zip(*parts, strict=True))
    version = re.search(r"hb_mapper version (\S+)", log)
    return CompilerReport(
        tool=BACKEND.name,
        version=version[1] if version else None,
        built=True,
        error=_error(log),
        layers=layers,
        input_bytes={},
        estimates=dict(zip(("latency_us", "traffic_kb"), totals, strict=False)),
    )


def _is_whole(model: bytes) -> bool:
    """The file is one protobuf message, whose fields state their lengths."""
    from google.protobuf import empty_pb2, message  # Settings do without it.

    try:
        return bool(model) and empty_pb2.Empty().ParseFromString(model) == len(model)
    except message.DecodeError:
        return False


def _in_full(name: str, nodes: Sequence[str]) -> str:
    """The table keeps only the end of a long name."""
    if not name.startswith("..."):
        return name
    end = name[3:]
    # The tool may have appended to the name, so the longest overlap wins.
    overlaps = ((end[:n], end[n:]) for n in range(len(end), len(end) // 3, -1))
    return next((node + rest for own, rest in overlaps for node in nodes if node.endswith(own)), name)


def _error(log: str) -> str:
    """Its complaints in order, since the first names the node and the last only the step."""
    said = dict.fromkeys(_WRAPPING.sub("", line).strip(" .") for line in _COMPLAINT.findall(log))
    if complaints := "; ".join(filter(None, said)):
        return complaints[:400]
    if steps := _STEP.findall(log):
        return f"it gives no reason, and was to {steps[-1]} the model"
    return "it gives no reason"


BACKEND = Backend(
    name="hb_mapper",
    package="horizon_tc_ui",
    distributions=("horizon_tc_ui", "horizon_nn", "hbdk"),
    variable="PREPFOLD_HORIZON_PYTHON",
    installing="It comes with D-Robotics' OpenExplorer toolchain, for Python 3.10 on Linux. Name the python that has "
    "it with --toolchain.",
    adapter=Path(__file__).with_name("adapter.py"),
    arguments=_arguments,
    artifact=lambda spec: _made(spec, ".bin"),
    is_whole=_is_whole,
    read=_read,
    simulates=True,
    simulator_input=_simulator_input,
    cost="traffic_kb",
    levels=("O0", "O1", "O2", "O3"),
    quick_level="O0",
    seconds=3600.0,
)
