"""Written by prepfold: a picture in, the original model's outputs out.

As a script:  python THIS_FILE photo.jpg
As a module:

    with Runner() as runner:
        picture = read_picture("photo.jpg")
        outputs = runner(picture)
        found = detections(outputs, picture)  # Only if there are BOXES.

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
from pathlib import Path
from typing import Any

import numpy as np

from prepfold.runners.standalone.chip import Chip
from prepfold.runners.standalone.frames import FRAMES, MODEL_SIZE, PICTURE_INPUT, frame_of, read_picture, to_picture
from prepfold.tasks.box_decoding import FOUND_AGAIN, SUPPRESSED, all_boxes

# onnxruntime, which the simulator uses too, reports to Microsoft by default.
if "ORT_DISABLE_TELEMETRY" not in os.environ:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if sys.modules.get("onnxruntime"):  # It reads the variable only once, as it is imported.
        sys.modules["onnxruntime"].disable_telemetry_events()

FOLDER = Path(__file__).absolute().parent
TAIL: str | None = None
# Where the outputs have their boxes and scores. `--boxes` sets it.
BOXES: Any = None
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

    def __call__(self, picture: np.ndarray, others: dict[str, Any] | None = None) -> dict[str, np.ndarray]:
        """The original's outputs, by name. `others` has a picture or an array for each further input, by name."""
        others = dict(others or {})
        for name in others.keys() & FRAMES.keys():
            others[name] = frame_of(others[name], name)
        return self.run_frame(frame_of(picture), others)

    def run_frame(self, frame: np.ndarray, others: dict[str, Any] | None = None) -> dict[str, np.ndarray]:
        """The same for a frame that is already as FRAMES says, such as a camera's. It may be flat."""
        feeds = _feeds({**(others or {}), PICTURE_INPUT: frame})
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


def detections(
    outputs: dict[str, np.ndarray],
    picture: np.ndarray | None = None,
    least_score: float = FOUND_AGAIN,
    most_overlap: float = SUPPRESSED,
) -> np.ndarray:
    """A row for each object, best first: left, top, right, bottom, score and class. Pixels are as in `to_picture`."""
    found = all_boxes(BOXES, outputs)
    found = found.taking(np.isfinite(found.corners).all(axis=1)).suppressed(least_score, most_overlap)
    corners = found.corners.reshape(-1, 2, 2)
    if BOXES.normalized:
        corners = corners * MODEL_SIZE
    size = FRAMES[PICTURE_INPUT]["size"] if picture is None else picture.shape[1::-1]
    return np.column_stack([to_picture(corners, picture).clip(0, size).reshape(-1, 4), found.scores, found.labels])


if BOXES is None:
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
            feeds[name], feeds[name + "_uv"] = frame[:, :height], frame[:, height:].reshape(1, height // 2, -1, 2)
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


def main() -> None:
    parser = argparse.ArgumentParser(description="Run the model on pictures.")
    parser.add_argument("pictures", nargs="+")
    parser.add_argument("--simulator", action="store_true", default=None, help="Even where a board's runtime is.")
    parser.add_argument(
        "--input", nargs=2, action="append", default=[], metavar=("NAME", "FILE"), help="A further picture or .npy."
    )
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="Write PICTURE_NUMBER.OUTPUT_NUMBER.npy there.")
    if BOXES:
        parser.add_argument("--min-score", type=float, default=FOUND_AGAIN)
    given = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    others = {name: read_picture(path) if name in FRAMES else np.load(path) for name, path in given.input}
    read_picture(given.pictures[0])  # The simulator is slow to start, so a mistyped name is better found now.
    with Runner(given.simulator) as runner:
        for number, path in enumerate(given.pictures):
            picture = read_picture(path)
            outputs = runner(picture, others)
            print(f"{path}:")
            for position, (name, values) in enumerate(outputs.items()):
                line = f"  {name!r}: {values.dtype} {list(values.shape)}"
                if values.size:
                    line += f", from {values.min():.4g} to {values.max():.4g} (at {values.argmax()})"
                print(line)
                if given.save:
                    given.save.mkdir(parents=True, exist_ok=True)
                    np.save(given.save / f"{number}.{position}.npy", values)
            if BOXES:
                found = detections(outputs, picture, given.min_score)
                if not len(found):
                    print(f"  no object with a score of {given.min_score:g} or more")
                for left, top, right, bottom, score, kind in found:
                    print(f"  class {kind:.0f}, score {score:.2f}, box {left:.0f} {top:.0f} {right:.0f} {bottom:.0f}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(f"Error: {error}")
