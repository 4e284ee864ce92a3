"""The tests' own oracle: onnxruntime, and preprocessing written from its definition."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import prepfold
from models.net import Net
from prepfold.passes import pipeline
from prepfold.passes.steps import Step

ROOT = Path(__file__).parent.parent
IMAGENET = {"divisor": 255, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
CAMERA = {"source_format": "bgr", "source_layout": "nhwc", "source_dtype": "uint8"}
CORPUS = {
    "yunet_s_320_320": {"model_color": "bgr"},
    "FastestDet": {"model_color": "bgr", "divisor": 255},
    "nanodet_m_320": {
        "model_color": "bgr",
        "mean": (103.53, 116.28, 123.675),
        "std": (57.375, 57.12, 58.395),
    },
    "yolox_nano": {"model_color": "bgr"},
    "mnv3_detection_opt": IMAGENET,
    "retinaface_640x640_opt": {"model_color": "bgr", "mean": (104, 117, 123)},
    "depth_anything": IMAGENET,
    "segformer": IMAGENET,
    "upernet": IMAGENET,
}
PINNED = {"segformer": {"input_shape": "1,3,256,256"}, "mnv3_detection_opt": {"input_shape": "1,3,224,224"}}
BUILD_FLAGS = ["--target", "rk3588", "--preset", "imagenet", "--calibration", "photos"]


def f32(*values):
    return np.array(values, np.float32)


def i64(*values):
    return np.array(values, np.int64)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def run(model, *values):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {info.name: value for info, value in zip(session.get_inputs(), values, strict=True)})


def assert_close(expected, actual, tolerance=1e-4):
    for want, got in zip(expected, actual, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        want, got = want.astype(np.float64), got.astype(np.float64)
        assert np.abs(want - got).max() <= tolerance * np.abs(want).max()


def ops(model):
    """Every op, those in subgraphs included."""
    graph = getattr(model, "graph", model)
    inner = [op for node in graph.node for attr in node.attribute if attr.HasField("g") for op in ops(attr.g)]
    return [node.op_type for node in graph.node] + inner


def ops_before(model, layer="Conv"):
    return ops(model)[: ops(model).index(layer)]


def shape_of(info):
    return [dim.dim_value or dim.dim_param for dim in info.type.tensor_type.shape.dim]


def frame_and_input(shape, model_layout="nchw", seed=0, **said):
    """A random frame, and what a model with input `shape` must be fed for it."""
    dims = dict(zip(model_layout, shape, strict=True))
    color = said.get("model_color", "rgb" if dims["c"] == 3 else "gray")
    source, dtype = said.get("source_format", color), said.get("source_dtype", "float32")
    size = (dims["n"], dims["h"], dims["w"], 1 if source == "gray" else len(source))
    codes = np.random.default_rng(seed).integers(0, 256, size) - (128 if dtype == "int8" else 0)
    scale, zero = said.get("source_quant", (1, -128 if dtype == "int8" else 0))
    planes = dict(zip(source, np.moveaxis((codes - zero) * float(scale), 3, 0), strict=False))
    r, g, b = (planes["g"],) * 3 if source == "gray" else (planes[c] for c in "rgb")
    pixels = np.stack({"rgb": [r, g, b], "bgr": [b, g, r], "gray": [0.299 * r + 0.587 * g + 0.114 * b]}[color], -1)
    normalized = (pixels / said.get("divisor", 1) - np.array(said.get("mean", 0))) / np.array(said.get("std", 1))

    def laid_out(values, layout, dtype):
        return np.ascontiguousarray(values.transpose(["nhwc".index(axis) for axis in layout]), dtype)

    return laid_out(codes, said.get("source_layout", model_layout), dtype), laid_out(
        normalized, model_layout, "float32"
    )


def convert_and_compare(model, shape=None, layout="nchw", tolerance=1e-4, **options):
    """Convert, and hold the result against the original on a frame that prepfold has not seen."""
    result = prepfold.convert(model, **options)
    if all(output.type.tensor_type.HasField("shape") for output in model.graph.output):
        onnx.checker.check_model(result.model, full_check=True)
    frame, expected = frame_and_input(shape or shape_of(model.graph.input[0]), layout, seed=99, **options)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    frame = frame if "source_dtype" in options else frame.astype(dtype)
    assert_close(run(model, expected.astype(dtype)), run(result.model, frame), tolerance)
    return result


def where(result, step="normalization"):
    return next(each for each in result.placements if each.step == step)


def picture(width, height, seed=0):
    """RGB bytes with shapes and grain, as a photograph has."""
    rng = np.random.default_rng(seed)
    shading = cv2.resize(rng.uniform(-60, 315, (6, 8, 3)), (width, height), interpolation=cv2.INTER_CUBIC)
    return (shading + rng.normal(0, 8, shading.shape)).clip(0, 255).astype(np.uint8)


def save_picture(path, width, height, seed=0):
    Image.fromarray(pixels := picture(width, height, seed)).save(path)
    return pixels


def thorough(*values):
    return pytest.param(*values, marks=pytest.mark.thorough)


def legalized(model, *inputs, target="no-resize", tolerance=1e-4, **options):
    result = prepfold.convert(model, target=target, **options)
    onnx.checker.check_model(result.model, full_check=True)
    assert_close(run(model, *inputs), run(result.model, *inputs), tolerance)
    return result


def reasons(result):
    return " ".join(each.reason for report in result.passes for each in report.skipped)


def quantized_chain(*kinds):
    """A Conv and then these ops, each followed by a pair of quantizers."""
    net, grid = Net(11), (np.array(0.02, np.float32), np.array(0, np.int8))
    x = net.conv(net.input([1, 3, 16, 16]), 3, 16)
    for kind in (None, *kinds):
        x = net.op("DequantizeLinear", net.op("QuantizeLinear", net.op(kind, x) if kind else x, *grid), *grid)
    return net.model(x)


def warnings_but_cost(result):
    """Beside a model of one layer, any inserted node costs much."""
    return [each for each in result.warnings if "model's cost" not in each]


def add_pass(monkeypatch, name, run):
    """For one test: in the place of the pass of that name, or else as the last."""
    steps = {step.name: step for step in pipeline.LOWERING}
    steps[name] = replace(steps[name], run=run) if name in steps else Step(name, run)
    monkeypatch.setattr(pipeline, "LOWERING", list(steps.values()))
