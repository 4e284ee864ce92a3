"""Splitting an activation `x * gate(x)`, so that its channels can be equalized.

No scale passes through a HardSwish, a SiLU or a GELU. But the layer in front can compute `x` twice: as it is for the
gate, whose range ends where it saturates, and scaled for the product.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from prepfold.graph import Graph, Node
from prepfold.quantization.grids import STEPS
from prepfold.quantization.layers import Activation, QuantizedGraph
from prepfold.quantization.optimizer.editing import Editor, Linear
from prepfold.quantization.optimizer.ranges import Range
from prepfold.quantization.sensitivity import Sensitivity, rounding_noise
from prepfold.quantization.traffic import Traffic

_LOOSENESS = 2.0
"""An equalized channel's range, over what it reached."""


@dataclass(frozen=True)
class Gate:
    linear: Linear
    product: Node
    """It multiplies the layer's result by the gate; or it is the whole activation."""
    result: str
    """Of the activation."""
    gain: float
    """In the outputs' noise."""
    extra: float
    """A share of the plain traffic."""
    floor: float
    """Below it the gate is shut."""


def gates(
    model: QuantizedGraph, surveyed: Mapping[str, Sensitivity], ranges: Mapping[str, Range], traffic: Traffic
) -> Iterator[Gate]:
    for source, activation in model.activations.items():
        linear, product = Linear.making(model.graph, source), _product(model.graph, activation)
        if not (linear and product and source in ranges and activation.result in ranges):
            continue
        now = ranges[source].noise + ranges[activation.result].noise
        after = surveyed[activation.result]
        steps = _LOOSENESS * np.maximum(after.high, -after.low) / STEPS
        left = 2 * float(rounding_noise(steps, after.variance, after.energy, after.drift).sum())
        extra = sum(map(traffic.size, (linear.source, linear.node.inputs[1], source, source))) / traffic.plain
        yield Gate(linear, product, activation.result, now - left, extra, ranges[source].low)


def split(graph: Graph, chosen: Sequence[Gate]) -> tuple[Graph, dict[str, Gate]]:
    """Also gives the gates by their twins."""
    editor, twins = Editor(graph), {}
    for gate in chosen:
        b, linear, x = editor.draft(gate.product), gate.linear, gate.linear.result
        names: dict[str, str] = {}
        for node in (linear.node, *linear.followers):
            output = names[node.output] = b.fresh("twin")
            inputs = tuple(names.get(name, name) for name in node.inputs)
            b.add(replace(node, inputs=inputs, outputs=(output,), name=output))
        if gate.product.kind == "HardSwish":
            other = b.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)
        else:
            other = next(name for name in gate.product.inputs if name != x)
        b.op("Mul", names[x], other, outputs=[gate.product.output])
        twins[names[x]] = gate
    return editor.result(), twins


def _product(graph: Graph, activation: Activation) -> Node | None:
    """Behind it, only a factor may follow."""
    for node in reversed(activation.nodes):
        if node.kind == "HardSwish" and node.inputs[0] == activation.source:
            return node
        if node.kind == "Mul" and node.inputs.count(activation.source) == 1:
            return None if any(map(graph.is_constant, node.inputs)) else node
        if node.kind not in ("Mul", "Div") or np.count_nonzero(list(map(graph.is_constant, node.inputs))) != 1:
            return None
    return None
