"""`python -m benchmarks.speed MODEL...`: `convert` beside the two simplifiers, each with its own check on."""

import argparse
import tempfile
from pathlib import Path

import onnx

from benchmarks.corpus import TRAINED, UNTRAINED
from benchmarks.process import side_by_side

SHAPES = {"segformer": "1,3,256,256"}


def commands(path: Path, output: Path, targets: list[str]) -> dict[str, list[object]]:
    color, mean, std = (TRAINED | UNTRAINED)[path.stem]
    ours = ["prepfold", "convert", path, "-o", output, "--model-color", color, "--mean", mean, "--std", std]
    ours += ["--source-format", "rgb", "--source-layout", "nhwc", "--source-dtype", "uint8"]
    slim, sim = ["onnxslim", path, output, "--model-check"], ["onnxsim", path, output, "1"]
    if shape := SHAPES.get(path.stem):
        named = f"{onnx.load(path).graph.input[0].name}:{shape}"
        ours, slim = [*ours, "--input-shape", shape], [*slim, "--input-shapes", named]
        sim += ["--overwrite-input-shape", named]
    return {"onnxslim": slim, "onnxsim": sim, "fold": ours} | {each: [*ours, "--target", each] for each in targets}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--targets", default="rk3588,horizon-x5")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    targets = args.targets.split(",")
    print(f"| Model | onnxslim | onnxsim | {' | '.join(['No target', *targets])} |")
    with tempfile.TemporaryDirectory() as scratch:
        for path in args.models:
            slim, sim, *ours = side_by_side(commands(path, Path(scratch, "out.onnx"), targets), args.repeats).values()
            peer = min((slim, sim), key=lambda each: (each.failed, each.seconds))
            cells = [f"{e} ({e.seconds / peer.seconds:.2f}x, {e.megabytes / peer.megabytes:.2f}x)" for e in ours]
            print(f"| {path.stem} | {slim} | {sim} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
