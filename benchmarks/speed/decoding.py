"""The C library's decoding of YOLOX and YOLOv8 heads at 640x640, beside a loop written by hand for each.

The heads are built as the exports build them. Their int8 outputs are made up: eight rows see each object.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import prepfold
from models.net import Net
from prepfold.graph import Array

_SIDES, _CLASSES, _LANES = (80, 40, 20), 80, 16
_CELLS = np.hstack([np.indices((side, side), np.float32)[::-1].reshape(2, -1) for side in _SIDES])
_STRIDES = np.concatenate([np.full(side * side, 640 / side, np.float32) for side in _SIDES])


def _levels(net: Net, widths: tuple[int, ...], activation: str | None) -> Iterator[list[str]]:
    """What the chip gives for each. All but the first are scores, which are low."""
    image = net.input([1, 3, 640, 640])
    for side in _SIDES:
        x = net.op("AveragePool", image, kernel_shape=[640 // side] * 2, strides=[640 // side] * 2)
        weights = [np.full((width, 3, 1, 1), 0.01, np.float32) for width in widths]
        scores = (net.op("Conv", x, each, np.full(len(each), -5, np.float32)) for each in weights[1:])
        yield [net.op("Conv", x, weights[0]), *(net.op(activation, each) if activation else each for each in scores)]


def _rows(net: Net, maps: list[str], width: int) -> str:
    return net.op("Concat", *(net.op("Reshape", each, np.array([1, width, -1])) for each in maps), axis=2)


def _part(net: Net, x: str, start: int, end: int, axis: int) -> str:
    return net.op("Slice", x, *(np.array([each]) for each in (start, end, axis)))


def yolox() -> tuple[onnx.ModelProto, list[str]]:
    levels = list(_levels(net := Net(), (4, 1, _CLASSES), "Sigmoid"))
    rows = net.op("Transpose", _rows(net, [net.op("Concat", *each, axis=1) for each in levels], 85), perm=[0, 2, 1])
    centres = net.op("Mul", net.op("Add", _part(net, rows, 0, 2, 2), _CELLS.T), _STRIDES[:, None])
    sizes = net.op("Mul", net.op("Exp", _part(net, rows, 2, 4, 2)), _STRIDES[:, None])
    result = net.op("Concat", centres, sizes, _part(net, rows, 4, 85, 2), axis=2)
    return net.model(result), [name for each in levels for name in each]


def yolov8() -> tuple[onnx.ModelProto, list[str]]:
    levels = list(_levels(net := Net(), (64, _CLASSES), None))
    rows = _rows(net, [net.op("Concat", *each, axis=1) for each in levels], 144)
    bins = net.op(
        "Transpose", net.op("Reshape", _part(net, rows, 0, 64, 1), np.array([1, 4, 16, -1])), perm=[0, 2, 1, 3]
    )
    sides = net.op("Conv", net.op("Softmax", bins, axis=1), np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1))
    sides = net.op("Reshape", sides, np.array([1, 4, -1]))
    first, second = net.op("Sub", _CELLS + 0.5, _part(net, sides, 0, 2, 1)), _part(net, sides, 2, 4, 1)
    second = net.op("Add", _CELLS + 0.5, second)
    centres, sizes = net.op("Div", net.op("Add", first, second), np.array(2, np.float32)), net.op("Sub", second, first)
    boxes = net.op("Mul", net.op("Concat", centres, sizes, axis=1), _STRIDES)
    result = net.op("Concat", boxes, net.op("Sigmoid", _part(net, rows, 64, 144, 1)), axis=1)
    return net.model(result), [name for each in levels for name in each]


def _outputs(is_yolox: bool, objects: int) -> Iterator[Array]:
    random = np.random.default_rng(0)
    for number, side in enumerate(_SIDES):
        logits = random.normal(-7, 1, (1 + _CLASSES, side, side))
        for _ in range(objects * (2, 1, 1)[number] // 4):
            kind, y, x = random.integers((_CLASSES, side - 2, side - 4))
            logits[[0, 1 + kind], y : y + 2, x : x + 4] = random.normal(1.5, 0.6, (2, 2, 4))
        if is_yolox:
            yield from (random.normal(2, 0.1, (4, side, side)), *np.split(1 / (1 + np.exp(-logits)), [1]))
        else:
            yield from (random.normal(0, 1, (64, side, side)), logits[1:])


def _as_on_the_chip(values: Array) -> bytes:
    low, high = min(values.min(), 0), max(values.max(), 1)
    scale = np.float32((high - low) / 255)
    zero_point = np.int32(round(-128 - low / scale))
    codes = np.rint(values / scale + zero_point).clip(-128, 127).astype(np.int8)
    blocks = np.pad(codes, ((0, -len(codes) % _LANES), (0, 0), (0, 0))).reshape(-1, _LANES, codes[0].size)
    return scale.tobytes() + zero_point.tobytes() + blocks.transpose(0, 2, 1).tobytes()


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Head | Objects | Boxes kept | The library | By hand | Ratio |\n|---|---|---|---|---|---|")
    for make in (yolox, yolov8):
        with tempfile.TemporaryDirectory() as name:
            (model, ends), folder = make(), Path(name)
            Image.new("RGB", (640, 640)).save(folder / "black.png")
            boxes = "xywh,objectness" if make is yolox else "xywh,classes"
            options = {"target": "rk3588", "preset": "unit", "cut": ends, "boxes": boxes, "runner": "c"}
            prepfold.convert(model, folder / "net.onnx", images=folder / "black.png", **options)
            sources = [each for each in folder.glob("net_c/*.c") if each.name != "chip.c"]
            words = ["gcc", "-O3", f"-D{make.__name__.upper()}", "-Inet_c", Path(__file__).with_suffix(".c"), *sources]
            subprocess.run([*words, "-lm"], check=True, cwd=folder)
            for objects in (0, 8, 40):
                (folder / "outputs").write_bytes(b"".join(map(_as_on_the_chip, _outputs(make is yolox, objects))))
                shown = subprocess.run(["./a.out", "outputs"], check=True, cwd=folder, capture_output=True).stdout
                kept, ours, theirs = np.loadtxt(shown.splitlines()).T
                times = f"{np.median(ours):.1f} µs | {np.median(theirs):.1f} µs | {np.median(ours / theirs):.2f}x"
                print(f"| {make.__name__} | {objects} | {kept[0]:.0f} | {times} |")
