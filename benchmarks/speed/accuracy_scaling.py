"""`python -m benchmarks.accuracy_scaling`: `accuracy` on ten times the nodes, and on ten times the pictures."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from benchmarks.speed.process import Usage, side_by_side
from models.net import Net

SERIES = {
    "nodes": [(nodes, 32, 12) for nodes in (300, 1000, 3000)],
    "pictures": [(12, 640, pictures) for pictures in (30, 300)],
}
"""The nodes, the side of the input, and the pictures."""


def residual_network(nodes: int, side: int) -> onnx.ModelProto:
    net = Net(14)
    x = net.conv(net.input([1, 3, side, side]), 3, 8, stride=2)
    for _ in range(nodes // 3):
        x = net.op("Add", x, net.op("Tanh", net.conv(x, 8, 8, 1)))
    return net.model(x)


def measured(nodes: int, side: int, pictures: int) -> Usage:
    """The pictures both calibrate and judge."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        model, folder = Path(scratch, "model.onnx"), Path(scratch, "pictures")
        onnx.save(residual_network(nodes, side), model)
        folder.mkdir()
        for number in range(pictures):
            coarse = Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8))
            coarse.resize((side, side)).save(folder / f"{number}.jpg")
        flags = ["--target", "rk3588", "--preset", "imagenet", "--calibration", folder, "--images", folder]
        return side_by_side({"accuracy": ["prepfold", "accuracy", model, *flags]}, 1)["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SERIES, action="append")
    for name in parser.parse_args().only or SERIES:
        for nodes, side, pictures in SERIES[name]:
            usage = measured(nodes, side, pictures)
            print(f"| {nodes:,} nodes | {pictures} pictures of {side}x{side} | {usage} |", flush=True)


if __name__ == "__main__":
    main()
