"""`make` on real models and three Rockchip chips: the first run, a second, and what each kind of change rebuilds."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
from PIL import Image

from benchmarks import arguments
from benchmarks.corpus import description


def table(path: Path, pictures: str) -> str:
    keys = {"model": path.name, "calibration": pictures} | description(path)
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value is not None)
    return f"[models.{path.stem}]\n{''.join(lines)}"


def main() -> None:
    args = arguments.building(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, environment, last = Path(scratch), dict(os.environ), args.models[-1]

        def make(change: str, *names: str) -> None:
            start = time.perf_counter()
            command = [sys.executable, "-m", "prepfold", "make", *names, "--json", "--toolchain", args.python]
            command += ["--file", folder / "prepfold.toml", "--cache", folder / "cache"]
            compiled = set(folder.glob("cache/compilations/*"))
            builds = json.loads(subprocess.run(command, capture_output=True, env=environment).stdout)["builds"]
            remade = [f"{each['name']}:{each['target']}" for each in builds if not each["cached"]]
            compiled = set(folder.glob("cache/compilations/*")) - compiled
            failed = [f"{each['name']}:{each['target']}" for each in builds if not each["passed"]]
            print(
                f"| {change} | {time.perf_counter() - start:.1f} s | {len(compiled)} | {remade} | {failed} |",
                flush=True,
            )

        for source, name in ((args.calibration, "photos"), (args.calibration, "own"), (args.images, "others")):
            shutil.copytree(source, folder / name, copy_function=shutil.copyfile)
        text = '[defaults]\ntarget = ["rk3588", "rk3568", "rv1106"]\nimages = "others"\n'
        for path in args.models:
            shutil.copyfile(path, folder / path.name)
            text += table(path, "own" if path == last else "photos")
        (folder / "prepfold.toml").write_text(text)
        print("| Change | Time | Compilations | Rebuilt | Failed |")
        make("first run")
        make("none")
        (folder / "prepfold.toml").write_text(f"{text}[models.{last.stem}.targets.rv1106]\nmin-agreement = 0.6\n")
        make("one threshold for one chip")
        model = onnx.load(last)
        weights = max(model.graph.initializer, key=lambda each: each.ByteSize())
        weights.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights) * 1.001, weights.name))
        onnx.save(model, folder / last.name)
        make("one model's weights")
        picture = min((folder / "own").iterdir())
        Image.open(picture).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(picture)
        make("one of that model's pictures")
        (metadata := folder / "newer" / "rknn_toolkit2-9.dist-info").mkdir(parents=True)
        (metadata / "METADATA").write_text("Name: rknn-toolkit2\nVersion: 9\n")
        environment["PYTHONPATH"] = str(metadata.parent)
        make("the compiler's stated version, for that model", last.stem)
