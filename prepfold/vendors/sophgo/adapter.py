"""Run by the interpreter that has tpu-mlir: the build script as it is, and then the chip's model in its simulator."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import tpu_mlir  # noqa: F401, since it sets the library path that the simulator's process needs.

_LAYER = re.compile(r'= "tpu\.(\w+)"(.*) loc\((#loc\d*)\)$', re.MULTILINE)

# As it is shipped it does not start on most systems, which is no fault of the model's.
_started = subprocess.run(
    [sys.executable, "-c", "import tpu_mlir.python.tools.model_runner, pymlir"], capture_output=True
)
if _started.returncode:
    sys.exit(_started.stderr.decode(errors="replace").strip() or "its libraries crash on this system")


def build(job: dict[str, Any]) -> Path:
    print("prepfold: version", metadata.version("tpu_mlir"), flush=True)
    work = Path("tpu-mlir").absolute()
    work.mkdir()
    subprocess.run([sys.executable, f"{job['folder']}/{job['script']}", work], check=True)
    lowered = next(work.glob("model_*_tpu.mlir")).read_text("utf-8")
    names = dict(re.findall(r'^(#loc\d+) = loc\("(.*)"\)$', lowered, re.MULTILINE))
    for op, rest, place in _LAYER.findall(lowered):
        on_cpu = re.search(r'cpu_op_name = "(\w+)"', rest)
        print("prepfold: layer", "cpu" if on_cpu else "npu", on_cpu[1] if on_cpu else op, names.get(place, ""))
    for profile in work.glob("compiler_profile_*.txt"):
        print(*re.findall(r"total_cycle:\d+|(?:S2L|L2S|S2S):\d+", profile.read_text()), flush=True)
    return next(path for path in work.glob("model.*model"))


def simulator(job: dict[str, Any], binary: Path) -> Any:

    answers, theirs = os.pipe()
    command = [sys.executable, "-c", job["simulating"], binary.name, str(theirs)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, cwd=binary.parent, pass_fds=[theirs], bufsize=0)
    os.close(theirs)

    def simulate(inputs: list[Any]) -> Any:
        assert process.stdin
        np.savez(binary.with_name("fed.npz"), **dict(zip(job["inputs"], inputs)))  # noqa: B905
        process.stdin.write(b"\n")
        if not os.read(answers, 1):
            raise RuntimeError(f"model_runner ended with status {process.wait()}")
        names, *values = np.load(binary.with_name("given.npz")).values()
        given = {_owner(str(name), job["outputs"]): each for name, each in zip(names, values)}  # noqa: B905
        return [given[name] for name in job["outputs"]]

    return simulate


def _owner(name: str, outputs: list[str]) -> str:
    """The tool has an order of its own, and appends to a name: the op's type, and often more."""
    return max((each for each in outputs if name.startswith(each)), key=len, default=name)
