"""`--tune` beside plain int8, RKNN's `auto_hybrid` and fp16, on RK3588.

For the detectors that `benchmarks.detections` knows, the script that `--tune` left is then run alone, and judged
with none of prepfold's measuring.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import onnx

import prepfold
from benchmarks import arguments
from benchmarks.corpus import DECODING, description
from benchmarks.detections import Score, letterboxed, script_outputs


def with_auto_hybrid(model: Path) -> onnx.ModelProto:
    proto = onnx.load(model)
    proto.metadata_props.add(key="prepfold.workarounds", value=json.dumps(["calibrator=auto_hybrid"]))
    return proto


def cell(result: prepfold.Build, seconds: float, plain: prepfold.Build) -> str:
    if not result.accuracy:
        return f"fails: {result.problem}"
    outputs = result.accuracy.outputs
    figures = [db for each in outputs for db in (each.snr_db, each.small_part_snr_db) if db is not None]
    traffic, usual = (each.targets[0].compiler.estimates["traffic_kb"] for each in (result, plain))
    agreements = [each.task for each in outputs if each.task]
    tasks = [f"{each.kept}/{each.total} +{each.invented or 0}" for each in agreements]
    return ", ".join([f"{statistics.fmean(figures):.1f} dB", *tasks, f"{traffic / usual:.2f}x", f"{seconds:.0f} s"])


def main() -> None:
    args = arguments.building(__doc__).parse_args()
    for model in args.models:
        with tempfile.TemporaryDirectory() as scratch:
            calibration, images = args.calibration, args.images
            if model.stem in DECODING:
                calibration, images = (letterboxed(model, each, scratch) for each in (calibration, images))
            options = {"target": "rk3588", "toolchain": args.python, "calibration": calibration, "images": images}
            ways = [(model, {}), (with_auto_hybrid(model), {}), (model, {"tune": True}), (model, {"precision": "fp16"})]
            results, cells = [], []
            for number, (source, own) in enumerate(ways):
                start, output = time.perf_counter(), Path(scratch, f"{number}.rknn")
                results.append(prepfold.build(source, output, **options, **own, **description(model)))
                cells.append(cell(results[-1], time.perf_counter() - start, results[0]))
            chosen = [each.change for each in results[2].candidates if each.chosen]
            print("Tried:", "; ".join(each.change for each in results[2].candidates), file=sys.stderr)
            print(f"| {model.stem} | {' | '.join([*cells, *chosen])} |", flush=True)
            if model.stem in DECODING:
                score = Score.of(model, images, script_outputs(results[2], args.python, images, model)[1])
                print(f"{model.stem}, by the script alone: kept | invented: {score}", flush=True)
