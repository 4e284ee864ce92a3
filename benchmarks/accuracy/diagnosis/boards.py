"""Stand-ins for a board: a model quantized to int8 by someone else's quantizer. They work in the current folder."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import CalibrationDataReader, CalibrationMethod, quantize_static

from benchmarks.toolchains import simulated
from prepfold.graph.storage import load_graph

Tensors = Sequence[np.ndarray]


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
    graph = load_graph(model)
    calibration_feeds, feeds = ([{graph.inputs[0]: each} for each in some] for some in (calibration, tensors))
    results = simulated(graph, python, "rk3588", calibration_feeds, feeds)
    return [list(each.values()) for each in results]
