"""`build` beside RKNN alone, and beside RKNN after onnxslim.

Each model goes to RKNN in int8 for rk3588: as it comes, after onnxslim, and through `build`. All three are judged
here, with none of prepfold's measuring.
"""

import re
import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import onnxslim

import prepfold
from benchmarks import arguments
from benchmarks.corpus import DECODING, description
from benchmarks.detections import Score, frames, letterboxed, script_outputs

_ALONE = """
import sys, numpy as np
from rknn.api import RKNN
rknn = RKNN(verbose=True)
rknn.config(mean_values=[{mean}], std_values=[{std}], target_platform="rk3588")
assert not rknn.load_onnx("model.onnx") and not rknn.build(do_quantization=True, dataset="dataset.txt")
rknn.init_runtime()
for number, frame in enumerate(np.load("frames.npy")):
    np.savez(f"out{{number}}", *rknn.inference([frame[None]]))
"""
_LAYER = re.compile(r"\] \d+ +(?!\w+Operator)\w+ +\w+ +(NPU|CPU) .*? \d+/\d+/\d+ +(?:\S+% +)?(\d+) ")
_MEMORY = 20 * 2**30


def cell(model: Path, images: Path, log: str, outputs: list[list[np.ndarray]]) -> str:
    layers = _LAYER.findall(log)
    on_cpu, traffic = sum(device == "CPU" for device, _ in layers), sum(int(kb) for _, kb in layers)
    if model.stem in DECODING:
        score = Score.of(model, images, outputs)
        accuracy = f"{score.kept} of {score.expected} detections"
    else:
        session, said = onnxruntime.InferenceSession(model), description(model)
        tensors = ((frames(model, images) - np.array(said["mean"])) / said["std"]).transpose(0, 3, 1, 2)
        exact = [session.run(None, {session.get_inputs()[0].name: each[None].astype("f")}) for each in tensors]
        pairs = zip(zip(*exact, strict=True), zip(*outputs, strict=True), strict=True)
        ratios = [np.square(a).sum() / np.square(np.subtract(a, b)).sum() for a, b in pairs]
        accuracy = f"{np.mean(10 * np.log10(ratios)):.0f} dB"
    return f"{on_cpu} on the CPU, {traffic / 1024:.1f} MB, {accuracy}"


def by_rknn_alone(python: str, model: Path, proto: onnx.ModelProto, calibration: Path, images: Path) -> str:
    said = description(model)
    script = _ALONE.format(**{key: (np.ones(3) * said[key]).tolist() for key in ("mean", "std")})
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(proto, (folder := Path(scratch)) / "model.onnx")
        for number, frame in enumerate(samples := frames(model, calibration)):
            np.save(folder / f"{number}.npy", frame.transpose(2, 0, 1)[None].astype(np.float32))
        (folder / "dataset.txt").write_text("".join(f"{number}.npy\n" for number in range(len(samples))))
        np.save(folder / "frames.npy", tests := frames(model, images))
        done = subprocess.run([python, "-c", script], cwd=folder, capture_output=True, text=True, timeout=900)
        if done.returncode:
            return "does not build"
        outputs = [list(np.load(folder / f"out{number}.npz").values()) for number in range(len(tests))]
    return cell(model, images, done.stdout, outputs)


def main() -> None:
    args = arguments.building(__doc__).parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    onnxruntime.set_default_logger_severity(4)
    for model in args.models:
        with tempfile.TemporaryDirectory() as scratch:
            calibration, images = (letterboxed(model, each, scratch) for each in (args.calibration, args.images))
            versions = onnx.load(model), onnxslim.slim(onnx.load(model))
            cells = [by_rknn_alone(args.python, model, each, calibration, images) for each in versions]
            options = {"target": "rk3588", "toolchain": args.python, "calibration": calibration, **description(model)}
            built = prepfold.build(model, Path(scratch, "model.rknn"), tune=False, **options)
            outputs = script_outputs(built, args.python, images, model)[1]
            cells.append(cell(model, images, Path(built.log).read_text(), outputs))
        print(f"| {model.stem} | {' | '.join(cells)} |", flush=True)
