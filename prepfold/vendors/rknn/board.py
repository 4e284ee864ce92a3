"""Rockchip's part of a Python runner: see runners/standalone."""

from __future__ import annotations

import importlib.util
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

MODEL = ""
BUILD_SCRIPT = ""
BUILD_SOURCES: list[str] = []  # All that the script reads in this folder.


class Chip:
    """rknn-toolkit-lite2 on a board, or rknn-toolkit2's simulator on a PC."""

    def __init__(self, folder: Path, simulator: bool | None) -> None:
        if simulator is None:
            simulator = importlib.util.find_spec("rknnlite") is None
        self.simulator = simulator
        if simulator:
            self.rknn = _built_for_simulator(folder)
        else:
            from rknnlite.api import RKNNLite  # type: ignore[import-not-found]

            self.rknn = RKNNLite()
            if self.rknn.load_rknn(str(folder / MODEL)) != 0:
                raise RuntimeError(f"{MODEL} did not load. Put it in {folder}.")
        if self.rknn.init_runtime() != 0:
            raise RuntimeError("The runtime did not start; its log says why.")

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        # RKNN takes every input of rank 4 for NCHW, and wants it as NHWC: older runtimes accept nothing else.
        inputs = [np.ascontiguousarray(each.transpose(0, 2, 3, 1) if each.ndim == 4 else each) for each in inputs]
        # A board is told the type, since its documented default is uint8. There is one word for all inputs.
        types = {each.dtype.name for each in inputs}
        if len(types) == 1 and not self.simulator:
            outputs = self.rknn.inference(inputs, data_type=types.pop())
        else:
            outputs = self.rknn.inference(inputs)
        if outputs is None:
            raise RuntimeError("The model did not run; the runtime's log says why.")
        return list(outputs)

    def close(self) -> None:
        self.rknn.release()


def _built_for_simulator(folder: Path) -> Any:
    """The simulator cannot load an .rknn file, so the script builds the model again."""
    if importlib.util.find_spec("rknn") is None:
        raise RuntimeError("Run this with a python that has rknn-toolkit-lite2 (a board) or rknn-toolkit2 (a PC).")
    if not (folder / BUILD_SCRIPT).exists():
        raise RuntimeError(f"The simulator needs {BUILD_SCRIPT}. On a PC, run this where the build left it.")
    print("This is the simulator, not a board. Building the model for it.", file=sys.stderr)
    started_in = Path.cwd()
    # The script and the toolkit write into the script's folder, so a copy of it runs in another.
    with tempfile.TemporaryDirectory() as scratch:
        for name in BUILD_SOURCES:
            Path(scratch, name).symlink_to(folder / name)
        try:
            return runpy.run_path(shutil.copy(folder / BUILD_SCRIPT, scratch))["rknn"]
        finally:
            os.chdir(started_in)
