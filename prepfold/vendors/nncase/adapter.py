"""Run by the interpreter that has nncase: the build script as it is, and then the .kmodel in its simulator.

nncase starts .NET, which does not survive a fork. So it is imported only in a job's own process.
"""

from __future__ import annotations

import csv
import os
import re
import resource
import runpy
import subprocess
import sys
import sysconfig
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

_VIEWS = ("Reshape", "Squeeze", "Unsqueeze", "Bitcast", "GetItem", "Flatten")
_CALL = re.compile(r"^  %\d+ = (%?\w+)\((?:\w+Op\.(\w+))?", re.MULTILINE)

if Path(sys.prefix, "dotnet/lib/dotnet").is_dir():
    os.environ.setdefault("DOTNET_ROOT", f"{sys.prefix}/dotnet/lib/dotnet")
os.environ.setdefault("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1")
os.environ["PATH"] += os.pathsep + sysconfig.get_path("platlib")  # The simulator is a program in there.
if (_addresses := resource.getrlimit(resource.RLIMIT_AS)[0]) > 0:  # .NET would reserve 256 GB of them.
    os.environ.setdefault("DOTNET_GCHeapHardLimit", f"{_addresses // 8:x}")
_check = "import nncase, sys; sys.exit(not nncase.check_target('k230') and 'it lacks nncase-kpu')"
_started = subprocess.run([sys.executable, "-c", _check], capture_output=True)
if _started.returncode:
    sys.exit(_started.stderr.decode(errors="replace").strip() or "its .NET runtime does not start")


def build(job: dict[str, Any]) -> None:
    print("prepfold: version", metadata.version("nncase"), flush=True)
    sys.argv[1:] = ["listings"]
    runpy.run_path(f"{job['folder']}/{job['script']}", run_name="__main__")
    for listing in Path("listings").glob("*AfterQuantPass/Epoch_0/After/main.il"):
        for call, kind in _CALL.findall(listing.read_text("utf-8")):
            if call not in _VIEWS:  # A call with a % is one of the KPU's groups.
                print("prepfold: layer", "npu" if call[0] == "%" else "cpu", kind or call.lstrip("%"))
    for table in Path("listings").glob("*/*/mac.csv"):
        rows = csv.DictReader(table.read_text().splitlines(), skipinitialspace=True)
        print("prepfold: traffic", sum(int(float(row["OffChipMemTraffic"])) for row in rows), flush=True)


def simulator(job: dict[str, Any], built: None) -> Any:
    nncase = import_module("nncase")
    chip = nncase.Simulator()
    chip.load_model(Path(job["artifact"]).read_bytes())

    def simulate(inputs: list[Any]) -> Any:
        for number, values in enumerate(inputs):
            chip.set_input_tensor(number, nncase.RuntimeTensor.from_numpy(values.copy()))
        chip.run()
        return [chip.get_output_tensor(number).to_numpy().copy() for number in range(chip.outputs_size)]

    return simulate
