"""The yaml of Horizon's hb_mapper and hb_compile, whose input node computes `(x - mean) * scale`."""

from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from prepfold import values
from prepfold.errors import InputError
from prepfold.preprocess.description import Description
from prepfold.preprocess.resolve import image_layouts
from prepfold.results import Settings
from prepfold.targets.files import Chip
from prepfold.vendors.base import Checking, Imported, Order, Port, Vendor, as_options, per_channel, require
from prepfold.verdicts import Source, Verdict

_GUIDE = Source(
    "documented",
    "D-Robotics, post-training quantization (intermediate/ptq_process.md)",
    "https://github.com/D-Robotics/rdk_doc",
)
_PAIRS = {
    # What a model was trained on, and what it can then be fed.
    "rgb": ("nv12", "yuv444", "rgb", "bgr"),
    "bgr": ("nv12", "yuv444", "rgb", "bgr"),
    "yuv444": ("nv12", "yuv444"),
    "gray": ("gray",),
    "featuremap": ("featuremap",),
}
_RANGES = {"bt601-full": "regular", "bt601-video": "bt601_video"}
_NORM_TYPES = {
    (False, False): "no_preprocess",
    (True, False): "data_mean",
    (False, True): "data_scale",
    (True, True): "data_mean_and_scale",
}

Entry = dict[str, str]
"""One input's fields, as text. Unset ones are left out."""


def is_nash(march: str) -> bool:
    return march.startswith("nash")


def usual_source(chip: Chip | None) -> Mapping[str, str]:
    """The compiled model takes `pixel - 128`."""
    return {"source_dtype": "int8", **({"source_layout": "nhwc"} if chip and is_nash(chip.chip) else {})}


def write(order: Order) -> Settings:
    march = order.chip.chip if order.chip else "bayes-e"
    entries = [_entry(port, march) for port in order.ports]
    keys = dict.fromkeys(key for entry in entries for key in entry)
    blanks = {"input_space_and_range": "regular", "input_layout_rt": "NHWC", "input_shape": ""}
    inputs = {key: ";".join(entry.get(key, blanks.get(key, "None")) for entry in entries) for key in keys}
    folders = ["./calibration"] if len(entries) == 1 else [f"./calibration_{number}" for number in range(len(entries))]
    calibration = {
        "cal_data_dir": ";".join(folders),
        "cal_data_type": ";".join(["float32"] * len(entries)),
        "calibration_type": "default",
    }
    if is_nash(march):
        calibration = {"cal_data_dir": calibration["cal_data_dir"], "calibration_type": "max"}
    sections = {
        "model_parameters": {
            "onnx_model": order.model_from_file,
            "march": march,
            "working_dir": "model_output",
            "output_model_file_prefix": order.model.stem,
        },
        "input_parameters": inputs,
        "calibration_parameters": calibration,
        "compiler_parameters": {"compile_mode": "latency", "optimize_level": "O2" if is_nash(march) else "O3"},
    }
    file = str(order.file or f"{order.model.stem}.horizon.yaml")
    notes = [] if order.chip else ["march is bayes-e (X5), since no --target was given."]
    notes.append(f"It needs a calibration set: `prepfold pack MODEL FOLDER -o {folders[0]}`, beside it.")
    if any(not d.yuv for _, _, d in order.stages):
        notes.append("The compiled model takes int8 `pixel - 128`. Casting uint8 to int8 instead wraps around.")
    return Settings(
        vendor="horizon",
        fields={key: value for section in sections.values() for key, value in section.items()},
        text=yaml.safe_dump(sections, sort_keys=False, allow_unicode=True, width=200),
        command=("hb_compile", "--config", file)
        if is_nash(march)
        else ("hb_mapper", "makertbin", "--config", file, "--model-type", "onnx"),
        notes=tuple(notes),
    )


