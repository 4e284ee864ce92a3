"""Layers with weights, whichever op spells them, and changing their weights and biases."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from prepfold.graph import Array, Builder, Graph, Node
from prepfold.graph.build import absorb, renamed
from prepfold.quantization.grids import has_weights


@dataclass(frozen=True)
class Linear:
    """A Conv, a Gemm or a MatMul, with the gain and the bias that follow it."""

    node: Node
    followers: tuple[Node, ...]
    """An Add, a Mul, or both in this order, each by a constant for every channel."""

    @staticmethod
    def at(graph: Graph, node: Node | None) -> "Linear | None":
        if not node or not has_weights(graph, node) or node.kind == "ConvTranspose" or node.attrs.get("transA"):
            return None
        weights, shape = np.asarray(graph.value(node.inputs[1])), graph.shape(node.output)
        if not shape or weights.dtype != np.float32 or (node.kind != "Conv" and weights.ndim != 2):
            return None
        if node.attrs.get("alpha", 1) != 1 or node.attrs.get("beta", 1) != 1:
            return None
        linear = Linear(node, ())
        if node.input(2) and not linear._is_by_channel(graph, node.inputs[2], node.kind == "Conv"):
            return None
        for kind in ("Add", "Mul"):
            after = graph.sole_consumer(linear.result)
            others = [name for name in after.inputs if name != linear.result] if after else []
            if after and after.kind == kind and others and linear._is_by_channel(graph, others[0], False):
                linear = Linear(node, (*linear.followers, after))
        return linear

    @staticmethod
    def making(graph: Graph, name: str) -> "Linear | None":
        node = graph.producers.get(name)
        for _ in range(3):
            if (linear := Linear.at(graph, node)) or not node:
                return linear if linear and linear.result == name else None
            node = next((graph.producers.get(each) for each in node.inputs if not graph.is_constant(each)), None)
        return None

    @property
    def source(self) -> str:
        return self.node.inputs[0]

    @property
    def result(self) -> str:
        return (self.node, *self.followers)[-1].output

    @property
    def is_dense(self) -> bool:
        return bool(self.node.attrs.get("group", 1) == 1)

    def axis(self, graph: Graph) -> int:
        """Of the channels, in its source and its result."""
        return 1 if self.node.kind == "Conv" else len(graph.shape(self.result) or ()) - 1

    def _is_by_channel(self, graph: Graph, name: str, is_flat: bool) -> bool:
        value, shape = graph.value(name), graph.shape(self.result) or ()
        if value is None or value.size != shape[self.axis(graph)] or value.ndim > len(shape):
            return False
        aligned = (1,) * (len(shape) - value.ndim) + value.shape
        return is_flat or aligned[self.axis(graph)] == value.size


class Editor:
    """Collects changes to a graph. Weights have their outputs first and their inputs second."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._layers: dict[Linear, tuple[Array, Array]] = {}
        self._operands: defaultdict[Node, dict[int, Array]] = defaultdict(dict)
        self._drafts: dict[Node, Builder] = {}
        self.changed: set[str] = set()
        """Tensors whose values change, which therefore get new names."""

    def read(self, linear: Linear) -> tuple[Array, Array]:
        """Its weights and bias, with the followers folded in."""
        if linear in self._layers:
            return self._layers[linear]
        graph, node = self.graph, linear.node
        weights = np.asarray(graph.value(node.inputs[1]))
        if _has_inputs_first(node):
            weights = weights.T
        bias = np.zeros(len(weights), np.float32)
        if node.input(2):
            bias = np.ravel(np.asarray(graph.value(node.inputs[2])))
        for each in linear.followers:
            value = np.ravel(next(found for name in each.inputs if (found := graph.value(name)) is not None))
            if each.kind == "Add":
                bias = bias + value
            else:
                weights, bias = weights * along(value, 0, weights.ndim), bias * value
        return weights, bias

    def write(self, linear: Linear, weights: Array, bias: Array) -> None:
        self._layers[linear] = np.asarray(weights, np.float32), np.asarray(bias, np.float32)

    def set_operand(self, node: Node, position: int, value: Array) -> None:
        self._operands[node][position] = np.asarray(value, np.float32)

    def draft(self, node: Node) -> Builder:
        """For the nodes that take this one's place."""
        return self._drafts.setdefault(node, Builder(self.graph, node.output))

    def result(self) -> Graph:
        graph, swaps = self.graph, dict[Node, list[Node]]()
        for linear, (weights, bias) in self._layers.items():
            self._spell(linear, weights, bias)
            swaps |= {each: [] for each in linear.followers}
        for node, operands in self._operands.items():
            b = self.draft(node)
            inputs = [b.operand(operands[at]) if at in operands else name for at, name in enumerate(node.inputs)]
            b.nodes.append(replace(node, inputs=tuple(inputs)))
        for node, b in self._drafts.items():
            swaps[node] = [replace(each, replaces=node.origins) for each in b.nodes]
        names = {name: Builder(graph, name).fresh("reshaped") for name in self.changed}
        body = graph.body.substituted(lambda old: [renamed(new, names, outputs=True) for new in swaps.get(old, [old])])
        types = {**graph.types, **{new: known for old, new in names.items() if (known := graph.type(old))}}
        return absorb(replace(graph, body=body, types=types), self._drafts.values())

    def _spell(self, linear: Linear, weights: Array, bias: Array) -> None:
        node, b = linear.node, self.draft(linear.node)
        operand = b.operand(weights.T if _has_inputs_first(node) else weights)
        if node.kind != "MatMul":
            b.nodes.append(replace(node, inputs=(linear.source, operand, b.operand(bias)), outputs=(linear.result,)))
            return
        product = b.add(replace(node, inputs=(linear.source, operand), outputs=(b.fresh("product"),)))
        b.op("Add", product, bias, outputs=[linear.result])


def along(values: Array, axis: int, rank: int) -> Array:
    """A vector, shaped to broadcast along one axis."""
    return values.reshape(-1, *[1] * (rank - axis - 1))


def _has_inputs_first(node: Node) -> bool:
    return node.kind != "Conv" and not node.attrs.get("transB")
