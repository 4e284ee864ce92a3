"""The time and memory of `convert`, beside onnxslim and onnxsim with their checks on."""

import argparse
import compileall
import tempfile
from pathlib import Path

import onnx

import prepfold
from benchmarks.corpus import SHAPES, description
from benchmarks.speed.process import flags, side_by_side


def commands(path: Path, folder: Path, targets: list[str]) -> dict[str, list[object]]:
    ours = ["prepfold", "convert", path, "-o", folder / "ours.onnx", *flags(description(path))]
    ours += ["--source-format", "rgb", "--source-layout", "nhwc", "--source-dtype", "uint8"]
    theirs = folder / "theirs.onnx"  # prepfold writes over no file of another's.
    slim, sim = ["onnxslim", path, theirs, "--model-check"], ["onnxsim", path, theirs, "1"]
    if shape := SHAPES.get(path.stem):
        named = f"{onnx.load(path).graph.input[0].name}:{shape}"
        slim += ["--input-shapes", named]
        sim += ["--overwrite-input-shape", named]
    return {"onnxslim": slim, "onnxsim": sim, "fold": ours} | {each: [*ours, "--target", each] for each in targets}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--targets", default="rk3588,horizon-x5")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    compileall.compile_dir(prepfold.__path__[0], quiet=1)  # As pip has done for the peers.
    targets = args.targets.split(",")
    print(f"| Model | onnxslim | onnxsim | {' | '.join(['No target', *targets])} |")
    with tempfile.TemporaryDirectory() as scratch:
        for path in args.models:
            slim, sim, *ours = side_by_side(commands(path, Path(scratch), targets), args.repeats).values()
            peer = min((slim, sim), key=lambda each: (each.failed, each.seconds))
            cells = [f"{e} ({e.seconds / peer.seconds:.2f}x, {e.megabytes / peer.megabytes:.2f}x)" for e in ours]
            print(f"| {path.stem} | {slim} | {sim} | {' | '.join(cells)} |", flush=True)
