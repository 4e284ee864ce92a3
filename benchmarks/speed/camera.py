"""What a camera's frames cost on the NPU, by RKNN's estimates."""

import argparse
import re
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import prepfold
from benchmarks.corpus import description
from benchmarks.toolchains import compiled
from prepfold.graph.storage import load_graph

FRAMES = (
    "nv12:1280x720",
    "nv12:1920x1080",
    "nv12:640x480",
    "nv12:320x320",
    "nv12:1024x768",
    "i420:1280x720",
    "bgr:1280x720",
)


def options(frame: str, fit: str) -> dict[str, object]:
    source, size = frame.split(":")
    yuv = {} if source in ("rgb", "bgr") else {"yuv": "bt601-video"}
    return {"source_format": source, "source_size": size, "fit": fit, **yuv}


def whole_frame():
    """Leaves only the form that converts every pixel and then resizes."""
    return mock.patch("prepfold.passes.folding.frames.cells_along", return_value=())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter with rknn-toolkit2")
    parser.add_argument("model", type=Path)
    parser.add_argument("--chip", default="rk3588")
    parser.add_argument("--fit", default="letterbox")
    parser.add_argument("--frames", nargs="+", default=FRAMES, help="FORMAT:WxH")
    args = parser.parse_args()

    def measured(**said):
        result = prepfold.convert(args.model, target=args.chip, **description(args.model), **said)
        (built,) = compiled([load_graph(result.model)], args.python, args.chip)
        told = re.search(r"adds about (\d+)%", " ".join(result.warnings))
        return built, f"{1 + int(told[1]) / 100:.1f}x" if told else "none"

    bare, _ = measured()
    print(f"Bare: {bare.estimates}, {sum(layer.device != 'npu' for layer in bare.layers)} CPU layers")
    print("| Frame | Form | Cycles | Traffic | Warning | CPU layers |\n|---|---|---|---|---|---|")
    for frame in args.frames:
        for form, context in (("whole frame", whole_frame), ("chosen", nullcontext)):
            with context():
                built, told = measured(**options(frame, args.fit))
            ratios = (f"{built.estimates[key] / bare.estimates[key]:.1f}x" for key in ("cycles", "traffic_kb"))
            cpu = " ".join(layer.op_type for layer in built.layers if layer.device != "npu") or "none"
            figures = " | ".join([*ratios, told, cpu]) if built.built else built.error
            print(f"| {frame} | {form} | {figures} |", flush=True)
