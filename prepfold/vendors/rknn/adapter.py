"""Run by the interpreter that has rknn-toolkit2: the build script as it is, and then the simulator."""

import runpy
from functools import partial
from typing import Any

import numpy as np
import rknn.api


def run(job: dict[str, Any]) -> None:
    rknn.api.RKNN = partial(rknn.api.RKNN, verbose=True)  # For the table of layers.
    toolkit = runpy.run_path(job["script"], run_name="__main__")["rknn"]
    print("prepfold: simulating", flush=True)
    if job["samples"] and toolkit.init_runtime():
        raise RuntimeError("The simulator did not start.")
    for sample, result in job["samples"]:
        inputs = list(np.load(sample).values())
        np.savez(result, *toolkit.inference(inputs, data_format=["nchw"] * len(inputs)))
