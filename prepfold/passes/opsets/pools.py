"""Pools that round their output's length up, which opsets 19 and 22 define anew."""

from dataclasses import dataclass, replace

from prepfold.errors import Refusal
from prepfold.graph import Node
from prepfold.graph.parameters import window_pads
from prepfold.passes.opsets.move import Move, Parameters
from prepfold.sampling.resize_node import NEEDS_SHAPE


@dataclass(frozen=True)
class _PoolAxis:
    length: int
    """With the padding before it."""
    after: int
    span: int
    stride: int

    def windows(self, ceil: int) -> int:
        """By the formula of the opsets before 22."""
        return (self.length + self.after - self.span + ceil * (self.stride - 1)) // self.stride + 1

    @property
    def kept(self) -> int:
        """Since opset 22, a last window that would start in the padding is left out."""
        return self.windows(1) - ((self.windows(1) - 1) * self.stride >= self.length)

    @property
    def reach(self) -> int:
        """How far the last of those goes beyond the input."""
        return max((self.kept - 1) * self.stride + self.span - self.length, 0)


def adjust_pool(move: Move, node: Node, given: Parameters) -> None:
    if set(given.get("dilations", ())) == {1}:
        del given["dilations"]
    # Whether the part of a window beyond the padding counts is a matter on which onnxruntime's kernels differ.
    recounts = bool(given.get("count_include_pad")) and move.crosses(19)
    if not given.get("ceil_mode") or not (move.crosses(22) or recounts):
        return
    kernel, rank = given["kernel_shape"], len(given["kernel_shape"])
    strides, dilations = (given.get(key, [1] * rank) for key in ("strides", "dilations"))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    pads = window_pads(move.old, node, tuple(kernel))
    lengths = (move.old.shape(node.inputs[0]) or ("?",) * rank)[-rank:]
    axes = {}
    for at, (length, span, stride) in enumerate(zip(lengths, spans, strides, strict=True)):
        if isinstance(length, int):
            axes[at] = _PoolAxis(length + pads[at], pads[rank + at], span, stride)
        elif pads[rank + at] + stride > span or (recounts and stride > 1):
            raise Refusal(f"with ceil_mode, {node.op}'s last window differs there for some sizes; {NEEDS_SHAPE}")
    if recounts and any(axis.reach > axis.after for axis in axes.values()):
        raise Refusal(f"{node.op}'s last window goes beyond the padding, and may be averaged otherwise there")
    if move.crosses(22) and any(axis.kept != axis.windows(1) for axis in axes.values()):
        if not move.drops_below(22) or len(axes) < rank:
            raise Refusal(f"with ceil_mode, {node.op} has another number of windows there")
        given |= _without_the_spare_window(node, list(axes.values()), pads[:rank])


def _without_the_spare_window(node: Node, axes: list[_PoolAxis], before: list[int]) -> Parameters:
    """Padding and rounding for which both definitions give the windows that are kept."""
    trimmed = [min(axis.after, axis.reach) for axis in axes]
    choices = [(0, trimmed), (1, trimmed)]
    if node.op == "MaxPool" or not node.attrs.get("count_include_pad"):
        choices.append((0, [axis.reach for axis in axes]))
    for ceil, after in choices:
        sides = zip(axes, after, node.attrs["kernel_shape"], strict=True)
        if all(pad < size and replace(axis, after=pad).windows(ceil) == axis.kept for axis, pad, size in sides):
            return {"ceil_mode": ceil, "pads": before + after, "auto_pad": None}
    raise Refusal(f"with ceil_mode, {node.op} has another number of windows there")
