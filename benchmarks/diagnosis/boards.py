"""Stand-ins for a board: a model quantized to int8 by someone else's quantizer. They work in the current folder."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import CalibrationDataReader, CalibrationMethod, quantize_static

Tensors = Sequence[np.ndarray]

_SIMULATE = """
import numpy as np
from rknn.api import RKNN
rknn = RKNN()
rknn.config(target_platform="rk3588")
assert not rknn.load_onnx("float.onnx")
assert not rknn.build(do_quantization=True, dataset="dataset.txt")
assert not rknn.init_runtime()
for number, tensor in enumerate(np.load("tensors.npy")):
    np.savez(f"out{number}", *rknn.inference([tensor], data_format="nchw"))
"""


def on_onnxruntime(
    model: onnx.ModelProto, calibration: Tensors, tensors: Tensors, per_channel: bool, percentile: bool
) -> list[Tensors]:
    name, samples = model.graph.input[0].name, iter(calibration)

    class Reader(CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({name: each} for each in samples), None)

    onnx.save(model, "float.onnx")
    method = CalibrationMethod.Percentile if percentile else CalibrationMethod.MinMax
    quantize_static("float.onnx", "int8.onnx", Reader(), per_channel=per_channel, calibrate_method=method)
    options = onnxruntime.SessionOptions()
    # Its fused int8 kernels overflow on x86 without VNNI, which no NPU does.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession("int8.onnx", options)
    return [session.run(None, {name: each}) for each in tensors]


def on_rknn(model: onnx.ModelProto, calibration: Tensors, tensors: Tensors, python: str) -> list[Tensors]:
    onnx.save(model, "float.onnx")
    for number, sample in enumerate(calibration):
        np.save(f"{number}.npy", sample)
    Path("dataset.txt").write_text("".join(f"{number}.npy\n" for number in range(len(calibration))))
    np.save("tensors.npy", tensors)
    subprocess.run([python, "-c", _SIMULATE], check=True, capture_output=True, env={**os.environ, "TMPDIR": "."})
    return [list(np.load(f"out{number}.npz").values()) for number in range(len(tensors))]
