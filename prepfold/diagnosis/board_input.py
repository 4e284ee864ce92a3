"""`diagnose --board-input`: the same search, with the buffer that was fed in the place of the model's output."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prepfold.diagnosis.camera import Camera
from prepfold.diagnosis.catalogue import ways_to_err
from prepfold.diagnosis.conclusion import cause, diagnosis
from prepfold.diagnosis.dumps import Dump, View
from prepfold.diagnosis.faults import UNRELATED, Fault
from prepfold.diagnosis.fit import Outputs
from prepfold.diagnosis.readings import Evidence, Reading
from prepfold.diagnosis.search import search
from prepfold.diagnosis.simulations import FLOAT, Simulation
from prepfold.diagnosis.trials import Trials
from prepfold.graph import Array
from prepfold.inputs.feeding import Feeding
from prepfold.io.reading import PathLike, read_bytes
from prepfold.options.choices import MODEL_COLORS
from prepfold.preprocess.reference import model_input
from prepfold.results import Diagnosis
from prepfold.targets.files import Chip
from prepfold.vendors.tensor_attributes import Attributes

_ROW_PADDING = 0.5
"""A buffer whose size is off by less than this share may only have rows of another length."""


def check_buffer(
    feeding: Feeding, camera: Camera, picture: Array, path: PathLike, chip: Chip | None, native: bool
) -> Diagnosis:
    d = camera.description
    vendor = chip.vendor if chip else None

    def buffers(faults: Sequence[Fault], simulation: Simulation = FLOAT) -> Outputs:
        frame = camera.frame(picture, faults)
        if any(fault.stage for fault in faults):  # Here that means: normalized by the application already.
            frame = model_input(frame, replace(d, model_layout=d.source_layout))
        if native:
            frame = feeding.native_buffer(frame, chip, Attributes()).array
        return [{"": frame.ravel()}]

    wanted, data = buffers(())[0][""], read_bytes(path)
    readings = [each for each in Dump.read(os.fspath(path), None, None).readings if each.size == wanted.size]
    if len(data) == wanted.nbytes:
        readings = [np.nan_to_num(np.frombuffer(data, wanted.dtype).astype(np.float64))]
    if not readings:
        dims = dict(zip(d.source_layout, camera.frame(picture, ()).shape, strict=True))
        has_whole_rows = len(data) % (dims["h"] * dims["c"]) == 0 and abs(len(data) / wanted.nbytes - 1) < _ROW_PADDING
        detail = f"the buffer has {len(data):,} bytes, and {wanted.nbytes:,} are wanted"
        found = cause({"row-stride" if has_whole_rows else "unexplained": detail}, vendor, 0.0, 1.0)
        return Diagnosis(causes=(found,), numbers=0, notes=())
    same_size = d.source_format in MODEL_COLORS and len(d.source_format) == len(d.model_color) and not d.geometry
    faults = [
        (name, fault)
        for name, fault in ways_to_err(camera.scene())
        if name != "row-stride" and (not fault.stage or (name == "normalized-twice" and same_size and not native))
    ]
    evidence = [Evidence(0, "", [Reading(View(each), wanted.shape, wanted.dtype.kind == "f") for each in readings])]
    result = diagnosis(evidence, search(Trials(evidence, buffers), faults, True), buffers([UNRELATED]), vendor)
    first, *others = result.causes
    if first.id == "none":
        first = replace(first, explanation="The buffer holds what `pack` writes.")
    if not native:
        result = replace(result, notes=(*result.notes, *feeding.frame_notes(chip)))
    return replace(result, causes=(first, *others))
