"""Preprocessing spelt out step by step in NumPy. It judges the passes, so it shares no code with them."""

from typing import Any

import numpy as np
import numpy.typing as npt

from prepfold.preprocess.description import Description

Array = npt.NDArray[Any]


def model_input(frame: Array, description: Description) -> Array:
    """What the original model must be fed for a frame in the source's format, layout and type."""
    d = description
    pixels = frame.astype(np.float32)
    if d.source_layout == "nchw":
        pixels = pixels.transpose(0, 2, 3, 1)
    if d.source_quant:
        pixels = (pixels - np.float32(d.source_quant[1])) * np.float32(d.source_quant[0])
    elif d.source_dtype == "int8":
        pixels = pixels + 128
    pixels = _recolored(pixels, d.source_format, d.model_color)
    pixels = (pixels / np.float32(d.divisor) - np.array(d.mean, np.float32)) / np.array(d.std, np.float32)
    if d.model_dtype == "int8":
        pixels = pixels - 128
    if d.model_layout == "nchw":
        pixels = pixels.transpose(0, 3, 1, 2)
    return np.ascontiguousarray(pixels, d.model_dtype)


def frame_of(rgba: Array, description: Description) -> Array:
    """The frame that the application delivers for uint8 pictures `[N, H, W, 4]`."""
    d = description
    if d.source_format == "gray":
        frame = np.rint(_recolored(rgba.astype(np.float32), "rgba", "gray"))
    else:
        frame = rgba[..., ["rgba".index(channel) for channel in d.source_format]]
    if d.source_dtype == "int8":
        frame = frame.astype(np.int16) - 128
    if d.source_layout == "nchw":
        frame = frame.transpose(0, 3, 1, 2)
    return np.ascontiguousarray(frame, d.source_dtype)


def _recolored(pixels: Array, source: str, wanted: str) -> Array:
    if source == "gray":
        return pixels if wanted == "gray" else pixels.repeat(3, axis=-1)
    red, green, blue = (pixels[..., source.index(channel)] for channel in "rgb")
    if wanted == "gray":
        return np.stack([0.299 * red + 0.587 * green + 0.114 * blue], axis=-1)
    return np.stack([red, green, blue] if wanted == "rgb" else [blue, green, red], axis=-1)
