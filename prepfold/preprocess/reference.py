"""Preprocessing spelt out step by step in NumPy. It judges the passes, so it shares no code with them."""

from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt

from prepfold.preprocess.description import Description, Geometry, chroma_input
from prepfold.preprocess.encoding import RED_AND_BLUE, encoded_frame, gray_of
from prepfold.preprocess.filters import taps

Array = npt.NDArray[Any]


def in_layout(frame: Array, held: str, wanted: str) -> Array:
    return frame.transpose([held.index(axis) for axis in wanted])


def model_input(frame: Array, description: Description) -> Array:
    """What the original model must be fed for a frame in the source's format, layout and type."""
    d = description
    planes = np.array(in_layout(model_pixels(frame, d), "nhwc", "nchw"), order="C")
    planes /= np.float32(d.divisor)
    planes -= np.array(d.mean, np.float32)[:, None, None]
    planes /= np.array(d.std, np.float32)[:, None, None]
    if d.model_dtype == "int8":
        planes -= 128
    return np.ascontiguousarray(in_layout(planes, "nchw", d.model_layout), d.model_dtype)


def model_pixels(frame: Array, description: Description) -> Array:
    """The frame as NHWC pixels in the model's colours and size, not yet normalized."""
    d = description
    # Planes in memory, since NumPy is slow along three channels.
    planes = np.array(in_layout(frame, d.source_layout, "nchw"), np.float32, order="C")
    pixels = in_layout(planes, "nchw", "nhwc")
    if d.source_quant:
        pixels = (pixels - np.float32(d.source_quant[1])) * np.float32(d.source_quant[0])
    elif d.source_dtype == "int8":
        pixels = pixels + 128
    if d.yuv:
        pixels = _decoded(yuv_planes(pixels, d.source_format), d.yuv, d.model_color)
    else:
        pixels = _recolored(pixels, d.source_format, d.model_color)
    return fitted(pixels, d.geometry, d.pad_value) if d.geometry else pixels


def frame_of(rgba: Array, description: Description) -> Array:
    """The frame that the application delivers for uint8 pictures `[N, H, W, 4]`."""
    d = description
    return encoded_frame(rgba, d.source_format, d.yuv, d.source_dtype, d.source_layout)


def fitted_picture(rgba: Array, description: Description, fitting: Description) -> Array:
    """One picture `[H, W, 4]` at the frame's size, fitted as `fitting` says."""
    size = rgba.shape[1], rgba.shape[0]
    geometry = replace(fitting, model_size=description.frame_size, source_size=size).geometry
    if geometry is None or (size == geometry.model and not fitting.resize):
        return rgba
    padding = (np.ones(3) * fitting.pad_value)[:: -1 if description.model_color == "bgr" else 1]
    pixels = fitted(rgba[None].astype(np.float32), geometry, (*padding, 255), in_bytes=True)
    return np.asarray(np.rint(pixels[0]), np.uint8)


