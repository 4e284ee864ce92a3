"""How often `diagnose` names the true mistake first, on int8 models and real photographs.

The mistakes are made here with NumPy and OpenCV, without prepfold's catalogue. The boards are stood in for
by onnxruntime's static int8 quantization and, with --rknn-python, by RKNN's simulator.
"""

import argparse
import logging
import os
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import skimage.data
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, quantize_static

import prepfold

MODELS = {
    # colour, mean and std in pixels
    "yunet_s_320_320": ("bgr", 0, 1),
    "FastestDet": ("bgr", 0, 255),
    "nanodet_m_320": ("bgr", (103.53, 116.28, 123.675), (57.375, 57.12, 58.395)),
    "yolox_nano": ("bgr", 0, 1),
    "mnv3_detection_opt": ("rgb", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "retinaface_640x640_opt": ("bgr", (104, 117, 123), 1),
}
PHOTOGRAPHS = ("astronaut", "chelsea", "coffee")
CALIBRATION = (*PHOTOGRAPHS, "rocket", "immunohistochemistry", "colorwheel")


def mistakes(
    photo: np.ndarray, size: int, color: str, mean: np.ndarray, std: np.ndarray
) -> Iterator[tuple[str, bool, np.ndarray]]:
    """The mistake's id, whether the source is NV12, and the HWC tensor that the network then sees."""

    def ordered(rgb: np.ndarray) -> np.ndarray:
        return (rgb[..., ::-1] if color == "bgr" else rgb).astype(np.float32)

    def normalized(pixels: np.ndarray) -> np.ndarray:
        return (pixels - mean) / std

    rgb = cv2.resize(photo, (size, size))
    pixels = ordered(rgb)
    yield "none", False, normalized(pixels)
    yield "channel-swap", False, normalized(pixels[..., ::-1])
    yield "int8-wrap", False, normalized(pixels.astype(np.uint8).view(np.int8) + np.float32(128))
    yield "layout", False, normalized(pixels.reshape(3, size, size).transpose(1, 2, 0))
    if size % 64:
        stride = -(-size // 64) * 64
        memory = np.concatenate([pixels.ravel(), np.zeros(size * (stride - size) * 3, np.float32)])
        yield "row-stride", False, normalized(memory.reshape(size, stride, 3)[:, :size])
    if photo.shape[0] != photo.shape[1]:
        height = round(photo.shape[0] * size / photo.shape[1])
        top = (size - height) // 2
        boxed = cv2.copyMakeBorder(
            cv2.resize(photo, (size, height)), top, size - height - top, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3
        )
        yield "stretch-letterbox", False, normalized(ordered(boxed))
    if mean.any() or (std != 1).any():
        yield "normalized-twice", False, normalized(normalized(pixels))
        yield "not-normalized", False, pixels
    if mean.any():
        yield "statistics-order", False, (pixels - mean[::-1]) / std[::-1]
    if mean.any() and (std > 16).all():
        yield "missing-255", False, (pixels - mean / 255) / (std / 255)
    if (std != 1).any():
        yield "std-multiplied", False, (pixels - mean) * std
    y, u, v = np.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420).ravel(), [size * size, size * size * 5 // 4])
    nv12 = np.concatenate([y, np.stack([u, v], -1).ravel()]).reshape(-1, size)
    y, u, v = (
        cv2.resize(p.reshape(int(p.size**0.5), -1), (size, size), interpolation=cv2.INTER_NEAREST) for p in (y, u, v)
    )
    luma, cb, cr = 1.164 * (y - 16.0), u - 128.0, v - 128.0
    as_709 = np.dstack([luma + 1.793 * cr, luma - 0.213 * cb - 0.533 * cr, luma + 2.112 * cb]).clip(0, 255)
    yield "none", True, normalized(ordered(cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12)))
    yield "uv-swap", True, normalized(ordered(cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV21)))
    yield "yuv-range", True, normalized(ordered(cv2.cvtColor(np.dstack([y, v, u]), cv2.COLOR_YCrCb2RGB)))
    yield "yuv-matrix", True, normalized(ordered(as_709))


Board = Callable[[list[np.ndarray]], list[list[np.ndarray]]]


