"""Reverse-mode differentiation of a graph: one pass tells how much every value matters to the outputs."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import product

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Graph, Node
from prepfold.graph.ir import tensor_type
from prepfold.graph.ops import BLOCK_MOVES, NO_OPS, PICKING, POOLS, RESIZE_OPS, SHAPE_QUERIES, UNARY, VIEWS
from prepfold.graph.parameters import parameters, softmax_axes, window_pads
from prepfold.graph.runtime import RunError, Session, session_for
from prepfold.quantization.statistics import Tensors

_LARGEST_INDEX = 2**24
"""That float32 holds."""


class Backward:
    """Several threads may use it at once."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes = [node for node in graph.body.nodes if not graph.is_constant(node.output)]
        made = (name for node in self.nodes for name in (*node.inputs, *node.outputs) if name in graph.producers)
        self._forward = Session(graph.exposing(name for name in made if graph.dtype(name)), threads=1)
        self._sessions: dict[tuple[Node, str], Session] = {}

    def values(self, feeds: Tensors) -> dict[str, Array]:
        return {**feeds, **self._forward.run(feeds)}

    def gradients(self, values: Tensors, seeds: Tensors, wanted: Collection[str]) -> dict[str, Array]:
        """Of the sum of each seed times its tensor. A tensor that does not affect it has no entry."""
        found = dict(seeds)
        for node in reversed(self.nodes):
            given = {name: found[name] if name in wanted else found.pop(name) for name in node.outputs if name in found}
            variable = [at for at, name in enumerate(node.inputs) if self._varies(name, values)]
            if not given or node.kind in SHAPE_QUERIES:
                continue
            at_node = _AtNode(self, node, values, given)
            for position in variable:
                name, gradient = node.inputs[position], at_node.gradient(position)
                found[name] = found[name] + gradient if name in found else gradient
        return {name: found[name] for name in wanted if name in found}

    def run(self, node: Node, feeds: Tensors, key: tuple[Node, str]) -> list[Array]:
        """One op alone. Its session is kept under the key."""
        if key not in self._sessions:
            types = {name: tensor_type(each.dtype, None) for name, each in feeds.items()}
            self._sessions[key] = session_for(node, types, self.graph, threads=1)
        return list(self._sessions[key].run(feeds).values())

    def _varies(self, name: str, values: Tensors) -> bool:
        return name in values and self.graph.is_float(name) and not self.graph.is_constant(name)


