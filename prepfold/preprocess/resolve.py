"""Completing what the user said about an input with what the model shows, and refusing what cannot be meant."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from prepfold.errors import InputError
from prepfold.options.choices import CHANNELS, PRESETS, YUV_FORMATS, YUV_STANDARDS
from prepfold.preprocess.description import Description

LETTERBOX_GRAY = 114.0
_SHORTEST_SIDE = 4
_FILTERING = ("filter", "antialias")


def image_layouts(shape: Sequence[int | str] | None) -> list[str]:
    """The layouts in which a tensor could be an image, the likelier first."""
    if shape is None or len(shape) != 4:
        return []
    return [layout for channels in (3, 1) for layout, axis in (("nchw", 1), ("nhwc", 3)) if shape[axis] == channels]


def could_be_picture(shape: Sequence[int | str] | None, dtype: str) -> bool:
    """For an input that nobody has called one. Masks of wide integers and a few pixels of features are none."""
    if shape is None or not (dtype.startswith("float") or dtype in ("uint8", "int8")):
        return False
    sides = ([shape[layout.index(axis)] for axis in "hw"] for layout in image_layouts(shape))
    return any(all(isinstance(side, str) or side >= _SHORTEST_SIDE for side in pair) for pair in sides)


def describe(given: Mapping[str, Any], name: str, shape: Sequence[int | str] | None, dtype: str) -> Description:
    layouts = image_layouts(shape)
    layout = given.get("model_layout", layouts[0] if layouts else None)
    if shape is None or layout not in layouts:
        raise InputError(
            f"Input {name!r} has shape {list(shape or ())}, not that of an "
            f"{layout.upper() if layout else 'NCHW or NHWC'} "
            "image with 1 or 3 channels. Name the image with --input, or pin its shape with --input-shape."
        )
    channels = int(shape[layout.index("c")])
    given = _with_preset(given)
    if channels == 1 and "preset" in given and len(given.get("mean", ())) == 3:
        raise InputError(
            f"--preset {given['preset']} is for colour, and input {name!r} is gray. Give --mean and --std."
        )
    color = given.get("model_color", "rgb" if channels == 3 else "gray")
    if len(CHANNELS[color]) != channels:
        raise InputError(
            f"--model-color {color} does not fit input {name!r}, which has {channels} channel(s). "
            "Use --source-format for what the application feeds."
        )
    size, source = (shape[layout.index("w")], shape[layout.index("h")]), given.get("source_format", color)
    is_yuv = source in YUV_FORMATS
    description = Description(
        model_size=(size[0], size[1]) if isinstance(size[0], int) and isinstance(size[1], int) else None,
        model_color=color,
        model_layout=layout,
        model_dtype=dtype,
        divisor=given.get("divisor", 1.0),
        mean=_per_channel("mean", given.get("mean", (0.0,)), name, channels),
        std=_per_channel("std", given.get("std", (1.0,)), name, channels),
        source_format=source,
        yuv=given.get("yuv") if is_yuv else None,
        source_planes=given.get("source_planes", 1),
        source_layout="nhwc" if is_yuv and source != "yuv444" else given.get("source_layout", layout),
        source_dtype=given.get("source_dtype", "uint8" if is_yuv else dtype),
        source_quant=given.get("source_quant"),
    )
    description = _with_geometry(description, given, name)
    _check_yuv(description)
    _check_types(description, name)
    if "divisor" not in given:
        _check_range(description)
    _check_scaling(description)
    return description


def _with_preset(given: Mapping[str, Any]) -> Mapping[str, Any]:
    preset = PRESETS.get(given.get("preset", ""), {})
    if {**preset, **given}.get("model_color") == "bgr":
        preset = {key: value[::-1] if key in ("mean", "std") else value for key, value in preset.items()}
    return {**preset, **given}


def _per_channel(key: str, values: tuple[float, ...], name: str, channels: int) -> tuple[float, ...]:
    if len(values) not in (1, channels):
        counts = "one value" if channels == 1 else f"one value or {channels}"
        raise InputError(
            f"--{key} has {len(values)} values, but input {name!r} has {channels} channel(s). "
            f"Give {counts}, with a point as the decimal mark."
        )
    return values * (channels // len(values))


def _with_geometry(d: Description, given: Mapping[str, Any], name: str) -> Description:
    if "resize" in given:
        given = {"fit": "crop", **given}
    if "resize" in given and given["fit"] != "crop":
        raise InputError(f"--resize is followed by a crop, so it does not go with --fit {given['fit']}. Drop one.")
    size = given.get("source_size")
    if "fit" not in given and size is None and (idle := next((key for key in _FILTERING if key in given), None)):
        raise InputError(f"--{idle} says how pictures are resized, and nothing resizes them. Add --fit or --resize.")
    if (size is None and "fit" not in given) or (size and size == d.model_size and "resize" not in given):
        return d
    if d.model_size is None and "fit" in given:
        raise InputError(f"--fit needs the size of input {name!r}, which is dynamic. Pin it with --input-shape.")
    if d.model_size is None:
        return replace(d, model_size=size)
    if size and "fit" not in given:
        raise InputError(
            "Frames are {}x{} but input {!r} is {}x{}. ".format(*size, name, *d.model_size)
            + "Say how they fit with --fit stretch, letterbox, crop or cover, or with --resize."
        )
    padding = _per_channel("pad-value", given.get("pad_value", (LETTERBOX_GRAY,)), name, len(d.mean))
    how = {key: given[key] for key in ("fit", "resize", "rounding", "centering", *_FILTERING) if key in given}
    d = replace(d, source_size=size, pad_value=padding, **how)
    anchored = replace(d, anchor=given.get("anchor") if d.fit != "stretch" else None)
    if not (geometry := anchored.geometry):
        return anchored
    if any(not -a < at < b for at, a, b in zip(geometry.offset, geometry.scaled, geometry.model, strict=True)):
        raise InputError(
            f"--anchor {given['anchor']} puts the frame outside the model's input. Give center or top-left."
        )
    if geometry != d.geometry:
        d = anchored
    if max(geometry.margins) <= 0:
        d = replace(d, pad_value=(0.0,))
    return d


def _check_yuv(d: Description) -> None:
    if d.source_planes == 2 and d.source_format not in ("nv12", "nv21"):
        raise InputError("--source-planes 2 is for NV12 and NV21. Set --source-format, or drop it.")
    if d.source_format not in YUV_FORMATS:
        return
    if d.yuv is None:
        raise InputError(
            f"A {d.source_format} source needs --yuv {', '.join(YUV_STANDARDS)}: vendors disagree, and the wrong one "
            "shifts pixels by up to 20 levels. OpenCV's own conversion is bt601-video; JPEG's is bt601-full."
        )
    size = d.frame_size or (0, 0)
    even = {"yuv444": (), "yuyv": size[:1]}.get(d.source_format, size)
    if any(length % 2 for length in even):
        raise InputError(
            "{} frames cannot be {}x{}, since pairs of pixels share their colour. ".format(d.source_format, *size)
            + "Give an even --source-size, and --fit."
        )


def _check_range(d: Description) -> None:
    pixels_are_small = d.source_quant is not None and d.source_quant[0] * 255 <= 2
    if d.normalizes and max(map(abs, (*d.mean, *d.std))) <= 1 and not pixels_are_small:
        raise InputError(
            "--mean and --std look like values for pixels in 0..1, but pixels are 0..255 and there is no --divisor. "
            "Add --divisor 255 (as torchvision's ToTensor does), or --divisor 1 if you mean them as they are."
        )


def _check_scaling(d: Description) -> None:
    """Either slip squeezes all pixels into a sliver, or spreads them over thousands."""
    if d.divisor >= 127 and max(*d.mean, *d.std) > 16:
        raise InputError(
            f"--mean and --std look like 0..255 values, yet --divisor is {d.divisor:g}, which would scale twice. "
            "Give --divisor 1, with both in pixel levels."
        )
    if d.divisor == 1 and max(d.mean) > 16 and max(map(abs, d.std)) < 0.1:
        raise InputError(
            "--std divides, but these values look like multipliers. Give their reciprocals: --std 1/0.017."
        )


def _check_types(d: Description, name: str) -> None:
    if d.source_quant:
        low = {"uint8": 0, "int8": -128}.get(d.source_dtype)
        if low is None:
            raise InputError("--source-quant describes integers. Add --source-dtype uint8 or --source-dtype int8.")
        if not low <= d.source_quant[1] <= low + 255:
            raise InputError(
                f"The zero point {d.source_quant[1]} of --source-quant does not fit {d.source_dtype}. "
                "Give SCALE,ZERO_POINT in that order, and check --source-dtype."
            )
    makes_fractions = (
        d.normalizes or d.source_quant or d.yuv or d.geometry or d.model_color == "gray" != d.source_format
    )
    if not d.model_dtype.startswith("float") and makes_fractions:
        raise InputError(
            f"Input {name!r} takes {d.model_dtype} pixels, so the model normalizes them itself and cannot be fed "
            "fractions. Drop --divisor, --mean, --std, --preset, --source-quant and any YUV, resizing or "
            "conversion to gray."
        )
