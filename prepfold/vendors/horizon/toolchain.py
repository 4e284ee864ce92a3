"""Horizon's real converter, hb_mapper, and its simulation of the quantized model."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError

from prepfold.graph import Array, Graph
from prepfold.preprocess.description import Description
from prepfold.preprocess.reference import in_layout, yuv_planes
from prepfold.results import CompiledLayer, CompilerReport
from prepfold.vendors.horizon.settings import WORKING_DIR, output_prefix
from prepfold.vendors.toolchain import Backend, Project

_LAYER = re.compile(r"^(?P<name>\S.*?) +(?P<device>BPU|CPU) +(?:id\((?P<part>\d+)\)|--) +(?P<op>\w+)", re.MULTILINE)
_ESTIMATE = re.compile(r"latency = ([\d.]+) us, DDR = (\d+) bytes")
_COMPLAINT = re.compile(r"\bERROR:? (.+)")
_WRAPPING = re.compile(r"\*\*\* ERROR-OCCUR-DURING \S+ \*\*\*, error message: |INFO: .*")
_STEP = re.compile(r"Start to (\w+) the (?:onnx )?model")


def _prepare(project: Project) -> dict[str, Any]:
    ports = project.order.ports
    for (file, _), tensors, frames in zip(project.sample_files, project.tensors, project.frames, strict=True):
        np.savez(file, *(_pixels(frames[p.name], p.stage) if p.stage else tensors[p.name] for p in ports))
    return {
        "yaml": str(project.order.file),
        "artifact": str(_made(project, ".bin")),
        "quantized": str(_made(project, "_quantized_model.onnx")),
        "inputs": [port.name for port in ports],
        "images": [port.name for port in ports if port.stage],
        "outputs": list(project.graph.outputs),
        "samples": project.sample_files,
    }


def _pixels(frame: Array, d: Description) -> Array:
    """Packed bytes. The quantized model starts behind the hardware that turns NV12 into YUV444."""
    packed = in_layout(frame.astype(np.int16) + 128 * (d.source_dtype == "int8"), d.source_layout, "nhwc")
    return (np.stack(yuv_planes(packed, d.source_format), axis=-1) if d.yuv else packed).astype(np.uint8)


def _made(project: Project, ending: str) -> Path:
    return project.folder / WORKING_DIR / f"{output_prefix(project.order)}{ending}"


def _read(project: Project, log: str) -> CompilerReport:
    # One for each run of layers on the BPU. The CPU's time is in none of them.
    parts = [(float(latency), int(traffic) / 1024) for latency, traffic in _ESTIMATE.findall(log)]
    # There is no figure for a layer, so the first of a run carries that of the whole run.
    unclaimed = {str(number): round(traffic) for number, (_, traffic) in enumerate(parts)}
    layers = tuple(
        CompiledLayer(
            name=_in_full(row["name"], project.graph),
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
        tool=TOOL.name,
        version=version[1] if version else None,
        built=True,
        error=None,
        layers=layers,
        input_bytes={},
        estimates=dict(zip(("latency_us", "traffic_kb"), totals, strict=False)),
    )


def _is_whole(model: bytes) -> bool:
    """The file is one protobuf message, whose fields state their lengths."""
    try:
        return bool(model) and Empty().ParseFromString(model) == len(model)
    except DecodeError:
        return False


def _in_full(name: str, graph: Graph) -> str:
    """The table keeps only the end of a long name."""
    if not name.startswith("..."):
        return name
    end = name[3:]
    # The tool may have appended to the name, so the longest overlap wins.
    overlaps = ((end[:n], end[n:]) for n in range(len(end), len(end) // 3, -1))
    return next((node.label + rest for own, rest in overlaps for node in graph.nodes if node.label.endswith(own)), name)


def _error(log: str) -> str:
    """Its complaints in order, since the first names the node and the last only the step."""
    said = dict.fromkeys(_WRAPPING.sub("", line).strip(" .") for line in _COMPLAINT.findall(log))
    steps = _STEP.findall(log)
    return (
        "; ".join(filter(None, said))[:400]
        or f"it gives no reason{f', and was to {steps[-1]} the model' if steps else ''}"
    )


TOOL = Backend(
    name="hb_mapper",
    package="horizon_tc_ui",
    variable="PREPFOLD_HORIZON_PYTHON",
    installing="It comes with D-Robotics' OpenExplorer toolchain, for Python 3.10 on Linux. Name the python that has "
    "it with --toolchain.",
    suffix=".bin",
    levels=("O0", "O1", "O2", "O3"),
    adapter=Path(__file__).with_name("adapter.py"),
    prepare=_prepare,
    read=_read,
    artifact=lambda project: _made(project, ".bin"),
    is_whole=_is_whole,
    complaint=_error,
    quick_level="O0",
    seconds=3600.0,
)
