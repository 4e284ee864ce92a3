"""The time of `build`, beside that of RKNN's own work.

The peer is the script that `build` left, with the simulator on as many pictures. They take turns.
Each timed build fills an empty cache.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import prepfold
from benchmarks import arguments
from benchmarks.corpus import description
from benchmarks.detections import letterboxed, script_outputs
from benchmarks.speed.process import flags


def main() -> None:
    parser = arguments.building(__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    for path in args.models:
        with tempfile.TemporaryDirectory() as scratch:
            images, output = letterboxed(path, args.images, scratch), Path(scratch, "model.rknn")
            options = {"target": "rk3588", "toolchain": args.python, "calibration": args.calibration, "images": images}
            options |= description(path)
            result, ours, theirs = prepfold.build(path, output, tune=False, cache="none", **options), [], []
            # The verdict fills its pictures up with altered copies, so the peer simulates as many.
            pictures, count = sorted(images.iterdir()), result.verdict.pictures + result.verdict.copies
            (as_many := Path(scratch, "as many")).mkdir()
            for number in range(count):
                shutil.copy(pictures[number % len(pictures)], as_many / f"{number}.png")
            # The script writes its model anew, so the timed builds go elsewhere.
            command = [sys.executable, "-m", "prepfold", "build", path, "--no-tune", *flags(options)]
            for number in range(args.repeats):
                fresh = ["-o", Path(scratch, str(number), "model.rknn"), "--cache", Path(scratch, str(number), "cache")]
                start = time.perf_counter()
                assert subprocess.run([*command, *fresh], capture_output=True).returncode < 2  # 1 is a verdict.
                ours.append((middle := time.perf_counter()) - start)
                script_outputs(result, args.python, as_many, path)
                theirs.append(time.perf_counter() - middle)
            first, second = statistics.median(ours), statistics.median(theirs)
            print(f"| {path.stem} | {second:.1f} s | {first:.1f} s | {first / second:.2f}x | {result.passed} |")
