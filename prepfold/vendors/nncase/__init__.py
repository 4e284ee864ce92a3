"""Canaan's nncase, for the K230. Its preprocessing computes `(x - mean) / std`."""

from pathlib import Path
from typing import Any

from prepfold.io.templates import rendered
from prepfold.preprocess.description import Description
from prepfold.results import Settings
from prepfold.vendors.base import CalibrationFormat, Vendor
from prepfold.vendors.nncase.backend import BACKEND, artifact_name
from prepfold.vendors.spec import ModelSpec, Port
from prepfold.vendors.stages import (
    NEEDS_CALIBRATION,
    mean_and_std,
    plain_ranges,
    require,
    require_float_nchw,
    standardized,
)

_CALIBRATORS = ("NoClip", "Kld")
_FIXES = {
    "channel-swap": "Feed the channels in the other order: the script leaves swapRB off.",
    "normalized-twice": "With preprocess = True the model normalizes: feed plain 0..255 pixels.",
    "not-normalized": "Set preprocess = True, with mean and std.",
    "std-multiplied": "std divides: give the std itself, not its reciprocal.",
    "layout": "Feed the layout that input_layout names.",
}


def _write(spec: ModelSpec) -> Settings:
    method, options = spec.plan.calibrator or _CALIBRATORS[0], dict[str, Any](target="k230")
    require(method in _CALIBRATORS, f"nncase has no calibrator {method!r}")
    for _, port, d in spec.stages:
        require(len(spec.ports) == 1, "nncase preprocesses only a model with one input")
        options |= _preprocessing(port, d)
    text = rendered(
        Path(__file__).with_name("build_script.py.j2"),
        model=spec.model_from_file,
        options=options,
        calibration=spec.calibration,
        method=method,
        ranges=plain_ranges(spec.plan.ranges),
        artifact=artifact_name(spec),
    )
    command = spec.script_command(".nncase.py")
    notes = (NEEDS_CALIBRATION,)
    return Settings(vendor="nncase", fields=options, text=text, command=command, notes=notes)


def _preprocessing(port: Port, d: Description) -> dict[str, Any]:
    require_float_nchw(d, "nncase")
    require(d.source_format == d.model_color, "nncase converts no colours, and swapping channels is free in the graph")
    require(not d.geometry, "nncase's own resizing is not used")
    require(d.source_dtype == "uint8" and not d.source_quant, "nncase takes plain bytes: --source-dtype uint8")
    mean, std = mean_and_std(d)
    shape = port.fixed_shape or []
    return {
        "preprocess": True,
        "input_type": "uint8",
        "input_range": [0, 255],
        "input_layout": d.source_layout.upper(),
        "input_shape": [shape["nchw".index(axis)] for axis in d.source_layout if len(shape) == 4],
        "mean": mean,
        "std": std,
    }


VENDORS = [
    Vendor(
        "nncase",
        ".nncase.py",
        _write,
        standardized,
        builds_model=True,
        usual_source=lambda chip: {"source_layout": "nchw", "source_dtype": "uint8"},  # As its 2D engine writes.
        calibration=lambda chip: CalibrationFormat(documented=True, normalized_by_tool=True, holds_codes=True),
        fixes=_FIXES,
        model_suffix=".kmodel",
        backend=lambda chip: BACKEND,
        takes_ranges=True,
    )
]
