"""Each op on tensors that are held as feature maps."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Node
from prepfold.graph.ops import ARITHMETIC, PICKING, RESHAPING, UNARY
from prepfold.graph.parameters import pad_amounts, parameters, required_value
from prepfold.passes.rewrites.cure import dims, scaled, shaped
from prepfold.passes.rewrites.moves import Mover, is_even, is_in_order
from prepfold.passes.rewrites.norms import LAYER_NORM_SINCE
from prepfold.passes.rewrites.picking import traced
from prepfold.passes.rewrites.split_transpose import of_rank_4
from prepfold.resize.lowerings.common import conv
from prepfold.targets.fusions import AROUND_PRODUCTS

_BY_VALUE = (*UNARY, *ARITHMETIC, "Pow", "Max", "Min", "Reciprocal", "PRelu")
_REDUCTIONS = ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2")


class Stuck(Exception):
    """A held tensor cannot be given back as it was, so the whole pass is off."""


@dataclass(frozen=True)
class Held:
    plane: str
    """A feature map that has all its values."""
    places: Array
    """In the tensor's own shape: where each value lies in that map."""


@dataclass
class Lowering:
    lanes: int
    keep: Collection[str]
    held: dict[str, Held] = field(default_factory=dict)
    _transposed: set[str] = field(default_factory=set)
    _restored: dict[str, str] = field(default_factory=dict)

    def rewrite(self, b: Builder, node: Node) -> None:
        is_reached = node.kind in RESHAPING or not self.held.keys().isdisjoint(node.inputs)
        if not is_reached or b.base.is_constant(node.output):
            raise Refusal("it reads only feature maps")
        try:
            if node.label in self.keep or b.dtype(node.output) != np.float32:
                raise Refusal("it stays")
            results = _Draft(b, Mover(b, self.lanes, self._transposed), self.held).of(node)
        except Refusal:
            b.nodes.clear()
            b.nodes.append(replace(node, inputs=tuple(self._restore(b, name) for name in node.inputs)))
            return
        for name, each in zip(node.outputs, results, strict=False):
            self.held[name] = each
            if name in b.base.outputs:
                b.op("Identity", self._restore(b, name), outputs=[name])
            elif each.places.shape == b.shape(each.plane) and is_in_order(each.places):
                b.alias(self.held.pop(name).plane, name)

    def _restore(self, b: Builder, name: str) -> str:
        if name not in self.held:
            return name
        if name not in self._restored:
            plane, places = self.held[name].plane, self.held[name].places
            view = [*places.shape[:2], 1, -1] if places.ndim != 4 else places.shape
            try:
                is_same = places.size == prod(dims(b.graph, plane)) and is_in_order(places) and places.ndim != 4
                y = (
                    plane
                    if is_same
                    else Mover(b, self.lanes, self._transposed).arranged(plane, places.reshape(of_rank_4(view)))
                )
            except Refusal as refusal:
                raise Stuck(f"{name!r} cannot be put in order again, since {refusal}") from None
            self._restored[name] = shaped(b, y, places.shape)
        return self._restored[name]


