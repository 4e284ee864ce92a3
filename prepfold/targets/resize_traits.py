"""Traits of a Resize or an Upsample."""

from functools import cached_property

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Graph, Node, Shape
from prepfold.sampling.fixed_point import stepped
from prepfold.sampling.matrices import Axis
from prepfold.sampling.method import Method
from prepfold.sampling.resize_node import NEEDS_SHAPE, Resize, read_method, read_resize


class ResizeTraits:
    _graph: Graph
    _node: Node

    @property
    def mode(self) -> str:
        return read_method(self._graph, self._node).mode

    @property
    def coordinates(self) -> str:
        return read_method(self._graph, self._node).coordinates

    @property
    def by_sizes(self) -> bool:
        return bool(self._node.input(3))

    @property
    def scales(self) -> Array:
        """Of the last two axes, as the node gives them."""
        return np.array([self._resize.scales.get(axis, 1.0) for axis in range(len(self._resize.before))][-2:])

    @property
    def size(self) -> Array:
        return static_lengths(self._resize.before[-2:])

    @property
    def out_size(self) -> Array:
        return static_lengths(self._resize.after[-2:])

    @property
    def resized(self) -> Array:
        """Those of the input's last two lengths that change."""
        return np.asarray(self.size[self.size != self.out_size])

    @property
    def factors(self) -> Array:
        """Output length over input length, for the last two axes."""
        pairs = zip(self._resize.before[-2:], self._resize.after[-2:], self.scales, strict=True)
        return np.array([new / old if isinstance(old, int) and isinstance(new, int) else s for old, new, s in pairs])

    @property
    def whole(self) -> Array:
        """For each of the last two axes, 1 if the ratio at which it is sampled is `n` or `1 / n`."""
        if self.coordinates != "align_corners":
            ratios = np.maximum(self.factors, 1 / self.factors)
            return np.asarray(np.abs(ratios - np.rint(ratios)) < 1e-9, int)
        gaps = np.sort([self.size - 1, self.out_size - 1], axis=0)
        return np.array([many == few or (few > 0 and many % few == 0) for few, many in gaps.T], int)

    def matches(self, coordinates: str, rounding: str = "floor") -> bool:
        """Whether a kernel that reads only the mode and the output's size, and uses these rules, is right."""
        return self._resize.matches(Method(self.mode, coordinates, rounding))

    def stepping_error(self, bits: int) -> float:
        """How far off a linear kernel is, for inputs within -1..1, whose step has this many fractional bits."""
        errors = [0.0]
        for position in self._resize.scales:
            plain = self._resize.axis(position, Method("linear", self.coordinates))
            own = self._resize.axes.get(position) or Axis.identity(plain.length)
            errors.append(stepped(plain.length, plain.size, self.coordinates, bits).distance(own))
        return max(errors)

    @cached_property
    def _resize(self) -> Resize:
        return read_resize(self._graph, self._node)


def static_lengths(dims: Shape) -> Array:
    if not all(isinstance(dim, int) for dim in dims):
        raise Refusal(f"the input's size is dynamic; {NEEDS_SHAPE}")
    return np.array(dims)
