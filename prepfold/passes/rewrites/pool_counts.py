"""An AveragePool divides every window by the kernel's size, and a Mul puts the borders right."""

from functools import reduce

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Node, is_static
from prepfold.graph.parameters import window_pads
from prepfold.passes.driver import Rewrite


class PoolCounts(Rewrite):
    ops = ("AveragePool",)

    def draft(self, b: Builder, node: Node) -> str:
        x, kernel = node.inputs[0], node.attrs["kernel_shape"]
        lengths, sizes = b.shape(x)[2:], b.shape(node.output)[2:]
        if not is_static((*lengths, *sizes)):
            raise Refusal("its borders depend on the input's size; pin it with --input-shape")
        if set(node.attrs.get("dilations", [1])) != {1}:
            raise Refusal("its windows have gaps")
        strides = node.attrs.get("strides", [1] * len(kernel))
        if node.attrs.get("auto_pad", "").startswith("SAME") and np.greater(strides, kernel).any():
            raise Refusal("runtimes disagree on SAME padding for a window with gaps")
        pads, gains = window_pads(b.graph, node, tuple(kernel)), []
        for axis, (length, size, window) in enumerate(zip(map(int, lengths), map(int, sizes), kernel, strict=True)):
            before, after = pads[axis :: len(kernel)]
            starts = np.arange(size) * strides[axis] - before
            if starts[0] + window <= 0 or starts[-1] >= length:
                raise Refusal("a window meets nothing but padding")
            gains.append(window / divisors(node, starts, window, length, after))
            pads[axis + len(kernel)] = max(after, int(starts[-1]) + window - length)  # What ceil_mode hangs over.
        gain = reduce(np.multiply.outer, gains)
        if (gain == 1).all():
            raise Refusal("it already divides every window alike")
        y = b.copy(node, x, pads=pads, count_include_pad=1, auto_pad=None, ceil_mode=None)
        b.bind(b.op("Mul", y, b.like(x, gain[None, None])), node.output)
        return "it counts its padding, and a Mul corrects the borders"


def divisors(pool: Node, starts: Array, kernel: int, length: int, after: int) -> Array:
    """Along one axis, what an AveragePool divides each window by. `after` is the padding that it states."""
    if pool.attrs.get("count_include_pad"):
        return np.asarray(np.minimum(starts + kernel, length + after) - starts)
    return np.asarray(np.minimum(starts + kernel, length) - np.maximum(starts, 0))
