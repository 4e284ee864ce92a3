"""Run by the interpreter that has hb_mapper: the yaml as it is, and then the quantized model on the host."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from horizon_tc_ui import HB_ONNXRuntime
from horizon_tc_ui.hb_mapper import main as hb_mapper


def run(job: dict[str, Any]) -> None:
    try:
        try:
            hb_mapper(["makertbin", "--config", job["yaml"], "--model-type", "onnx"], standalone_mode=False)
        except SystemExit as ending:
            if ending.code:
                raise RuntimeError(f"hb_mapper exited with {ending.code}") from None
        os.chdir(job["folder"])
        if job["samples"] and Path(job["artifact"]).exists():
            print("prepfold: simulating", flush=True)
            simulate(job)
    except Exception as error:  # A traceback would copy the vendor's source into the log.
        sys.stderr.write(f"\nERROR {type(error).__name__}: {error}\n")
        sys.exit(1)


def simulate(job: dict[str, Any]) -> None:
    session = HB_ONNXRuntime(job["quantized"])
    layouts = dict(zip(session.input_names, session.layout, strict=True))
    for sample, result in job["samples"]:
        feed = dict(zip(job["inputs"], np.load(sample).values(), strict=True))
        feed |= {name: feed[name].transpose(0, 3, 1, 2) for name in job["images"] if layouts[name] == "NCHW"}
        np.savez(result, *session.run(job["outputs"], feed))  # It subtracts 128 from uint8 pixels itself.
