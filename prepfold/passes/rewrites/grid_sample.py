"""A GridSample of a constant grid: a sampling like a Resize's if rows and columns are separate, and else Gathers."""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import product

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Graph, Node
from prepfold.graph.parameters import required_value
from prepfold.passes.rewrites.conditions import require_finite
from prepfold.passes.rewrites.cure import Cure, Form, dims, shaped
from prepfold.resize.planner import resampled
from prepfold.sampling.matrices import Axis

Taps = tuple[Array, Array]
"""Indices and weights, `[height, width, taps]`."""


class ConstantGrid(Cure):
    ops = ("GridSample",)

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        x, grid = node.inputs[0], required_value(graph, node.inputs[1], "its grid is computed at run time")
        if grid.ndim != 4 or (grid != grid[0]).any() or not np.isfinite(grid).all():
            raise Refusal("its grid is not one finite plane")
        require_finite(graph, x)
        _, _, height, width = dims(graph, x)
        rows, columns = _taps(node, grid[0, ..., 1], height), _taps(node, grid[0, ..., 0], width)
        if (grid[..., 1] == grid[:, :, :1, 1]).all() and (grid[..., 0] == grid[:, :1, :, 0]).all():
            axes = {
                2: Axis.from_taps(height, rows[0][:, 0], rows[1][:, 0], height / grid.shape[1]),
                3: Axis.from_taps(width, columns[0][0], columns[1][0], width / grid.shape[2]),
            }
            yield partial(resampled, x=x, axes=axes, target=self.job.target)
        yield partial(_by_gathers, node=node, rows=rows, columns=columns)


def _taps(node: Node, grid: Array, length: int) -> Taps:
    mode, padding = node.attrs.get("mode", "linear"), node.attrs.get("padding_mode", "zeros")
    if "cubic" in mode or padding == "reflection":
        raise Refusal("prepfold has no other form for cubic weights or reflection")
    # In the grid's own type, so that ties round as they do in the op.
    if node.attrs.get("align_corners"):
        at = (grid + 1) / 2 * (length - 1)
    else:
        at = ((grid + 1) * length - 1) / 2
    at = at.clip(0, length - 1) if padding == "border" else at.clip(-2, length + 1)
    if mode == "nearest":
        index, weight = np.rint(at)[..., None], np.ones((*at.shape, 1))
    else:
        index, weight = np.floor(at)[..., None] + [0, 1], np.stack([1 - at % 1, at % 1], axis=-1)
    return index.clip(0, length - 1).astype(np.int64), weight.astype(np.float64) * ((index >= 0) & (index < length))


def _by_gathers(b: Builder, node: Node, rows: Taps, columns: Taps) -> str:
    batch, channels, height, width = dims(b.graph, node.inputs[0])
    line, terms = shaped(b, node.inputs[0], [batch, channels, 1, height * width]), []
    for down, across in product(range(rows[0].shape[-1]), repeat=2):
        places = rows[0][..., down] * width + columns[0][..., across]
        picked = shaped(b, b.op("Gather", line, places.ravel(), axis=3), dims(b.graph, node.output))
        terms.append(b.op("Mul", picked, b.like(line, (rows[1][..., down] * columns[1][..., across])[None, None])))
    return reduce(partial(b.op, "Add"), terms)
