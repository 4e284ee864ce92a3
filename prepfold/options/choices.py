"""The words that a description is made of."""

from typing import Any

CHANNELS = {"rgb": "rgb", "bgr": "bgr", "gray": "y", "rgba": "rgba", "bgra": "bgra"}
"""The channels of each plain pixel format, in memory order."""
YUV_FORMATS = ("nv12", "nv21", "i420", "yuyv", "yuv444")
YUV_STANDARDS = ("bt601-full", "bt601-video", "bt709-full", "bt709-video")
SOURCE_FORMATS = (*CHANNELS, *YUV_FORMATS)
MODEL_COLORS = ("rgb", "bgr", "gray")
LAYOUTS = ("nchw", "nhwc")
SOURCE_DTYPES = ("uint8", "int8", "float16", "float32")
FITS = ("stretch", "letterbox", "crop", "cover")
FILTERS = ("nearest", "bilinear", "bicubic", "area")
FITTING = ("fit", "resize", "rounding", "centering", "anchor", "pad_value", "filter", "antialias")
"""The options that say how a picture gets to the model's size."""

PRESETS: dict[str, dict[str, Any]] = {
    # Mean and std are in RGB order, and follow the channels if the model is BGR.
    "imagenet": {"divisor": 255.0, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "clip": {
        "divisor": 255.0,
        "mean": (0.48145466, 0.4578275, 0.40821073),
        "std": (0.26862954, 0.26130258, 0.27577711),
    },
    "caffe": {"model_color": "bgr", "divisor": 1.0, "mean": (123.68, 116.779, 103.939)},
    "unit": {"divisor": 255.0},
    "symmetric": {"divisor": 255.0, "mean": (0.5,), "std": (0.5,)},
}
