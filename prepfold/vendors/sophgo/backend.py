"""Sophgo's real compiler and simulator, tpu-mlir."""

import hashlib
import re
import struct
from pathlib import Path

from prepfold.results import CompiledLayer, CompilerReport
from prepfold.vendors.backend import Backend, CompileJob, announced, first_complaint
from prepfold.vendors.sophgo.settings import artifact_name, padded

_LAYER = re.compile(r"^prepfold: layer (?P<device>\w+) (?P<op>\w+) (?P<name>.*)", re.MULTILINE)
_COMPLAINT = re.compile(
    r"^(?:\w*(?:Error|Exception): (?!\[!Error\]|Command ')"
    r"|.*?error: |.*?(?=Assertion|ASSERT|UNREACHABLE|[Nn]ot [Ss]upport))(.+)",
    re.MULTILINE,
)
_CVIMODEL_HEADER, _BMODEL_MAGIC = 48, 0xFF55AAEE


def _read(job: CompileJob, log: str) -> CompilerReport:
    # The CPU's `quant` only converts a float input, which an application would do as well.
    rows = (row for row in _LAYER.finditer(log) if row["op"] != "quant")
    layers = tuple(
        CompiledLayer(name=r["name"], op_type=r["op"], device=r["device"], cycles=0, traffic_kb=0) for r in rows
    )
    cycles, moved = (sum(map(int, re.findall(rf"\b(?:{key}):(\d+)", log))) for key in ("total_cycle", "S2L|L2S|S2S"))
    return CompilerReport(
        tool=BACKEND.name,
        version=announced("version", log),
        built=True,
        error=first_complaint(_COMPLAINT.findall(log) or re.findall(r"\w+ failed\.", log)),
        layers=layers,
        input_bytes={},
        estimates={"cycles": cycles, "traffic_kb": moved // 1024} if cycles else {},
    )


def _is_whole(model: bytes) -> bool:
    """A .cvimodel states the MD5 of all behind its header, and a .bmodel the lengths of its three parts."""
    if model.startswith(b"CviModel"):
        return hashlib.md5(model[_CVIMODEL_HEADER:], usedforsecurity=False).digest() == model[14:30]
    magic, *lengths = struct.unpack("<4I", model[:16].ljust(16, b"\0"))
    return bool(magic == _BMODEL_MAGIC and len(model) >= sum(lengths))


BACKEND = Backend(
    name="tpu-mlir",
    package="tpu_mlir",
    distributions=("tpu_mlir",),
    variable="PREPFOLD_SOPHGO_PYTHON",
    installing="It needs Python 3.10, and does not start as it is shipped. In prepfold's sources, "
    "`toolchains/install-sophgo sophgo` makes a working one; then give --toolchain sophgo/bin/python.",
    adapter=Path(__file__).with_name("adapter.py"),
    arguments=lambda job: {
        "script": job.spec.file,
        "inputs": [port.name for port in job.spec.ports],
        "outputs": job.outputs,
        "simulating": Path(__file__).with_name("simulating.py").read_text("utf-8"),
    },
    artifact=artifact_name,
    is_whole=_is_whole,
    read=_read,
    simulates=True,
    simulator_input=lambda port, frame, tensor: padded(frame, port.stage) if port.stage else tensor,
    cost="traffic_kb",
    seconds=1800.0,
)
