"""The time from a frame's bytes to the outputs, against the bare model."""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
from onnxruntime_extensions.tools import pre_post_processing as extensions

import prepfold
from benchmarks.corpus import TRAINED

Run = Callable[[], list[np.ndarray]]


def in_onnxruntime(model: onnx.ModelProto, prepare: Callable[[], np.ndarray]) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    name = session.get_inputs()[0].name
    return lambda: session.run(None, {name: prepare()})


def with_extensions(model: onnx.ModelProto, shape: list[int], swaps: bool, mean, std) -> onnx.ModelProto:
    frame = extensions.create_named_value("frame", onnx.TensorProto.UINT8, shape)
    pipeline = extensions.PrePostProcessor([frame], 16)
    steps = [extensions.ChannelsLastToChannelsFirst()]
    if swaps:
        steps.insert(0, extensions.ReverseAxis())
    steps += [extensions.ImageBytesToFloat(1.0), extensions.Normalize(list(zip(mean, std, strict=True)))]
    pipeline.add_pre_processing([*steps, extensions.Unsqueeze([0])])
    return pipeline.run(model)


def in_openvino(model: onnx.ModelProto, fed: np.ndarray, source: str | None, color: str, mean, std) -> Run:
    sys.modules["openvino_telemetry"] = None  # OpenVINO then reports to no one.
    import openvino as ov
    from openvino.preprocess import ColorFormat, PrePostProcessor

    builder = PrePostProcessor(ov.Core().read_model(model.SerializeToString()))
    if source:
        port = builder.input()
        port.tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
        port.tensor().set_color_format(getattr(ColorFormat, source))
        port.model().set_layout(ov.Layout("NCHW"))
        steps = port.preprocess().convert_color(getattr(ColorFormat, color.upper())).convert_element_type(ov.Type.f32)
        steps.mean(list(mean)).scale(list(std))
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    request = ov.Core().compile_model(builder.build(), "CPU", settings).create_infer_request()
    return lambda: list(request.infer([fed], share_inputs=True).values())


def contenders(path: Path) -> dict[str, tuple[Run, str]]:
    """Each with the name of the bare model that it is held against."""
    color, *statistics = TRAINED[path.stem]
    mean, std = (np.ones(3, np.float32) * np.float32(each) for each in statistics)
    bare = prepfold.convert(path).model  # Weights that are listed as inputs would keep onnxruntime from fusing.
    size = bare.graph.input[0].type.tensor_type.shape.dim[3].dim_value
    nv12 = np.random.default_rng(0).integers(64, 192, (1, size * 3 // 2, size, 1), np.uint8)

    def decoded() -> np.ndarray:
        return cv2.cvtColor(nv12[0], cv2.COLOR_YUV2RGB_NV12)[None]

    def by_numpy(frame: np.ndarray) -> np.ndarray:
        pixels = frame[..., :: -1 if color == "bgr" else 1].astype(np.float32)
        return np.ascontiguousarray(((pixels - mean) / std).transpose(0, 3, 1, 2))

    def ours(frame: np.ndarray, **said) -> Run:
        model = prepfold.convert(path, model_color=color, mean=mean, std=std, source_dtype="uint8", **said).model
        return in_onnxruntime(model, lambda: frame)

    rgb, ready = decoded(), by_numpy(decoded())
    packed, yuv = {"source_format": "rgb", "source_layout": "nhwc"}, {"source_format": "nv12", "yuv": "bt601-video"}
    newer = onnx.version_converter.convert_version(bare, 16)
    extended = with_extensions(newer, [size, size, 3], color == "bgr", mean, std)
    return {
        "bare": (in_onnxruntime(bare, lambda: ready), "bare"),
        "RGB, NumPy": (in_onnxruntime(bare, lambda: by_numpy(rgb)), "bare"),
        "RGB, prepfold fold": (ours(rgb, **packed), "bare"),
        "RGB, prepfold insert": (ours(rgb, **packed, preprocess="insert"), "bare"),
        "NV12, OpenCV and NumPy": (in_onnxruntime(bare, lambda: by_numpy(decoded())), "bare"),
        "NV12, prepfold fold": (ours(nv12, **yuv), "bare"),
        "bare at opset 16": (in_onnxruntime(newer, lambda: ready), "bare at opset 16"),
        "RGB, onnxruntime-extensions": (in_onnxruntime(extended, lambda: rgb[0]), "bare at opset 16"),
        "bare in OpenVINO": (in_openvino(bare, ready, None, color, mean, std), "bare in OpenVINO"),
        "RGB, OpenVINO": (in_openvino(bare, rgb, "RGB", color, mean, std), "bare in OpenVINO"),
        "NV12, OpenVINO": (in_openvino(bare, nv12, "NV12_SINGLE_PLANE", color, mean, std), "bare in OpenVINO"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--rounds", type=int, default=200)
    args = parser.parse_args()
    cv2.setNumThreads(1)
    runs = contenders(args.model)
    names, seconds, rng = list(runs), {name: [] for name in runs}, np.random.default_rng(0)
    for _ in range(args.rounds):
        for name in rng.permutation(names):
            start = time.perf_counter()
            runs[name][0]()
            seconds[name].append(time.perf_counter() - start)
    wanted = runs["bare"][0]()[-1]
    for name, (run, bare) in runs.items():
        ratio, error = np.median(np.divide(seconds[name], seconds[bare])), np.abs(run()[-1] - wanted).max()
        milliseconds = 1000 * np.median(seconds[name])
        print(f"| {name} | {milliseconds:.1f} ms | {ratio:.3f}x | off by {error / np.abs(wanted).max():.0e} |")
