"""Ops on tensors of a rank above 4, which NPUs lack, with neighbouring axes merged around them."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from math import prod

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.ops import ARITHMETIC, UNARY
from prepfold.graph.parameters import parameters, slice_bounds, softmax_axes
from prepfold.passes.rewrites.cure import Cure, Form, dims, shaped

_RANK = 4


class Ranks(Cure):
    ops = (*UNARY, *ARITHMETIC, "Max", "Min", "Pow", "Concat", "Softmax", "Slice", "MatMul")

    def is_called_for(self, graph: Graph, node: Node) -> bool:
        return len(graph.shape(node.output) or ()) > _RANK and super().is_called_for(graph, node)

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        yield partial(_merged, node=node)


def _merged(b: Builder, node: Node) -> str:
    result = dims(b.graph, node.output)
    data = node.inputs[:1] if node.op in (*UNARY, "Slice") else node.inputs
    shapes = [[1] * (len(result) - len(each)) + each for each in (dims(b.graph, name) for name in data)]
    own = _own_axes(b.graph, node, len(result))
    # Neighbours merge if the op works along neither, and every operand is stretched along both or neither.
    axes = [axis for axis, length in enumerate(result) if length > 1 or axis in own]
    kinds = groupby(axes, lambda axis: axis if axis in own else [shape[axis] > 1 for shape in shapes])
    groups = [list(group) for _, group in kinds]
    if len(groups) > _RANK:
        raise Refusal("its axes cannot be merged into four")
    groups = [[]] * (_RANK - len(groups)) + groups
    places = {axis: place for place, group in enumerate(groups) for axis in group}
    operands = [_viewed(b, name, shape, groups) for name, shape in zip(data, shapes, strict=True)]
    if node.op == "Slice":
        given = parameters(b.graph, node)
        ends = {key: given[key] for key in ("starts", "ends", "steps") if key in given}
        return shaped(b, b.op("Slice", *operands, axes=[places[axis] for axis in own], **ends), result)
    if node.op in ("Concat", "Softmax"):
        return shaped(b, b.copy(node, *operands, axis=places[own[0]]), result)
    return shaped(b, b.copy(node, *operands), result)


def _own_axes(graph: Graph, node: Node, rank: int) -> list[int]:
    if node.op == "Slice":
        return [axis % rank for axis, *_ in slice_bounds(graph, node)]
    if node.op == "MatMul":
        if any(len(dims(graph, name)) < 2 for name in node.inputs):
            raise Refusal("it multiplies by a vector")
        return [rank - 2, rank - 1]
    if node.op == "Softmax":
        return list(softmax_axes(graph, node, rank))
    if node.op == "Concat":
        return [node.attrs.get("axis", -1) % rank]
    return []


def _viewed(b: Builder, name: str, shape: Sequence[int], groups: Sequence[Sequence[int]]) -> str:
    view = [prod(shape[axis] for axis in group) for group in groups]
    if (value := b.graph.value(name)) is not None:
        return b.operand(np.reshape(value, view))
    return shaped(b, name, view)
