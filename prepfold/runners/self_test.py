"""A frame and the simulator's outputs for it, by which the C example tests a board."""

import io
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from prepfold.conversion.lowered import LoweredModel
from prepfold.graph import Array
from prepfold.graph.runtime import Session
from prepfold.io.picture_sets import Sample
from prepfold.io.pictures import is_picture_file, read_picture
from prepfold.preprocess.reference import as_graph_inputs, in_layout
from prepfold.runners.interface import Interface

FOLDER = "self_test"
_ALLOWANCE, _ENOUGH = 6.0, 30.0
"""In dB. A board that rounds in its own way is about 3 dB further from the simulator than that is from float."""


@dataclass(frozen=True)
class SelfTest:
    inputs: Sequence[str | None]
    """A file for each. A chroma plane that comes with its picture has none."""
    least_db: Sequence[float]
    command: str
    files: Mapping[str, bytes]

    @staticmethod
    def of(
        model: LoweredModel, sample: Sample, simulated: Mapping[str, Array], body: Path, library: Path
    ) -> "SelfTest":
        interface, samples = Interface.of(model.graph, model.tail, model.job.target), model.calibration_set([sample])
        stored = {each.name: (".bin", _raw(np.zeros(each.elements or 0))) for each in interface.side_inputs}
        for feeding in samples.chosen:
            path, frame = samples.source(feeding, 0), interface.frames.get(feeding.name)
            if frame and is_picture_file(path) and path.suffix.lower() != ".npy":
                stored[feeding.name] = ".ppm", _ppm(path)
                continue
            values = samples.frame(feeding, 0)
            if frame and frame.is_staged:
                values = in_layout(values, frame.description.source_layout, "nchw")
            planes = as_graph_inputs(feeding.name, values, frame.description) if frame else {feeding.name: values}
            stored |= {name: (".bin", _raw(each)) for name, each in planes.items()}
        order = [each.name for each in (*interface.inputs, *interface.side_inputs)]
        names = {name: f"input{order.index(name)}{suffix}" for name, (suffix, _) in stored.items()}
        files = {f"{FOLDER}/{names[name]}": data for name, (_, data) in stored.items()}
        outputs = model.graph.outputs
        files |= {f"{FOLDER}/output{number}.bin": _raw(simulated[name]) for number, name in enumerate(outputs)}

        exact = Session(model.graph).run(next(iter(model.feeds([sample]))))
        least = [min(_decibels(exact[name], simulated[name]) - _ALLOWANCE, _ENOUGH) for name in outputs]
        words = ["prepfold", "diagnose", f"./{body.name}"]
        words += (f"./{library.name}/{FOLDER}/{name}" for name in names.values() if name.endswith(".ppm"))
        for number, name in enumerate(outputs):
            words.append(f"--board-output={name}=board_output{number}.bin")
        return SelfTest([names.get(name) for name in order], least, shlex.join(words), files)


def _raw(values: Array) -> bytes:
    return np.asarray(values, "<f4").tobytes()


def _ppm(picture: Path) -> bytes:
    file = io.BytesIO()
    Image.fromarray(read_picture(picture)[..., :3]).save(file, "PPM")
    return file.getvalue()


def _decibels(exact: Array, simulated: Array) -> float:
    """As example/self_test.c has it."""
    exact, simulated = (np.nan_to_num(np.ravel(each).astype(np.float32)).astype(float) for each in (exact, simulated))
    signal = simulated.var() if simulated.size > 1 else simulated[0] ** 2
    return float(10 * np.log10(max(signal, 1e-30) / max(np.mean((exact - simulated) ** 2), 1e-40)))
