"""Hugging Face's preprocessor_config.json, or the table in processor_config.json, as transformers 4 and 5 read it."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from prepfold.errors import InputError, in_file
from prepfold.inputs.frameworks import steps
from prepfold.inputs.frameworks.fields import Fields
from prepfold.io.reading import read_text
from prepfold.options.choices import PRESETS
from prepfold.preprocess.description import Pair
from prepfold.preprocess.imported import Gap, Imported, Unfollowed, tidy

_FILTERS = {"0": "nearest", "2": "bilinear", "3": "bicubic", "4": "area"}
_IMAGENET, _CLIP = ({"image_mean": PRESETS[n]["mean"], "image_std": PRESETS[n]["std"]} for n in ("imagenet", "clip"))
_RESCALED = {"do_resize": True, "size": 224, "resample": 2, "do_rescale": True, "rescale_factor": 1 / 255}
_PLAIN = _RESCALED | {"do_normalize": True, "image_mean": 0.5, "image_std": 0.5}
_CROPPED = _PLAIN | {"do_center_crop": True, "crop_size": 224}
_DETR = _PLAIN | _IMAGENET | {"size": 800, "max_size": None, "do_pad": True, "pad_size": None}

PROCESSORS: dict[str, dict[str, Any]] = {
    "Beit": _CROPPED | {"size": 256, "resample": 3},
    "Bit": _CROPPED | _CLIP | {"resample": 3},
    "Blip": _PLAIN | _CLIP | {"size": 384, "resample": 3},
    "CLIP": _CROPPED | _CLIP | {"resample": 3, "use_square_size": False},
    "ConvNext": _PLAIN | {"size": 384, "crop_pct": 224 / 256},
    "DeiT": _CROPPED | {"size": 256, "resample": 3},
    "Detr": _DETR,
    "DINOv3ViT": _PLAIN | _IMAGENET | {"do_center_crop": False, "crop_size": None},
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
    "RTDetr": _DETR | {"size": [640, 640], "do_normalize": False, "do_pad": False},
    "Segformer": _PLAIN | _IMAGENET | {"size": 512},
    "Siglip": _PLAIN | {"size": [224, 224], "resample": 3},
    "ViT": _PLAIN,
    "Yolos": _DETR,
}
"""The keys that each class reads, with the defaults of its Pillow processor in transformers 4."""
_CHANGED_IN_5: dict[str, dict[str, Any]] = {
    "Beit": {"size": 224, "do_center_crop": False},
    "ConvNext": {"resample": 3},
    "EfficientNet": {"resample": 3},
    "MobileViT": {"resample": 3},
    "Pvt": {"resample": 3},
}
_BY_SHORTER_SIDE = (
    *("Bit", "CLIP", "ConvNext", "Detr", "Levit", "MobileNetV1", "MobileNetV2", "MobileViT", "PoolFormer"),
    *("RTDetr", "Siglip", "Yolos"),
)
"""For these a bare `size` is the shorter side, and for the others a square."""
_TYPE_KEYS = ("image_processor_type", "feature_extractor_type")
_HARMLESS = (
    *(*_TYPE_KEYS, "processor_class", "_processor_class", "_valid_processor_keys", "transformers_version"),
    *("do_convert_rgb", "do_reduce_labels", "reduce_labels", "do_convert_annotations", "format"),
    *("data_format", "input_data_format", "default_to_square", "device", "disable_grouping", "return_tensors"),
    *("do_flip_channels", "pad_and_return_pixel_mask"),  # Left by early releases, and no longer read.
    *("image_mean", "image_std", "crop_size", "pad_size"),  # Idle in a class without their step.
)
_CONVNEXT_STRETCHES_FROM = 384


def read(text: str, folder: Path) -> Imported:
    given = Fields.of_json(text)
    if "image_processor" in given:
        given = given.table("image_processor")
    name = _processor(given, folder)
    _refuse_ambiguity(given, name)
    defaults, gaps = _defaults(given, name)
    config = Fields({key: value for key, value in given.entries.items() if key in defaults}).over(defaults)
    parts = [_strays(given, name), _geometry(config, name), _numbers(config)]
    if config.switch("do_flip_channel_order"):
        parts.append(steps.saying(model_color="bgr"))
    imported = steps.together(*parts)
    if any("fit" in gap.options for gap in gaps):
        imported = replace(imported, size=None)
    return replace(imported, gaps=(*gaps, *imported.gaps))


def _processor(given: Fields, folder: Path) -> str:
    if "auto_map" in given:
        raise Unfollowed("auto_map hands the picture to the model's own code. Describe what that does with flags.")
    named = _class_in(given) or _class_of_model(folder / "config.json")
    if not named:
        raise InputError(
            "What it means depends on the processor's class, and none is named. Put the model's config.json beside "
            'it, or add the class, as in "image_processor_type": "ViTImageProcessor".'
        )
    name = re.sub(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$", "", named)
    if name not in PROCESSORS:
        raise Unfollowed(
            f"prepfold does not know the steps of {named}, only those of {', '.join(PROCESSORS)}. "
            "Describe the input with flags."
        )
    return name


def _class_in(table: Fields) -> str | None:
    return next((str(table.get(key)).strip() for key in _TYPE_KEYS if key in table), None)


def _class_of_model(path: Path) -> str | None:
    """The library's last resort: the class that the model's config names, or that of its model_type."""
    if not path.is_file():
        return None
    with in_file(str(path)):
        model = Fields.of_json(read_text(path))
    if named := _class_in(model):
        return named
    if "model_type" not in model:
        return None
    by_type = {name.lower(): name for name in PROCESSORS}
    return by_type.get(model.word("model_type").replace("_", ""), f"model_type {model.word('model_type')}")


def _refuse_ambiguity(given: Fields, name: str) -> None:
    """What the library's versions read in different ways."""
    for key, default in PROCESSORS[name].items():
        is_on = default is True or (name, key) == ("PoolFormer", "crop_pct")
        if is_on and key != "do_pad" and key in given.entries and key not in given:
            raise InputError(f"{key} is null, which is off in transformers 4 and on in 5. Give it a value.")
    is_bare = isinstance(given.entries.get("size"), int)
    if is_bare and "default_to_square" in given and given.switch("default_to_square") == (name in _BY_SHORTER_SIDE):
        raise InputError("Only transformers 5 obeys default_to_square. Give size a shortest_edge, or height and width.")
    if given.entries.get("do_flip_channels") is False and "do_flip_channel_order" not in given:
        raise InputError(
            "do_flip_channels is false, but transformers ignores that key and flips them. "
            "Add do_flip_channel_order: true for a model that takes BGR, or false for RGB."
        )


