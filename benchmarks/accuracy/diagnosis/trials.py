"""Every mistake on every photograph, with the outputs that a board gives for it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import skimage.data

import prepfold
from benchmarks.accuracy.diagnosis.boards import Tensors
from benchmarks.accuracy.diagnosis.mistakes import Case, cases, with_resizes
from benchmarks.corpus import TRAINED

PHOTOGRAPHS = {
    "development": ("astronaut", "chelsea", "coffee"),
    "held-out": ("rocket", "stereo_motorcycle", "immunohistochemistry"),
}
_ONLY_FOR_CALIBRATION = ("retina", "hubble_deep_field", "colorwheel")
_STANDARD_OPS_AT_OPSET_13 = (
    'extends = "rk3588"\n[rules.opset]\nwhen = "opset < 13"\n[rules.resize-fractional]\nstatus = "ok"'
)

Board = Callable[[onnx.ModelProto, Tensors, Tensors], list[Tensors]]


@dataclass(frozen=True)
class Trial:
    truth: str
    photograph: str
    outputs: Tensors
    options: dict[str, object]
    case: int
    error_ratio: float
    """The squared error against the float model, over what quantization alone gives on this photograph."""


def photograph(name: str) -> np.ndarray:
    found = getattr(skimage.data, name)()
    return found[0] if isinstance(found, tuple) else found


def calibration_set(photographs: tuple[str, ...]) -> list[str]:
    """All the other photographs."""
    return [
        name for group in (*PHOTOGRAPHS.values(), _ONLY_FOR_CALIBRATION) for name in group if name not in photographs
    ]


def trials(path: Path, board: Board, photographs: tuple[str, ...]) -> Iterator[Trial]:
    color, mean, std = TRAINED[path.stem]
    size = onnx.load(path).graph.input[0].type.tensor_type.shape.dim[3].dim_value
    Path("plain.toml").write_text(_STANDARD_OPS_AT_OPSET_13)
    model = prepfold.convert(path, target="plain.toml", input_shape=[1, 3, size, size]).model
    photos = {name: photograph(name) for name in (*photographs, *calibration_set(photographs))}

    def tensor(case: Case, name: str) -> np.ndarray:
        return np.ascontiguousarray(case.seen(photos[name]).transpose(2, 0, 1)[None], np.float32)

    right, *_ = every = list(cases(model, color, np.ones(3) * mean, np.ones(3) * std))
    builds = defaultdict(list)
    for case in every:
        for name in photographs:
            if "stretch-letterbox" not in case.truth or photos[name].shape[0] != photos[name].shape[1]:
                builds[case.resize, case.truth if case.in_settings else None].append((case, name))
    exact, noise = onnxruntime.InferenceSession(model.SerializeToString()), {}

    def error(case: Case, name: str, outputs: Tensors) -> float:
        correct = next(each for each in every if each.said == case.said)
        wanted = exact.run(None, {model.graph.input[0].name: tensor(correct, name)})
        return np.exp(np.mean([np.log(np.mean((a - b) ** 2)) for a, b in zip(wanted, outputs, strict=True)]))

    for (resize, _), runs in builds.items():
        settings = runs[0][0] if runs[0][0].in_settings else right
        calibration = [tensor(settings, name) for name in photos if name not in photographs]
        results = board(with_resizes(model, *resize) if resize else model, calibration, [tensor(*run) for run in runs])
        for (case, name), outputs in zip(runs, results, strict=True):
            own = error(case, name, outputs) if case.dumped is np.asarray else np.inf
            ratio = own / noise.setdefault((name, *case.said), own)  # The correct cases come first.
            options = {"model_color": color, "mean": mean, "std": std, "divisor": 1, **case.said}
            yield Trial(case.truth, name, list(map(case.dumped, outputs)), options, every.index(case), ratio)
