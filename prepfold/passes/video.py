"""3-D layers as 2-D ones: a clip [1, C, T, H, W] is held as a batch of frames [T, C, H, W] from layer to layer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Graph, Node
from prepfold.graph.ops import ARITHMETIC, GLOBAL_POOLS, POOLS, UNARY, VIEWS
from prepfold.graph.parameters import kernel_shape, parameters, required_value, slice_bounds, window_pads
from prepfold.passes.base import Outcome, rewrite_in_turn
from prepfold.passes.job import Job
from prepfold.passes.rewrites.cure import dims, shaped
from prepfold.passes.rewrites.pool_counts import divisors
from prepfold.results import Change, Skipped
from prepfold.sampling.matrices import consecutive_runs

_SWAP = [0, 2, 1, 3, 4]
_AXES = {1: 1, 2: 0, 3: 2, 4: 3}
"""Where a clip's axis is among the frames'."""
_BY_VALUE = (*UNARY, *ARITHMETIC, "Max", "Min", "Pow", "PRelu", "Identity")


def flatten_video(graph: Graph, job: Job) -> Outcome:
    """All of them or none, since every way from one form to the other moves the whole tensor."""
    layers = [node for node in graph.body.nodes if node.kind in ("Conv", *POOLS) and _is_clip(graph, node.output)]
    if not any(job.target.judge(graph, node) for node in layers):
        return Outcome(graph)
    video = _Video(job)
    result = rewrite_in_turn(graph, "frames", video.rewrite)
    done = sum(node.output in video.frames for node in layers)
    skipped = tuple(Skipped(node=node.label, reason=video.refusals[node]) for node in layers if node in video.refusals)
    if not done:
        return Outcome(graph, skipped=skipped)
    change = Change(node=graph.body.name, summary=f"{done} 3-D layers became 2-D ones on a batch of frames")
    return Outcome(result, (change,), skipped)


def _is_clip(graph: Graph, name: str) -> bool:
    return len(graph.shape(name) or ()) == 5


@dataclass
class _Video:
    job: Job
    frames: dict[str, str] = field(default_factory=dict)
    """By clip."""
    refusals: dict[Node, str] = field(default_factory=dict)

    def rewrite(self, b: Builder, node: Node) -> None:
        known = dict(self.frames)
        try:
            if node.label in self.job.request.keep:
                raise Refusal("--keep asks for that")
            if b.base.uses_later_outputs(node) or b.base.is_constant(node.output):
                raise Refusal("it is constant, or more than its first output is used")
            y, shape = self._on_frames(b, node), dims(b.graph, node.output)
        except Refusal as refusal:
            self.frames, self.refusals[node] = known, str(refusal)
            raise
        count, channels, height, width = dims(b.graph, y)
        if len(shape) == 5 and node.kind not in VIEWS:
            self.frames[node.output] = y
        if count > 1 and channels > 1:
            y = b.transpose(b.reshape(y, [1, count, channels, height, width]), _SWAP)
        b.op("Reshape", y, np.array(shape, np.int64), outputs=[node.output])

    def _on_frames(self, b: Builder, node: Node) -> str:
        if node.kind in ("Conv", *POOLS) and _is_clip(b.graph, node.output):
            return _windowed(b, node, self._of(b, node.inputs[0]))
        if self.frames.keys().isdisjoint(node.inputs):
            raise Refusal("it reads no frames")
        if node.kind in VIEWS:
            return self.frames[node.inputs[0]]
        if node.kind in _BY_VALUE:
            data = node.inputs[:1] if node.kind == "Clip" else node.inputs
            return b.copy(node, *(self._of(b, name) for name in data))
        x = self._of(b, node.inputs[0])
        if node.kind == "BatchNormalization":
            return b.copy(node, x)
        if node.kind == "Concat":
            return b.concat([self._of(b, name) for name in node.inputs], _axis(node.attrs["axis"]))
        if node.kind == "Slice":
            return _sliced(b, node, x)
        if node.kind in (*GLOBAL_POOLS, *GLOBAL_POOLS.values()):
            return _reduced(b, node, x)
        raise Refusal("it has no form on frames")

    def _of(self, b: Builder, name: str) -> str:
        if name not in self.frames:
            self.frames[name] = _as_frames(b, name)
        return self.frames[name]


def _axis(axis: int) -> int:
    if axis % 5 not in _AXES:
        raise Refusal("it works along the batch")
    return _AXES[axis % 5]


def _as_frames(b: Builder, name: str) -> str:
    shape = dims(b.graph, name)
    batch, channels, count, *size = [1] * (5 - len(shape)) + shape
    if batch > 1:
        raise Refusal("it takes several clips at once; pin its batch to 1 with --input-shape")
    if (value := b.graph.value(name)) is not None:
        return b.operand(value.reshape(channels, count, *size).swapaxes(0, 1)) if shape else name
    if (swap := b.base.made_by(name, "Transpose")) and swap.attrs.get("perm") == _SWAP:
        view = b.base.made_by(swap.inputs[0], *VIEWS)
        return shaped(b, (view or swap).inputs[0], [count, channels, *size])
    if channels > 1 and count > 1:
        order = np.arange(channels * count).reshape(channels, count).T.ravel()
        name = b.op("Gather", b.reshape(name, [1, channels * count, *size]), order, axis=1)
    return shaped(b, name, [count, channels, *size])


def _picked(b: Builder, x: str, places: Array) -> str:
    """Some frames of a batch."""
    runs, count = consecutive_runs(places), dims(b.graph, x)[0]
    return b.concat([x if len(run) == count else b.slice(x, {0: run}) for run in runs], 0)


def _windowed(b: Builder, node: Node, x: str) -> str:
    """Each tap in time meets its own choice of frames."""
    kernel = [int(each) for each in kernel_shape(b.graph, node)]
    count, size, pads = dims(b.graph, x)[0], dims(b.graph, node.output)[2], window_pads(b.graph, node, tuple(kernel))
    steps = {key: node.attrs.get(key, [1] * 3) for key in ("strides", "dilations")}
    starts = np.arange(size) * steps["strides"][0] - pads[0]
    taps = [starts + tap * steps["dilations"][0] for tap in range(kernel[0])]
    plane = {key: each[1:] for key, each in steps.items() if key in node.attrs}
    plane |= {"kernel_shape": kernel[1:], "pads": [*pads[1:3], *pads[4:]], "auto_pad": None}
    if node.op == "Conv":
        return _convolved(b, node, x, taps, partial(b.copy, node, **plane))
    if node.attrs.get("auto_pad", "").startswith("SAME") or steps["dilations"][0] > 1:
        raise Refusal("its windows have gaps, or padding on which runtimes disagree")
    if max(kernel[1:] + steps["strides"][1:]) > 1:
        x = b.copy(node, x, **plane)
    if node.op == "MaxPool":  # A frame that comes twice changes no maximum.
        return reduce(partial(b.op, "Max"), [_picked(b, x, each.clip(0, count - 1)) for each in taps])
    total = reduce(partial(b.op, "Add"), _padded_taps(b, x, taps))
    shares = 1 / divisors(node, starts, kernel[0], count, pads[3])
    return b.op("Mul", total, b.like(x, shares.reshape(-1, 1, 1, 1) if np.ptp(shares) else shares[0]))


def _padded_taps(b: Builder, x: str, taps: Sequence[Array]) -> list[str]:
    before, after = max(-int(taps[0][0]), 0), max(int(taps[-1][-1]) + 1 - dims(b.graph, x)[0], 0)
    if before or after:
        x = b.op("Pad", x, pads=[before, 0, 0, 0, after, 0, 0, 0])
    return [_picked(b, x, each + before) for each in taps]


def _convolved(b: Builder, node: Node, x: str, taps: Sequence[Array], layer: partial[str]) -> str:
    """Side by side in the channels, the taps add up inside one layer, before int8 rounds them."""
    kernels, parts = np.moveaxis(required_value(b.graph, node.inputs[1]), 2, 0), _padded_taps(b, x, taps)
    if node.attrs.get("group", 1) == 1:
        return layer(b.concat(parts, 1), np.concatenate(kernels, axis=1))
    zeros = [b.like(x, np.zeros(kernels.shape[1]))] if node.input(2) else []
    rest = [layer(part, kernel, *zeros) for part, kernel in zip(parts[1:], kernels[1:], strict=True)]
    return reduce(partial(b.op, "Add"), rest, layer(parts[0], kernels[0]))


def _sliced(b: Builder, node: Node, x: str) -> str:
    for axis, start, end, step in slice_bounds(b.graph, node):
        if step < 0:
            raise Refusal("it steps backwards")
        kept = range(dims(b.graph, x)[_axis(axis)])[start:end:step]
        x = b.slice(x, {_axis(axis): kept}) if _axis(axis) else _picked(b, x, np.array(kept))
    return x


def _reduced(b: Builder, node: Node, x: str) -> str:
    op = GLOBAL_POOLS.get(node.op, node.op)
    given = (2, 3, 4) if node.op in GLOBAL_POOLS else parameters(b.graph, node).get("axes") or range(5)
    axes, count = sorted(map(_axis, given)), dims(b.graph, x)[0]
    if [axis for axis in axes if axis] == [2, 3]:
        x = b.op("GlobalAveragePool" if op == "ReduceMean" else "GlobalMaxPool", x)
    elif axes != [0]:
        x = b.op(op, x, axes=[axis for axis in axes if axis], keepdims=1)
    if axes[0] or count == 1:
        return x
    y = reduce(
        partial(b.op, "Add" if op == "ReduceMean" else "Max"), [_picked(b, x, np.array([n])) for n in range(count)]
    )
    return b.op("Mul", y, b.like(y, 1 / count)) if op == "ReduceMean" else y
