"""The detections that int8 keeps, with the model whole and cut."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

import prepfold
from benchmarks import arguments
from benchmarks.corpus import description
from benchmarks.detections import Score, letterboxed, script_outputs


def tail_milliseconds(path: str, feeds: dict[str, np.ndarray]) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, times = onnxruntime.InferenceSession(path, options), []
    for _ in range(200):
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def main() -> None:
    parser = arguments.building(__doc__)
    args = parser.parse_args()
    print("| Model | Cut | Detections kept | Invented | Layers on the CPU | Traffic | The tail on one core |")
    for path, cut in ((path, cut) for path in args.models for cut in ("none", "auto")):
        with tempfile.TemporaryDirectory() as scratch:
            calibration, images = (letterboxed(path, each, scratch) for each in (args.calibration, args.images))
            options = {"target": "rk3588", "cut": cut, "toolchain": args.python, **description(path)}
            result = prepfold.build(path, Path(scratch, "model.rknn"), calibration=calibration, tune=False, **options)
            handed, outputs = script_outputs(result, args.python, images, path)
            score, traffic = Score.of(path, images, outputs), result.targets[0].compiler.estimates["traffic_kb"]
            tail = f"{tail_milliseconds(result.tail, handed[0]):.2f} ms" if result.tail else ""
            print(f"| {path.stem} | {cut} | {score} | {len(result.cpu_layers)} | {traffic:,} kB | {tail} |", flush=True)
