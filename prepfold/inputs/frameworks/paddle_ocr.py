"""PaddleOCR's inference.yml, as the operators in ppocr/data/imaug run it."""

from typing import Any

from prepfold.errors import InputError
from prepfold.inputs.frameworks import steps
from prepfold.inputs.frameworks.fields import Fields
from prepfold.inputs.frameworks.step_lists import NORMALIZE_IMAGE, known_steps, normalize_image, transform_ops
from prepfold.options import values
from prepfold.preprocess.imported import Imported, Unfollowed

_BY_PICTURE = ("limit_side_len", "limit_type", "max_side_limit", "resize_long")
_LINE = dict.fromkeys(("image_shape", "infer_mode", "eval_mode", "character_dict_path")) | {"padding": True}
_STEPS: dict[str, dict[str, Any]] = {
    "DecodeImage": {"img_mode": "RGB", "channel_first": False, "ignore_orientation": False},
    "DetResizeForTest": dict.fromkeys(("image_shape", "keep_ratio", *_BY_PICTURE)),
    "RecResizeImg": _LINE,
    "ClsResizeImg": _LINE,
    "NormalizeImage": NORMALIZE_IMAGE,
    "ToCHWImage": {},
}
_LINE_STEPS = ("RecResizeImg", "ClsResizeImg")


def read(text: str) -> Imported:
    found = known_steps((step for step in transform_ops(text) if not _is_about_labels(step[0])), _STEPS)
    for rivals in (("DetResizeForTest", *_LINE_STEPS), ("NormalizeImage", *_LINE_STEPS)):
        both = [name for name in found if name in rivals]
        if len(both) > 1:
            raise Unfollowed(f"prepfold cannot express {' with '.join(both)}. Describe the input with flags instead.")
    if "DecodeImage" not in found:
        raise InputError(
            "It has no DecodeImage, and without one PaddleOCR feeds BGR and PaddleX RGB. "
            "Add the step, with the img_mode of training."
        )
    parts = [steps.saying(model_color=values.choice(("rgb", "bgr"))("img_mode", found["DecodeImage"].get("img_mode")))]
    if "DetResizeForTest" in found:
        parts.append(_page(found["DetResizeForTest"]))
    if "NormalizeImage" in found:
        parts.append(normalize_image(found["NormalizeImage"]))
    return steps.together(*parts, *(_line(name, found[name]) for name in _LINE_STEPS if name in found))


def _is_about_labels(name: str) -> bool:
    return name == "KeepKeys" or name.endswith("LabelEncode")


def _page(step: Fields) -> Imported:
    if "image_shape" in step and not step.switch("keep_ratio"):
        return steps.fitting("stretch", step.size("image_shape"))
    return steps.unfitting("DetResizeForTest, which makes the input's size depend on the picture")


def _line(name: str, step: Fields) -> Imported:
    """A line of text is resized to the input's height, normalized to -1..1, and padded with 0 at the right."""
    channels, height, width = step.lengths("image_shape", 3)
    parts = [steps.normalizing(255.0, (0.5,), (0.5,)), steps.saying(anchor="top-left", pad_value=127.5, rounding="up")]
    if channels == 1:
        parts.append(steps.saying(model_color="gray"))
    if not (step.switch("padding") or step.switch("infer_mode")):
        return steps.together(*parts, steps.fitting("stretch", (width, height)))
    what = f"{name}, which pads a short line of text and squeezes a long one"
    nearest = "--fit letterbox for short lines or --fit stretch for long ones"
    return steps.together(*parts, steps.unfitting(what, (width, height), nearest))
