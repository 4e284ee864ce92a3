"""A script around tpu-mlir's three commands. Their fused preprocessing computes `(x - mean) * scale`."""

from pathlib import Path

import numpy as np

from prepfold.io.templates import rendered
from prepfold.preprocess.description import Description
from prepfold.preprocess.reference import Array, in_layout, model_pixels
from prepfold.results import Settings
from prepfold.targets.files import Chip
from prepfold.vendors.spec import ModelSpec
from prepfold.vendors.stages import NEEDS_CALIBRATION, per_channel, plain_ranges, require, require_float_nchw

ROUNDING = 0.51
"""Colours from NV12 are bytes again."""
_DEFAULT = Chip(vendor="sophgo", chip="cv181x", model_suffix=".cvimodel")
_CALIBRATORS = ("max", "kl", "mse", "percentile9999")
_ROW_ALIGNMENT = 64


def write(spec: ModelSpec) -> Settings:
    chip = spec.chip or _DEFAULT
    require(not spec.quantized, "tpu-mlir aborts on a model that brings its own scales")
    require(
        all(port.fixed_shape is not None for port in spec.ports) or not spec.artifact, "tpu-mlir needs static shapes"
    )
    method, half = spec.plan.calibrator or _CALIBRATORS[0], "BF16" if _is_small(chip) else "F16"
    require(method in _CALIBRATORS, f"tpu-mlir has no calibrator {method!r}")
    transform: dict[str, str] = {}
    deploy = {"quantize": "INT8" if chip.precision == "int8" else half, "processor": chip.chip}
    if all(port.fixed_shape for port in spec.ports):
        transform["input_shapes"] = str([port.fixed_shape for port in spec.ports]).replace(" ", "")
    for _, _, d in spec.stages:
        require(len(spec.ports) == 1, "tpu-mlir's preprocessing is one for all inputs")
        transform |= _normalization(d)
        deploy["customization_format"] = _frame_format(d, chip)
    notes = [] if spec.chip else ["The processor is cv181x, since no --target was given."]
    if chip.precision == "int8":
        notes.append(NEEDS_CALIBRATION)
    text = rendered(
        Path(__file__).with_name("build_script.py.j2"),
        model=spec.model_from_file,
        transform=[f"--{key}={value}" for key, value in transform.items()],
        deploy=[*(f"--{key}={value}" for key, value in deploy.items()), *["--fuse_preprocess"] * len(spec.stages)],
        calibration=spec.calibration if chip.precision == "int8" else None,
        method=method,
        ranges=plain_ranges(spec.plan.ranges),
        wide=sorted(spec.plan.wide),
        half=half,
        binary="model.cvimodel" if _is_small(chip) else "model.bmodel",
        artifact=artifact_name(spec),
    )
    command = spec.script_command(".sophgo.py")
    return Settings(vendor="sophgo", fields=transform | deploy, text=text, command=command, notes=tuple(notes))


def artifact_name(spec: ModelSpec) -> str:
    return spec.artifact_name(".cvimodel" if _is_small(spec.chip or _DEFAULT) else ".bmodel")


def simulate(frame: Array, d: Description, chip: Chip) -> Array:
    pixels, written = model_pixels(frame, d), _normalization(d)
    mean, scale = (np.array(written[key].split(","), np.float32) for key in ("mean", "scale"))
    return in_layout(((np.rint(pixels) if d.yuv else pixels) - mean) * scale, "nhwc", "nchw")


def padded(frame: Array, d: Description) -> Array:
    """As the chip's video engine writes NV12, and the compiled model reads it."""
    if not d.yuv:
        return frame
    rows = in_layout(frame, d.source_layout, "nchw")
    return np.pad(rows, [(0, 0)] * 3 + [(0, -rows.shape[3] % _ROW_ALIGNMENT)])


def _is_small(chip: Chip) -> bool:
    """Of the family that runs a .cvimodel."""
    return chip.chip in ("cv180x", "cv181x", "cv182x", "cv183x")


def _normalization(d: Description) -> dict[str, str]:
    require_float_nchw(d, "tpu-mlir")
    require(not d.geometry, "tpu-mlir's preprocessing neither resizes nor pads")
    require(d.model_color in ("rgb", "bgr", "gray"), f"tpu-mlir's preprocessing does not give {d.model_color}")
    mean, scale = (",".join(map(str, each)) for each in per_channel(d))
    return {"pixel_format": d.model_color, "mean": mean, "scale": scale}


def _frame_format(d: Description, chip: Chip) -> str:
    require(d.source_dtype == "uint8" and not d.source_quant, "tpu-mlir takes plain bytes: --source-dtype uint8")
    if not d.yuv:
        require(d.source_format == d.model_color, "swapping channels costs nothing in the graph")
        packing = "PACKED" if d.source_layout == "nhwc" else "PLANAR"
        return "GRAYSCALE" if d.source_format == "gray" else f"{d.source_format.upper()}_{packing}"
    require(_is_small(chip), f"for {chip.chip}, tpu-mlir 1.30.2 fails to build its own conversion from YUV")
    require(d.source_format in ("nv12", "nv21") and d.source_planes == 1, "it takes NV12 or NV21, as one tensor")
    require(d.yuv == "bt601-video" and d.model_color != "gray", "it turns only bt601-video into colours")
    return f"YUV_{d.source_format.upper()}"
