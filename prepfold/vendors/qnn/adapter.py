"""Run by the interpreter that has onnxruntime-qnn: the build script as it is, and then its session on the host."""

from __future__ import annotations

import json
import runpy
from typing import Any

import onnxruntime_qnn


def build(job: dict[str, Any]) -> Any:
    print("prepfold: version", onnxruntime_qnn.__version__, flush=True)
    script = runpy.run_path(f"{job['folder']}/{job['script']}", run_name="__main__")
    refused = [(node["node_name"], node["op_type"], "cpu") for node in script["refused"]]
    computing = [row for row in refused if not row[1].endswith("uantizeLinear")]
    if script["traces"]:
        print("\nprepfold: placement", json.dumps([("the graph", "Model", "npu"), *(computing or refused)]), flush=True)
    return script["session"]


def simulator(job: dict[str, Any], session: Any) -> Any:
    return lambda inputs: session.run(None, dict(zip(job["inputs"], inputs)))  # noqa: B905
