"""Hugging Face's preprocessor_config.json, as the Pillow processors of transformers 4.57 read it."""

import re
from dataclasses import replace
from typing import Any

from prepfold.errors import InputError
from prepfold.importers.base import Imported, Unfollowed, not_known, tidy
from prepfold.importers.frameworks import steps
from prepfold.importers.frameworks.fields import Fields
from prepfold.options.choices import PRESETS
from prepfold.preprocess.description import Pair

_FILTERS = {"0": "nearest", "2": "bilinear", "3": "bicubic", "4": "area"}
_IMAGENET, _CLIP = ({"image_mean": PRESETS[n]["mean"], "image_std": PRESETS[n]["std"]} for n in ("imagenet", "clip"))
_RESCALED = {"do_resize": True, "size": 224, "resample": 2, "do_rescale": True, "rescale_factor": 1 / 255}
_PLAIN = _RESCALED | {"do_normalize": True, "image_mean": 0.5, "image_std": 0.5}
_CROPPED = _PLAIN | {"do_center_crop": True, "crop_size": 224}
_PADDED = {"do_pad": False, "pad_size": None}
_DETR = _PLAIN | _IMAGENET | _PADDED | {"size": 800, "max_size": None}

PROCESSORS: dict[str, dict[str, Any]] = {
    "Beit": _CROPPED | {"size": 256, "resample": 3},
    "Bit": _CROPPED | _CLIP | {"resample": 3},
    "Blip": _PLAIN | _CLIP | {"size": 384, "resample": 3},
    "CLIP": _CROPPED | _CLIP | {"resample": 3, "use_square_size": False},
    "ConvNext": _PLAIN | {"size": 384, "crop_pct": 224 / 256},
    "DeiT": _CROPPED | {"size": 256, "resample": 3},
    "Detr": _DETR,
    "DPT": _PLAIN
    | {"size": 384, "resample": 3, "keep_aspect_ratio": False, "ensure_multiple_of": 1}
    | {"do_pad": False, "size_divisor": None},
    "EfficientNet": _CROPPED
    | {"size": 346, "resample": 0, "do_center_crop": False, "crop_size": 289}
    | {"rescale_offset": False, "include_top": True},
    "Levit": _CROPPED | _IMAGENET | {"resample": 3},
    "MobileNetV1": _CROPPED | {"size": 256},
    "MobileNetV2": _CROPPED | {"size": 256},
    "MobileViT": _RESCALED | {"do_center_crop": True, "crop_size": 256, "do_flip_channel_order": True},
    "PoolFormer": _CROPPED | _IMAGENET | {"resample": 3, "crop_pct": 0.9},
    "Pvt": _PLAIN | _IMAGENET,
    "RTDetr": _PLAIN | _IMAGENET | _PADDED | {"size": [640, 640], "do_normalize": False},
    "Segformer": _PLAIN | _IMAGENET | {"size": 512},
    "Siglip": _PLAIN | {"resample": 3},
    "ViT": _PLAIN,
    "Yolos": _DETR,
}
"""The keys that each class reads, with its defaults."""
_BY_SHORTER_SIDE = (
    *("Bit", "CLIP", "ConvNext", "Detr", "Levit", "MobileNetV1", "MobileNetV2", "MobileViT", "PoolFormer"),
    *("RTDetr", "Yolos"),
)
"""For these a bare `size` is the shorter side, and for the others a square."""
_TYPE_KEYS = ("image_processor_type", "feature_extractor_type")
_NOT_ABOUT_PIXELS = (
    *(*_TYPE_KEYS, "processor_class", "_processor_class", "_valid_processor_keys", "transformers_version"),
    *("do_convert_rgb", "do_reduce_labels", "reduce_labels", "do_convert_annotations", "format"),
    *("data_format", "input_data_format", "default_to_square", "device", "disable_grouping", "return_tensors"),
)
_CONVNEXT_STRETCHES_FROM = 384


def read(text: str) -> Imported:
    given = Fields.of_json(text)
    given = given.table("image_processor") if "image_processor" in given else given  # As processor_config.json has it.
    name, guess = _processor(given)
    defaults = PROCESSORS[name]
    # The library takes a null switch for off, and any other null for its default.
    own = {
        key: False if value is None and key.startswith("do_") else value
        for key, value in given.entries.items()
        if key in defaults
    }
    config = Fields(own).over(defaults)
    color = steps.saying(model_color="bgr") if config.switch("do_flip_channel_order") else steps.NOTHING
    return steps.together(guess, _strays(given, name), _geometry(config, name), _numbers(config), color)


