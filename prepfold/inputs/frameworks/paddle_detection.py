"""PaddleDetection's infer_cfg.yml, as its deploy/python/preprocess.py runs it on an RGB picture."""

from dataclasses import replace
from typing import Any

import numpy as np

from prepfold.errors import InputError
from prepfold.inputs.frameworks import steps
from prepfold.inputs.frameworks.fields import Fields
from prepfold.inputs.frameworks.step_lists import known_steps
from prepfold.options import values
from prepfold.preprocess.imported import Imported

_FILTERS = {"0": "nearest", "1": "bilinear", "2": "bicubic", "3": "area"}
_STEPS: dict[str, dict[str, Any]] = {
    "Resize": {"target_size": None, "keep_ratio": True, "interp": 1},
    "LetterBoxResize": {"target_size": None},
    "Pad": {"size": None, "fill_value": 114},
    "NormalizeImage": {"mean": None, "std": None, "is_scale": True, "norm_type": "mean_std"},
    "Permute": {},
    "PadStride": {"stride": 0},
}
_DRIFT = (
    "With keep_ratio, PaddleDetection samples by the unrounded ratio, and prepfold by that of the rounded sizes. "
    "Along the shorter side the two can be up to half a pixel apart."
)


def read(text: str) -> Imported:
    found = known_steps(map(_name_and_arguments, values.listed(Fields.of_yaml(text).get("Preprocess"))), _STEPS)
    numbers = _numbers(found.get("NormalizeImage"))
    geometry = _geometry(found)
    order = list(found)
    padder = "Pad" if "Pad" in found else "LetterBoxResize"
    if "pad_value" in geometry.said and "NormalizeImage" in order[: order.index(padder)]:
        geometry = steps.together(geometry, steps.saying(pad_value=_as_pixels(geometry.said["pad_value"], numbers)))
    return steps.together(_with_stride(geometry, found), numbers)


def _name_and_arguments(entry: Any) -> tuple[str, dict[str, Any]]:
    step = Fields.of("Each step of Preprocess", entry)
    return str(step.get("type")), {key: value for key, value in step.entries.items() if key != "type"}


def _numbers(step: Fields | None) -> Imported:
    if step is None:
        return steps.normalizing(1.0)
    divisor = 255.0 if step.switch("is_scale") else 1.0
    if values.choice(("mean_std", "none"))("norm_type", step.get("norm_type")) == "none":
        return steps.normalizing(divisor)
    return steps.normalizing(divisor, step.numbers("mean"), step.numbers("std"))


def _as_pixels(fill: tuple[float, ...], numbers: Imported) -> list[float]:
    """The pixel that is normalized to `fill`."""
    try:
        return list((np.multiply(fill, numbers.said["std"]) + numbers.said["mean"]) * numbers.said["divisor"])
    except ValueError:
        raise InputError("fill_value, mean and std must each have one value for each channel. Fix them.") from None


def _geometry(found: dict[str, Fields]) -> Imported:
    names = [name for name in found if name in ("Resize", "LetterBoxResize", "Pad")]
    if not names:
        return steps.NOTHING
    if names == ["LetterBoxResize"]:  # OpenCV rounds its border of 127.5.
        return steps.fitting("letterbox", found[names[0]].size("target_size"), filter="area", pad_value=(128.0,))
    if names == ["Pad"]:
        return steps.unfitting("Pad without a Resize")
    if names not in (["Resize"], ["Resize", "Pad"]):
        return steps.unfitting(" followed by ".join(names))
    resize = found["Resize"]
    padded = found["Pad"].size("size") if "Pad" in found else None
    size, keeps_ratio = resize.size("target_size"), resize.switch("keep_ratio")
    filtering = steps.filtering("interp", resize.word("interp"), _FILTERS, antialias=False)
    if not keeps_ratio and padded in (None, size):
        return steps.together(filtering, steps.fitting("stretch", size))
    if padded is None:
        step = "Resize with keep_ratio and no Pad, which makes the input's size depend on the picture"
        return steps.together(filtering, steps.unfitting(step))
    border = steps.saying(anchor="top-left", pad_value=found["Pad"].numbers("fill_value"))
    if padded != size or size[0] != size[1]:  # An oblong target_size is turned to lie as the picture does.
        step = "Resize to {}x{} followed by Pad to {}x{}".format(*size, *padded)
        return steps.together(filtering, border, steps.unfitting(step, padded, "--fit letterbox"))
    return steps.together(filtering, border, steps.fitting("letterbox", size), steps.doubting(_DRIFT))


def _with_stride(geometry: Imported, found: dict[str, Fields]) -> Imported:
    if "PadStride" not in found:
        return geometry
    stride = max(found["PadStride"].numbers("stride"))
    if stride <= 0 or (geometry.size and not any(length % stride for length in geometry.size)):
        return geometry
    return steps.together(replace(geometry, size=None), steps.unfitting(f"PadStride to a multiple of {stride:g}"))
