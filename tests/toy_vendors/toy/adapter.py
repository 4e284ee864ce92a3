"""Its outputs are 10% off. A node in 16 bits takes that to 1%, and the careful calibrator halves it."""

import json
from pathlib import Path

import onnx
import onnxruntime


def build(job):
    settings = json.loads(Path(job["settings"]).read_text())
    for node in onnx.load(settings["model"]).graph.node:
        print("layer", "cpu" if node.op_type == "Resize" else "npu", node.op_type, node.name)
    Path("out.toy").write_bytes(Path(job["settings"]).read_bytes() + b"END")
    return settings


def simulator(job, settings):
    session = onnxruntime.InferenceSession(settings["model"])
    error = (0.01 if settings["wide"] else 0.1) / (2 if settings["calibrator"] else 1)
    names = [each.name for each in session.get_inputs()]
    return lambda inputs: [(1 + error) * each for each in session.run(None, dict(zip(names, inputs, strict=True)))]
