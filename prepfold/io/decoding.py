"""From a picture's file to its pixels. Runners hold a copy: see runners/standalone."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np


def read_rgba(path: str | os.PathLike[str]) -> np.ndarray:
    """Bytes, `[H, W, 4]`, upright. A ValueError says what is wrong with the file."""
    from PIL import Image, ImageOps, UnidentifiedImageError  # A board may lack it.

    cure = "Give a PNG, JPEG or BMP file."
    try:
        # Given a name, Pillow maps the file, and scrambles a TIFF that is turned on its side.
        with Path(path).open("rb") as file, Image.open(file) as image:
            image.load()
            # Loading turns a TIFF upright, and Pillow 10.0 would turn it once more.
            upright = image if image.format == "TIFF" else ImageOps.exif_transpose(image)
            if upright.mode == "F":
                raise ValueError("its pixels are floats of an unknown range")
            if upright.mode.startswith("I"):
                # Some versions of Pillow give 16-bit PNG and PGM files the mode of 32 bits.
                has_32_bits = image.mode == "I" and image.format not in ("PNG", "PPM")
                upright = Image.fromarray(_in_8_bits(np.asarray(upright), has_32_bits))
            return np.asarray(upright.convert("RGBA"))
    except UnidentifiedImageError as error:
        raise ValueError(f"Cannot read {path} as an image: its format is unknown. {cure}") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:  # SyntaxError: a broken PNG.
        raise ValueError(f"Cannot read {path} as an image: {error}. {cure}") from error


def _in_8_bits(gray: np.ndarray, has_32_bits: bool) -> np.ndarray:
    if not has_32_bits:
        return np.asarray(gray >> 8, np.uint8)  # Pillow would clip 16 bits, not scale them.
    if gray.min() < 0 or gray.max() > 255:
        raise ValueError(f"its integer pixels run from {gray.min()} to {gray.max()}, and which is white is unknown")
    return gray.astype(np.uint8)
