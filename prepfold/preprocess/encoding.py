"""From pictures to the frames that a camera delivers. Runners hold a copy: see runners/standalone."""

from __future__ import annotations

import numpy as np

RED_AND_BLUE = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}


def encoded_frame(rgba: np.ndarray, source_format: str, yuv: str | None, dtype: str, layout: str) -> np.ndarray:
    """For uint8 pictures `[N, H, W, 4]`."""
    if yuv:
        frame = np.rint(_yuv_frame(_yuv_of(rgba, yuv), source_format)).clip(0, 255)
    elif source_format == "gray":
        frame = np.rint(gray_of(rgba.astype(np.float32), "rgba"))
    else:
        frame = rgba[..., ["rgba".index(channel) for channel in source_format]]
    if dtype == "int8":
        frame = frame.astype(np.int16) - 128
    if layout == "nchw":
        frame = frame.transpose(0, 3, 1, 2)
    return np.ascontiguousarray(frame, dtype)


def gray_of(pixels: np.ndarray, channels: str) -> np.ndarray:
    red, green, blue = (pixels[..., channels.index(channel)] for channel in "rgb")
    return np.stack([0.299 * red + 0.587 * green + 0.114 * blue], axis=-1)


def _yuv_of(rgba: np.ndarray, standard: str) -> list[np.ndarray]:
    kr, kb = RED_AND_BLUE[standard[:5]]
    red, green, blue = (rgba[..., channel].astype(np.float32) for channel in range(3))
    y = kr * red + (1 - kr - kb) * green + kb * blue
    u, v = (blue - y) / (2 * (1 - kb)), (red - y) / (2 * (1 - kr))
    if standard.endswith("video"):
        y, u, v = y * (219 / 255) + 16, u * (224 / 255), v * (224 / 255)
    return [y, u + 128, v + 128]


def _yuv_frame(planes: list[np.ndarray], source_format: str) -> np.ndarray:
    if source_format == "yuv444":
        return np.stack(planes, axis=-1)
    y, (count, height, width) = planes[0], planes[0].shape
    rows = 1 if source_format == "yuyv" else 2
    pairs = ((plane[..., ::2] + plane[..., 1::2]) / 2 for plane in planes[1:])
    u, v = (each.reshape(count, height // rows, rows, width // 2).mean(axis=2) for each in pairs)
    chroma = np.stack((v, u) if source_format == "nv21" else (u, v), axis=1 if source_format == "i420" else -1)
    if source_format == "yuyv":
        return np.stack([y, chroma.reshape(y.shape)], axis=-1)
    return np.concatenate([y, chroma.reshape(count, height // 2, width)], axis=1)[..., None]