def _defaults(given: Fields, name: str) -> tuple[dict[str, Any], list[Gap]]:
    """With a gap for each that is needed, but depends on a version which the file does not show."""
    defaults, changed = PROCESSORS[name], _CHANGED_IN_5.get(name, {})
    version = _major_version(given)
    if version == "4" and not (name == "Beit" and _class_in(given) == "BeitImageProcessorFast"):
        return defaults, []
    if version in ("4", "5"):  # BEiT's fast class had the new defaults from the start.
        return defaults | changed, []
    gaps = []
    for key in changed:
        if key in given or (key != "do_center_crop" and not given.over(defaults).switch("do_resize")):
            continue
        step = f"a {key} that is left out, which is {defaults[key]} in transformers 4 and {changed[key]} in 5"
        if key == "resample":
            gaps.append(Gap(step, ("filter",), "Add it to the file, or give --filter."))
        else:
            gaps.append(Gap(step, ("fit", "resize"), "Add it to the file, or give --fit or --resize."))
    return defaults, gaps


def _major_version(given: Fields) -> str | None:
    if "transformers_version" in given:
        return given.word("transformers_version").partition(".")[0]
    if (_class_in(given) or "").endswith("FeatureExtractor"):  # Those classes went with version 4.
        return "4"
    return None