def _entry(port: Port, march: str) -> Entry:
    require(";" not in port.name, f"the yaml separates names by ';', and {port.name!r} has one")
    dims = [1 if axis == 0 and isinstance(dim, str) else dim for axis, dim in enumerate(port.shape)]
    entry = {"input_name": port.name, "input_type_train": "featuremap", "input_layout_train": "NCHW"}
    entry |= {"input_type_rt": "featuremap", "input_layout_rt": "NCHW", "norm_type": "no_preprocess"}
    entry |= {"input_shape": "x".join(map(str, dims))} if all(isinstance(dim, int) for dim in dims) else {}
    entry |= _image_entry(port.stage, march) if port.stage else {}
    dropped = (
        ("norm_type", "input_layout_rt")
        if is_nash(march)
        else ("input_layout_rt",) * (entry["input_type_rt"] == "nv12")
    )
    return {key: value for key, value in entry.items() if key not in dropped}


def _image_entry(d: Description, march: str) -> Entry:
    require(d.model_dtype == "float32", f"Horizon's tools take a float32 model, not {d.model_dtype}")
    require(
        d.source_format in _PAIRS.get(d.model_color, ()),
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
    entry |= {"input_space_and_range": _RANGES[d.yuv]} if d.source_format == "nv12" and d.yuv else {}
    entry |= {"mean_value": " ".join(map(str, mean))} if shifts else {}
    return entry | ({"scale_value": " ".join(map(str, scale))} if scales else {})


def _parsed(text: str) -> tuple[str, list[Entry]]:
    """The march, and each input's fields."""
    try:
        document = yaml.load(text.expandtabs(2), yaml.BaseLoader)  # Every value stays text.
        fields = {key: value for key, value in document["input_parameters"].items() if value}
        march = str((document.get("model_parameters") or {}).get("march", "")).lower()
    except (yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"It is not a Horizon yaml with input_parameters ({' '.join(str(error).split())}). Fix it."
        ) from error
    columns = {
        key: value if isinstance(value, list) else str(value).strip("; ").split(";") for key, value in fields.items()
    }
    count = len(columns.get("input_type_rt", [""]))
    if count == 1:  # With one input, a list holds its channels.
        columns = {key: [" ".join(map(str, column))] for key, column in columns.items()}
    cells = [{key: str(column[n]).strip() for key, column in columns.items() if n < len(column)} for n in range(count)]
    return march, [
        {key: cell for key, cell in entry.items() if cell.lower() not in ("", "none", "null")} for entry in cells
    ]


def march_of(text: str) -> str:
    return _parsed(text)[0]


def _in_force(entry: Entry, key: str, march: str) -> bool:
    """hb_mapper applies only what norm_type names; hb_compile applies whatever is set."""
    return key in entry and (is_nash(march) or key.split("_")[0] in entry.get("norm_type", key).lower())


def read(text: str) -> list[Imported]:
    march, entries = _parsed(text)
    return [
        Imported(
            entry.get("input_name", number),
            _said(entry, march),
            values.lengths("input_shape", entry["input_shape"]) if "input_shape" in entry else None,
        )
        for number, entry in enumerate(entries)
    ]


def _said(entry: Entry, march: str) -> dict[str, Any]:
    train, source = (entry.get(key, "").lower() for key in ("input_type_train", "input_type_rt"))
    if source == "featuremap":
        return {}
    if train not in ("rgb", "bgr", "gray") or not source:
        raise InputError("input_type_rt must be set, and input_type_train must be rgb, bgr or gray. Fix them.")
    mean, scale, std = (
        values.numbers(key, entry[key]) if _in_force(entry, key, march) else default
        for key, default in (("mean_value", (0.0,)), ("scale_value", (1.0,)), ("std_value", None))
    )
    said = as_options(mean or (), scale or ()) | ({"std": std} if std else {})
    said |= {"model_color": train, "source_format": source, "source_dtype": "uint8" if source == "nv12" else "int8"}
    said |= {"model_layout": entry["input_layout_train"]} if "input_layout_train" in entry else {}
    said["source_layout"] = "nhwc" if is_nash(march) else entry.get("input_layout_rt", "nhwc")
    if source in ("nv12", "yuv444"):
        video = source == "nv12" and entry.get("input_space_and_range", "").lower() == "bt601_video"
        said["yuv"] = "bt601-video" if video else "bt601-full"
    return said


def check(text: str, checking: Checking) -> Iterator[Verdict]:
    march, entries = _parsed(text)
    if march != checking.chip.chip and checking.chip.vendor == "horizon":
        yield Verdict("march", "unsupported", f"march is {march!r}, but this chip is {checking.chip.chip!r}.", _GUIDE)
    ports = {port.name: port for port in checking.ports}
    for entry, by_position in zip(entries, checking.ports, strict=False):
        port = ports.get(entry.get("input_name", ""), by_position)
        yield from (
            Verdict(rule, status, reason, _GUIDE)
            for rule, status, reason, faulty in _faults(entry, port, march)
            if faulty
        )


def _faults(entry: Entry, port: Port, march: str) -> Iterator[tuple[str, str, str, object]]:
    train, source = (entry.get(key, "").lower() for key in ("input_type_train", "input_type_rt"))
    layout, layouts = entry.get("input_layout_train", "nchw").lower(), image_layouts(port.shape)
    shape = values.lengths("input_shape", entry["input_shape"]) if "input_shape" in entry else port.shape
    sides = [dim for axis, dim in zip(layout, shape, strict=False) if axis in "hw" and isinstance(dim, int)]
    differs = len(shape) != len(port.shape) or any(
        isinstance(a, int) and a != b for a, b in zip(port.shape, shape, strict=False)
    )
    mean = values.numbers("mean_value", entry.get("mean_value", "0"))
    video = entry.get("input_space_and_range", "").lower() == "bt601_video"
    yield (
        "type-pair",
        "unsupported",
        f"A model trained on {train!r} cannot be fed {source!r}.",
        source not in _PAIRS.get(train, ()),
    )
    yield (
        "input-shape",
        "unsupported",
        f"input_shape is {list(shape)}, but {port.name!r} is {list(port.shape)}.",
        differs,
    )
    yield (
        "train-layout",
        "wrong",
        f"{port.name!r} is not an {layout.upper()} image.",
        train != "featuremap" and layout not in layouts,
    )
    yield (
        "odd-size",
        "unsupported",
        f"{source} needs an even height and width.",
        source in ("nv12", "yuv444") and any(side % 2 for side in sides),
    )
    yield (
        "x3-yuv444",
        "unsupported",
        "X3 takes yuv444 only as NHWC.",
        (march, source, entry.get("input_layout_rt", "").lower()) == ("bernoulli2", "yuv444", "nchw"),
    )
    yield (
        "video-range",
        "unsupported" if is_nash(march) else "wrong",
        "bt601_video acts only on nv12.",
        video and source != "nv12",
    )
    yield (
        "default-range",
        "unknown",
        "nv12 is read as full range. Frames made by OpenCV, and most video, need input_space_and_range: bt601_video.",
        source == "nv12" and "input_space_and_range" not in entry,
    )
    yield (
        "unit-mean",
        "wrong",
        "mean_value looks like a value for 0..1, but pixels are 0..255. Multiply it by 255.",
        source != "featuremap" and 0 < max(mean) <= 1,
    )
    yield (
        "std-value",
        "unsupported",
        "std_value is for hb_compile alone, and excludes scale_value.",
        "std_value" in entry and ("scale_value" in entry or not is_nash(march)),
    )
    for key in ("mean_value", "scale_value"):
        yield (
            "norm-type",
            "wrong",
            f"{key} is set, but norm_type does not name it, so it is not applied.",
            key in entry and not _in_force(entry, key, march),
        )
        yield (
            "featuremap",
            "unsupported",
            f"hb_compile takes no {key} for a featuremap.",
            key in entry and source == "featuremap" and is_nash(march),
        )


VENDOR = Vendor(".horizon.yaml", write, read=read, check=check, usual_source=usual_source)
