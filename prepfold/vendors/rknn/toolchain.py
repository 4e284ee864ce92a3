"""Rockchip's real compiler and simulator, rknn-toolkit2."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from prepfold.results import Compilation, Layer
from prepfold.vendors.rknn.settings import artifact_name
from prepfold.vendors.toolchain import Compiled, Project, Tool

_LAYER = re.compile(
    r"\] \d+ +(?P<op>\w+) +\w+ +(?P<device>NPU|CPU|GPU) .*? "
    r"\d+/\d+/(?P<cycles>\d+) +(?:\S+% +)?(?P<kb>\d+) *(?:\w+:)?(?P<name>.*)"  # A copy that it adds has no name.
)
_TENSOR = re.compile(r"\] \d+ +\w+ +(?P<name>\S+) +\w+ +\w+ +\(.*\| 0x\w+\*? +0x\w+\*? +(?P<size>0x\w+)")
_FRAME = re.compile(r'File "rknn/api/(?!rknn_log|rules/utils).*, in .*\.(\w+)$', re.MULTILINE)
_EXCEPTION = re.compile(r"^(?:\w*(?:Error|Exception)): (?!Traceback).*", re.MULTILINE)
_COMPLAINT = re.compile(r"^E (?:RKNN: \[.*?\] )?(?!Unkown op target)(.+)", re.MULTILINE)
"""Sound models get the complaint that is left out here."""


def _prepare(project: Project) -> dict[str, Any]:
    for (file, _), sample in zip(_samples(project), project.tensors, strict=True):
        np.savez(file, *(sample[name] for name in project.graph.inputs))
    return {"script": str(project.order.file), "samples": _samples(project)}


def _samples(project: Project) -> list[tuple[str, str]]:
    return [(f"{project.folder}/in{n}.npz", f"{project.folder}/out{n}.npz") for n in range(len(project.tensors))]


def _read(project: Project, log: str) -> Compiled:
    graph, artifact = project.graph, project.folder / artifact_name(project.order)
    layers = tuple(
        Layer(
            name=row["name"].strip(),
            op_type=row["op"],
            device=row["device"].lower(),
            cycles=int(row["cycles"]),
            traffic_kb=int(row["kb"]),
        )
        for row in _LAYER.finditer(log)
        if row["op"] not in ("InputOperator", "OutputOperator")
    )
    version = re.search(r"rknn-toolkit2 version: (\S+)", log)
    sizes = {row["name"]: int(row["size"], 16) for row in _TENSOR.finditer(log)}
    built = artifact.exists()
    compilation = Compilation(
        tool=TOOL.name,
        version=version[1] if version else None,
        built=built,
        error=None if built else _error(log),
        layers=layers,
        input_bytes={name: sizes[name] for name in graph.inputs if name in sizes},
        estimates={key: sum(getattr(layer, key) for layer in layers) for key in ("cycles", "traffic_kb") if layers},
    )
    results = (np.load(file).values() for _, file in _samples(project) if Path(file).exists())
    outputs = [dict(zip(graph.outputs, each, strict=True)) for each in results]
    return Compiled(compilation, log, artifact if built else None, outputs)


def _error(log: str) -> str:
    """The exception and the function that raised it, which a later line of the log only wraps."""
    said, frames = _EXCEPTION.findall(log) or _COMPLAINT.findall(log) or ["it gives no reason"], _FRAME.findall(log)
    return f"{said[-1][:300].rstrip('.!')}{f', in {frames[-1]}' if frames else ''}"


TOOL = Tool(
    name="rknn-toolkit2",
    package="rknn",
    variable="PREPFOLD_RKNN_PYTHON",
    installing="Install it with `python3 -m venv rknn && rknn/bin/pip install rknn-toolkit2`, and name that "
    "environment's python: --toolchain rknn/bin/python.",
    suffix=".rknn",
    levels=("0", "1", "2", "3"),
    adapter=Path(__file__).with_name("adapter.py"),
    prepare=_prepare,
    read=_read,
)
