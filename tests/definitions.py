"""Cameras and the vendors' input stages, written from the standards and from the meaning of each setting."""

import cv2
import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype
from support import assert_close, run, shape_of

import prepfold

LUMA = {"bt601": (0.299, 0.587, 0.114), "bt709": (0.2126, 0.7152, 0.0722)}
STANDARDS = [f"{matrix}-{span}" for matrix in LUMA for span in ("full", "video")]
PRESETS = {
    "unit": {"divisor": 255},
    "imagenet": {"divisor": 255, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
}


def encoding(standard):
    """The matrix and the offsets that take RGB to YUV."""
    luma, (red, _, blue) = np.array(LUMA[standard[:5]]), np.eye(3)
    matrix = np.array([luma, (blue - luma) / (2 - 2 * luma[2]), (red - luma) / (2 - 2 * luma[0])])
    if standard.endswith("video"):
        return matrix * [[219], [224], [224]] / 255, [16, 128, 128]
    return matrix, [0, 128, 128]


def decoding(standard, color):
    matrix = np.linalg.inv(encoding(standard)[0])
    return {"rgb": matrix, "bgr": matrix[::-1], "gray": matrix[:1] * [1, 0, 0]}[color]


def full_size_yuv(frame, source):
    if source == "yuv444":
        return frame
    if source == "yuyv":
        return np.dstack([frame[..., 0], frame[:, 0::2, 1].repeat(2, 1), frame[:, 1::2, 1].repeat(2, 1)])
    height = len(frame) * 2 // 3
    if source == "i420":
        return np.dstack([frame[:height], *frame[height:].reshape(2, height // 2, -1).repeat(2, 1).repeat(2, 2)])
    chroma = frame[height:].reshape(height // 2, -1, 2).repeat(2, 0).repeat(2, 1)
    return np.dstack([frame[:height], chroma[..., :: -1 if source == "nv21" else 1]])


def recolored(frame, source, color, standard=None):
    """From an HWC frame to HWC pixels."""
    if standard:
        return ((full_size_yuv(frame, source) - encoding(standard)[1]) @ decoding(standard, color).T).clip(0, 255)
    rgb = frame[..., [0] * 3 if source == "gray" else [source.index(channel) for channel in "rgb"]]
    return {"rgb": rgb, "bgr": rgb[..., ::-1], "gray": rgb @ np.array([LUMA["bt601"]]).T}[color]


def fitted(pixels, size, fit, anchor="center", pad_value=None):
    own = np.array(pixels.shape[1::-1])
    ratio = {"stretch": size / own, "letterbox": min(size / own), "cover": max(size / own), "crop": 1}[fit]
    scaled = np.rint(own * ratio).astype(int)
    pixels = np.atleast_3d(cv2.resize(np.ascontiguousarray(pixels, np.float32), scaled.tolist()))
    corners = {"center": np.trunc((size - scaled) / 2), "top-left": (0, 0)}
    left, top = map(int, corners[anchor] if isinstance(anchor, str) else anchor)
    padding = 114 * (fit == "letterbox") if pad_value is None else pad_value
    canvas = np.zeros((size[1], size[0], pixels.shape[2])) + padding
    window = pixels[max(-top, 0) : size[1] - top, max(-left, 0) : size[0] - left]
    canvas[max(top, 0) :, max(left, 0) :][: window.shape[0], : window.shape[1]] = window
    return canvas


def planar(pixels):
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def camera_frame(shape, **said):
    """A random HWC frame of pixel values, and what an NCHW model with input `shape` must be fed for it."""
    said = PRESETS.get(said.get("preset"), {}) | said
    color = said.get("model_color", "rgb" if shape[1] == 3 else "gray")
    source, size = said.get("source_format", color), (shape[3], shape[2])
    width, height = map(int, said["source_size"].split("x")) if "source_size" in said else size
    channels = {"gray": 1, "yuv444": 3}.get(source, len(source))
    held = (height * 3 // 2, width, 1) if source in ("nv12", "nv21", "i420") else (height, width, channels)
    frame = np.random.default_rng(7).integers(0, 256, held).astype(float)
    pixels = recolored(frame, source, color, said.get("yuv"))
    if "fit" in said:
        pixels = fitted(pixels, size, said["fit"], said.get("anchor", "center"), said.get("pad_value"))
    return frame, planar((pixels / said.get("divisor", 1) - said.get("mean", 0)) / said.get("std", 1))


def by_channel(fields, name, count=3):
    return np.array([fields[f"{name}_{channel}"] for channel in range(count)])


def aipp_stage(frame, fields):
    is_yuv = fields["input_format"] == "YUV420SP_U8"
    pixels = full_size_yuv(frame, "nv12") if is_yuv else frame[..., :3]
    if fields["rbuv_swap_switch"]:
        pixels = pixels[..., [0, 2, 1] if is_yuv else [2, 1, 0]]
    if fields.get("crop"):
        pixels = pixels[fields["load_start_pos_h"] :, fields["load_start_pos_w"] :]
        pixels = pixels[: fields["crop_size_h"], : fields["crop_size_w"]]
    count = sum(key.startswith("mean_chn") for key in fields)
    if fields["csc_switch"]:
        # The whole numbers stand for the matrix that they round, so that no tolerance has to allow for them.
        written = np.array([[fields[f"matrix_r{row}c{column}"] for column in range(3)] for row in range(count)])
        known = [decoding(each, color) for each in STANDARDS for color in ("rgb", "bgr", "gray")]
        known = [each for each in [*known, np.array([LUMA["bt601"]])] if len(each) == count]
        matrix = next(each for each in known if np.abs(256 * each - written).max() < 1)
        before, after = (by_channel(fields, "input_bias"), 0) if is_yuv else (0, fields["output_bias_0"])
        pixels = ((pixels - before) @ matrix.T + after).clip(0, 255)
    mean, least, factor = (by_channel(fields, name, count) for name in ("mean_chn", "min_chn", "var_reci_chn"))
    sides = [
        [fields.get(f"{side}_padding_size", 0) for side in pair] for pair in (("top", "bottom"), ("left", "right"))
    ]
    return np.pad((pixels - mean - least) * factor, [*sides, (0, 0)], constant_values=fields.get("padding_value", 0))


def svp_stage(frame, fields):
    if "model_format" in fields:
        frame = recolored(frame, fields["input_format"][:3].lower(), fields["model_format"].lower())
    return (frame - by_channel(fields, "mean_chn", frame.shape[2])) * by_channel(fields, "var_reci_chn", frame.shape[2])


def horizon_stage(frame, fields):
    source = fields["input_type_rt"]
    span = "video" if fields.get("input_space_and_range") == "bt601_video" else "full"
    pixels = recolored(frame, source, fields["input_type_train"], f"bt601-{span}" * (source in ("nv12", "yuv444")))
    mean, scale = (np.array(fields.get(*each).split(), float) for each in (("mean_value", "0"), ("scale_value", "1")))
    return (pixels - mean) * scale


def tnn_stage(frame, fields):
    return frame[..., :3][..., :: -1 if fields["reverse_channel"] else 1] * fields["scale"] + fields["bias"]


def through_the_stage(frame, fields, number=0):
    """What input `number` is handed, going by the settings' JSON. None if they set up no stage."""
    match fields:
        case {"vendor": "rknn", "mean_values": means, "std_values": stds}:
            return planar((frame - means[number]) / stds[number])
        case {"vendor": "aipp", "input_format": _}:
            return planar(aipp_stage(frame, fields))
        case {"vendor": "svp", "input_format": _}:
            return planar(svp_stage(frame, fields))
        case {"vendor": "horizon", "input_type_rt": source} if source != "featuremap":
            return planar(horizon_stage(frame, fields))
        case {"vendor": "tnn", "scale": _}:
            return planar(tnn_stage(frame, fields))


def assert_faithful(model, converted, fields=None, shape=None, **said):
    """From a frame to the outputs, the settings and the converted model do what the original does."""
    expected, fed = [], []
    weights = {each.name for each in model.graph.initializer}
    images = [each for each in model.graph.input if each.name not in weights]
    for number, (before, after) in enumerate(zip(images, converted.graph.input, strict=True)):
        frame, tensor = camera_frame(shape or shape_of(before), **said)
        if (staged := through_the_stage(frame, fields, number)) is None:
            staged = frame[None] if said.get("source_layout") == "nhwc" or "yuv" in said else planar(frame)
        expected.append(tensor)
        fed.append(staged.astype(tensor_dtype_to_np_dtype(after.type.tensor_type.elem_type)))
    assert_close(run(model, *expected), run(converted, *fed))


def convert_faithfully(model, shape=None, **options):
    result = prepfold.convert(model, **options)
    assert_faithful(model, result.model, result.to_json()["settings"], shape, **options)
    return result
