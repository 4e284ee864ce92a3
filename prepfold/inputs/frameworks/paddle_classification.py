"""The inference.yml of a PaddleX or PaddleClas classifier, whose steps run on an RGB picture."""

from typing import Any

from prepfold.errors import InputError
from prepfold.inputs.frameworks import steps
from prepfold.inputs.frameworks.fields import Fields
from prepfold.inputs.frameworks.step_lists import NORMALIZE_IMAGE, known_steps, normalize_image, transform_ops
from prepfold.options import values
from prepfold.options.choices import FILTERS
from prepfold.preprocess.description import Pair
from prepfold.preprocess.imported import Imported, Unfollowed

_FILTERS = {"cv2": {name: name for name in FILTERS} | {"linear": "bilinear"}, "pil": steps.PILLOW_FILTERS}
_STEPS: dict[str, dict[str, Any]] = {
    "ResizeImage": dict.fromkeys(("size", "resize_short", "return_numpy"))
    | {"backend": "cv2", "interpolation": "bilinear"},
    "CropImage": {"size": 224},
    "NormalizeImage": NORMALIZE_IMAGE | {"channel_num": 3},
    "ToCHWImage": {},
}


def read(text: str) -> Imported:
    found = known_steps(transform_ops(text), _STEPS)
    if next(iter(found), None) != "ResizeImage":
        raise Unfollowed("Its first step is not ResizeImage. Describe the input with flags instead.")
    resize = found["ResizeImage"]
    backend = values.choice(tuple(_FILTERS))("backend", resize.word("backend"))
    parts = [
        steps.filtering("interpolation", resize.word("interpolation"), _FILTERS[backend], antialias=backend == "pil"),
        _geometry(resize, found.get("CropImage")),
    ]
    if "NormalizeImage" in found:
        if found["NormalizeImage"].length("channel_num") != 3:
            raise Unfollowed("prepfold cannot express a channel_num other than 3. Export the model for three channels.")
        parts.append(normalize_image(found["NormalizeImage"]))
    return steps.together(*parts)


def _geometry(resize: Fields, crop: Fields | None) -> Imported:
    if "resize_short" in resize:
        if crop is None:
            return steps.unfitting("resize_short without a crop, which makes the input's size depend on the picture")
        cropping = steps.cropping(resize.length("resize_short"), _size(crop), "down")
        return steps.together(cropping, steps.saying(rounding="nearest"))
    if "size" not in resize:
        raise InputError("ResizeImage has neither a size nor a resize_short. Add one.")
    return steps.cropping(_size(resize), _size(crop or resize), "down")


def _size(step: Fields) -> Pair:
    """These steps give the width first."""
    return step.size("size")[::-1]
