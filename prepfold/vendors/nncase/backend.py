"""Canaan's real compiler and simulator, nncase."""

import re
from pathlib import Path

from prepfold.results import CompiledLayer, CompilerReport
from prepfold.vendors.backend import Backend, CompileJob, announced, first_complaint
from prepfold.vendors.spec import ModelSpec

_LAYER = re.compile(r"^prepfold: layer (\w+) (\w+)", re.MULTILINE)
_COMPLAINT = re.compile(r"(?:[\w.]+(?:Exception|Error): (?!One or more)|(?=Assertion))(.+)")
_HEADER, _SIZE_IN_MODULE = 32, 32


def artifact_name(spec: ModelSpec) -> str:
    return spec.artifact_name(".kmodel")


def _read(job: CompileJob, log: str) -> CompilerReport:
    """Its listings keep no name of a node."""
    layers = tuple(
        CompiledLayer(name="", op_type=op, device=at, cycles=0, traffic_kb=0) for at, op in _LAYER.findall(log)
    )
    moved = sum(map(int, re.findall(r"prepfold: traffic (\d+)", log)))
    return CompilerReport(
        tool=BACKEND.name,
        version=announced("version", log),
        built=True,
        error=first_complaint(_COMPLAINT.findall(log)),
        layers=layers,
        input_bytes={},
        estimates={"traffic_kb": moved // 1024} if moved else {},
    )


def _is_whole(model: bytes) -> bool:
    """The header counts the modules, and each of those states its size."""
    end = _HEADER
    for _ in range(min(int.from_bytes(model[16:20], "little"), len(model))):
        end += int.from_bytes(model[end + _SIZE_IN_MODULE :][:8], "little") or len(model)
    return model.startswith(b"LDMK") and end <= len(model)


BACKEND = Backend(
    name="nncase",
    package="nncase",
    distributions=("nncase", "nncase-kpu"),
    variable="PREPFOLD_NNCASE_PYTHON",
    installing="It needs nncase, nncase-kpu and the .NET 7 runtime. In prepfold's sources, "
    "`toolchains/install-nncase nncase` puts them together; then give --toolchain nncase/bin/python.",
    adapter=Path(__file__).with_name("adapter.py"),
    arguments=lambda job: {"script": job.spec.file, "artifact": artifact_name(job.spec)},
    artifact=artifact_name,
    is_whole=_is_whole,
    read=_read,
    simulates=True,
    simulator_input=lambda port, frame, tensor: frame if port.stage else tensor,
    cost="traffic_kb",
    seconds=3600.0,
)
