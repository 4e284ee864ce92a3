"""Asking Rockchip's real compiler where it puts each layer."""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from prepfold.errors import InputError
from prepfold.files import PathLike
from prepfold.graph import Graph, is_static
from prepfold.graph.storage import model_files
from prepfold.results import Compilation, Layer
from prepfold.writing import write_files

TIME_LIMIT = 600.0
_START_UP = 120.0

_LAYER = re.compile(
    r"\] \d+ +(?P<op>\w+) +\w+ +(?P<device>NPU|CPU|GPU) .*? "
    r"\d+/\d+/(?P<cycles>\d+) +(?:\S+% +)?(?P<kb>\d+) +\w+:(?P<name>.*)"
)
_TENSOR = re.compile(r"\] \d+ +\w+ +(?P<name>\S+) +\w+ +\w+ +\(.*\| 0x\w+\*? +0x\w+\*? +(?P<size>0x\w+)")
_COLOR = re.compile(r"\x1b\[[\d;]*m")


def compile_graphs(
    graphs: Sequence[Graph], chip: str, precision: str, python: PathLike, time_limit: float = TIME_LIMIT
) -> list[Compilation]:
    """Build each graph with the rknn-toolkit2 in the interpreter `python`, calibrating on noise."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(number)) for number in range(len(graphs))]
        for graph, folder in zip(graphs, folders, strict=True):
            _stage(graph, folder)
        worker = Path(__file__).with_name("worker.py")
        command = [os.fspath(python), "-I", str(worker), chip, precision, str(time_limit), *map(str, folders)]
        _run(command, scratch, _START_UP + time_limit * len(graphs))
        return [_read(graph, folder, time_limit) for graph, folder in zip(graphs, folders, strict=True)]


def _stage(graph: Graph, folder: Path) -> None:
    write_files(model_files(graph, folder / "model.onnx"))
    for number, name in enumerate(graph.inputs):
        shape = graph.shape(name)
        if shape is None or not is_static(shape):
            raise InputError(f"RKNN's compiler needs the shape of input {name!r}. Pin it with --input-shape.")
        sample = np.random.default_rng(number).uniform(0, 255, list(map(int, shape)))
        np.save(folder / f"{number}.npy", sample.astype(graph.dtype(name)))
    (folder / "dataset.txt").write_text(" ".join(f"{number}.npy" for number in range(len(graph.inputs))) + "\n")


def _run(command: list[str], scratch: str, time_limit: float) -> None:
    cure = "Point --rknn-python at the python of an environment with rknn-toolkit2."
    environment = {**os.environ, "TMPDIR": scratch}  # The toolkit leaves its temporary files behind.
    try:
        process = subprocess.run(command, capture_output=True, errors="replace", env=environment, timeout=time_limit)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"Cannot run {command[0]}: {getattr(error, 'strerror', 'it hangs')}. {cure}") from error
    if process.returncode:
        last_line = process.stderr.strip().rpartition("\n")[2]
        raise InputError(f"{command[0]} cannot load rknn-toolkit2 ({last_line}). {cure}")


def _read(graph: Graph, folder: Path, time_limit: float) -> Compilation:
    path = folder / "log"
    log = _COLOR.sub("", path.read_text(encoding="utf-8", errors="replace")) if path.exists() else ""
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
    complaints = [line for line in log.splitlines() if re.match(r"E |\w*Error\b", line)]
    complaints += [f"it did not finish within {time_limit:g} s"] * (folder / "late").exists()
    built = (folder / "built").exists()
    version = re.search(r"rknn-toolkit2 version: (\S+)", log)
    sizes = {row["name"]: int(row["size"], 16) for row in _TENSOR.finditer(log)}
    return Compilation(
        version=version[1] if version else None,
        built=built,
        error=None if built else complaints[-1][:300] if complaints else "the compiler crashed",
        layers=layers,
        input_bytes={name: sizes[name] for name in graph.inputs if name in sizes},
    )
