"""Preprocessing as one affine map per pixel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from prepfold.options.choices import CHANNELS
from prepfold.preprocess.description import Description

Floats = npt.NDArray[np.float64]

LUMA = {"r": 0.299, "g": 0.587, "b": 0.114}
"""ITU-R BT.601, as in OpenCV and Pillow."""


@dataclass(frozen=True, eq=False)
class Affine:
    """`y = matrix @ x + offset`, over the channels of a pixel."""

    matrix: Floats
    offset: Floats

    @staticmethod
    def scaling(channels: int, scale: npt.ArrayLike = 1.0, offset: npt.ArrayLike = 0.0) -> Affine:
        ones = np.ones(channels)
        return Affine(np.diag(ones * np.asarray(scale)), ones * np.asarray(offset))

    @staticmethod
    def side_by_side(parts: Sequence[Affine]) -> Affine:
        """The map on concatenated channels."""
        blocks = [[np.zeros((row.outputs, column.inputs)) for column in parts] for row in parts]
        for position, part in enumerate(parts):
            blocks[position][position] = part.matrix
        return Affine(np.block(blocks), np.concatenate([part.offset for part in parts]))

    @staticmethod
    def stacked(parts: Sequence[Affine]) -> Affine:
        """The map that gives the concatenated results of several maps of the same input."""
        return Affine(np.vstack([part.matrix for part in parts]), np.concatenate([part.offset for part in parts]))

    @property
    def inputs(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def outputs(self) -> int:
        return int(self.matrix.shape[0])

    def then(self, other: Affine) -> Affine:
        return Affine(other.matrix @ self.matrix, other.matrix @ self.offset + other.offset)

    def scaled(self, scale: npt.ArrayLike = 1.0, offset: npt.ArrayLike = 0.0) -> Affine:
        return self.then(Affine.scaling(self.outputs, scale, offset))

    def rows(self, channels: Sequence[int]) -> Affine:
        return Affine(self.matrix[list(channels)], self.offset[list(channels)])

    def sources(self) -> list[int] | None:
        """The input channel behind each output, unless the map mixes channels."""
        if (np.count_nonzero(self.matrix, axis=1) > 1).any():
            return None
        return [int(column) for column in np.abs(self.matrix).argmax(axis=1)]

    @property
    def is_identity(self) -> bool:
        return np.array_equal(self.matrix, np.eye(self.inputs)) and not self.offset.any()

    def preimage(self, value: float) -> Floats | None:
        """The pixel that maps to `value` in every channel, if there is one: for 0, the mean."""
        pixel = np.linalg.lstsq(self.matrix, value - self.offset, rcond=None)[0]
        scale = max(np.abs(self.offset).max(), abs(value))
        exact = np.abs(self.matrix @ pixel + self.offset - value).max() <= 1e-9 * scale
        return np.asarray(pixel, np.float64) if exact else None


def color_map(source: str, wanted: str) -> Affine:
    def weight(output: str, given: str) -> float:
        if output == "y" != given:
            return LUMA.get(given, 0.0)
        return float(given in (output, "y"))

    matrix = np.array([[weight(output, given) for given in CHANNELS[source]] for output in CHANNELS[wanted]])
    return Affine(matrix, np.zeros(len(matrix)))


def yuv_map(standard: str, wanted: str) -> Affine:
    """From Y, U, V, before the clip to 0..255."""
    red, blue = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}[standard[:5]]
    luma = np.array([red, 1 - red - blue, blue])
    encoding = np.array([luma, (np.eye(3)[2] - luma) / (2 - 2 * blue), (np.eye(3)[0] - luma) / (2 - 2 * red)])
    black, excursions = (16, np.array([219, 224, 224])) if standard.endswith("video") else (0, np.full(3, 255))
    centred = Affine.scaling(3, 1, [-black, -128, -128]).scaled(255 / excursions)
    if wanted == "gray":
        return centred.rows([0])
    return centred.then(Affine(np.linalg.inv(encoding).round(12), np.zeros(3))).then(color_map("rgb", wanted))


def source_map(description: Description) -> Affine:
    """From the numbers in a frame to pixels in the model's colours."""
    d, (scale, zero_point) = description, description.dequantization
    colors = yuv_map(d.yuv, d.model_color) if d.yuv else color_map(d.source_format, d.model_color)
    if d.source_format == "nv21":
        colors = Affine(colors.matrix[:, [0, 2, 1]], colors.offset)
    return Affine.scaling(colors.inputs, scale, -zero_point * scale).then(colors)


def normalization(description: Description) -> Affine:
    """From those pixels to the numbers that the model expects."""
    d, std = description, np.array(description.std)
    shift = 128 if d.model_dtype == "int8" else 0
    return Affine.scaling(len(std), 1 / (d.divisor * std), -np.array(d.mean) / std - shift)
