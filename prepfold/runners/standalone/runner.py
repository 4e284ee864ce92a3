"""Written by prepfold: a picture in, the original model's outputs out.

As a script:  python THIS_FILE photo.jpg
As a module:

    with Runner() as runner:
        picture = read_picture("photo.jpg")
        outputs = runner(picture)
        found = answers(outputs, picture)  # Classes, objects, a map of classes, points or text.

Keep it in the folder of the model's files. It needs NumPy, OpenCV and the vendor's runtime; onnxruntime if there is a
TAIL; and Pillow if a fit in FRAMES is antialiased.
With Pillow it reads every picture that prepfold does, and without it the usual JPEG, PNG and BMP files.
prepfold has not run this file. Its tests run such files in the vendor's simulator. None has run on a board.
"""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from prepfold.runners.standalone.chip import Chip
from prepfold.runners.standalone.frames import FRAMES, PICTURE_INPUT, frame_of, read_picture, view_of
from prepfold.tasks.answers import Answers, Class, Readings, named
from prepfold.tasks.box_decoding import FOUND_AGAIN, SUPPRESSED

# onnxruntime, which the simulator uses too, reports to Microsoft by default.
if "ORT_DISABLE_TELEMETRY" not in os.environ:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if sys.modules.get("onnxruntime"):  # It reads the variable only once, as it is imported.
        sys.modules["onnxruntime"].disable_telemetry_events()

FOLDER = Path(__file__).absolute().parent
TAIL: str | None = None
# Where the outputs have their answers. `--task`, `--boxes` and `--names` set that.
READINGS = Readings()
# Name, type and shape, where -1 is a length that varies. First what the chip's model takes, and then what it gives.
INPUTS: list[tuple[str, str, tuple[int, ...]]] = []
OUTPUTS: list[tuple[str, str, tuple[int, ...]]] = []
SIDE_INPUTS: list[tuple[str, str, tuple[int, ...]]] = []  # What only the tail reads.


class Runner:
    """Loads the model once, to be called for each picture. Without a board's runtime, it uses the simulator."""

    def __init__(self, simulator: bool | None = None) -> None:
        if TAIL:
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # As it was verified.
            self.tail = onnxruntime.InferenceSession(str(FOLDER / TAIL), options, ["CPUExecutionProvider"])
        self.chip = Chip(FOLDER, simulator)

    def __call__(self, picture: np.ndarray | None, others: dict[str, Any] | None = None) -> dict[str, np.ndarray]:
        """The original's outputs, by name. `others` has a picture or an array for each further input, by name."""
        others = dict(others or {})
        for name in others.keys() & FRAMES.keys():
            others[name] = frame_of(others[name], name)
        if picture is not None and not FRAMES:
            raise ValueError("This model takes no picture. Give its inputs with --input, or in `others`.")
        return self.run_frame(None if picture is None else frame_of(picture), others)

    def run_frame(self, frame: np.ndarray | None, others: dict[str, Any] | None = None) -> dict[str, np.ndarray]:
        """The same for a frame that is already as FRAMES says, such as a camera's. It may be flat."""
        given = dict(others or {})
        if frame is not None:
            given[PICTURE_INPUT] = frame
        feeds = _feeds(given)
        computed = self.chip.run([feeds[name] for name, _, _ in INPUTS])
        outputs = {}
        for position, (name, dtype, shape) in enumerate(OUTPUTS):
            outputs[name] = np.asarray(computed[position], dtype)
            if shape.count(-1) <= 1:
                outputs[name] = outputs[name].reshape(shape)
        if not TAIL:
            return outputs
        outputs.update({name: feeds[name] for name, _, _ in SIDE_INPUTS})
        results = self.tail.run(None, outputs)
        # For an output that passes through, some versions of onnxruntime give a view that outlives its memory.
        return {each.name: outputs.get(each.name, results[at]) for at, each in enumerate(self.tail.get_outputs())}

    def close(self) -> None:
        self.chip.close()

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def answers(
    outputs: dict[str, np.ndarray],
    picture: np.ndarray | None = None,
    least_score: float = FOUND_AGAIN,
    most_overlap: float = SUPPRESSED,
    most_objects: int = 300,
) -> Answers:
    """In the pixels of the picture, or without one of the frame."""
    return READINGS.read(outputs, view_of(picture), (least_score, most_overlap, most_objects))


