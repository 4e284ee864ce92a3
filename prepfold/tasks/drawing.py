"""Marks on the pictures of a report."""

from colorsys import hsv_to_rgb

import numpy as np
from PIL import Image, ImageDraw

from prepfold.graph import Array

Colour = tuple[int, ...]


def colour(number: int) -> Colour:
    """Neighbouring numbers get unlike hues."""
    return tuple(round(255 * each) for each in hsv_to_rgb(number * 0.618 % 1, 0.85, 1))


def tint(picture: Image.Image, mask: Array, paint: Colour) -> None:
    cover = Image.fromarray(mask.astype(np.uint8) * 128).resize(picture.size, Image.Resampling.NEAREST)
    picture.paste(paint, mask=cover)


def draw_points(picture: Image.Image, points: Array) -> None:
    pen = ImageDraw.Draw(picture)
    for number, (x, y) in enumerate(points.clip(-1e4, 1e4)):
        pen.ellipse((x - 2.5, y - 2.5, x + 2.5, y + 2.5), colour(number), "black")
