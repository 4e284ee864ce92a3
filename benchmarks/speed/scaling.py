"""`convert` on ten times the work, and on a model above 2 GB."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from benchmarks.speed.process import side_by_side
from models.net import Net

CAMERA = ["--preset", "imagenet", "--source-format", "bgr", "--source-layout", "nhwc", "--source-dtype", "uint8"]
Job = tuple[onnx.ModelProto, list[str]]


def with_nodes(count: int) -> Job:
    """One node in four is rewritten."""
    net = Net(14)
    x = net.conv(net.input([1, 3, 16, 16]), 3, 4)
    for _ in range(count // 4):
        x = net.op("Add", x, net.op("Mul", net.op("HardSwish", net.conv(x, 4, 4, 1)), np.full(1, 1e-4, np.float32)))
    return net.model(x), [*CAMERA, "--target", "horizon-x3"]


def with_resizes(count: int) -> Job:
    """No two are alike, and each is rewritten."""
    net = Net()
    x, nothing = net.conv(net.input([1, 3, 16, 16]), 3, 8), np.zeros(0, np.float32)
    for number in range(count):
        height, width = 12 + number % 19, 12 + number % 17
        sizes = np.array([1, 8, height, width], np.int64)
        x = net.op("Resize", x, nothing, nothing, sizes, mode="linear", coordinate_transformation_mode="align_corners")
        x = net.op("Add", net.op("Tanh", x), net.random(1, 8, height, width))
    return net.model(x), [*CAMERA, "--target", "no-resize"]


def with_weights(megabytes: int) -> Job:
    """In layers of 16 MB."""
    net = Net()
    x = net.conv(net.input([1, 3, 4, 4]), 3, 2048)
    layers = [f"layer_{number}" for number in range(megabytes // 16)]
    for name in layers:
        x = net.op("Tanh", net.op("Conv", x, name))
    model = net.model(x)
    for name in layers:
        model.graph.initializer.append(onnx.numpy_helper.from_array(net.random(2048, 2048, 1, 1), name))
    return model, CAMERA


def with_frame(width: int) -> Job:
    net = Net()
    x = net.op("Relu", net.conv(net.input([1, 3, 640, 640]), 3, 16, stride=2))
    camera = ["--source-format", "nv12", "--yuv", "bt709-video", "--fit", "letterbox"]
    return net.model(x), ["--preset", "imagenet", *camera, "--source-size", f"{width}x{width * 9 // 16}"]


SERIES: dict[str, tuple[Callable[[int], Job], tuple[int, ...]]] = {
    "nodes": (with_nodes, (4, 2000, 20000)),
    "resizes": (with_resizes, (20, 200)),
    "megabytes": (with_weights, (32, 320, 2400)),
    "frame-width": (with_frame, (1216, 3840)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SERIES, action="append")
    for name in parser.parse_args().only or SERIES:
        build, sizes = SERIES[name]
        for size in sizes:
            with tempfile.TemporaryDirectory() as scratch:
                model, flags = build(size)
                onnx.save(model, path := Path(scratch, "model.onnx"), save_as_external_data=size == 2400)
                del model
                command = ["prepfold", "convert", path, "-o", path.with_name("out.onnx"), *flags]
                print(f"| {name} {size:,} | {side_by_side({name: command}, 1)[name]} |", flush=True)