@dataclass(frozen=True)
class _Draft:
    b: Builder
    mover: Mover
    held: dict[str, Held]

    def of(self, node: Node) -> Sequence[Held]:
        b, kind = self.b, node.kind
        if kind in _BY_VALUE:
            return [self._by_value(node)]
        if kind == "Concat":
            return [self._joined([self._operand(name) for name in node.inputs], node.attrs["axis"])]
        if kind == "MatMul" and not any(map(b.graph.is_constant, node.inputs)):
            return [self._product(node)]
        x = self._held(node.inputs[0])
        if kind in (*RESHAPING, *PICKING, "Identity"):
            return [Held(x.plane, each) for each in _moved(b, node, x.places)]
        if kind == "Pad":
            return [self._padded(node, x)]
        if kind in _REDUCTIONS:
            return [self._reduced(node, x)]
        if b.base.uses_later_outputs(node):
            raise Refusal("more than its first output is used")
        return [self._along_channels(node, x)]

    def _held(self, name: str) -> Held:
        if name in self.held:
            return self.held[name]
        if self.b.graph.is_constant(name) or not self.b.graph.is_float(name):
            raise Refusal("it is no tensor of computed floats")
        shape = dims(self.b.graph, name)
        view = shape if len(shape) == 4 else [prod(shape[:1]), prod(shape[1:2]), 1, prod(shape[2:])]
        return Held(shaped(self.b, name, view), _in_order(shape))

    def _operand(self, name: str) -> Held | Array:
        return required_value(self.b.graph, name) if self.b.graph.is_constant(name) else self._held(name)

    def _with_channels(self, x: Held, axis: int) -> Held:
        """In a map that has just its values, and that axis as its channels. The pixels keep their order."""
        shape, rows = dims(self.b.graph, x.plane), np.moveaxis(x.places, axis, -1)
        size, lines = prod(shape[2:]), rows.reshape(-1, rows.shape[-1])
        order = np.argsort(lines[:, 0], kind="stable")
        wanted = lines[order].T[None, :, None]
        is_aligned = lines.shape[1] == shape[1] and (lines - lines[:, :1] == size * np.arange(shape[1])).all()
        if is_aligned and _is_whole(x, shape) and not (lines[:, 0] // size % shape[1]).any():
            return x
        if wanted.shape[3] == size:
            wanted = wanted.reshape(1, -1, *shape[2:])
        places = np.argsort(order)[:, None] + len(lines) * np.arange(lines.shape[1])
        return Held(self.mover.arranged(x.plane, wanted), np.moveaxis(places.reshape(rows.shape), -1, axis))

    def _trimmed(self, x: Held) -> Held:
        """In a map that has just its values, each once."""
        shape = dims(self.b.graph, x.plane)
        if _is_whole(x, shape):
            return x
        size, used = prod(shape[2:]), np.unique(x.places)
        planes = np.unique(used // size)
        if len(used) == x.places.size and len(used) == len(planes) * len(np.unique(used % size)):
            plane = self.mover.arranged(x.plane, used.reshape(1, len(planes), 1, -1))
            return Held(plane, np.searchsorted(used, x.places))
        return self._with_channels(x, self._channel_axis(x))

    def _channel_axis(self, x: Held) -> int:
        """The last of its axes along which it moves through the map's channels."""
        _, depth, *size = dims(self.b.graph, x.plane)
        channels = x.places // prod(size) % depth
        return next((axis for axis in reversed(range(channels.ndim)) if not is_even(channels, axis)), channels.ndim - 1)

    def _by_value(self, node: Node) -> Held:
        b, result = self.b, tuple(dims(self.b.graph, node.output))
        operands = [self._operand(name) for name in (node.inputs[:1] if node.kind == "Clip" else node.inputs)]
        first = max((each for each in operands if isinstance(each, Held)), key=lambda each: each.places.size)
        lead = self._trimmed(Held(first.plane, np.broadcast_to(first.places, result)))

        def beside_lead(values: Array) -> Array:
            if values.size == 1:
                return values.reshape([1] * 4)
            spread = np.empty(lead.places.size, values.dtype)
            spread[lead.places.ravel()] = np.broadcast_to(values, result).ravel()
            spread = spread.reshape(dims(b.graph, lead.plane))
            for axes in ((0,), (1,), (2, 3)):
                if all(is_even(spread, axis) for axis in axes):
                    spread = spread[tuple(slice(1 if axis in axes else None) for axis in range(4))]
            return spread

        def placed(each: Held | Array) -> str | Array:
            if not isinstance(each, Held):
                return each.reshape(()) if each.size == 1 else beside_lead(each)
            return lead.plane if each is first else self.mover.arranged(each.plane, beside_lead(each.places))

        return Held(b.copy(node, *map(placed, operands)), lead.places)

    def _along_channels(self, node: Node, x: Held) -> Held:
        b, rank = self.b, x.places.ndim
        axis = 1 if node.kind == "BatchNormalization" else node.attrs.get("axis", -1) % rank
        if node.kind in ("MatMul", "Gemm"):
            return self._linear(node, x)
        if (node.kind == "LayerNormalization" and axis == rank - 1) or _is_layer_norm(b, node):
            return self._normalized(node, self._with_channels(x, rank - 1))
        if node.kind not in ("Softmax", "LpNormalization", "BatchNormalization"):
            raise Refusal("it has no form on a feature map")
        x = self._with_channels(x, axis)
        return Held(b.copy(node, x.plane, axis=None if node.kind == "BatchNormalization" else 1), x.places)

    def _normalized(self, node: Node, x: Held) -> Held:
        b = self.b
        y = b.transpose(x.plane, [0, 2, 3, 1])
        if node.kind == "LayerNormalization":
            y = b.copy(node, y, axis=-1)
        else:
            ones = np.ones(x.places.shape[-1], np.float32)
            y = b.op("LayerNormalization", y, ones, 0 * ones, axis=-1, epsilon=node.attrs.get("epsilon", 1e-5))
        self.mover.transposed.add(y := b.transpose(y, [0, 3, 1, 2]))
        return Held(y, x.places)

    def _linear(self, node: Node, x: Held) -> Held:
        b, weights = self.b, required_value(self.b.graph, node.inputs[1])
        plain = {"transA": 0, "alpha": 1, "beta": 1}
        if weights.ndim != 2 or any(node.attrs.get(key, usual) != usual for key, usual in plain.items()):
            raise Refusal("it is no plain linear layer")
        kernel = weights if node.attrs.get("transB") else weights.T
        bias = required_value(b.graph, node.inputs[2]) if node.input(2) else np.zeros(len(kernel), np.float32)
        if bias.size != len(kernel) or bias.shape[-1:] != (len(kernel),):
            raise Refusal("its bias is not one for each channel")
        x = self._with_channels(x, -1)
        y = conv(b, x.plane, kernel[..., None, None], bias=bias.ravel())
        return Held(y, self._with_depth(x, len(kernel), -1))

    def _with_depth(self, x: Held, depth: int, axis: int) -> Array:
        """Its places in a map of so many channels."""
        _, old, *size = dims(self.b.graph, x.plane)
        members, pixels = np.divmod(np.moveaxis(x.places, axis, -1)[..., :1], old * prod(size))
        return np.moveaxis(np.asarray((members * depth + np.arange(depth)) * prod(size) + pixels), -1, axis)

    def _reduced(self, node: Node, x: Held) -> Held:
        b, rank, result = self.b, x.places.ndim, dims(self.b.graph, node.output)
        axes = sorted(axis % rank for axis in parameters(b.graph, node).get("axes") or ())
        if not axes:
            raise Refusal("it names no axes")
        if axes == [self._channel_axis(x)]:
            x = self._with_channels(x, axes[0])
            return Held(b.op(node.op, x.plane, axes=[1], keepdims=1), self._with_depth(x, 1, axes[0]).reshape(result))
        rows = np.moveaxis(x.places, axes, range(-len(axes), 0)).reshape(prod(result), -1)
        wanted = rows[:, np.argsort(rows[0])][None, :, None]
        size = dims(b.graph, x.plane)[2:]
        y = self.mover.arranged(x.plane, wanted.reshape(1, -1, *size) if rows.shape[1] == prod(size) else wanted)
        if node.kind == "ReduceMax":
            return Held(b.op("GlobalMaxPool", y), _in_order(result))
        y = b.op("GlobalAveragePool", b.op("Mul", y, y) if node.kind == "ReduceL2" else y)
        y = scaled(b, y, 1 if node.kind == "ReduceMean" else rows.shape[1])
        return Held(b.op("Sqrt", y) if node.kind == "ReduceL2" else y, _in_order(result))

    def _product(self, node: Node) -> Held:
        """Between the Transposes that a compiler adds itself, the other way round, so that they cancel."""
        b, result = self.b, dims(self.b.graph, node.output)
        first, second = map(self._held, node.inputs)
        if min(first.places.ndim, second.places.ndim) < 2:
            raise Refusal("it multiplies by a vector")
        planes = []
        for x, places in ((first, first.places.swapaxes(-1, -2)), (second, second.places)):
            depth, length = places.shape[-2:]
            wanted = np.broadcast_to(places, [*result[:-2], depth, length]).reshape(-1, depth, 1, length)
            planes.append(self.mover.arranged(x.plane, wanted))
        *into, back = AROUND_PRODUCTS[prod(result[:-2]) > 1]
        y = b.transpose(b.copy(node, *map(b.transpose, planes, into)), back)
        return Held(y, _in_order([*result[:-2], result[-1], result[-2]]).swapaxes(-1, -2))

    def _joined(self, parts: Sequence[Held | Array], axis: int) -> Held:
        """Along the channels, or else as further pixels."""
        depth_axis = self._channel_axis(
            max((each for each in parts if isinstance(each, Held)), key=lambda each: each.places.size)
        )
        planes, shapes = [], []
        for each in parts:
            values = np.moveaxis(each.places if isinstance(each, Held) else each, depth_axis, 0)
            if values.size:
                line = values.reshape(1, len(values), 1, -1)
                planes.append(self.mover.arranged(each.plane, line) if isinstance(each, Held) else self.b.operand(line))
                shapes.append(values.shape)
        along = 1 if axis % len(shapes[0]) == depth_axis else 3
        y = self.b.concat(planes, along)
        ends = np.cumsum([dims(self.b.graph, each)[along] for each in planes])[:-1]
        blocks = zip(np.split(_in_order(dims(self.b.graph, y)), ends, along), shapes, strict=True)
        return Held(
            y, np.concatenate([np.moveaxis(block.reshape(shape), 0, depth_axis) for block, shape in blocks], axis)
        )

    def _padded(self, node: Node, x: Held) -> Held:
        given, (before, after) = parameters(self.b.graph, node), pad_amounts(self.b.graph, node)
        if given.get("mode", "constant") != "constant" or min(*before, *after) < 0:
            raise Refusal("it does not only add a constant")
        for axis, amounts in enumerate(zip(before, after, strict=True)):
            if any(amounts):
                shapes = ([*x.places.shape[:axis], n, *x.places.shape[axis + 1 :]] for n in amounts)
                first, last = (np.full(shape, given.get("value", 0), np.float32) for shape in shapes)
                x = self._joined([first, x, last], axis)
        return x


def _is_layer_norm(b: Builder, node: Node) -> bool:
    """An InstanceNormalization of tokens without weights, as an earlier cure may have left."""
    if node.kind != "InstanceNormalization" or len(b.shape(node.output)) != 3 or b.graph.opset < LAYER_NORM_SINCE:
        return False
    scale, bias = (required_value(b.graph, name) for name in node.inputs[1:])
    return bool((scale == 1).all() and not bias.any())


def _in_order(shape: Sequence[int]) -> Array:
    return np.arange(prod(shape), dtype=np.int32).reshape(shape)


def _is_whole(x: Held, shape: Sequence[int]) -> bool:
    return x.places.size == prod(shape) and bool(np.bincount(x.places.ravel()).max() == 1)


def _moved(b: Builder, node: Node, places: Array) -> list[Array]:
    if node.kind == "Transpose":
        return [places.transpose(node.attrs.get("perm"))]
    if node.kind == "Split":
        axis = node.attrs.get("axis", 0)
        return np.split(places, np.cumsum([dims(b.graph, name)[axis] for name in node.outputs])[:-1], axis)
    if node.kind in PICKING:
        return [places.ravel()[traced(b.base, node)]]
    return [places.reshape(dims(b.graph, node.output))]