def detections(
    outputs: dict[str, np.ndarray],
    picture: np.ndarray | None = None,
    least_score: float = FOUND_AGAIN,
    most_overlap: float = SUPPRESSED,
) -> np.ndarray:
    """A row for each object, however many: left, top, right, bottom, score and class."""
    assert READINGS.objects
    boxes = READINGS.objects._replace(prototypes=None, point_width=0)
    found = boxes.read(outputs, (), view_of(picture), (least_score, most_overlap, sys.maxsize))
    return np.reshape([(*each.box, each.kind.score, each.kind.number) for each in found], (-1, 6))


if READINGS.objects is None:
    del detections


def _feeds(given: dict[str, Any]) -> dict[str, np.ndarray]:
    """Each input in the shape that the graph declares."""
    feeds = dict(given)
    for name, spec in FRAMES.items():
        if name not in given:
            continue
        frame, shape, height = np.asarray(given[name]), spec["shape"], spec["size"][1]
        is_shaped = frame.ndim == 1 or frame.squeeze().shape == tuple(each for each in shape if each != 1)
        if frame.dtype != spec["dtype"] or frame.size != np.prod(shape) or not is_shaped:
            raise ValueError(f"A frame is {spec['dtype']} {list(shape)}, and not {frame.dtype} {list(frame.shape)}.")
        frame = frame.reshape(shape)
        if spec["planes"] == 2:
            feeds[name], feeds[name + "_uv"] = (
                frame[:, :height],
                frame[:, height:].reshape(shape[0], height // 2, -1, 2),
            )
        elif spec["staged"] and spec["layout"] == "nhwc":
            feeds[name] = frame.transpose(0, 3, 1, 2)
        else:
            feeds[name] = frame
    for name, dtype, shape in INPUTS + SIDE_INPUTS:
        if name not in feeds:
            raise ValueError(
                f"The model also takes {name!r}, {dtype} {list(shape)}. Give it with --input, or in `others`."
            )
        if name not in FRAMES:
            feeds[name] = np.asarray(feeds[name], dtype).reshape(shape)
    return feeds


def _label(kind: Class) -> str:
    return kind.name or f"class {kind.number}"


def _point_lines(points: np.ndarray | None) -> list[str]:
    return [] if points is None else [f"  point {x:.0f} {y:.0f}, score {score:.2f}" for x, y, score in points]


def _lines(found: Answers) -> Iterator[str]:
    """As the C example prints them."""
    yield from (f"{_label(each)}, score {each.score:.2f}" for each in found.classes or ())
    for kind, box, points, mask in found.objects or ():
        area = "" if mask is None else f", mask of {mask.sum()} pixels"
        yield f"{_label(kind)}, score {kind.score:.2f}, box {' '.join(f'{each:.0f}' for each in box)}{area}"
        yield from _point_lines(points)
    if found.objects == []:
        yield "no object"
    if found.class_map is not None:
        areas = np.bincount(found.class_map[found.class_map >= 0])
        yield from (f"{_label(named(int(n), 1, READINGS.names))}, {areas[n]} pixels" for n in np.flatnonzero(areas))
    yield from _point_lines(found.points)
    if found.characters is not None:
        yield (
            f"text: {found.text}" if found.text is not None else " ".join(["characters:", *map(str, found.characters)])
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Run the model on pictures.")
    parser.add_argument("pictures", nargs="+" if FRAMES else "*")
    parser.add_argument("--simulator", action="store_true", default=None, help="Even where a board's runtime is.")
    parser.add_argument(
        "--input", nargs=2, action="append", default=[], metavar=("NAME", "FILE"), help="A further picture or .npy."
    )
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="Write PICTURE_NUMBER.OUTPUT_NUMBER.npy there.")
    parser.add_argument("--min-score", type=float, default=FOUND_AGAIN)
    given = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    others = {name: read_picture(path) if name in FRAMES else np.load(path) for name, path in given.input}
    for path in given.pictures[:1]:
        read_picture(path)  # The simulator is slow to start, so a mistyped name is better found now.
    with Runner(given.simulator) as runner:
        for number, path in enumerate(given.pictures or [None]):
            picture = read_picture(path) if path else None
            outputs = runner(picture, others)
            print(f"{path or 'The inputs'}:")
            for position, (name, values) in enumerate(outputs.items()):
                line = f"  {name!r}: {values.dtype} {list(values.shape)}"
                if values.size:
                    line += f", from {values.min():.4g} to {values.max():.4g} (at {values.argmax()})"
                print(line)
                if given.save:
                    given.save.mkdir(parents=True, exist_ok=True)
                    np.save(given.save / f"{number}.{position}.npy", values)
            for line in _lines(answers(outputs, picture, given.min_score)):
                print(f"  {line}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(f"Error: {error}")