def _processor(given: Fields) -> tuple[str, Imported]:
    if "auto_map" in given:
        raise Unfollowed("auto_map hands the picture to the model's own code. Describe what that does with flags.")
    named = next((str(given.get(key)).strip() for key in _TYPE_KEYS if key in given), None)
    if named is None:
        if unusual := given.besides([*_PLAIN, *_NOT_ABOUT_PIXELS]):
            raise InputError(
                f"What {', '.join(unusual)} means depends on the processor's class, and none is named. Add it, "
                'as in "image_processor_type": "ConvNextImageProcessor".'
            )
        return "ViT", steps.doubting(
            "It names no image_processor_type, so it is read as ViTImageProcessor reads it. If the model is no ViT, "
            "add its processor's class."
        )
    name = re.sub(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$", "", named)
    if name not in PROCESSORS:
        raise Unfollowed(
            f"prepfold does not know the steps of {named}, only those of {', '.join(PROCESSORS)}. "
            "Describe the input with flags."
        )
    return name, steps.NOTHING


def _strays(given: Fields, name: str) -> Imported:
    """Keys that the class does not read."""
    keys = [key for key in given.besides([*PROCESSORS[name], *_NOT_ABOUT_PIXELS]) if given.get(key) is not False]
    if switched := [key for key in keys if key.startswith("do_")]:
        raise Unfollowed(
            f"{switched[0]} is no step of {name}ImageProcessor that prepfold knows. If the model does without it, "
            "set it to false; otherwise describe the input with flags."
        )
    return steps.doubting(*not_known(keys, f"{name}ImageProcessor"))


def _numbers(config: Fields) -> Imported:
    rescales, normalizes = config.switch("do_rescale"), config.switch("do_normalize")
    [divisor] = tidy([1 / config.positive("rescale_factor")]) if rescales else [1.0]
    mean, std = (config.numbers("image_mean"), config.numbers("image_std")) if normalizes else ((0.0,), (1.0,))
    if rescales and config.switch("rescale_offset"):
        mean = tuple(each + 1 for each in mean)
    if config.switch("include_top"):  # EfficientNet divides by its std once more.
        std = tuple(each ** (1 + normalizes) for each in config.numbers("image_std"))
    return steps.normalizing(divisor, mean, std)


def _geometry(config: Fields, name: str) -> Imported:
    crop = _size(config, "crop_size", square=True) if config.switch("do_center_crop") else None
    if not isinstance(crop, tuple | None):
        raise InputError("crop_size must be a number, or have a height and a width. Fix it.")
    padding = next((key for key in ("pad_size", "size_divisor") if key in config and config.switch("do_pad")), None)
    padded = steps.unfitting(f"do_pad with a {padding}") if padding else steps.NOTHING
    if not config.switch("do_resize"):
        return steps.together(steps.fitting("crop", crop, pad_value=0) if crop else steps.NOTHING, padded)
    resizing = _resizing(config, name, crop)
    filtering = steps.filtering("resample", config.word("resample"), _FILTERS, antialias=True)
    return steps.together(filtering, replace(resizing, size=None) if padding else resizing, padded)


def _resizing(config: Fields, name: str, crop: Pair | None) -> Imported:
    size = _size(config, "size", square=name not in _BY_SHORTER_SIDE or config.switch("use_square_size"))
    if isinstance(size, str):
        return steps.unfitting(f"a size with {size}, which makes the input's size depend on the picture", crop)
    if config.switch("keep_aspect_ratio"):
        return steps.unfitting("keep_aspect_ratio, which makes the input's size depend on the picture")
    if name == "ConvNext" and isinstance(size, int):
        crop = size, size
        size = int(size / config.positive("crop_pct")) if size < _CONVNEXT_STRETCHES_FROM else crop
    elif name == "Levit" and isinstance(size, int):
        size = int(256 / 224 * size)
    elif name == "PoolFormer":
        width, height = (int(each / config.positive("crop_pct")) for each in _pair(size))
        size = width if width == height else (width, height)
    elif name == "DPT":
        multiple = config.length("ensure_multiple_of")
        width, height = (round(each / multiple) * multiple for each in _pair(size))
        size = width, height
    if crop:
        return steps.cropping(size, crop, "down")
    if isinstance(size, int):
        return steps.unfitting("a shortest_edge without a crop, which makes the input's size depend on the picture")
    return steps.fitting("stretch", size)


def _pair(size: int | Pair) -> Pair:
    return (size, size) if isinstance(size, int) else size


def _size(config: Fields, key: str, square: bool) -> int | Pair | str:
    """The shorter side, or width and height, or the keys of any other rule."""
    if not isinstance(config.get(key), dict):
        is_side = not square and len(config.lengths(key, 1, 2)) == 1
        return config.length(key) if is_side else config.size(key)
    table = config.table(key)
    keys = table.besides(())
    if keys == ["height", "width"]:
        return table.length("width"), table.length("height")
    if keys == ["shortest_edge"]:
        side = table.length("shortest_edge")
        return (side, side) if config.switch("use_square_size") else side
    if keys in (["longest_edge"], ["longest_edge", "shortest_edge"], ["max_height", "max_width"]):
        return " and ".join(keys)
    raise InputError(f"{key} must have a height and a width, or a shortest_edge; it has {keys}. Fix it.")
