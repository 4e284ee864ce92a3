"""Each library's own fields for a description, and the lines of code that set them."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from prepfold.preprocess.description import Description
from prepfold.preprocess.imported import tidy
from prepfold.preprocess.reference import Array, in_layout
from prepfold.targets.files import Chip
from prepfold.vendors.stages import (
    per_channel,
    require,
    require_float_nchw,
    require_packed_bytes,
    swaps,
)

Snippet = tuple[dict[str, Any], list[str]]
"""The library's own fields, and the lines that set them."""


def _floats(values: Iterable[float]) -> str:
    return "{" + ", ".join(f"{value!r}f" for value in values) + "}"


def _require_plain_pixels(d: Description, library: str) -> None:
    require_float_nchw(d, library)
    require_packed_bytes(d, library)
    require(not d.yuv, f"{library} decodes YUV by constants of its own, which are not {d.yuv}'s on every device")
    require(d.model_color in ("rgb", "bgr", "gray"), f"{library} is set up here for one or three channels")


def tnn(d: Description) -> Snippet:
    """`scale * x + bias`, after the swap."""
    is_float = (d.source_dtype, d.source_layout, d.source_format) == ("float32", "nchw", d.model_color)
    if is_float:
        require_float_nchw(d, "TNN")
    else:
        _require_plain_pixels(d, "TNN")
    require(
        (d.source_format == "gray") == (d.model_color == "gray"), "MatConvertParam does not convert to or from gray"
    )
    require(not d.geometry, "MatConvertParam neither resizes, crops nor pads")
    mean, scale = per_channel(d)
    bias = [float(f"{-m * s:.8g}") + 0.0 for m, s in zip(mean, scale, strict=True)]
    mat_type = "NCHW_FLOAT" if is_float else {"gray": "NGRAY"}.get(d.source_format, f"N8UC{len(d.source_format)}")
    spare = 4 - len(scale)
    return {"scale": scale, "bias": bias, "reverse_channel": swaps(d), "mat_type": mat_type}, [
        f"// For a Mat of type {mat_type}",
        "TNN_NS::MatConvertParam param;",
        f"param.scale = {_floats(scale + [1.0] * spare)};",
        f"param.bias = {_floats(bias + [0.0] * spare)};",
        f"param.reverse_channel = {str(swaps(d)).lower()};",
    ]


def simulate_tnn(frame: Array, d: Description, chip: Chip) -> Array:
    fields, _ = tnn(d)
    planes = in_layout(frame, d.source_layout, "nchw")[:, :3]
    scale, bias = (np.array(fields[key], np.float32)[:, None, None] for key in ("scale", "bias"))
    return np.asarray((planes[:, ::-1] if fields["reverse_channel"] else planes) * scale + bias, np.float32)


def ncnn(d: Description) -> Snippet:
    _require_plain_pixels(d, "ncnn")
    require(not d.geometry or (d.fit == "stretch" and d.geometry.is_plain), "from_pixels only stretches, bilinearly")
    mean, norm = per_channel(d)
    pixel_type = "PIXEL_" + "2".join(dict.fromkeys((d.source_format, d.model_color))).upper()
    call = f"from_pixels(pixels, ncnn::Mat::{pixel_type}, width, height)"
    if d.geometry:
        width, height = d.geometry.model
        call = f"from_pixels_resize(pixels, ncnn::Mat::{pixel_type}, width, height, {width}, {height})"
    return {"pixel_type": pixel_type, "mean_vals": mean, "norm_vals": norm}, [
        f"ncnn::Mat in = ncnn::Mat::{call};",
        f"const float mean_vals[] = {_floats(mean)};",
        f"const float norm_vals[] = {_floats(norm)};",
        "in.substract_mean_normalize(mean_vals, norm_vals);",
    ]