def as_graph_inputs(name: str, frame: Array, description: Description) -> dict[str, Array]:
    """One tensor, or its two planes."""
    if description.source_planes == 1:
        return {name: frame}
    luma, chroma = np.split(frame, [frame.shape[1] * 2 // 3], axis=1)
    return {name: luma.copy(), chroma_input(name): chroma.reshape(*chroma.shape[:2], -1, 2).copy()}


def _kept_part(pixels: Array, geometry: Geometry) -> Array:
    """Bilinear between pixel centres, without antialiasing: OpenCV's INTER_LINEAR on floats."""
    # A Resize's coordinates are float32. Far along a sliver's frame that is too coarse, and no Resize is used.
    real: Any = np.float64 if geometry.is_sliver else np.float32
    sides = [(1, geometry.scaled[1], geometry.kept[1]), (2, geometry.scaled[0], geometry.kept[0])]
    # Rows first is faster, but adding rows to the whole width of a strip can take all the memory.
    for axis, length, kept in sides[:: -1 if len(geometry.kept[1]) > pixels.shape[1] else 1]:
        last, half = pixels.shape[axis] - 1, real(0.5)
        if length == last + 1:
            pixels = pixels[(slice(None),) * axis + (slice(kept.start, kept.stop),)]
            continue
        centres = np.arange(kept.start, kept.stop, dtype=real) + half
        at = (centres / (real(length) / real(last + 1)) - half).clip(0, last)
        low = at.astype(int)
        share = (at - low).astype(np.float32).reshape([-1 if each == axis else 1 for each in range(4)])
        pixels = pixels.take(low, axis) * (1 - share) + pixels.take(np.minimum(low + 1, last), axis) * share
    return pixels


def _filtered(pixels: Array, geometry: Geometry, in_bytes: bool) -> Array:
    """Along the rows first, as Pillow does. With `in_bytes` it also rounds as Pillow does, after each axis."""
    for side, axis in ((0, 2), (1, 1)):
        index, weights = taps(geometry, side)
        shape = [-1 if each == axis else 1 for each in range(4)]
        terms = zip(index.T, weights.T.astype(np.float32), strict=True)
        pixels = np.asarray(sum(pixels.take(at, axis) * weight.reshape(shape) for at, weight in terms))
        if geometry.clips and (geometry.antialias or side):
            pixels = pixels.clip(0, 255)
        if in_bytes and geometry.antialias:
            pixels = np.floor(pixels + 0.5)
    return pixels


def fitted(pixels: Array, geometry: Geometry, pad_value: tuple[float, ...], in_bytes: bool = False) -> Array:
    window = _kept_part(pixels, geometry) if geometry.is_plain else _filtered(pixels, geometry, in_bytes)
    (x, y), (width, height) = geometry.offset, geometry.model
    canvas = np.empty((len(pixels), height, width, pixels.shape[3]), np.float32)
    canvas[:] = pad_value
    canvas[:, max(y, 0) : max(y, 0) + window.shape[1], max(x, 0) : max(x, 0) + window.shape[2]] = window
    return canvas


def _recolored(pixels: Array, source: str, wanted: str) -> Array:
    if source == wanted:
        return pixels
    if source == "gray":
        return pixels.repeat(3, axis=-1)
    if wanted != "gray":
        return pixels[..., :3] if source[:3] == wanted else pixels[..., 2::-1]
    return gray_of(pixels, source)


def yuv_planes(frame: Array, source_format: str) -> list[Array]:
    """Y, U and V at full size. Each chroma sample serves all the pixels that it covers."""
    if source_format == "yuv444":
        return [frame[..., channel] for channel in range(3)]
    if source_format == "yuyv":
        return [frame[..., 0], *(frame[:, :, first::2, 1].repeat(2, axis=2) for first in (0, 1))]
    count, height, width = len(frame), frame.shape[1] * 2 // 3, frame.shape[2]
    chroma = frame[:, height:].reshape(count, -1)
    u, v = np.split(chroma, 2, axis=1) if source_format == "i420" else (chroma[:, ::2], chroma[:, 1::2])
    u, v = (plane.reshape(count, height // 2, width // 2).repeat(2, axis=1).repeat(2, axis=2) for plane in (u, v))
    return [frame[:, :height, :, 0], *((v, u) if source_format == "nv21" else (u, v))]


def _decoded(planes: list[Array], standard: str, wanted: str) -> Array:
    kr, kb = RED_AND_BLUE[standard[:5]]
    y, u, v = planes[0], planes[1] - 128, planes[2] - 128
    if standard.endswith("video"):
        y, u, v = (y - 16) * (255 / 219), u * (255 / 224), v * (255 / 224)
    red, blue = y + 2 * (1 - kr) * v, y + 2 * (1 - kb) * u
    green = (y - kr * red - kb * blue) / (1 - kr - kb)
    colors = np.stack({"gray": [y], "rgb": [red, green, blue], "bgr": [blue, green, red]}[wanted], axis=1)
    return in_layout(colors.clip(0, 255, out=colors), "nchw", "nhwc")