def _strays(given: Fields, name: str) -> Imported:
    """Keys that the class does not read."""
    keys = [key for key in given.besides([*PROCESSORS[name], *_HARMLESS]) if given.get(key) is not False]
    if switched := [key for key in keys if key.startswith("do_")]:
        raise Unfollowed(
            f"{switched[0]} is no step of {name}ImageProcessor that prepfold knows. If the model does without it, "
            "set it to false; otherwise describe the input with flags."
        )
    if keys:
        return steps.doubting(f"{name}ImageProcessor does not read {', '.join(keys)}, and neither does prepfold.")
    return steps.NOTHING


def _numbers(config: Fields) -> Imported:
    rescales, normalizes = config.switch("do_rescale"), config.switch("do_normalize")
    divisor = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    if rescales:
        [divisor] = tidy([1 / config.positive("rescale_factor")])
    if normalizes:
        mean, std = config.numbers("image_mean"), config.numbers("image_std")
    if rescales and config.switch("rescale_offset"):
        mean = tuple(each + 1 for each in mean)
    if config.switch("include_top"):  # EfficientNet divides by its std once more.
        times = 2 if normalizes else 1
        std = tuple(each**times for each in config.numbers("image_std"))
    return steps.normalizing(divisor, mean, std)


def _geometry(config: Fields, name: str) -> Imported:
    crop = _size(config, "crop_size", square=True) if config.switch("do_center_crop") else None
    if not isinstance(crop, tuple | None):
        raise InputError("crop_size must be a number, or have a height and a width. Fix it.")
    found = steps.NOTHING
    if config.switch("do_resize"):
        filtering = steps.filtering("resample", config.word("resample"), _FILTERS, antialias=True)
        found = steps.together(filtering, _resizing(config, name, crop))
    elif crop:
        found = steps.fitting("crop", crop, pad_value=0)
    padding = next((key for key in ("pad_size", "size_divisor") if key in config and config.switch("do_pad")), None)
    if not padding:
        return found
    if config.switch("do_resize"):
        found = replace(found, size=None)
    return steps.together(found, steps.unfitting(f"do_pad with a {padding}"))


def _resizing(config: Fields, name: str, crop: Pair | None) -> Imported:
    size = _size(config, "size", square=name not in _BY_SHORTER_SIDE or config.switch("use_square_size"))
    if isinstance(size, str):
        return steps.unfitting(f"a size with {size}, which makes the input's size depend on the picture", crop)
    if config.switch("keep_aspect_ratio"):
        return steps.unfitting("keep_aspect_ratio, which makes the input's size depend on the picture")
    if name == "ConvNext" and isinstance(size, int):
        crop = size, size
        if size >= _CONVNEXT_STRETCHES_FROM:
            return steps.fitting("stretch", crop)
        size = int(size / config.positive("crop_pct"))
    elif name == "Levit" and isinstance(size, int):
        size = int(256 / 224 * size)
    elif name == "PoolFormer":
        width, height = (int(each / config.positive("crop_pct")) for each in steps.as_pair(size))
        size = width if width == height else (width, height)
    elif name == "DPT":
        multiple = config.length("ensure_multiple_of")
        width, height = (round(each / multiple) * multiple for each in steps.as_pair(size))
        size = width, height
    if crop:
        return steps.cropping(size, crop, "down")
    if isinstance(size, int):
        return steps.unfitting("a shortest_edge without a crop, which makes the input's size depend on the picture")
    return steps.fitting("stretch", size)


def _size(config: Fields, key: str, square: bool) -> int | Pair | str:
    """The shorter side, or width and height, or the keys of any other rule."""
    if not isinstance(config.get(key), dict):
        if square or len(config.lengths(key, 1, 2)) == 2:
            return config.size(key)
        return config.length(key)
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
