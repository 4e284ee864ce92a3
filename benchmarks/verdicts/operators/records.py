"""What each chip's compiler did with each case, kept in the repository so that tests need no compiler."""

from pathlib import Path

import onnx

from benchmarks.toolchains import load_target
from benchmarks.verdicts.operators.patterns import PATTERNS
from benchmarks.verdicts.operators.rare import RARE
from benchmarks.verdicts.operators.single import SINGLE
from prepfold.graph import Graph
from prepfold.graph.inference import infer
from prepfold.graph.proto import from_proto
from prepfold.targets.findings import Judged
from prepfold.targets.target import Target

CASES = SINGLE | PATTERNS | RARE
FOLDER = Path(__file__).with_name("records")
_OPSETS = {"horizon": 11}


def model_for(name: str, chip: str) -> onnx.ModelProto:
    return CASES[name].model(_OPSETS.get(load_target(chip).vendor or "", 17))


def read(stem: str) -> dict[str, str]:
    """By case, and under `compiler` its name and version. A verdict is `npu`, `cpu` with the layers, or `fails`."""
    path = FOLDER / f"{stem}.txt"
    return dict(line.split(": ", 1) for line in path.read_text().splitlines()) if path.exists() else {}


def write(stem: str, record: dict[str, str]) -> None:
    keys = dict.fromkeys(key for key in ("compiler", *CASES, *record) if key in record)
    (FOLDER / f"{stem}.txt").write_text("".join(f"{key}: {record[key]}\n" for key in keys))


def foreseen(graph: Graph, target: Target) -> str:
    """What the rules say that the compiler will do: `npu`, `cpu` or `fails`."""
    judged = Judged(graph, target)
    statuses = {each.status for each in (*judged.model_findings(), *judged.verdicts.values()) if each}
    return "fails" if "unsupported" in statuses else "cpu" if "cpu" in statuses else "npu"


def graph_for(name: str, chip: str) -> Graph:
    return infer(from_proto(model_for(name, chip)))
