"""Pools and Convs whose windows a chip lacks, as others: mostly several with smaller ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.ops import WINDOWED
from prepfold.graph.parameters import required_value, window_pads
from prepfold.passes.rewrites.conditions import require_finite
from prepfold.passes.rewrites.cure import Cure, Form, dims
from prepfold.passes.rewrites.pool_counts import divisors
from prepfold.resize.lowerings.common import check_size, conv

_LIMITS = (3, 5, 7, 8, 15, 31)
"""The largest kernels that chips take."""
_MOST_TILES = 64


@dataclass(frozen=True)
class _Window:
    """Along one axis."""

    length: int
    size: int
    kernel: int
    stride: int
    dilation: int
    before: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        """The padding that the last window really reaches, with ceil_mode too."""
        return max((self.size - 1) * self.stride + self.span - self.before - self.length, 0)

    @property
    def is_whole(self) -> bool:
        """One window covers the axis, so the stride does not matter."""
        return self.before + self.length + self.after == self.span

    @property
    def tiling_stride(self) -> int:
        return self.kernel if self.is_whole else self.stride


class Windows(Cure):
    ops = WINDOWED

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        windows = _windows(graph, node)
        limits = [limit for limit in _LIMITS if limit < max(each.kernel for each in windows)]
        if node.op == "Conv":
            yield from (partial(_in_tiles, node=node, windows=windows, limit=limit) for limit in limits)
            if any(each.dilation > 1 for each in windows):
                yield partial(_undilated, node=node, windows=windows)
            else:
                yield from (partial(_padded, node=node, windows=windows, margin=margin) for margin in (1, 2))
            return
        if any(each.dilation > 1 for each in windows) or node.attrs.get("auto_pad", "").startswith("SAME"):
            raise Refusal("its windows have gaps, or padding on which runtimes disagree")
        if node.op == "MaxPool":
            require_finite(graph, node.inputs[0])
            if node.attrs.get("ceil_mode"):
                yield partial(_max_pools, node=node, windows=windows, limit=2**31)
            yield from (partial(_max_pools, node=node, windows=windows, limit=limit) for limit in limits)
        elif all(each.kernel > each.length for each in windows) and not any(node.attrs.get("pads", ())):
            yield lambda b: b.op("GlobalAveragePool", node.inputs[0])  # As in EfficientNet, by way of ceil_mode.
        else:
            yield partial(_by_depthwise, node=node, windows=windows)
            yield from (partial(_averages, node=node, windows=windows, limit=limit) for limit in limits)


def _windows(graph: Graph, node: Node) -> list[_Window]:
    lengths, sizes = dims(graph, node.inputs[0])[2:], dims(graph, node.output)[2:]
    if len(lengths) != 2:
        raise Refusal("it is not two-dimensional")
    kernel = node.attrs.get("kernel_shape") or dims(graph, node.inputs[1])[2:]
    steps = (node.attrs.get(key, [1, 1]) for key in ("strides", "dilations"))
    before = window_pads(graph, node, tuple(kernel))[:2]
    return [_Window(*each) for each in zip(lengths, sizes, kernel, *steps, before, strict=True)]


def _pads(windows: list[_Window]) -> list[int]:
    return [*(each.before for each in windows), *(each.after for each in windows)]


def _max_pools(b: Builder, node: Node, windows: list[_Window], limit: int) -> str:
    """A maximum of maxima: windows that tile shrink the map, and others widen each other."""
    stages = [_max_stages(each, limit) for each in windows]
    x, count = node.inputs[0], max(map(len, stages))
    for rows, columns in zip(*([*each, *[(1, 1, 0, 0)] * (count - len(each))] for each in stages), strict=True):
        kernel, strides, before, after = map(list, zip(rows, columns, strict=True))
        x = b.op("MaxPool", x, kernel_shape=kernel, strides=strides, pads=before + after)
    return x


def _max_stages(window: _Window, limit: int) -> list[tuple[int, int, int, int]]:
    """The kernel, stride and padding of each pool."""
    kernel, stride, before, after = window.kernel, window.tiling_stride, window.before, window.after
    stages = []
    if max(before, after) >= kernel:
        raise Refusal("a window meets nothing but padding")
    while kernel > limit:
        factor = _tile(kernel, stride, limit)
        if factor > 1 and not before and not after:
            stages.append((factor, factor, 0, 0))
            kernel, stride = kernel // factor, stride // factor
        else:
            # Each pool takes its share of the padding, which must stay below its kernel.
            left = [max(each - (kernel - limit), each * (limit - 1) // (kernel - 1)) for each in (before, after)]
            stages.append((limit, 1, left[0], left[1]))
            kernel, before, after = kernel - limit + 1, before - left[0], after - left[1]
            stride = kernel if window.is_whole else stride
    return [*stages, (kernel, stride, before, after)]


def _tile(kernel: int, stride: int, limit: int) -> int:
    """The largest window within the limit that tiles both; 1 if the kernel is within the limit itself."""
    if kernel <= limit:
        return 1
    return next(each for each in range(limit, 0, -1) if kernel % each == stride % each == 0)


def _averages(b: Builder, node: Node, windows: list[_Window], limit: int) -> str:
    """A mean of the means of equal tiles."""
    if any(_pads(windows)):
        raise Refusal("its windows are padded")
    x, rest = node.inputs[0], [(each.kernel, each.tiling_stride) for each in windows]
    while (tiles := [_tile(kernel, stride, limit) for kernel, stride in rest]) != [1, 1]:
        x = b.op("AveragePool", x, kernel_shape=tiles, strides=tiles, pads=[0] * 4)
        rest = [(kernel // tile, stride // tile) for (kernel, stride), tile in zip(rest, tiles, strict=True)]
    if x == node.inputs[0]:
        raise Refusal("no smaller window tiles it")
    kernel, strides = map(list, zip(*rest, strict=True))
    return b.op("AveragePool", x, kernel_shape=kernel, strides=strides, pads=[0] * 4)


def _by_depthwise(b: Builder, node: Node, windows: list[_Window]) -> str:
    x, channels, counts = node.inputs[0], dims(b.graph, node.inputs[0])[1], []
    stated = window_pads(b.graph, node, tuple(each.kernel for each in windows))[2:]
    for each, after in zip(windows, stated, strict=True):
        starts = np.arange(each.size) * each.stride - each.before
        counts.append(divisors(node, starts, each.kernel, each.length, after))
    count, kernel = np.multiply.outer(*counts), [each.kernel for each in windows]
    if count.min() < 1:
        raise Refusal("a window meets nothing but padding")
    check_size(channels * kernel[0] * kernel[1])
    weights, strides = b.like(x, np.full((channels, 1, *kernel), 1 / count.max())), _strides(windows)
    y = conv(b, x, weights, group=channels, strides=strides, pads=_pads(windows))
    if np.ptp(count):
        y = b.op("Mul", y, b.like(x, count.max() / count[None, None]))
    return y


def _strides(windows: list[_Window]) -> list[int]:
    return [each.stride if each.size > 1 or each.length > each.span - each.before else 1 for each in windows]


def _undilated(b: Builder, node: Node, windows: list[_Window]) -> str:
    require_finite(b.base, node.inputs[0])
    weights, (rows, columns) = required_value(b.graph, node.inputs[1]), windows
    check_size(weights.size * rows.dilation * columns.dilation)
    spread = np.zeros((*weights.shape[:2], rows.span, columns.span), weights.dtype)
    spread[..., :: rows.dilation, :: columns.dilation] = weights
    settings = {"dilations": [1, 1], "kernel_shape": list(spread.shape[2:]), "pads": _pads(windows), "auto_pad": None}
    return b.copy(node, node.inputs[0], spread, **settings)


def _padded(b: Builder, node: Node, windows: list[_Window], margin: int) -> str:
    """Zeros round the kernel, and as many round the input."""
    require_finite(b.base, node.inputs[0])
    weights = np.pad(required_value(b.graph, node.inputs[1]), [(0, 0), (0, 0), (margin, margin), (margin, margin)])
    pads = [each + margin for each in _pads(windows)]
    return b.copy(node, node.inputs[0], weights, kernel_shape=list(weights.shape[2:]), pads=pads, auto_pad=None)


def _in_tiles(b: Builder, node: Node, windows: list[_Window], limit: int) -> str:
    """Each tile of the kernel is a Conv on the part of the input that it meets, and their results add up."""
    weights, terms = required_value(b.graph, node.inputs[1]), []
    parts = [np.array_split(np.arange(each.kernel), -(-each.kernel // limit)) for each in windows]
    if (count := len(parts[0]) * len(parts[1])) > _MOST_TILES:
        raise Refusal(f"it would take {count:,} Convs")
    for taps in product(*parts):
        ranges, before, after = {}, [], []
        for axis, (each, own) in enumerate(zip(windows, taps, strict=True), 2):
            start = int(own[0]) * each.dilation - each.before
            stop = start + (each.size - 1) * each.stride + (len(own) - 1) * each.dilation + 1
            ranges[axis] = range(max(start, 0), min(stop, each.length))
            before.append(max(-start, 0))
            after.append(max(stop - each.length, 0))
        if all(ranges.values()):
            cropped = {axis: each for axis, each in ranges.items() if len(each) < windows[axis - 2].length}
            x = b.slice(node.inputs[0], cropped)
            tile = weights[..., taps[0][0] : taps[0][-1] + 1, taps[1][0] : taps[1][-1] + 1]
            settings = {key: node.attrs[key] for key in ("group", "strides", "dilations") if key in node.attrs}
            terms.append(conv(b, x, tile, pads=before + after, **settings))
    if not terms:
        raise Refusal("its windows meet nothing but padding")
    y = reduce(partial(b.op, "Add"), terms)
    if node.input(2):
        bias = required_value(b.graph, node.inputs[2], "its bias is computed at run time")
        y = b.op("Add", y, bias.reshape(1, -1, 1, 1))
    return y
