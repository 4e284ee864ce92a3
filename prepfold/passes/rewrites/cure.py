"""A rewrite that only has to name other forms of a node: binding, describing and weighing them is the same for all."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node, is_static
from prepfold.passes.driver import Draft, Rewrite
from prepfold.sampling.resize_node import NEEDS_SHAPE
from prepfold.targets.verdicts import ILLEGAL, STATUSES, Price

Form = Callable[[Builder], str]
"""Adds nodes that compute a node's result, and names it. It may refuse."""

_ROUNDING_SINCE = 11
_FALLBACK_FACTOR, _FALLBACK_BYTES = 16, 2**20
"""What a layer on the CPU is taken to cost at most: this many times its price, and the way there and back."""


class Cure(Rewrite):
    def forms(self, graph: Graph, node: Node) -> Iterable[Form]:
        raise NotImplementedError

    def is_called_for(self, graph: Graph, node: Node) -> bool:
        """A mere doubt is not worth more layers."""
        verdict = self.job.target.judge(graph, node)
        return bool(verdict and verdict.status in ILLEGAL) and not graph.is_constant(node.output)

    def drafts(self, graph: Graph, node: Node) -> Iterable[Draft]:
        if graph.uses_later_outputs(node):
            raise Refusal("more than its first output is used")
        if not graph.is_float(node.output):
            raise Refusal("it does not work on floats")
        return [partial(_drafted, node=node, form=form) for form in self.forms(graph, node)]

    def is_worthwhile(self, node: Node, before: Price, after: Price) -> bool:
        is_only_slow = before.severity <= STATUSES.index("cpu") and not self.job.target.refuses_cpu_layers
        is_too_dear = is_only_slow and after.score > _FALLBACK_FACTOR * before.score + _FALLBACK_BYTES
        return super().is_worthwhile(node, before, after) and not is_too_dear


def _drafted(b: Builder, node: Node, form: Form) -> str:
    b.bind(form(b), node.output)
    ops = ", ".join(dict.fromkeys(each.op for each in b.working_nodes))
    return f"{node.op} became {ops}" if ops else f"{node.op} is not needed"


def dims(graph: Graph, name: str) -> list[int]:
    shape = graph.shape(name)
    if shape is None or not is_static(shape):
        raise Refusal(f"its shape is dynamic; {NEEDS_SHAPE}")
    if 0 in shape:
        raise Refusal("it is empty")
    return list(map(int, shape))


def shaped(b: Builder, x: str, shape: Sequence[int]) -> str:
    if b.shape(x) == tuple(shape):
        return x
    return b.reshape(x, shape)


def scaled(b: Builder, x: str, factor: float) -> str:
    if factor == 1:
        return x
    return b.op("Mul", x, b.like(x, factor))


def negated(b: Builder, x: str) -> str:
    if (value := b.graph.value(x)) is not None:
        return b.operand(-value)
    return b.op("Mul", x, b.like(x, -1))


def repeated(b: Builder, x: str, factors: list[int]) -> str:
    """Each pixel, along H and W."""
    if b.graph.opset < _ROUNDING_SINCE:
        raise Refusal("Resize states no rounding before opset 11")
    settings = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    sizes = [*dims(b.graph, x)[:2], *np.multiply(dims(b.graph, x)[2:], factors)]
    nothing = np.zeros(0, np.float32) if b.graph.opset < 13 else ""
    return b.op("Resize", x, nothing, nothing, np.array(sizes, np.int64), **settings)


def squarest(count: int) -> list[int]:
    """A length as a height and a width, since NPUs limit each."""
    height = next(each for each in range(int(count**0.5), 0, -1) if count % each == 0)
    return [height, count // height]
