"""A tensor of the original model, seen as work that is still to be done on the source's pixels."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Graph
from prepfold.graph.parameters import required_value
from prepfold.preprocess.affine import Affine

IN_ORDER = (0, 1, 2, 3)


@dataclass(frozen=True)
class Pending:
    """`transpose(affine(raw), order)` in `dtype`, where the affine map works along `raw_axis`."""

    raw: str
    raw_axis: int
    order: tuple[int, ...]
    affine: Affine
    dtype: np.dtype[Any]

    @property
    def axis(self) -> int:
        """The channel axis of the tensor that this stands for."""
        return self.order.index(self.raw_axis)

    def mapped(self, affine: Affine) -> Pending:
        return replace(self, affine=affine)


class StemBuilder(Builder):
    """Drafts the network's stem anew. Work on the raw pixels is shared between all who need it."""

    def __init__(self, graph: Graph, prefix: str) -> None:
        super().__init__(graph, prefix)
        self.pending: dict[str, Pending] = {}
        self._done: dict[Hashable, str] = {}

    def once(self, key: Hashable, make: Callable[[], str]) -> str:
        if key not in self._done:
            self._done[key] = make()
        return self._done[key]

    def need(self, name: str) -> Pending:
        if name not in self.pending:
            raise Refusal(f"its input {name!r} is not the image")
        return self.pending[name]

    def constant(self, name: str) -> Array:
        value = required_value(self.graph, name, f"its input {name!r} is not a constant")
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise Refusal(f"its input {name!r} is not finite")
        return value

    def typed(self, p: Pending, dtype: np.dtype[Any]) -> Pending:
        return replace(p, raw=self.once((p.raw, dtype), lambda: self.cast(p.raw, dtype)))

    def ordered(self, p: Pending) -> Pending:
        raw = self.once((p.raw, p.order), lambda: self.transpose(p.raw, p.order))
        return replace(p, raw=raw, raw_axis=p.axis, order=IN_ORDER)

    def laid_out(self, p: Pending) -> Pending:
        """With the type and layout done, so that only the affine map is left."""
        stays_integer = p.dtype == self.dtype(p.raw) and not p.affine.offset.any()
        dtype = p.dtype if p.dtype.kind == "f" or stays_integer else np.dtype("float32")
        return self.ordered(self.typed(p, dtype))

    def per_channel(self, p: Pending, values: Array) -> Array:
        """A constant that broadcasts along the channels of `p.raw`."""
        shape = [-1 if axis == p.raw_axis else 1 for axis in IN_ORDER]
        return self.like(p.raw, np.reshape(values, shape))

    def gathered(self, p: Pending) -> Pending:
        """With the channels picked, so that what is left of the map treats each on its own."""
        sources = p.affine.sources()
        if sources is None:
            raise Refusal("no pixel value stands for the padding")
        if sources == list(range(p.affine.inputs)):
            return p
        picked = self.once(
            (p.raw, "pick", *sources), lambda: self.op("Gather", p.raw, np.array(sources), axis=p.raw_axis)
        )
        scales = p.affine.matrix[np.arange(len(sources)), sources]
        return replace(p, raw=picked, affine=Affine(np.diag(scales), p.affine.offset))

    def centred(self, p: Pending, value: float) -> Pending:
        """Shifted by one Add, so that a raw 0 stands for `value`. Zero padding is then right."""
        if p.affine.preimage(value) is None:
            p = self.gathered(p)
        pixel = p.affine.preimage(value)
        if pixel is None:
            raise Refusal("no pixel value stands for the padding")
        raw = self.once((p.raw, pixel.tobytes()), lambda: self.op("Add", p.raw, self.per_channel(p, -pixel)))
        return replace(p, raw=raw, affine=Affine(p.affine.matrix, np.full(p.affine.outputs, value)))

    def padded(self, p: Pending, pads: list[int], value: float) -> Pending:
        """With a border that stands for `value`. A Pad has one level for all channels, so that may take an Add."""
        level = uniform(p.affine.preimage(value))
        if level is None:
            p, level = self.centred(p, value), 0.0
        return replace(p, raw=self.op("Pad", p.raw, pads=pads, mode="constant", value=level))

    def explicit(self, p: Pending) -> str:
        """The tensor itself, from the fewest nodes."""
        return self.cast(self._mapped(self.laid_out(p)), p.dtype)

    def _mapped(self, p: Pending) -> str:
        matrix, offset, sources = p.affine.matrix, p.affine.offset, p.affine.sources()
        picks = sources != list(range(p.affine.inputs))
        scales = sources is None or bool((matrix.sum(axis=1) != 1).any())
        if p.raw_axis == 1 and (sources is None or picks + scales + bool(offset.any()) > 1):
            bias = [self.like(p.raw, offset)] if offset.any() else []
            return self.op("Conv", p.raw, self.like(p.raw, matrix[..., None, None]), *bias, kernel_shape=[1, 1])
        if sources is None or (picks and scales and p.raw_axis == 3):
            last = [axis for axis in IN_ORDER if axis != p.raw_axis] + [p.raw_axis]
            y = self.op("MatMul", self.transpose(p.raw, last), self.like(p.raw, matrix.T))
            y = self.transpose(y, np.argsort(last).tolist())
        else:
            y = self.gathered(p).raw
            if scales:
                y = self.op("Mul", y, self.per_channel(p, matrix.sum(axis=1)))
        if offset.any():
            y = self.op("Add", y, self.per_channel(p, offset))
        return y


def uniform(values: Array | None) -> float | None:
    """The one value that all channels share, if they do."""
    if values is None or not np.allclose(values, values[0], rtol=1e-9, atol=0):
        return None
    return float(values[0])
