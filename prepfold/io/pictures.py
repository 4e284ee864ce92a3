"""Users' pictures."""

from pathlib import Path

import numpy as np
import numpy.typing as npt
from PIL import Image

from prepfold.errors import InputError
from prepfold.io.decoding import read_rgba
from prepfold.io.reading import PathLike

Picture = npt.NDArray[np.uint8]
"""`[H, W, 4]`, RGBA."""

_USUAL = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".gif", ".ppm", ".pgm")
_RAW = (".bin", ".raw", ".yuv", ".dat")
"""A dark frame could pass for a format that has no signature."""
_NOT_DECODED = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
"""Pillow only recognizes these, or would start another program for them."""


def read_picture(path: PathLike) -> Picture:
    try:
        return read_rgba(path)
    except ValueError as error:
        raise InputError(str(error)) from error


def stretched(picture: Picture, height: int, width: int) -> Picture:
    # Band by band, because Pillow would weight the colours by alpha.
    bands = [band.resize((width, height), Image.Resampling.BILINEAR) for band in Image.fromarray(picture).split()]
    return np.stack(list(map(np.asarray, bands)), axis=-1)


def is_picture_file(path: Path) -> bool:
    return path.suffix.lower() in _USUAL or opens_as_picture(path)


def opens_as_picture(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return image.format not in _NOT_DECODED and path.suffix.lower() not in _RAW
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
