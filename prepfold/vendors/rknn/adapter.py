"""Run by the interpreter that has rknn-toolkit2: the build script as it is, and then the simulator."""

from __future__ import annotations

import runpy
from functools import partial
from typing import Any

import rknn.api


def build(job: dict[str, Any]) -> Any:
    rknn.api.RKNN = partial(rknn.api.RKNN, verbose=True)  # For the table of layers.
    return runpy.run_path(f"{job['folder']}/{job['script']}", run_name="__main__")["rknn"]


def simulator(job: dict[str, Any], toolkit: Any) -> Any:
    if toolkit.init_runtime():
        raise RuntimeError("The simulator did not start.")
    return lambda inputs: toolkit.inference(inputs, data_format=["nchw"] * len(inputs))
