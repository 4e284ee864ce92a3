"""The ways in which a board may round, since nothing says which converter made its model.

A board's noise is far from white: most of it comes from a few early layers, where whole channels fall between two
steps. Simulations make noise of the same kinds, which can then be told from a mistake.
"""

from dataclasses import dataclass, replace

from prepfold.graph import Graph
from prepfold.graph.ops import RESIZE_OPS
from prepfold.quantization.layers import QuantizedGraph
from prepfold.targets.int8 import Scheme

_UNFUSED = Scheme(symmetric=False, shares_scale=("MaxPool", *RESIZE_OPS), activations="nodes")
_FUSED = replace(_UNFUSED, activations="fused")


@dataclass(frozen=True)
class Quantizer:
    scheme: Scheme = _UNFUSED
    trims: bool = False
    """It calibrates by a percentile or a divergence, so that the rarest values saturate."""


USUAL, COARSE = Quantizer(), Quantizer(replace(_UNFUSED, per_channel=False))
QUANTIZERS = (
    USUAL,
    COARSE,
    Quantizer(_FUSED),
    Quantizer(replace(_FUSED, symmetric_weights=False)),
    Quantizer(trims=True),
    Quantizer(_FUSED, trims=True),
)


@dataclass(frozen=True)
class Simulation:
    quantizer: Quantizer | None
    """None leaves the model float."""
    seed: int = 0
    widths: tuple[float, ...] = ()
    """For each tensor, the logarithm of its range over the calibrated one."""


FLOAT = Simulation(None)


def surely_on_chip(graph: Graph) -> list[str]:
    """The rounded tensors from the first layers with weights to the last. The host may compute what lies outside."""
    model = QuantizedGraph(graph, USUAL.scheme)
    read = {node.inputs[0] for step in model.steps for node in step.weighted}
    written, behind = set[str](), set[str]()
    for step in model.steps:
        if step.weighted:
            written.update(step.outputs)
        if step.weighted or not behind.isdisjoint(step.inputs):
            behind.update(filter(graph.is_float, step.outputs))  # So not what works out shapes.
    held = read | written | (behind & model.before_weights)
    return [name for name in model.tensors if name in held and name not in graph.inputs]
