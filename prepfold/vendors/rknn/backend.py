"""Rockchip's real compiler and simulator, rknn-toolkit2."""

import re
from itertools import pairwise
from pathlib import Path

from prepfold.results import CompiledLayer, CompilerReport
from prepfold.vendors.backend import Backend, CompileJob
from prepfold.vendors.rknn.settings import artifact_name

_LAYER = re.compile(
    r"\] (?P<number>\d+) +(?P<op>\w+) +\w+ +(?P<device>NPU|CPU|GPU) .*? "
    r"\d+/\d+/(?P<cycles>\d+) +(?:\S+% +)?(?P<kb>\d+) *(?:\w+:)?(?P<name>.*)"  # A copy that it adds has no name.
)
_TENSOR = re.compile(r"\] \d+ +\w+ +(?P<name>\S+) +\w+ +\w+ +\(.*\| 0x\w+\*? +0x\w+\*? +(?P<size>0x\w+)")
_FRAME = re.compile(r'File "rknn/api/(?!rknn_log|rules/utils).*, in .*\.(\w+)$', re.MULTILINE)
_EXCEPTION = re.compile(r"^(?:\w*(?:Error|Exception)): (?!Traceback).*", re.MULTILINE)
_SCRIPTS_EXIT = re.compile(r"^SystemExit: (.+)", re.MULTILINE)
_COMPLAINT = re.compile(r"^E (?:RKNN: \[.*?\] )?(?!Unkown op target)(.+)", re.MULTILINE)
"""Sound models get the complaint that is left out here."""


def _read(job: CompileJob, log: str) -> CompilerReport:
    layers = _layers(log)
    version = re.search(r"rknn-toolkit2 version: (\S+)", log)
    sizes = {row["name"]: int(row["size"], 16) for row in _TENSOR.finditer(log)}
    return CompilerReport(
        tool=BACKEND.name,
        version=version[1] if version else None,
        built=True,
        error=_error(log),
        layers=layers,
        input_bytes={port.name: sizes[port.name] for port in job.spec.ports if port.name in sizes},
        estimates={key: sum(getattr(layer, key) for layer in layers) for key in ("cycles", "traffic_kb") if layers},
    )


def _layers(log: str) -> tuple[CompiledLayer, ...]:
    """None at all unless the whole table was understood: the row that was not may be the one on the CPU."""
    rows = list(_LAYER.finditer(log))
    numbers, ops = [int(row["number"]) for row in rows], [row["op"] for row in rows]
    has_gap = any(number not in (0, before + 1) for before, number in pairwise([-1, *numbers]))
    if has_gap or ("InputOperator" in ops and "OutputOperator" not in ops):
        return ()
    return tuple(
        CompiledLayer(
            name=row["name"].strip(),
            op_type=row["op"],
            device=row["device"].lower(),
            cycles=int(row["cycles"]),
            traffic_kb=int(row["kb"]),
        )
        for row in rows
        if row["op"] not in ("InputOperator", "OutputOperator")
    )


def _is_whole(model: bytes) -> bool:
    """After a header of 64 bytes come the network and then a JSON text. Each has its length stated."""
    if not model.startswith(b"RKNN"):
        return len(model) >= 64 and any(model)  # A container whose lengths we cannot read.
    text = 64 + int.from_bytes(model[16:24], "little") + 8
    return len(model) > text and len(model) == text + int.from_bytes(model[text - 8 : text], "little")


def _error(log: str) -> str:
    """The exception and the function that raised it, which a later line of the log only wraps."""
    said = _EXCEPTION.findall(log) or _COMPLAINT.findall(log) or _SCRIPTS_EXIT.findall(log) or ["it gives no reason"]
    frames = _FRAME.findall(log)
    error = str(said[-1])[:300].rstrip(".!")
    return f"{error}, in {frames[-1]}" if frames else error


BACKEND = Backend(
    name="rknn-toolkit2",
    package="rknn",
    distributions=("rknn-toolkit2",),
    variable="PREPFOLD_RKNN_PYTHON",
    installing="Install it by `python3 -m venv rknn && rknn/bin/pip install rknn-toolkit2==2.5.0 'setuptools<80'`, "
    "and name that environment's python: --toolchain rknn/bin/python.",
    adapter=Path(__file__).with_name("adapter.py"),
    arguments=lambda job: {"script": job.spec.file},
    artifact=artifact_name,
    is_whole=_is_whole,
    read=_read,
    simulates=True,
    cost="traffic_kb",
    levels=("0", "1", "2", "3"),
)
