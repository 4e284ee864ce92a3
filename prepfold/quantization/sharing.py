"""Tensors whose parts share one int8 scale although their ranges differ, as boxes and scores do."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from prepfold.graph import Array, Graph, Node
from prepfold.graph.runtime import RunError
from prepfold.quantization.intervals import SELECTING, Interval, Intervals, hull, span
from prepfold.quantization.statistics import Collector, Tensors, extremes

Guesses = Sequence[Sequence[Tensors]]
"""Some pictures, once for each way in which the model may want them."""

LEVELS = 256
RUINED_RESULT = 8
"""With fewer levels, no threshold on a score means much."""
_RUINED_FEATURES = 4
"""Measured ranges are less sure, and a faint branch may matter little to the next layer."""
_GAP = 16
"""Between the peaks of two parts."""
_FEWEST_IN_A_CHANNEL = 16
"""Fewer values can all be small by chance."""


@dataclass(frozen=True)
class Sharing:
    """The part of a tensor that comes off worst."""

    part: str
    levels: float
    whole: Interval
    is_result: bool
    """It is scores, or part of an output."""

    @property
    def is_ruin(self) -> bool:
        return self.levels < (RUINED_RESULT if self.is_result else _RUINED_FEATURES)

    def __str__(self) -> str:
        levels = np.format_float_positional(self.levels, 1 + (self.levels >= 1), fractional=False, trim="-")
        return f"{self.part} get {levels} of {LEVELS} levels"


def shared_scales(graph: Graph, guesses: Callable[[], Guesses]) -> dict[str, Sharing]:
    """By the tensor in which the parts first meet. The model is run only if intervals leave a doubt."""
    intervals = Intervals(graph)
    joins = [node for node in graph.body.nodes if _parts(node) and graph.is_float(node.output)]
    joins = [node for node in joins if not _is_summed(graph, node)]
    layers = [name for name in (_source(graph, each) for each in graph.outputs) if _is_raw(graph, intervals, name)]
    unknown = [name for node in joins for name in _parts(node) if not intervals.of(name)]

    def found(ranges: Mapping[str, Interval], peaks: Mapping[str, Array]) -> dict[str, Sharing]:
        every = {node.output: _joined(graph, node, intervals, ranges) for node in joins}
        every |= {node.output: _scaled(graph, node, intervals) for node in graph.body.nodes if node.kind == "Mul"}
        every |= {name: _by_channel(each, ranges[name]) for name, each in peaks.items()}
        return {name: each for name, each in every.items() if each}

    runs = []
    if unknown or layers:
        with suppress(RunError):
            runs = [found(*each) for each in _measured(graph, unknown, layers, guesses)]
    first, *others = runs or [found({}, {})]
    # A wrong guess at the input's scale must raise no alarm, so the mildest counts.
    agreed = (name for name in first if all(name in each for each in others))
    return {name: max((each[name] for each in (first, *others)), key=lambda each: each.levels) for name in agreed}


def unequal_parts(output: Array) -> tuple[int, Array] | None:
    """Where an output mixes magnitudes: the axis of its channels, and which of them are the large ones."""
    if output.dtype.kind != "f" or (axis := output_channel_axis(output.shape)) is None or not output.size:
        return None
    peaks = _channel_peaks(np.nan_to_num(output), axis)
    large = largest_channels(np.maximum(peaks, 1), _GAP)  # Scores differ by any factor, and are one part.
    return None if large.all() else (axis, large)


def largest_channels(peaks: Array, gap: float) -> Array:
    """Which channels lie above the highest step of `gap` times or more between their peaks: all, if there is none."""
    ordered = np.sort(peaks)[::-1]
    steps = np.flatnonzero(ordered[:-1] / gap >= ordered[1:])
    return np.asarray(peaks >= ordered[steps[0] if len(steps) else -1])


def output_channel_axis(shape: Sequence[int]) -> int | None:
    """Of an output: the second in a feature map, and otherwise the shortest that is longer than 1."""
    long = [axis for axis, length in enumerate(shape) if length > 1]
    if len(long) < 2:
        return None
    if len(shape) == 4 and shape[1] > 1 and shape[3] >= min(shape[2], 16):
        return 1
    return min(long, key=shape.__getitem__)


def _parts(node: Node) -> Sequence[str]:
    if node.kind == "Concat" and len(set(node.inputs)) > 1:
        return node.inputs
    if node.kind in ("ScatterND", "ScatterElements"):
        return node.inputs[::2]
    return ()


def _is_summed(graph: Graph, join: Node) -> bool:
    """Its values are only added up, so a faint part is as faint in the result."""
    layer = graph.sole_consumer(join.output)
    weights = graph.value(layer.input(1)) if layer and layer.kind in ("Conv", "MatMul") else None
    if not layer or weights is None or layer.attrs.get("group", 1) != 1 or layer.input(0) != join.output:
        return False
    outputs = weights.shape[0 if layer.kind == "Conv" else -1]
    return outputs == 1 and bool((weights == 1).all())


def _source(graph: Graph, name: str) -> str:
    while node := graph.made_by(name, *SELECTING):
        name = node.inputs[0]
    return name


def _is_raw(graph: Graph, intervals: Intervals, name: str) -> bool:
    """An output that no activation has thinned out, so that a faint channel is faint by design."""
    made = graph.made_by(name, "Conv", "ConvTranspose", "MatMul", "Add", "Mul", "Div")
    is_gated = made and made.kind == "Mul" and not any(map(graph.is_constant, made.inputs))
    return bool(made and not is_gated and graph.is_float(name) and not intervals.of(name))


def _measured(
    graph: Graph, names: Sequence[str], by_channel: Sequence[str], guesses: Callable[[], Guesses]
) -> Iterator[tuple[dict[str, Interval], dict[str, Array]]]:
    def observer(name: str, values: Array) -> tuple[Interval, Array | None]:
        if name not in by_channel or (axis := output_channel_axis(values.shape)) is None:
            return extremes(values), None
        if values.size < _FEWEST_IN_A_CHANNEL * values.shape[axis]:
            return extremes(values), None
        return extremes(values), _channel_peaks(np.nan_to_num(values, posinf=0, neginf=0), axis)

    collector = Collector(graph, (name for name in (*names, *by_channel) if name not in graph.constants))
    for pictures in guesses():
        ranges: dict[str, Interval] = {}
        peaks: dict[str, Array] = {}
        for seen in collector.observe(pictures, observer):
            for name, (ends, own) in seen.items():
                ranges[name] = hull([ends, ranges.get(name, (0.0, 0.0))])
                if own is not None and len(own) == len(peaks.get(name, own)):
                    peaks[name] = np.maximum(own, peaks.get(name, 0))
        yield ranges, peaks


def _channel_peaks(values: Array, axis: int) -> Array:
    return np.asarray(np.abs(np.moveaxis(values, axis, 0)).reshape(values.shape[axis], -1).max(axis=1))


def _joined(graph: Graph, node: Node, intervals: Intervals, measured: Mapping[str, Interval]) -> Sharing | None:
    def range_of(name: str) -> Interval | None:
        seen = intervals.of(name) or measured.get(name)
        # Pictures with nothing in them give low scores, which says nothing of the range that scores need.
        if seen and name in intervals.scored and hull([seen, (0, 1)]) == (0, 1):
            return 0.0, 1.0
        return seen

    ranges = {name: known for name in _parts(node) if (known := range_of(name))}
    varying = [name for name in ranges if not graph.is_constant(name) and span(ranges[name])]
    if not varying:
        return None
    whole, is_output = hull(list(ranges.values())), any(_source(graph, each) == node.output for each in graph.outputs)

    def sharing(name: str) -> Sharing:
        part = "scores" if ranges[name] == (0, 1) else f"the values of {name!r}"
        is_result = is_output or part == "scores" or bool(intervals.of(name))
        return Sharing(part, LEVELS * span(ranges[name]) / span(whole), whole, is_result)

    return min(map(sharing, varying), key=lambda each: (not each.is_ruin, each.part != "scores", each.levels))


def _scaled(graph: Graph, node: Node, intervals: Intervals) -> Sharing | None:
    """Scores times a factor for each channel, which is 1 for some and the picture's size for others."""
    factors = next((value for name in node.inputs if (value := graph.value(name)) is not None), None)
    if factors is None or not (whole := intervals.of(node.output)) or not span(whole):
        return None
    least, most = np.abs(factors[factors != 0]).min(), np.abs(factors).max()
    # Factors that rise by degrees, as a window's do, belong to one quantity.
    if largest_channels(np.unique(np.abs(factors[factors != 0])), LEVELS / RUINED_RESULT / 2).all():
        return None
    return Sharing("scores" if least == 1 else "the smallest channels", float(LEVELS * least / most), whole, True)


def _by_channel(peaks: Array, whole: Interval) -> Sharing | None:
    small = peaks[~largest_channels(peaks, LEVELS / RUINED_RESULT)]
    if not small.any():
        return None
    part = f"the {len(small)} smallest of its {len(peaks)} channels"
    return Sharing(part, float(LEVELS * 2 * small.max() / span(whole)), whole, False)
