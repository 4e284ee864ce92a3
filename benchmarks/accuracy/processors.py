"""`--from` against the preprocessing of timm and transformers themselves.

The folder is the one that the `classifiers` export wrote. Without one, each of transformers' classes that prepfold
knows is tried with several files.
"""

import argparse
import json
import subprocess
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from PIL import Image

import prepfold
from benchmarks.corpus import CLASSIFIERS
from prepfold.inputs.frameworks.transformers import PROCESSORS

LEVELS = 1.5
_PACKED: Any = {"source_layout": "nhwc", "source_dtype": "uint8"}
_SMALL = {"resample": 2, "do_center_crop": False, "size": {"height": 48, "width": 64}}
_CROPPED = {"resample": 3, "do_center_crop": True, "crop_size": {"height": 40, "width": 44}}
_FILES: dict[str, dict[str, Any]] = {
    "defaults": {},
    "filter": {"resample": 2},
    "bare": {"resample": 2, "size": 64, "crop_size": 56},
    "oblong": _SMALL,
    "nearest": _SMALL | {"resample": 0},
    "numbers": _SMALL | {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6], "rescale_factor": 1 / 127.5},
    "normalized": _SMALL | {"do_normalize": True, "rescale_offset": True, "include_top": False},
    "raw": _SMALL | {"do_normalize": False, "do_rescale": False, "do_flip_channel_order": False},
    "side": {"resample": 3, "size": {"shortest_edge": 61}, "crop_size": 48, "crop_pct": 0.8},
    "side_cropped": _CROPPED | {"size": {"shortest_edge": 61}},
    "oblong_cropped": _CROPPED | {"size": {"height": 51, "width": 67}, "ensure_multiple_of": 8},
    "only_cropped": _CROPPED | {"do_resize": False},
}


def _run(model: onnx.ModelProto, value: Any) -> Any:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {session.get_inputs()[0].name: value})[0]


def _passing_on(folder: Path, name: str, size: Any = (224, 224)) -> Path:
    """A model whose result is its input, so that converting it leaves the preprocessing alone in the graph."""
    ends = [[onnx.helper.make_tensor_value_info(each, onnx.TensorProto.FLOAT, [1, 3, *size])] for each in "xy"]
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["x"], ["y"])], name, *ends)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "identity.onnx")
    return folder / "identity.onnx"


def _rows(name: str, model: Path, pictures: list[Path], theirs: Any, scratch: Path) -> list[str]:
    config, identity = model.parent / "preprocessor_config.json", _passing_on(scratch, name)
    if not config.exists():
        config = model.parent / "config.json"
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


def _save_theirs(python: str, folder: Path, pictures: list[Path], scratch: Path) -> None:
    subprocess.run([python, Path(__file__).with_name("_their_pixels.py"), folder, scratch, *pictures], check=True)


def _compare_classifiers(python: str, folder: Path, pictures: list[Path], scratch: Path) -> None:
    _save_theirs(python, folder, pictures, scratch)
    print(f"| Model | Through | Within {LEVELS} levels | Largest gap | Same top class | Cosine |\n{'|---' * 6}|")
    for name in CLASSIFIERS:
        model, theirs = folder / name / f"{name}.onnx", np.load(scratch / f"{name}.npy")
        print(*_rows(name, model, pictures, theirs, scratch), sep="\n", flush=True)


def _gap(config: Path, pictures: list[Path], theirs: Any, scratch: Path) -> float:
    """The largest difference, in 255ths of the range of their values."""
    identity = _passing_on(scratch, "identity", theirs.shape[-2:])
    plain = prepfold.convert(identity, from_file=config).model
    ours = [_run(plain, prepfold.pack(identity, path, from_file=config).array) for path in pictures]
    return float(255 * np.abs(np.stack(ours) - theirs).max() / np.ptp(theirs))


def _compare_classes(python: str, pictures: list[Path], scratch: Path) -> None:
    for name, (case, entries) in product(PROCESSORS, _FILES.items()):
        (folder := scratch / "files" / f"{name}-{case}").mkdir(parents=True)
        document = {"image_processor_type": f"{name}ImageProcessor", **entries}
        (folder / "preprocessor_config.json").write_text(json.dumps(document))
    _save_theirs(python, scratch / "files", pictures, scratch)
    print("| Class and file | Largest gap |\n|---|---|")
    for saved in sorted(scratch.glob("*.npy")):
        config = scratch / "files" / saved.stem / "preprocessor_config.json"
        try:
            print(f"| {saved.stem} | {_gap(config, pictures, np.load(saved), scratch):.2f} |")
        except prepfold.InputError as error:
            print(f"| {saved.stem} | refused: {str(error).removeprefix(f'In {config}: ')} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter with timm and transformers")
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--images", required=True, type=Path)
    arguments = parser.parse_args()
    pictures = sorted(arguments.images.iterdir())
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.folder:
            _compare_classifiers(arguments.python, arguments.folder, pictures, Path(scratch))
        else:
            _compare_classes(arguments.python, pictures, Path(scratch))