class _AtNode:
    """Each rule gives the gradient at one input of a node, from those at its results."""

    def __init__(self, backward: Backward, node: Node, values: Tensors, given: Tensors) -> None:
        self.backward, self.graph, self.node, self.values, self.given = backward, backward.graph, node, values, given
        self.after = next(iter(given.values()))

    def gradient(self, position: int) -> Array:
        x = self.input(position)
        try:
            with np.errstate(all="ignore"):
                gradient = _RULES.get(self.node.kind, _AtNode.unknown)(self, position, x)
        except (Refusal, RunError):
            gradient = self.unknown(position, x)
        return np.asarray(_summed_to(gradient, x.shape), np.float32)

    def input(self, position: int) -> Array:
        name = self.node.inputs[position]
        value = self.values.get(name, self.graph.value(name))
        if value is None:
            raise Refusal("its input is unknown")
        return value

    @property
    def result(self) -> Array:
        return self.values[self.node.output]

    def rerun(self, changed: Mapping[str, Array]) -> list[Array]:
        feeds = {name: self.input(at) for at, name in enumerate(self.node.inputs) if name}
        return self.backward.run(self.node, feeds | dict(changed), (self.node, "forward"))

    def unknown(self, position: int, x: Array) -> Array:
        """As if noise kept its size beside the signal."""
        effect = sum(np.square(g).sum() * np.var(self.values[name]) for name, g in self.given.items() if g.size)
        size = np.nan_to_num(np.sqrt(effect / max(x.size * float(np.var(x)), 1e-30))) if x.size else 0
        return size * np.random.default_rng(0).standard_normal(x.shape, np.float32)

    def sum(self, position: int, x: Array) -> Array:
        return -self.after if self.node.kind == "Sub" and position else self.after

    def product(self, position: int, x: Array) -> Array:
        return np.asarray(self.after * self.input(1 - position))

    def relu(self, position: int, x: Array) -> Array:
        return self.after * (x > 0)

    def sigmoid(self, position: int, x: Array) -> Array:
        return np.asarray(self.after * self.result * (1 - self.result))

    def pointwise(self, position: int, x: Array) -> Array:
        """By a finite difference, so that no op needs a formula."""
        name = self.node.inputs[position]
        step = np.abs(x) * x.dtype.type(2e-3) + x.dtype.type(1e-4)
        slope = (self.rerun({name: np.asarray(x + step)})[0] - self.result) / step
        if not np.isfinite(slope.sum()):
            slope = np.nan_to_num(slope, posinf=0, neginf=0)
        return np.asarray(self.after * slope / self.node.inputs.count(name))

    def view(self, position: int, x: Array) -> Array:
        return self.after.reshape(x.shape)

    def transpose(self, position: int, x: Array) -> Array:
        return self.after.transpose(np.argsort(self.node.attrs.get("perm", range(x.ndim)[::-1])))

    def concat(self, position: int, x: Array) -> Array:
        axis = self.node.attrs["axis"]
        start = sum(self.input(at).shape[axis] for at in range(position))
        return np.split(self.after, [start, start + x.shape[axis]], axis)[1]

    def split(self, position: int, x: Array) -> Array:
        parts = [self.given.get(name, np.zeros_like(self.values[name])) for name in self.node.outputs]
        return np.concatenate(parts, self.node.attrs.get("axis", 0))

    def picking(self, position: int, x: Array) -> Array:
        """The op itself shows where each value goes. What it fills in lands at 0."""
        if position or x.size >= _LARGEST_INDEX or x.dtype != np.float32:
            raise Refusal("its values cannot be numbered")
        numbers = np.arange(1, x.size + 1, dtype=np.float32).reshape(x.shape)
        places = self.rerun({self.node.inputs[0]: numbers})[0].clip(0, x.size).astype(np.int64)
        return np.bincount(places.ravel(), self.after.ravel(), x.size + 1)[1:].reshape(x.shape)

    def matmul(self, position: int, x: Array) -> Array:
        other, attrs = self.input(1 - min(position, 1)), self.node.attrs
        if position > 1 or min(x.ndim, other.ndim) < 2:
            raise Refusal("it is no product of matrices")
        if not attrs.get(("transB", "transA")[position]):
            other = other.swapaxes(-1, -2)
        gradient = attrs.get("alpha", 1) * (other @ self.after if position else self.after @ other)
        return np.asarray(gradient.T if attrs.get(("transA", "transB")[position]) else gradient)

    def conv(self, position: int, x: Array) -> Array:
        """A Conv with mirrored kernels over the spread-out gradient, which runs faster than a ConvTranspose."""
        if position:
            raise Refusal("its weights are computed")
        weights, attrs = self.input(1), self.node.attrs
        kernel, groups, rank = weights.shape[2:], attrs.get("group", 1), x.ndim - 2
        strides, dilations = attrs.get("strides", [1] * rank), attrs.get("dilations", [1] * rank)
        pads = window_pads(self.graph, self.node, kernel)
        if max(strides) > 2 or any(
            pad > (k - 1) * d for pad, k, d in zip(pads, kernel * 2, [*dilations] * 2, strict=True)
        ):
            whole = self._conv("ConvTranspose", self.after, weights, group=groups, strides=strides, dilations=dilations)
            return _fitted(whole[spatial(slice(pad, None) for pad in pads[:rank])], x.shape)
        spread = self.after
        if max(strides) > 1:
            spread = np.zeros((*spread.shape[:2], *np.multiply(spread.shape[2:], strides)), np.float32)
            spread[spatial(slice(None, None, each) for each in strides)] = self.after
        reach = np.multiply(np.subtract(kernel, 1), dilations)
        before = reach - pads[:rank]
        after = np.maximum(np.add(x.shape[2:], reach) - before - spread.shape[2:], 0)
        mirrored = np.flip(weights, tuple(range(2, weights.ndim))).reshape(groups, -1, *weights.shape[1:])
        mirrored = mirrored.swapaxes(1, 2).reshape(x.shape[1], -1, *kernel)
        amounts = [*before.tolist(), *after.tolist()]
        return _fitted(self._conv("Conv", spread, mirrored, group=groups, dilations=dilations, pads=amounts), x.shape)

    def conv_transpose(self, position: int, x: Array) -> Array:
        if position or "output_shape" in self.node.attrs:
            raise Refusal("its weights or its padding are computed")
        attrs = {key: value for key, value in self.node.attrs.items() if key != "output_padding"}
        return _fitted(self._conv("Conv", self.after, self.input(1), **attrs), x.shape)

    def _conv(self, op: str, x: Array, weights: Array, **attrs: object) -> Array:
        feeds = {"x": np.ascontiguousarray(x), "w": np.ascontiguousarray(weights, np.float32)}
        return self.backward.run(Node(op, ("x", "w"), ("y",), attrs), feeds, (self.node, "backward"))[0]

    def pool(self, position: int, x: Array) -> Array:
        attrs, rank = self.node.attrs, x.ndim - 2
        kernel, strides = tuple(attrs["kernel_shape"]), attrs.get("strides", [1] * rank)
        pads, dilations = window_pads(self.graph, self.node, kernel), attrs.get("dilations", [1] * rank)
        margins = [(0, 0), (0, 0), *((pads[at], pads[rank + at] + strides[at]) for at in range(rank))]
        padded, left = np.pad(x, margins, constant_values=np.nan), self.after.copy()
        gradient = np.zeros(padded.shape, np.float32)
        for tap in product(*map(range, kernel)):
            axes = zip(np.multiply(tap, dilations), self.after.shape[2:], strides, strict=True)
            window = spatial(slice(start, start + (count - 1) * stride + 1, stride) for start, count, stride in axes)
            if self.node.kind == "MaxPool":
                share = left * (padded[window] == self.result)
                left -= share  # The first of equal values takes it all.
            else:
                share = self.after / np.prod(kernel)
            gradient[window] += share
        return _fitted(gradient[spatial(slice(pad, None) for pad in pads[:rank])], x.shape)

    def resize(self, position: int, x: Array) -> Array:
        """As if it took the nearest pixel."""
        if position:
            raise Refusal("it is no picture")
        gradient = self.after
        for axis, (old, new) in enumerate(zip(x.shape, gradient.shape, strict=True)):
            if old != new:
                sources = (np.arange(new) * old // new)[:, None] == np.arange(old)
                gradient = np.moveaxis(np.moveaxis(gradient, axis, -1) @ sources.astype(np.float32), -1, axis)
        return gradient

    def reduction(self, position: int, x: Array) -> Array:
        kind, axes = self.node.kind, range(2, x.ndim)
        if kind.startswith("Reduce"):
            axes = parameters(self.graph, self.node).get("axes") or range(x.ndim)
        kept = [1 if axis in axes or axis - x.ndim in axes else length for axis, length in enumerate(x.shape)]
        after, result = self.after.reshape(kept), self.result.reshape(kept)
        if kind in ("ReduceMax", "ReduceMin", "GlobalMaxPool"):
            return np.asarray(after * (x == result))
        if kind == "ReduceL2":
            return np.asarray(after * x / np.maximum(result, 1e-30))
        return np.broadcast_to(after if kind == "ReduceSum" else after * (after.size / x.size), x.shape)

    def softmax(self, position: int, x: Array) -> Array:
        axes = tuple(softmax_axes(self.graph, self.node, x.ndim))
        if self.node.kind == "LogSoftmax":
            return np.asarray(self.after - np.exp(self.result) * self.after.sum(axes, keepdims=True))
        return np.asarray(self.result * (self.after - (self.after * self.result).sum(axes, keepdims=True)))

    def norm(self, position: int, x: Array) -> Array:
        if position:
            raise Refusal("its gain is computed")
        gain, axes = self.input(1), tuple(range(self.node.attrs.get("axis", -1) % x.ndim, x.ndim))
        if self.node.kind == "InstanceNormalization":
            gain, axes = gain.reshape(-1, *[1] * (x.ndim - 2)), tuple(range(2, x.ndim))
        centred = x - x.mean(axes, keepdims=True)
        deviation = np.sqrt(np.square(centred).mean(axes, keepdims=True) + self.node.attrs.get("epsilon", 1e-5))
        unit, gradient = centred / deviation, self.after * gain
        along = unit * (gradient * unit).mean(axes, keepdims=True)
        return np.asarray((gradient - gradient.mean(axes, keepdims=True) - along) / deviation)


def spatial(slices: Iterable[slice]) -> tuple[slice, ...]:
    """An index that leaves the batch and the channels whole."""
    return slice(None), slice(None), *slices


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Undoes broadcasting."""
    extra = np.ndim(gradient) - len(shape)
    if axes := tuple(_broadcast_axes(np.shape(gradient), (1,) * extra + shape)):
        gradient = gradient.sum(axes)
    return np.reshape(gradient, shape)


def _broadcast_axes(large: tuple[int, ...], small: tuple[int, ...]) -> Iterator[int]:
    return (axis for axis, length in enumerate(large) if length != small[axis])


def _fitted(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Cut off or filled with zeros at the end of each axis."""
    gradient = gradient[tuple(map(slice, shape))]
    if gradient.shape == shape:
        return gradient
    return np.pad(gradient, [(0, wanted - length) for wanted, length in zip(shape, gradient.shape, strict=True)])


_RULES: dict[str, Callable[[_AtNode, int, Array], Array]] = {
    **dict.fromkeys((*UNARY, "Div", "Pow", "Max", "Min", "Where", "PRelu", "BatchNormalization"), _AtNode.pointwise),
    **dict.fromkeys(("Add", "Sub", "Sum"), _AtNode.sum),
    "Mul": _AtNode.product,
    "Relu": _AtNode.relu,
    "Sigmoid": _AtNode.sigmoid,
    **dict.fromkeys((*VIEWS, *NO_OPS, "Cast"), _AtNode.view),
    **dict.fromkeys((*PICKING, *BLOCK_MOVES, "Pad", "GatherElements", "GatherND"), _AtNode.picking),
    "Transpose": _AtNode.transpose,
    "Concat": _AtNode.concat,
    "Split": _AtNode.split,
    "Conv": _AtNode.conv,
    "ConvTranspose": _AtNode.conv_transpose,
    "MatMul": _AtNode.matmul,
    "Gemm": _AtNode.matmul,
    **dict.fromkeys(POOLS, _AtNode.pool),
    **dict.fromkeys(RESIZE_OPS, _AtNode.resize),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool", "ReduceL2"), _AtNode.reduction),
    **dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"), _AtNode.reduction),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _AtNode.softmax),
    **dict.fromkeys(("LayerNormalization", "InstanceNormalization"), _AtNode.norm),
}
