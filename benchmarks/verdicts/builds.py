"""Whether `build` passes on each model and chip, and what it leaves on the CPU."""

import argparse
import re
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import prepfold
from benchmarks.corpus import description

_VERBOSELY = """
import functools, runpy, sys, rknn.api
rknn.api.RKNN = functools.partial(rknn.api.RKNN, verbose=True)
runpy.run_path(sys.argv[1])
"""
_LAYER = re.compile(rb"\] \d+ +(\w+ +\w+ +[NC]PU .*)")


def cell(result: prepfold.Build, seconds: float) -> str:
    if not result.artifact:
        return f"fails: {result.problem} ({', '.join(result.reproducer.ops) if result.reproducer else 'no piece'})"
    facts = []
    if result.tail:
        facts.append("cut")
    if len(result.attempts) > 1:
        facts.append(f"{len(result.attempts)} attempts")
    if result.cpu_layers is None:
        facts.append("placement unknown")
    elif result.cpu_layers:
        counts = Counter(each.op_type for each in result.cpu_layers).most_common()
        facts.append("CPU: " + ", ".join(f"{count} {op}" for op, count in counts))
    else:
        facts.append("all NPU")
    if result.accuracy:
        worst = min((each.snr_db for each in result.accuracy.outputs if each.snr_db), default=0)
        facts.append(f"{worst:.0f} dB")
    return "; ".join([*facts, f"{seconds:.0f} s"])


def script_repeats_it(result: prepfold.Build, python: str) -> bool:
    """Whether the RKNN script alone writes a model of the same layers. Its bytes, and even its size, vary by run."""
    (artifact := Path(result.artifact)).unlink()
    log = subprocess.run([python, "-c", _VERBOSELY, result.settings.file], capture_output=True, timeout=900).stdout
    again, first = (sorted(_LAYER.findall(each)) for each in (log, Path(result.log).read_bytes()))
    return artifact.exists() and again == first != []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter with the vendor's compiler")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--targets", default="rk3588,rk3568,rv1106")
    parser.add_argument("--calibration", required=True)
    parser.add_argument("--images", default=())
    parser.add_argument("--optimize")
    parser.add_argument("--cut")
    parser.add_argument("--rerun", action="store_true", help="also run each RKNN script alone")
    args = parser.parse_args()
    targets = args.targets.split(",")
    options = {key: getattr(args, key) for key in ("calibration", "images", "optimize", "cut")}
    print(f"| Model | {' | '.join(targets)} |")
    for path in args.models:
        cells = []
        for target in targets:
            with tempfile.TemporaryDirectory() as scratch:
                start, output = time.monotonic(), Path(scratch, "model.bin" if "horizon" in target else "model.rknn")
                result = prepfold.build(
                    path,
                    output,
                    target=target,
                    toolchain=args.python,
                    tune=False,
                    min_agreement=0,
                    **options,
                    **description(path),
                )
                cells.append(cell(result, time.monotonic() - start))
                if args.rerun and result.artifact and not script_repeats_it(result, args.python):
                    cells[-1] += "; THE SCRIPT DIFFERS"
        print(f"| {path.stem} | {' | '.join(cells)} |", flush=True)
