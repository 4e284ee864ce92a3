"""Users' pictures."""

from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageOps, UnidentifiedImageError

from prepfold.errors import InputError
from prepfold.io.reading import PathLike

Picture = npt.NDArray[np.uint8]
"""`[H, W, 4]`, RGBA."""

_USUAL = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".gif", ".ppm", ".pgm")
_CURE = "Give a PNG, JPEG or BMP file."
_RAW = (".bin", ".raw", ".yuv", ".dat")
"""A dark frame could pass for a format that has no signature."""
_NOT_DECODED = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
"""Pillow only recognizes these, or would start another program for them."""


def read_picture(path: PathLike) -> Picture:
    try:
        # Given a name, Pillow maps the file, and scrambles a TIFF that is turned on its side.
        with Path(path).open("rb") as file, Image.open(file) as image:
            image.load()
            # Loading turns a TIFF upright, and Pillow 10.0 would turn it once more.
            upright = image if image.format == "TIFF" else ImageOps.exif_transpose(image)
            if upright.mode == "F":
                raise ValueError("its pixels are floats of an unknown range")
            if upright.mode.startswith("I"):
                upright = Image.fromarray(_in_8_bits(np.asarray(upright), _has_32_bits(image)))
            return np.asarray(upright.convert("RGBA"))
    except UnidentifiedImageError as error:
        raise InputError(f"Cannot read {path} as an image: its format is unknown. {_CURE}") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:  # SyntaxError: a broken PNG.
        raise InputError(f"Cannot read {path} as an image: {error}. {_CURE}") from error


def _has_32_bits(image: Image.Image) -> bool:
    """Some versions of Pillow give 16-bit PNG and PGM files the same mode."""
    return image.mode == "I" and image.format not in ("PNG", "PPM")


def _in_8_bits(gray: npt.NDArray[Any], is_wide: bool) -> Picture:
    """Pillow would clip 16 bits, not scale them."""
    if is_wide and not 0 <= gray.min() <= gray.max() <= 255:
        raise ValueError(f"its integer pixels run from {gray.min()} to {gray.max()}, and which is white is unknown")
    return (gray if is_wide else gray >> 8).astype(np.uint8)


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
