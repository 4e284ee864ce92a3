"""Whether YOLOX's generated Python runner prints the float model's boxes, in the simulator."""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import cv2
import numpy as np

import prepfold
from benchmarks.corpus import description
from benchmarks.detections import SURE, Score, boxes_in, matched, open_session


def runner_score(model: Path, photos: Path, folder: Path, python: str, **options: object) -> Score:
    """In each picture's own pixels."""
    options |= {"fit": "letterbox", "anchor": "top-left", "target": "rk3588", **description(model)}
    result = prepfold.build(
        model, folder / "net.rknn", calibration=photos / "calibration", toolchain=python, runner="python", **options
    )
    pictures = sorted((photos / "test").iterdir())
    shown = subprocess.run([python, *result.runners, *pictures], check=True, capture_output=True, text=True).stdout
    session, counts = open_session(model), np.zeros(3, int)
    for path, text in zip(pictures, re.split(r"(?m)^  'output'", shown)[1:], strict=True):
        rows = re.findall(r"class (\d+), score (\S+), box (.*)", text)
        printed = [(float(score), (int(kind), np.array(box.split(), float))) for kind, score, box in rows]
        sure, possible = _float_boxes(session, cv2.imread(str(path)))
        claimed = [each for score, each in printed if score >= SURE]
        kept = matched(sure, [each for _, each in printed])
        counts += kept, len(sure), len(claimed) - matched(claimed, possible)
    return Score(*map(int, counts))


def _float_boxes(session, picture: np.ndarray) -> list[list]:
    """The sure ones and the possible ones, with the picture fitted as YOLOX's own code does."""
    [given], size = session.get_inputs(), picture.shape[1::-1]
    ratio = min(given.shape[3] / size[0], given.shape[2] / size[1])
    resized = cv2.resize(picture, (int(size[0] * ratio), int(size[1] * ratio)))
    canvas = np.full((*given.shape[2:], 3), 114, np.float32)
    canvas[: resized.shape[0], : resized.shape[1]] = resized
    outputs = session.run(None, {given.name: canvas.transpose(2, 0, 1)[None]})
    both = boxes_in(outputs, SURE), boxes_in(outputs)
    return [[(kind, (box / ratio).clip(0, size * 2)) for kind, box in found] for found in both]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter with rknn-toolkit2")
    parser.add_argument("model", type=Path, help="yolox_nano_decoded.onnx")
    parser.add_argument("photos", type=Path, help="a folder with calibration/ and test/")
    args = parser.parse_args()
    print("| Build | Boxes found | Invented |\n|---|---|---|")
    for label, options in {"fp16": {"precision": "fp16"}, "int8, tuned": {}}.items():
        with tempfile.TemporaryDirectory() as scratch:
            score = runner_score(args.model, args.photos, Path(scratch), args.python, **options)
        print(f"| {label} | {score} |", flush=True)
