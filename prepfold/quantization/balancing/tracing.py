"""Following a positive scale through each op: from the layers that can give it to those that can take it back."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Block, Graph, Node, is_static
from prepfold.graph.ops import RESHAPING, RESIZE_OPS
from prepfold.graph.parameters import pad_amounts, parameters
from prepfold.graph.runtime import RunError, Session
from prepfold.quantization.balancing.groups import FIXED, Groups, Reader, Weights, compact

_NONE = np.array(FIXED)


def trace(graph: Graph, kept: Collection[str], free_outputs: bool) -> Groups:
    """An op that has no rule, or whose rule refuses, fixes all that it reads."""
    tracer = _Tracer(graph)
    for node in graph.body.nodes:
        try:
            if node.kind not in _RULES or node.label in kept or graph.is_constant(node.output):
                raise Refusal("no scale passes it")
            for name in filter(None, node.outputs):
                tracer.shape(name)
            _RULES[node.kind](tracer, node)
        except (Refusal, RunError):
            tracer.fix(node.reads)
    tracer.fix([name for block in graph.body.wiring.inner_blocks for name in block.outputs])
    if not free_outputs:
        tracer.fix(graph.outputs)
    return tracer.groups


class _Tracer:
    """A rule refuses before it records any weights."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.groups = graph, Groups()

    def shape(self, name: str) -> tuple[int, ...]:
        shape = self.graph.shape(name)
        # Scaled float16 could overflow.
        if shape is None or not is_static(shape) or 0 in shape or self.graph.dtype(name) != np.float32:
            raise Refusal("it is no float32 tensor of a known size")
        return tuple(map(int, shape))

    def ids(self, name: str) -> Array:
        return self.groups.ids.get(name, np.full((1,) * len(self.shape(name)), FIXED))

    def constant(self, name: str) -> Array:
        if (value := self.graph.value(name)) is None:
            raise Refusal("its weights are computed")
        return value

    def fix(self, names: Collection[str]) -> None:
        for name in names:
            if name in self.groups.ids:
                self.groups.tie(self.groups.ids[name], FIXED)

    def give(self, name: str, ids: Array) -> None:
        self.groups.ids[name] = _of_rank(ids, len(self.shape(name)))

    def channels(self, name: str, axis: int) -> Array:
        """One id for each channel, which then has one scale throughout."""
        shape = self.shape(name)
        others = (each for each in range(len(shape)) if each != axis % len(shape))
        return np.broadcast_to(self.groups.tied_along(self.ids(name), others).ravel(), shape[axis])

    def source(self, node: Node, axis: int) -> Array:
        shape = self.shape(node.output)
        ids = self.groups.new(tuple(length if each == axis % len(shape) else 1 for each, length in enumerate(shape)))
        self.give(node.output, ids)
        self.groups.sources.append(node.output)
        return ids.ravel()

    def scale(self, node: Node, position: int, times: Array, over: Array = _NONE) -> None:
        if node.input(position):
            self.groups.weights.append(Weights(node, position, times, over))

    def offset(self, node: Node, position: int, ids: Array) -> None:
        """A constant that is added keeps its shape, by which the target judged it, and so shares scales."""
        if node.input(position):
            value = self.constant(node.inputs[position])
            ids = _of_rank(ids, max(ids.ndim, value.ndim))
            shared = self.groups.tied_along(ids, np.flatnonzero(np.equal(_of_rank(value, ids.ndim).shape, 1)))
            self.scale(node, position, shared.reshape(shared.shape[ids.ndim - value.ndim :]))

    def read(self, node: Node, ids: Array, weights: Array) -> None:
        """`weights` has the outputs first, then the inputs."""
        kernels = np.abs(weights).reshape(*weights.shape[:2], -1)
        peaks, energies = kernels.max(axis=2), np.square(kernels).sum(axis=2)
        self.groups.readers.append(Reader(node.inputs[0], ids, peaks, energies, kernels.shape[2], node.output))

    def constants(self, node: Node) -> list[Array]:
        self.shape(node.inputs[0])
        return [self.constant(name) for name in node.inputs[1:] if name]

    def conv(self, node: Node) -> None:
        weights, count = self.constants(node)[0], node.attrs.get("group", 1)
        before, after = self.channels(node.inputs[0], 1), self.source(node, 1)
        kernel = (..., *(None,) * (weights.ndim - 2))

        def by_group(ids: Array, rows: int) -> Array:
            if count == 1:
                return ids[None]
            return ids.reshape(count, -1).repeat(rows // count, axis=0)

        inputs = by_group(before, len(after))
        if node.kind == "Conv":
            self.scale(node, 1, after[:, None][kernel], inputs[kernel])
        else:
            self.scale(node, 1, by_group(after, len(before))[kernel], before[:, None][kernel])
            weights = weights.reshape(count, len(before) // count, len(after) // count, -1).swapaxes(1, 2)
        self.scale(node, 2, after)
        self.read(node, inputs, weights.reshape(len(after), len(before) // count, -1))

    def dense(self, node: Node) -> None:
        weights = self.constants(node)[0]
        if weights.ndim < 2 or weights.size != np.prod(weights.shape[-2:]):
            raise Refusal("its weights are not one matrix")
        axis = 0 if node.attrs.get("transA") else -1
        before, after = self.channels(node.inputs[0], axis), self.source(node, -1)
        matrix = weights.reshape(weights.shape[-2:])
        if node.attrs.get("transB"):
            self.scale(node, 1, after[:, None], before)
        else:
            self.scale(node, 1, after, before[:, None])
            matrix = matrix.T
        self.offset(node, 2, after)
        self.read(node, before[None], matrix)

    def batch_norm(self, node: Node) -> None:
        gain, _, _, variance = self.constants(node)
        if len(node.outputs) > 1 or node.attrs.get("training_mode") or gain.ndim != 1:
            raise Refusal("it does not only apply a gain to each channel")
        before, after = self.channels(node.inputs[0], 1), self.source(node, 1)
        self.scale(node, 1, after, before)
        self.scale(node, 2, after)
        self.scale(node, 3, before)
        self.read(node, before[:, None], (gain / np.sqrt(variance + node.attrs.get("epsilon", 1e-5)))[:, None])

    def norm(self, node: Node) -> None:
        """No scale goes in, but its gain can give one."""
        axis = -1 if node.kind == "LayerNormalization" else 1
        if any(each.shape != (self.shape(node.output)[axis],) for each in self.constants(node)):
            raise Refusal("its gain is not one for each channel")
        self.fix(node.inputs)
        after = self.source(node, axis)
        self.scale(node, 1, after)
        self.scale(node, 2, after)

    def product(self, node: Node) -> None:
        """The scale of one factor passes. Where none has one, a constant for each channel can give it."""
        factors = node.inputs if node.kind == "Mul" else node.inputs[:1]
        if scaled := [position for position, name in enumerate(factors) if self.ids(name).any()]:
            self.fix([name for position, name in enumerate(node.inputs) if position != scaled[0]])
            self.give(node.output, self.ids(factors[scaled[0]]))
            return
        self.fix(node.inputs)
        for position, name in enumerate(factors):
            # Compilers know a Gelu or a HardSwish by its scalars, so those stay.
            if (gain := self.graph.value(name)) is not None and 1 < gain.size == max(gain.shape):
                after = self.source(node, int(np.argmax(gain.shape)) - gain.ndim)
                self.scale(node, position, after.reshape(gain.shape))

    def sum(self, node: Node) -> None:
        terms = [self.ids(name) for name in node.inputs if self.graph.value(name) is None]
        ids = np.broadcast_arrays(*terms)[0]
        for each in terms[1:]:
            self.groups.tie(ids, each)
        for position, name in enumerate(node.inputs):
            if self.graph.value(name) is not None:
                self.offset(node, position, ids)
        self.give(node.output, ids)

    def homogeneous(self, node: Node) -> None:
        self.give(node.output, self.ids(node.inputs[0]))
        self.fix(node.inputs[1:])

    def mixing(self, node: Node, axes: Collection[int]) -> Array:
        ids = self.ids(node.inputs[0])
        self.fix(node.inputs[1:])
        return self.groups.tied_along(ids, axes)

    def spatial(self, node: Node) -> None:
        self.give(node.output, self.mixing(node, range(2, len(self.shape(node.output)))))

    def resize(self, node: Node) -> None:
        given = parameters(self.graph, node)
        name = node.input(2 if self.graph.opset > 10 else 1)
        scales = np.asarray(given.get("scales", ()))
        if name:
            scales = self.constant(name)
        crops = given.get("coordinate_transformation_mode") in ("tf_crop_and_resize", "tf_half_pixel_for_nn")
        before, after = self.shape(node.inputs[0]), self.shape(node.output)
        by_axis = zip(given.get("axes", range(len(after))), scales, strict=False)
        if crops or before[:2] != after[:2] or any(axis % len(after) < 2 and scale != 1 for axis, scale in by_axis):
            raise Refusal("it may mix channels, or fill in a value")
        self.spatial(node)

    def pad(self, node: Node) -> None:
        if parameters(self.graph, node).get("value", 0):
            raise Refusal("it pads with a value")
        self.give(node.output, self.mixing(node, np.flatnonzero(np.any(pad_amounts(self.graph, node), axis=0))))

    def reduction(self, node: Node) -> None:
        if not (axes := parameters(self.graph, node).get("axes")):
            raise Refusal("it names no axes")
        ids = self.mixing(node, axes)
        if not node.attrs.get("keepdims", 1):
            ids = ids.squeeze(tuple(axes))
        self.give(node.output, ids)

    def moving(self, node: Node) -> None:
        """The op itself moves the ids to where it moves the values."""
        data = tuple(dict.fromkeys(node.inputs if node.kind == "Concat" else node.inputs[:1]))
        if not any(self.ids(name).any() for name in data):
            return
        constants = {name: self.constant(name) for name in node.inputs if name and name not in data}
        feeds = {name: np.broadcast_to(self.ids(name), self.shape(name)).astype(np.float32) for name in data}
        types = {name: known for name in (*data, *node.outputs) if (known := self.graph.type(name))}
        alone = replace(self.graph, body=Block((node,), data, node.outputs), constants=constants, types=types)
        for name, moved in Session(alone, threads=1).run(feeds).items():
            self.give(name, compact(moved).astype(int))


def _of_rank(values: Array, rank: int) -> Array:
    return values.reshape((1,) * (rank - values.ndim) + values.shape)


_MOVING = (*RESHAPING, "Concat", "Split", "Slice", "Gather", "Tile", "Expand", "DepthToSpace", "SpaceToDepth")
_RULES: dict[str, Callable[[_Tracer, Node], None]] = {
    **dict.fromkeys(("Conv", "ConvTranspose"), _Tracer.conv),
    **dict.fromkeys(("Gemm", "MatMul"), _Tracer.dense),
    "BatchNormalization": _Tracer.batch_norm,
    **dict.fromkeys(("LayerNormalization", "InstanceNormalization"), _Tracer.norm),
    **dict.fromkeys(("Mul", "Div"), _Tracer.product),
    **dict.fromkeys(("Add", "Sub", "Sum", "Max", "Min"), _Tracer.sum),
    **dict.fromkeys(("Relu", "LeakyRelu", "PRelu", "Abs", "Neg", "Identity"), _Tracer.homogeneous),
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"), _Tracer.spatial),
    **dict.fromkeys(RESIZE_OPS, _Tracer.resize),
    "Pad": _Tracer.pad,
    **dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"), _Tracer.reduction),
    **dict.fromkeys(_MOVING, _Tracer.moving),
}
