"""RNN, GRU and LSTM step by step, as 1x1 Convs. Each step is a picture of one pixel, so nothing is transposed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Graph, Node
from prepfold.graph.limits import check_unrolled
from prepfold.graph.ops import RECURRENT
from prepfold.graph.parameters import required_value
from prepfold.passes.driver import Rewrite
from prepfold.passes.rewrites.cure import dims, shaped
from prepfold.resize.lowerings.common import conv
from prepfold.targets.verdicts import ILLEGAL

_USUAL_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_NODES_IN_A_STEP = {"RNN": 4, "GRU": 16, "LSTM": 20}


class Recurrence(Rewrite):
    ops = RECURRENT

    def is_called_for(self, graph: Graph, node: Node) -> bool:
        verdict = self.job.target.judge(graph, node)
        return bool(verdict and verdict.status in ILLEGAL)

    def draft(self, b: Builder, node: Node) -> str:
        steps, batch, width = dims(b.graph, node.inputs[0])
        ways, _, hidden = required_value(b.graph, node.inputs[2]).shape
        _check_is_plain(b, node, steps)
        check_unrolled(steps * ways * _NODES_IN_A_STEP[node.op])
        x = shaped(b, node.inputs[0], [steps * batch, width, 1, 1])
        every, last = [], []
        for way in range(ways):
            cell = _Cell.of(b, node, x, way, batch)
            states = [_first_state(b, node.input(at), way, b.like(x, np.zeros((batch, hidden, 1, 1)))) for at in (5, 6)]
            results = {}
            for step in range(steps)[:: -1 if way or node.attrs.get("direction") == "reverse" else 1]:
                states = _STEPS[node.op](cell, step, *states)
                results[step] = states[0]
            every.append(results)
            last.append(states)
        parts = [[results[step] for step in range(steps) for results in every], *zip(*last, strict=True)]
        shapes = [[steps, ways, batch, hidden], [ways, batch, hidden], [ways, batch, hidden]]
        for name, some, shape in zip(node.outputs, parts, shapes, strict=False):
            if name:
                b.op("Reshape", b.concat(some, 0), np.array(shape, np.int64), outputs=[name])
        return f"{node.op} unrolled: {steps} steps" + (" in both directions" if ways == 2 else "")


def _check_is_plain(b: Builder, node: Node, steps: int) -> None:
    if node.input(4) and (required_value(b.graph, node.inputs[4], "its lengths vary") != steps).any():
        raise Refusal("some of its sequences end early")
    if node.attrs.get("layout") or node.attrs.get("input_forget") or "clip" in node.attrs:
        raise Refusal("it has a layout, a coupled gate or a clip, on which runtimes disagree")
    if not {"Sigmoid", "Tanh", "Relu"}.issuperset(_activations(node)):
        raise Refusal("its activations are not Sigmoid, Tanh or Relu")


def _activations(node: Node) -> list[str]:
    """For each direction in turn."""
    return [each.decode().capitalize() for each in node.attrs.get("activations", ())] or _USUAL_ACTIVATIONS[node.op] * 2


def _first_state(b: Builder, name: str, way: int, zeros: Array) -> str:
    if not name:
        return b.operand(zeros)
    if (value := b.graph.value(name)) is not None:
        return b.operand(value[way].reshape(zeros.shape))
    return shaped(b, b.slice(name, {0: range(way, way + 1)} if b.shape(name)[0] != 1 else {}), zeros.shape)


@dataclass(frozen=True)
class _Cell:
    """One direction. Each gate has layers of its own, and so a scale of its own in int8."""

    b: Builder
    node: Node
    batch: int
    inputs: Sequence[str]
    """For each gate, what the input adds to it, for all steps at once."""
    weights: Array
    biases: Array
    """Of the state, for each gate."""
    peepholes: Array | None
    activations: Sequence[Callable[[str], str]]

    @staticmethod
    def of(b: Builder, node: Node, x: str, way: int, batch: int) -> "_Cell":
        def by_gate(position: int) -> Array:
            return np.reshape(required_value(b.graph, node.inputs[position])[way], (-1, hidden, *shapes[position]))

        hidden, width = int(b.shape(node.inputs[2])[2]), int(b.shape(x)[1])
        shapes = {1: (width, 1, 1), 2: (hidden, 1, 1), 3: (), 7: (1, 1)}
        kernels, count = by_gate(1), len(_USUAL_ACTIVATIONS[node.op])
        own, recurrent = np.split(by_gate(3) if node.input(3) else b.like(x, np.zeros((2 * len(kernels), hidden))), 2)
        inputs = [conv(b, x, kernel, bias=bias) for kernel, bias in zip(kernels, own, strict=True)]
        activations = [partial(b.op, each) for each in _activations(node)[way * count :][:count]]
        return _Cell(b, node, batch, inputs, by_gate(2), recurrent, by_gate(7) if node.input(7) else None, activations)

    def from_state(self, gate: int, state: str) -> str:
        if (value := self.b.graph.value(state)) is None:
            return conv(self.b, state, self.weights[gate], bias=self.biases[gate])
        return self.b.operand((value[..., 0, 0] @ self.weights[gate, ..., 0, 0].T + self.biases[gate])[..., None, None])

    def with_input(self, gate: int, step: int, term: str) -> str:
        own = self.b.slice(self.inputs[gate], {0: range(step * self.batch, (step + 1) * self.batch)})
        return self.b.op("Add", own, term)

    def before_gate(self, gate: int, step: int, state: str) -> str:
        return self.with_input(gate, step, self.from_state(gate, state))


def _rnn(cell: _Cell, step: int, h: str, unused: str) -> list[str]:
    return [cell.activations[0](cell.before_gate(0, step, h)), unused]


def _gru(cell: _Cell, step: int, h: str, unused: str) -> list[str]:
    b, (gate, squash) = cell.b, cell.activations
    update, reset = (gate(cell.before_gate(each, step, h)) for each in (0, 1))
    if cell.node.attrs.get("linear_before_reset"):
        term = b.op("Mul", reset, cell.from_state(2, h))
    else:
        term = cell.from_state(2, b.op("Mul", reset, h))
    new = squash(cell.with_input(2, step, term))
    return [b.op("Sub", new, b.op("Mul", update, b.op("Sub", new, h))), unused]


def _lstm(cell: _Cell, step: int, h: str, c: str) -> list[str]:
    b, (gate, squash, squash_cell) = cell.b, cell.activations

    def opened(number: int, seen: str) -> str:
        total = cell.before_gate(number, step, h)
        if cell.peepholes is not None:
            total = b.op("Add", total, b.op("Mul", seen, cell.peepholes[number][None]))
        return gate(total)

    kept = b.op("Mul", opened(2, c), c)
    c = b.op("Add", b.op("Mul", opened(0, c), squash(cell.before_gate(3, step, h))), kept)
    return [b.op("Mul", opened(1, c), squash_cell(c)), c]


_STEPS = {"RNN": _rnn, "GRU": _gru, "LSTM": _lstm}
