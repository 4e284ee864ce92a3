"""Run by the interpreter that has hb_mapper: the yaml as it is, and then the quantized model on the host."""

from __future__ import annotations

import sys
from typing import Any

from horizon_tc_ui import HB_ONNXRuntime
from horizon_tc_ui.hb_mapper import main as hb_mapper

sys.tracebacklimit = 0  # A traceback would copy the vendor's source into the log.


def build(job: dict[str, Any]) -> None:
    try:
        hb_mapper(
            ["makertbin", "--config", f"{job['folder']}/{job['yaml']}", "--model-type", "onnx"], standalone_mode=False
        )
    except SystemExit as ending:
        if ending.code:
            raise


def simulator(job: dict[str, Any], built: None) -> Any:
    session = HB_ONNXRuntime(job["quantized"])
    layouts = dict(zip(session.input_names, session.layout))  # noqa: B905

    def simulate(inputs: list[Any]) -> Any:
        feed = dict(zip(job["inputs"], inputs))  # noqa: B905
        feed.update({name: feed[name].transpose(0, 3, 1, 2) for name in job["images"] if layouts[name] == "NCHW"})
        return session.run(job["outputs"], feed)  # It subtracts 128 from uint8 pixels itself.

    return simulate
