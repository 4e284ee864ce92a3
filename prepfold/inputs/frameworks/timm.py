"""timm's config.json, as `create_transform(**resolve_model_data_config(model))` of timm 1.0 reads it."""

from math import floor

from prepfold.errors import InputError
from prepfold.inputs.frameworks import steps
from prepfold.inputs.frameworks.fields import Fields
from prepfold.options.choices import PRESETS
from prepfold.preprocess.description import Pair
from prepfold.preprocess.imported import Imported

_DEFAULTS = {
    "input_size": (3, 224, 224),
    "interpolation": "bicubic",
    "crop_pct": 0.875,
    "crop_mode": "center",
    "mean": PRESETS["imagenet"]["mean"],
    "std": PRESETS["imagenet"]["std"],
}


def read(text: str) -> Imported:
    document = given = Fields.of_json(text)
    if "pretrained_cfg" in document:  # Older files are flat.
        given = document.table("pretrained_cfg")
    config = given.over(_DEFAULTS)
    if not any(key in given for key in _DEFAULTS):
        raise InputError("It has no pretrained_cfg with an input_size, a mean and a std. Use the file that timm saved.")
    _, height, width = config.lengths("input_size", 3)
    arguments = document.over({"model_args": {}}).table("model_args")
    if "img_size" in arguments and config.switch("fixed_input_size") and not _takes_any_size(arguments):
        width, height = arguments.size("img_size")
    return steps.together(
        steps.filtering("interpolation", config.word("interpolation"), steps.PILLOW_FILTERS, antialias=True),
        _geometry(config, (width, height)),
        steps.normalizing(255.0, config.numbers("mean"), config.numbers("std")),
    )


def _takes_any_size(arguments: Fields) -> bool:
    is_strict = arguments.over({"strict_img_size": True}).switch("strict_img_size")
    return arguments.switch("dynamic_img_size") or arguments.switch("use_naflex") or not is_strict


def _geometry(config: Fields, size: Pair) -> Imported:
    mode = config.word("crop_mode")
    width, height = (floor(each / config.positive("crop_pct")) for each in size)
    if mode == "squash":
        return steps.cropping((width, height), size, "even")
    if mode != "center":
        return steps.unfitting(f"crop_mode = {mode}", size, "--fit letterbox")
    if width != height:
        return steps.unfitting("crop_mode = center for an input that is no square", size, "--fit cover")
    return steps.cropping(width, size, "even")