def onnxruntime_board(model: onnx.ModelProto, calibration: list[np.ndarray]) -> Board:
    name, samples = model.graph.input[0].name, iter(calibration)

    class Reader(CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({name: each} for each in samples), None)

    onnx.save(model, "float.onnx")
    quantize_static(
        "float.onnx", "int8.onnx", Reader(), QuantFormat.QDQ, op_types_to_quantize=["Conv"], per_channel=True
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession("int8.onnx", options)
    return lambda tensors: [session.run(None, {name: each}) for each in tensors]


_SIMULATE = """
import numpy as np
from rknn.api import RKNN
rknn = RKNN()
rknn.config(target_platform="rk3588")
rknn.load_onnx("float.onnx")
rknn.build(do_quantization=True, dataset="dataset.txt")
rknn.init_runtime()
for number, tensor in enumerate(np.load("tensors.npy")):
    np.savez(f"out{number}", *rknn.inference([tensor], data_format="nchw"))
"""


def rknn_board(model: onnx.ModelProto, calibration: list[np.ndarray], python: str) -> Board:
    def run(tensors: list[np.ndarray]) -> list[list[np.ndarray]]:
        onnx.save(model, "float.onnx")
        for number, sample in enumerate(calibration):
            np.save(f"{number}.npy", sample)
        Path("dataset.txt").write_text("".join(f"{number}.npy\n" for number in range(len(calibration))))
        np.save("tensors.npy", tensors)
        subprocess.run(
            [python, "-c", _SIMULATE], check=True, capture_output=True, env={**os.environ, "TMPDIR": str(Path.cwd())}
        )
        return [list(np.load(f"out{number}.npz").values()) for number in range(len(tensors))]

    return run


def with_nearest_resizes(model: onnx.ModelProto) -> onnx.ModelProto | None:
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    for node in changed.graph.node:
        if node.op_type == "Resize" and any(each.s == b"linear" for each in node.attribute):
            node.ClearField("attribute")
            attrs = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            node.attribute.extend(onnx.helper.make_attribute(key, value) for key, value in attrs.items())
    return changed if changed != model else None


def trials(path: Path, python: str | None, pairs: bool) -> Iterator[tuple[str, prepfold.Diagnosis, float]]:
    color, mean, std = MODELS[path.stem]
    mean, std = np.ones(3, np.float32) * mean, np.ones(3, np.float32) * std
    # Standard ops at opset 13, which both quantizers need.
    Path("plain.toml").write_text(
        'extends = "rk3588"\n[rules.opset]\nwhen = "opset < 13"\n[rules.resize-fractional]\nstatus = "ok"'
    )
    size = onnx.load(path).graph.input[0].type.tensor_type.shape.dim[3].dim_value
    model = prepfold.convert(path, target="plain.toml", input_shape=[1, 3, size, size]).model

    def tensor(seen: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(seen.transpose(2, 0, 1)[None], np.float32)

    photos = {name: getattr(skimage.data, name)() for name in CALIBRATION}
    calibration = [tensor(next(mistakes(photo, size, color, mean, std))[2]) for photo in photos.values()]

    def board(each: onnx.ModelProto) -> Board:
        return rknn_board(each, calibration, python) if python else onnxruntime_board(each, calibration)

    cases = [(name, *each) for name in PHOTOGRAPHS for each in mistakes(photos[name], size, color, mean, std)]
    runs = [
        (*case[:3], out) for case, out in zip(cases, board(model)([tensor(case[3]) for case in cases]), strict=True)
    ]
    for name, truth, nv12, outputs in list(runs):
        if truth == "none" and not nv12:
            low, high = outputs[0].min(), outputs[0].max()
            runs.append(
                (
                    name,
                    "not-dequantized",
                    False,
                    [np.rint((outputs[0] - low) / (high - low) * 255 - 128).astype(np.int8)],
                )
            )
            runs += (
                [(name, "blocked-output", False, [outputs[0].transpose(0, 2, 3, 1)])] if outputs[0].ndim == 4 else []
            )
    if nearest := with_nearest_resizes(model):
        runs += [
            (name, "resize-coordinates", False, out)
            for name, out in zip(PHOTOGRAPHS, board(nearest)(calibration[:3]), strict=True)
        ]
    for name, truth, nv12, outputs in runs:
        np.save("photo.npy", photos[name])
        said = (
            {"source_format": "nv12", "yuv": "bt601-video"}
            if nv12
            else {"source_dtype": "uint8", "source_layout": "nhwc"}
        )
        start = time.perf_counter()
        found = prepfold.diagnose(
            path, "photo.npy", outputs, model_color=color, mean=mean, std=std, divisor=1, pairs=pairs, **said
        )
        yield truth, found, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=lambda text: Path(text).resolve())
    parser.add_argument("--rknn-python")
    parser.add_argument("--no-pairs", action="store_true")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    tally: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for path in (each for each in args.models if each.stem in MODELS):
            slowest = 0.0
            for truth, found, seconds in trials(path, args.rknn_python, not args.no_pairs):
                first, kind, slowest = (
                    found.causes[0],
                    "correct" if truth == "none" else "mistaken",
                    max(slowest, seconds),
                )
                outcome = "named" if first.id == truth else "unexplained" if first.id == "unexplained" else "blamed"
                tally[kind] += 1
                tally[f"{kind}, {outcome}"] += 1
                if first.id != truth:
                    print(
                        f"  {path.stem} {truth}:",
                        [(c.id, *c.also, round(c.removed, 2), round(c.residual, 2)) for c in found.causes[:3]],
                        "tie" * bool(found.notes),
                    )
            print(f"{path.stem}: at most {slowest:.1f} s; so far {dict(sorted(tally.items()))}", flush=True)


if __name__ == "__main__":
    main()
