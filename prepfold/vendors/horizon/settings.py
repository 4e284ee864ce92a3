"""Writing the yaml."""

from pathlib import PurePath

import yaml

from prepfold.preprocess.description import Description
from prepfold.results import Settings
from prepfold.targets.files import Chip
from prepfold.vendors.horizon.checks import PAIRS
from prepfold.vendors.horizon.precision import calibrator, node_info
from prepfold.vendors.horizon.reader import Entry, is_nash, march_of
from prepfold.vendors.spec import ModelSpec, Port
from prepfold.vendors.stages import per_channel, require

WORKING_DIR = "model_output"
_RANGES = {"bt601-full": "regular", "bt601-video": "bt601_video"}
_NORM_TYPES = {
    (False, False): "no_preprocess",
    (True, False): "data_mean",
    (False, True): "data_scale",
    (True, True): "data_mean_and_scale",
}


def write(spec: ModelSpec) -> Settings:
    march = spec.chip.chip if spec.chip else "bayes-e"
    entries = [_entry(port, march) for port in spec.ports]
    keys = dict.fromkeys(key for entry in entries for key in entry)
    blanks = {"input_space_and_range": "regular", "input_layout_rt": "NHWC", "input_shape": ""}
    inputs = {key: ";".join(entry.get(key, blanks.get(key, "None")) for entry in entries) for key in keys}
    folders = [f"./{spec.calibration}"]
    if len(entries) > 1:
        folders = [f"./{spec.calibration}_{number}" for number in range(len(entries))]
    require(";" not in spec.calibration, f"the yaml separates folders by ';', and {spec.calibration!r} has one")
    level = spec.optimize or ("O2" if is_nash(march) else "O3")
    calibration = {"cal_data_dir": ";".join(folders)}
    file = str(spec.file or f"{spec.model.stem}.horizon.yaml")
    command: tuple[str, ...] = ("hb_compile", "--config", file)
    if not is_nash(march):
        calibration["cal_data_type"] = ";".join(port.dtype for port in spec.ports)
        command = ("hb_mapper", "makertbin", "--config", file, "--model-type", "onnx")
    sections = {
        "model_parameters": {
            "onnx_model": spec.model_from_file,
            "march": march,
            "working_dir": WORKING_DIR,
            "output_model_file_prefix": output_prefix(spec),
            **node_info(spec, march),
        },
        "input_parameters": inputs,
        "calibration_parameters": calibration | calibrator(spec, march),
        "compiler_parameters": {"compile_mode": "latency", "optimize_level": level},
    }
    notes = [] if spec.chip else ["march is bayes-e (X5), since no --target was given."]
    notes.append(f"It needs a calibration set: `prepfold pack MODEL FOLDER -o ./{spec.calibration}`, beside it.")
    if any(not d.yuv for _, _, d in spec.stages):
        notes.append("The compiled model takes int8 `pixel - 128`. Casting uint8 to int8 instead wraps around.")
    return Settings(
        vendor="horizon",
        fields={key: value for section in sections.values() for key, value in section.items()},
        text=yaml.safe_dump(sections, sort_keys=False, allow_unicode=True, width=200),
        command=command,
        notes=tuple(notes),
    )


def output_prefix(spec: ModelSpec) -> str:
    return PurePath(spec.artifact).stem if spec.artifact else spec.model.stem


def _entry(port: Port, march: str) -> Entry:
    require(";" not in port.name, f"the yaml separates names by ';', and {port.name!r} has one")
    entry = {"input_name": port.name, "input_type_train": "featuremap", "input_layout_train": "NCHW"}
    entry |= {"input_type_rt": "featuremap", "input_layout_rt": "NCHW", "norm_type": "no_preprocess"}
    if port.fixed_shape is not None:
        entry["input_shape"] = "x".join(map(str, port.fixed_shape))
    if port.stage:
        entry |= _image_entry(port.stage, march)
    if is_nash(march):
        del entry["norm_type"]
    if is_nash(march) or entry["input_type_rt"] == "nv12":
        del entry["input_layout_rt"]
    return entry


def _image_entry(d: Description, march: str) -> Entry:
    require(d.model_dtype == "float32", f"Horizon's tools take a float32 model, not {d.model_dtype}")
    require(
        d.source_format in PAIRS.get(d.model_color, ()),
        f"the BPU does not turn {d.source_format} into {d.model_color}",
    )
    require(not d.geometry, "the yaml neither resizes, crops nor pads")
    require("int8" in d.source_dtype and not d.source_quant, "the BPU takes 8-bit pixels: --source-dtype int8 or uint8")
    require(
        d.yuv in (None, "bt601-full") or (d.yuv, d.source_format) == ("bt601-video", "nv12"),
        f"the BPU has no {d.yuv} for {d.source_format}",
    )
    require(not (d.yuv and any(side % 2 for side in d.frame_size or ())), "the BPU takes YUV only at even sizes")
    planar = d.source_layout == "nchw" and d.source_format != "gray"
    require(not (planar and is_nash(march)), "hb_compile takes packed pixels: --source-layout nhwc")
    require(not (planar and d.yuv and march == "bernoulli2"), "X3 takes YUV444 only packed: --source-layout nhwc")
    # The vendor's mean is of pixels in 0..255, whichever type carries them.
    mean, scale = per_channel(Description(divisor=d.divisor, mean=d.mean, std=d.std))
    shifts, scales = any(mean), set(scale) != {1}
    entry = {"input_type_train": d.model_color, "input_layout_train": d.model_layout.upper()}
    entry |= {
        "input_type_rt": d.source_format,
        "input_layout_rt": d.source_layout.upper(),
        "norm_type": _NORM_TYPES[shifts, scales],
    }
    if d.source_format == "nv12" and d.yuv:
        entry["input_space_and_range"] = _RANGES[d.yuv]
    if shifts:
        entry["mean_value"] = " ".join(map(str, mean))
    if scales:
        entry["scale_value"] = " ".join(map(str, scale))
    return entry


def assumed_chip(precision: str | None, own_file: str | None) -> Chip | None:
    return Chip(vendor="horizon", chip=march) if own_file and (march := march_of(own_file)) else None
