"""Hold `--from` against the preprocessing of timm and transformers themselves, on trained classifiers.

The folder is the one that `benchmarks.classifiers` wrote.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from PIL import Image

import prepfold
from benchmarks.corpus import CLASSIFIERS

LEVELS = 1.5
_PACKED: Any = {"source_layout": "nhwc", "source_dtype": "uint8"}


def _run(model: onnx.ModelProto, value: Any) -> Any:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {session.get_inputs()[0].name: value})[0]


def _passing_on(folder: Path, name: str) -> Path:
    """A model whose result is its input, so that converting it leaves the preprocessing alone in the graph."""
    ends = [[onnx.helper.make_tensor_value_info(each, onnx.TensorProto.FLOAT, [1, 3, 224, 224])] for each in "xy"]
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["x"], ["y"])], name, *ends)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "identity.onnx")
    return folder / "identity.onnx"


def _rows(name: str, model: Path, pictures: list[Path], theirs: Any, scratch: Path) -> list[str]:
    [config], identity = model.parent.glob("*config.json"), _passing_on(scratch, name)
    plain = prepfold.convert(identity, from_file=config).model
    ours: dict[str, list[Any]] = {"`pack`": [], "the graph": []}
    for path in pictures:
        ours["`pack`"].append(_run(plain, prepfold.pack(model, path, from_file="auto").array))
        frame = np.asarray(picture := Image.open(path).convert("RGB"))[None]
        steps = prepfold.convert(identity, from_file=config, source_size=picture.size, **_PACKED).model
        ours["the graph"].append(_run(steps, frame))
    session, rows = onnxruntime.InferenceSession(model), []

    def results(tensors: Any) -> Any:
        return np.concatenate([session.run(None, {"image": each})[0] for each in tensors])

    expected = results(theirs)
    for way, tensors in ours.items():
        levels = np.abs(np.stack(tensors) - theirs) * np.reshape(CLASSIFIERS[name][2], (-1, 1, 1))
        close = (levels <= LEVELS).mean(axis=(1, 2, 3, 4)).min()
        rows.append(f"| {name} | {way} | {close:.3%} | {levels.max():.2f} | {_agreement(results(tensors), expected)} |")
    # The classifier itself is converted once, for the first picture's size.
    first = np.asarray(picture := Image.open(pictures[0]).convert("RGB"))[None]
    whole = prepfold.convert(model, from_file="auto", source_size=picture.size, **_PACKED)
    return [*rows, f"| {name} | the converted classifier | | | {_agreement(_run(whole.model, first), expected[:1])} |"]


def _agreement(actual: Any, expected: Any) -> str:
    cosines = (actual * expected).sum(1) / np.linalg.norm(actual, axis=1) / np.linalg.norm(expected, axis=1)
    return f"{(actual.argmax(1) == expected.argmax(1)).sum()} of {len(actual)} | {cosines.min():.5f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter with timm and transformers")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", required=True, type=Path)
    arguments = parser.parse_args()
    pictures = sorted(arguments.images.iterdir())
    print(f"| Model | Through | Within {LEVELS} levels | Largest gap | Same top class | Cosine |\n{'|---' * 6}|")
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(__file__).with_name("their_pixels.py")
        subprocess.run([arguments.python, script, arguments.folder, scratch, *pictures], check=True)
        for name in CLASSIFIERS:
            model, theirs = arguments.folder / name / f"{name}.onnx", np.load(Path(scratch, f"{name}.npy"))
            print(*_rows(name, model, pictures, theirs, Path(scratch)), sep="\n", flush=True)


if __name__ == "__main__":
    main()
