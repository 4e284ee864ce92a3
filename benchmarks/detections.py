"""Holding a built detector's boxes against the float model's, with none of prepfold's own measuring."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

import prepfold
from benchmarks.corpus import description

SURE, FOUND_AGAIN, SAME_BOX = 0.4, 0.25, 0.5
"""Two scores, and an intersection over union."""

_SIMULATE = """
import runpy, sys, numpy as np
rknn = runpy.run_path(sys.argv[1])["rknn"]
rknn.init_runtime()
for number, frame in enumerate(np.load(sys.argv[2])):
    np.savez(f"{sys.argv[2]}.{number}", *rknn.inference([frame[None]]))
"""


def letterboxed(model: Path, folder: Path, scratch: str) -> Path:
    """The pictures at the model's size, as its own code fits them: YOLOX pads, and the others stretch."""
    height, width = open_session(model).get_inputs()[0].shape[2:]
    (fitted := Path(scratch, folder.name)).mkdir()
    for path in sorted(folder.iterdir()):
        picture = cv2.imread(str(path))
        if "yolox" in model.stem:
            side = max(picture.shape[:2])
            picture = np.pad(picture, [(0, side - each) for each in picture.shape[:2]] + [(0, 0)], constant_values=114)
        cv2.imwrite(str(fitted / f"{path.stem}.png"), cv2.resize(picture, (width, height)))
    return fitted


def frames(model: Path, folder: Path) -> np.ndarray:
    order = 1 if description(model)["model_color"] == "bgr" else -1
    return np.stack([cv2.imread(str(path))[..., ::order] for path in sorted(folder.iterdir())])


def script_outputs(result: prepfold.Build, python: str, images: Path, model: Path) -> tuple[list[dict], list[list]]:
    """For each picture, from the script that the build left: the body's outputs, and the original's."""
    np.save(stack := Path(result.artifact).with_suffix(".npy"), pictures := frames(model, images))
    command = [python, "-c", _SIMULATE, result.settings.file, str(stack)]
    subprocess.run(command, check=True, capture_output=True, timeout=1800, cwd=stack.parent)
    names = [each.name for each in result.model.graph.output]
    handed = [dict(zip(names, np.load(f"{stack}.{n}.npz").values(), strict=True)) for n in range(len(pictures))]
    tail = result.tail and open_session(result.tail)
    return handed, [tail.run(None, each) if tail else list(each.values()) for each in handed]


@dataclass(frozen=True)
class Score:
    kept: int
    expected: int
    invented: int

    @staticmethod
    def of(model: Path, images: Path, outputs: list[list[np.ndarray]]) -> "Score":
        session, said, counts = open_session(model), description(model), np.zeros(3, int)
        for frame, ours in zip(frames(model, images), outputs, strict=True):
            tensor = ((frame - np.array(said["mean"])) / said["std"]).transpose(2, 0, 1)[None].astype(np.float32)
            theirs = session.run(None, {session.get_inputs()[0].name: tensor})
            sure, claimed = boxes_in(theirs, SURE), boxes_in(ours, SURE)
            kept, confirmed = matched(sure, boxes_in(ours)), matched(claimed, boxes_in(theirs))
            counts += kept, len(sure), len(claimed) - confirmed
        return Score(*map(int, counts))

    def __str__(self) -> str:
        return f"{self.kept} of {self.expected} | {self.invented}"


def boxes_in(outputs: list[np.ndarray], least: float = FOUND_AGAIN) -> list[tuple[int, np.ndarray]]:
    """Classes and corners after non-maximum suppression: from YOLOX's rows, or from UltraFace's two outputs."""
    if len(outputs) == 2:
        scores, corners = outputs[0][0, :, 1:], outputs[1][0]
    else:
        rows = outputs[0][0]
        scores, corners = rows[:, 4:5] * rows[:, 5:], np.hstack([rows[:, :2] + k * rows[:, 2:4] for k in (-0.5, 0.5)])
    found, best = [], scores.max(axis=1)
    for at in np.argsort(-best)[: np.count_nonzero(best >= least)]:
        if not matched([each := (int(scores[at].argmax()), corners[at])], found, 0.45):
            found.append(each)
    return found


def matched(wanted: list, among: list, overlap: float = SAME_BOX) -> int:
    return sum(any(kind == other and _overlap(box, there) >= overlap for other, there in among) for kind, box in wanted)


def _overlap(a: np.ndarray, b: np.ndarray) -> float:
    shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared + 1e-12)


def open_session(model: Path | str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(str(model), options)
