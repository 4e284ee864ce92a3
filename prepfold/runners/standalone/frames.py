"""From a picture to a frame, and from the model's pixels back to the picture's."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from prepfold.io.decoding import read_rgba
from prepfold.preprocess.encoding import encoded_frame
from prepfold.tasks.answers import View

# How a picture becomes a frame, for each input that is an image. The chip or the model normalizes the pixels, unless
# nothing "described" how the model was trained: then it gets plain pixels in 0..255.
# "staged" says that the chip's input stage takes the frame, and not the graph.
FRAMES: dict[str, dict[str, Any]] = {}
PICTURE_INPUT = ""
MODEL_SIZE = (0, 0)
# The size to which the model itself resizes a frame, and where it puts the frame's corner.
IN_MODEL = (MODEL_SIZE, (0, 0))


def read_picture(path: str | Path) -> np.ndarray:
    """RGB bytes, [height, width, 3], upright, as `prepfold pack` reads them.

    What OpenCV reads or captures is BGR: turn that with `[..., ::-1]`.
    """
    try:
        return read_rgba(path)[..., :3].copy()
    except ImportError:
        return _read_by_opencv(path)


def _read_by_opencv(path: str | Path) -> np.ndarray:
    """Only the files for which OpenCV gives Pillow's pixels, whatever its version."""
    data = Path(path).read_bytes()
    if data.startswith(b"\xff\xd8"):  # JPEG, unless its frame header has four channels: CMYK.
        is_plain = not re.search(rb"(?s)\xff[\xc0-\xc2]\x00\x14\x08....\x04", data)
    elif data.startswith(b"\x89PNG"):  # Unless it has EXIF, which may turn it, or is animated.
        is_plain = not re.search(rb"eXIf(MM|II|Exif)|Xt(Raw profile type )?exif\x00|\x08acTL", data)
    else:  # BMP, of 8 or 24 bits and not compressed.
        is_plain = data.startswith(b"BM") and data[28:34] in (b"\x08\0\0\0\0\0", b"\x18\0\0\0\0\0")
    is_turned_by_xmp = re.search(rb'tiff:Orientation(="|>)[2-8]', data)
    if not is_plain or is_turned_by_xmp:
        raise ValueError(f"{path} is no picture that OpenCV is sure to read as prepfold does. Run: pip install pillow")
    picture = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    if picture is None:
        raise ValueError(f"{path} is damaged. Give a whole PNG, JPEG or BMP file.")
    return np.ascontiguousarray(picture[..., ::-1])


def fitted(picture: np.ndarray, spec: dict[str, Any]) -> np.ndarray:
    """The picture at the frame's size."""
    if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] != 3:
        raise ValueError(f"A picture is RGB bytes, [height, width, 3], and not {picture.dtype} {list(picture.shape)}.")
    scaled, (x, y) = spec["fit"].placement(picture.shape[1::-1], spec["size"])
    resized = _resized(np.ascontiguousarray(picture), scaled, spec)
    (width, height), left, top = spec["size"], max(x, 0), max(y, 0)
    kept = resized[top - y : max(height - y, 0), left - x : max(width - x, 0)]
    canvas = np.full((height, width, 3), spec["padding"], np.uint8)
    canvas[top : top + kept.shape[0], left : left + kept.shape[1]] = kept
    return canvas


def _resized(picture: np.ndarray, size: tuple[int, int], spec: dict[str, Any]) -> np.ndarray:
    if spec["antialias"]:
        from PIL import Image

        by_pillow = getattr(Image, spec["filter"].replace("area", "box").upper())
        return np.asarray(Image.fromarray(picture).resize(size, by_pillow))
    by_opencv = getattr(cv2, "INTER_" + spec["filter"].replace("bi", "", 1).upper())
    return cv2.resize(picture, size, interpolation=by_opencv)


def frame_of(picture: np.ndarray, name: str = PICTURE_INPUT) -> np.ndarray:
    """What the application feeds for a picture of any size, as `prepfold pack` writes it.

    A model that takes several pictures at once takes them as [count, height, width, 3], or repeats one.
    """
    spec = FRAMES[name]
    pictures = picture if picture.ndim == 4 else [picture] * spec["shape"][0]
    rgba = np.stack([cv2.cvtColor(fitted(each, spec), cv2.COLOR_RGB2RGBA) for each in pictures])
    return encoded_frame(rgba, spec["format"], spec["yuv"], spec["dtype"], spec["layout"])


def view_of(picture: np.ndarray | None = None) -> View:
    """Where the picture, or else the frame, lies in the model's input."""
    if not FRAMES:
        return View((1, 1), (1, 1), (1, 1), (0, 0))
    spec = FRAMES[PICTURE_INPUT]
    size = spec["size"] if picture is None else picture.shape[-2:-4:-1]
    scaled, corner = (size, (0, 0)) if picture is None else spec["fit"].placement(size, spec["size"])
    stretch = np.divide(IN_MODEL[0], spec["size"])
    return View(size, MODEL_SIZE, tuple(np.divide(scaled, size) * stretch), tuple(corner * stretch + IN_MODEL[1]))


def to_picture(points: Any, picture: np.ndarray | None = None) -> np.ndarray:
    """Points [..., 2], as x and y, from pixels of the model's input to those of the picture, or else of the frame."""
    return view_of(picture).in_picture(np.asarray(points, np.float64))