def mnn(d: Description) -> Snippet:
    _require_plain_pixels(d, "MNN")
    require(not d.geometry, "ImageProcess resizes by a matrix and a filter of its own")
    mean, normal = per_channel(d)
    source, wanted = d.source_format.upper(), d.model_color.upper()
    return {"sourceFormat": source, "destFormat": wanted, "mean": mean, "normal": normal}, [
        "MNN::CV::ImageProcess::Config config;",
        f"config.sourceFormat = MNN::CV::{source};",
        f"config.destFormat = MNN::CV::{wanted};",
        f"const float mean[] = {_floats(mean)};",
        f"const float normal[] = {_floats(normal)};",
        "::memcpy(config.mean, mean, sizeof(mean));",
        "::memcpy(config.normal, normal, sizeof(normal));",
    ]


def opencv(d: Description) -> Snippet:
    """`blobFromImage` has one factor for all channels, so this uses `blobFromImageWithParams` (OpenCV 4.8)."""
    require(d.model_dtype == "float32", f"a blob is float32, and the model takes {d.model_dtype}")
    require_packed_bytes(d, "OpenCV")
    require(
        d.yuv in (None, "bt601-video") and d.source_format != "yuv444",
        "OpenCV decodes NV12, NV21, I420 and YUYV, as bt601-video",
    )
    require(not (d.yuv and (d.source_quant or d.model_color == "gray")), "OpenCV's gray from YUV is the raw Y")
    mean, factor = per_channel(d)
    swap = swaps(d) and len(d.source_format) == 3 and not d.geometry
    lines = ["import cv2", ""]
    if d.source_format != d.model_color and not swap:
        color, source = d.model_color.upper(), d.source_format.upper().replace("YUYV", "YUY2")
        conversion = f"YUV2{color}_{source}" if d.yuv else f"{source}2{color}"
        lines.append(f"image = cv2.cvtColor(image, cv2.COLOR_{conversion})")
    lines += [
        *_opencv_fit(d),
        "params = cv2.dnn.Image2BlobParams()",
        f"params.mean = {tuple(mean)}",
        f"params.scalefactor = {tuple(factor)}",
        f"params.swapRB = {swap}",
        "blob = cv2.dnn.blobFromImageWithParams(image, params)",
    ]
    if d.model_layout == "nhwc":
        lines.append("blob = blob.transpose(0, 2, 3, 1)")
    return {"mean": mean, "scalefactor": factor, "swapRB": swap}, lines


def _opencv_fit(d: Description) -> Iterator[str]:
    if (geometry := d.geometry) is None:
        return
    require(geometry.is_plain or not geometry.antialias, "cv2.resize does not antialias as Pillow does")
    if not geometry.is_plain:
        interpolation = f"cv2.INTER_{d.filter.removeprefix('bi').upper()}"
        yield f"image = cv2.resize(image, {geometry.scaled}, interpolation={interpolation})"
    elif geometry.scaled != geometry.source:
        yield f"image = cv2.resize(image, {geometry.scaled})"
    if min(geometry.margins) < 0:
        (x, y), (width, height) = geometry.offset, geometry.model
        yield f"image = image[{max(-y, 0)}:{height - y}, {max(-x, 0)}:{width - x}]"
    if max(geometry.margins) > 0:
        left, top, right, bottom = (max(margin, 0) for margin in geometry.margins)
        sides = f"{top}, {bottom}, {left}, {right}"
        yield f"image = cv2.copyMakeBorder(image, {sides}, cv2.BORDER_CONSTANT, value={d.pad_value})"


def torchvision(d: Description) -> Snippet:
    require(not d.yuv, "torchvision does not decode YUV")
    _require_plain_pixels(d, "torchvision")
    require(d.source_format == d.model_color or (swaps(d) and len(d.source_format) == 3), "ToTensor keeps the channels")
    require(not d.geometry, "this snippet has no geometry, since torchvision resizes with antialiasing")
    pixel_mean, factor = per_channel(d)
    mean, std = tidy(each / 255 for each in pixel_mean), [float(f"{1 / (255 * each):.8g}") for each in factor]
    steps = ["transforms.ToTensor()", f"transforms.Normalize({mean}, {std})"]
    if swaps(d):
        steps.insert(1, "lambda x: x.flip(0)")
    lines = ["from torchvision import transforms", "", "transform = transforms.Compose(["]
    return {"mean": mean, "std": std, "flip_channels": swaps(d)}, [*lines, *(f"    {step}," for step in steps), "])"]
