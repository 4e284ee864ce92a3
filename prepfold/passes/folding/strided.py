"""Reading a frame by strided Convs, so that only the pixels which the resize weighs are ever converted.

The samples of one cell become the channels of one pixel. An accelerator pads thin tensors to a block of channels
anyway, so those come nearly free, and the chroma is never enlarged.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from prepfold.errors import Refusal
from prepfold.passes.folding.cells import Cells
from prepfold.passes.folding.pending import IN_ORDER, Pending, StemBuilder
from prepfold.preprocess.affine import Affine, Floats, source_map
from prepfold.preprocess.description import Description, chroma_input
from prepfold.resize.lowerings.common import conv

_MOST_READS = 64
"""Pixels in a cell. The weights grow with its square."""


class _Sample(NamedTuple):
    """Where a number of the first cell lies. Those of one `part` are close together."""

    part: tuple[int, ...]
    plane: int
    strides: tuple[int, int]
    channel: int
    row: int
    column: int


def planes(b: StemBuilder, name: str, d: Description) -> list[str]:
    """The graph's inputs as NCHW floats, with nothing unpacked."""

    def plane(x: str, layout: str) -> str:
        x, dims = b.cast(x, np.float32), dict(zip(layout, b.shape(x), strict=True))
        if layout != "nchw" and dims["c"] == 1:
            return b.reshape(x, [0, 1, int(dims["h"]), int(dims["w"])])
        return b.transpose(x, [layout.index(axis) for axis in "nchw"])

    return [plane(x, d.source_layout) for x in (name, chroma_input(name))[: d.source_planes]]


@dataclass(frozen=True)
class StridedReader:
    d: Description
    columns: Cells
    rows: Cells
    pads: bool
    """Reach a cell's first sample by padding, and drop the surplus; otherwise by zeros in a larger kernel."""

    def read(self, b: StemBuilder, frame: list[str], clips: bool) -> Pending:
        """The picture that the cells give, as NCHW."""
        colors = source_map(self.d)
        used = np.flatnonzero(colors.matrix.any(axis=0)).tolist()
        colors = Affine(colors.matrix[:, used], colors.offset)
        pixels = list(product(self.rows.reads, self.columns.reads))
        if len(pixels) > _MOST_READS:
            raise Refusal("a cell has too many pixels")
        samples = [self._locate(component, *pixel) for pixel in pixels for component in used]
        weights = np.kron(self.rows.weights, self.columns.weights)
        if clips:
            each = Affine.side_by_side([colors] * len(pixels))
            x = b.op("Clip", self._mixed(b, frame, samples, each), min=0.0, max=255.0)
            colors = Affine.scaling(colors.outputs)
        else:
            matrix = np.kron(weights, np.eye(colors.inputs))
            x, weights = self._mixed(b, frame, samples, Affine(matrix, np.zeros(len(matrix)))), np.eye(len(weights))
        x = self._spread(b, x, np.kron(weights, np.eye(colors.inputs)))
        return Pending(x, 1, IN_ORDER, colors, np.dtype("float32"))

    def _locate(self, component: int, row: int, column: int) -> _Sample:
        d, down, across = self.d, self.rows.stride, self.columns.stride
        assert d.frame_size
        width, height = d.frame_size
        if not d.yuv or d.source_format == "yuv444" or component == 0:
            return _Sample((), 0, (down, across), component, row, column)
        interleaved = column - column % 2 + component - 1
        if d.source_format == "yuyv":
            return _Sample((), 0, (down, across), 1, row, interleaved)
        if d.source_planes == 2:
            return _Sample((1,), 1, (down // 2, across // 2), component - 1, row // 2, column // 2)
        if d.source_format != "i420":
            return _Sample((1,), 0, (down // 2, across), 0, height + row // 2, interleaved)
        line, half = divmod((component - 1) * height // 2 + row // 2, 2)
        place = height + line, half * width // 2 + column // 2
        return _Sample((component, half), 0, (down // 4, across // 2), 0, *place)

    def _mixed(self, b: StemBuilder, frame: list[str], samples: list[_Sample], affine: Affine) -> str:
        """`affine` of each cell's samples. Several parts are first gathered as they are, which int8 does not round."""
        parts = defaultdict(list)
        for sample in dict.fromkeys(samples):
            parts[sample.part].append(sample)
        distinct = [sample for part in parts.values() for sample in part]
        matrix = affine.matrix @ np.array([[sample == other for other in distinct] for sample in samples])
        if len(parts) == 1:
            return self._strided(b, frame, distinct, matrix, affine.offset)
        x = b.concat([self._strided(b, frame, part, np.eye(len(part)), np.zeros(1)) for part in parts.values()], 1)
        return _biased_conv(b, x, matrix[..., None, None], affine.offset)

    def _strided(self, b: StemBuilder, frame: list[str], part: list[_Sample], matrix: Floats, bias: Floats) -> str:
        """One Conv over the whole plane, and then a Slice: cutting the frame first would copy all of it."""
        x, strides = frame[part[0].plane], part[0].strides
        places = np.array([(sample.row, sample.column) for sample in part])
        first, lead = np.divmod(places.min(axis=0), strides)
        pads = -lead % strides if self.pads else 0 * lead
        first = first + (pads > 0)
        places -= first * strides - pads
        kernel = np.zeros((len(matrix), int(b.shape(x)[1]), *(places.max(axis=0) + 1)))
        kernel[:, [sample.channel for sample in part], places[:, 0], places[:, 1]] = matrix
        attrs = {"strides": list(strides), "pads": [*pads.tolist(), 0, 0]}
        y = b.once((x, kernel.shape, kernel.tobytes(), repr(attrs)), lambda: _biased_conv(b, x, kernel, bias, **attrs))
        spans = zip((2, 3), first.tolist(), (self.rows.count, self.columns.count), strict=True)
        return b.slice(y, {axis: range(at, at + count) for axis, at, count in spans if count != b.shape(y)[axis]})

    def _spread(self, b: StemBuilder, x: str, matrix: Floats) -> str:
        """Weigh each cell's channels, and lay its outputs side by side."""
        phases = [self.rows.phases, self.columns.phases]
        if phases != [1, 1]:
            kernel = matrix.reshape(*phases, -1, matrix.shape[1]).transpose(3, 2, 0, 1)
            return conv(b, x, b.like(x, kernel), "ConvTranspose", strides=phases)
        if np.array_equal(matrix, np.eye(len(matrix))):
            return x
        return conv(b, x, b.like(x, matrix[..., None, None]))


def _biased_conv(b: StemBuilder, x: str, kernel: Floats, bias: Floats, **attrs: list[int]) -> str:
    spelt = {"kernel_shape": list(kernel.shape[2:]), "dilations": [1, 1], "pads": [0] * 4, "strides": [1, 1], **attrs}
    operands = [b.like(x, kernel)]
    if bias.any():
        operands.append(b.like(x, bias))
    return b.op("Conv", x, *operands, group=1, **spelt)
