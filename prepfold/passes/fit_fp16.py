"""Keeping values within fp16: layers write large tensors scaled down by a power of two, and later layers undo that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import ceil, log2, prod

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.ops import (
    BLOCK_MOVES,
    GLOBAL_POOLS,
    LAYERS,
    NORMS,
    PICKING,
    PLAIN_REDUCTIONS,
    POOLS,
    RESHAPING,
    RESIZE_OPS,
)
from prepfold.graph.parameters import parameters, required_value
from prepfold.passes.base import Outcome, rewrite_in_turn
from prepfold.passes.job import Job
from prepfold.quantization.overflow import FLOAT16_MAX, peaks
from prepfold.results import Change

_RISKY, _SAFE = FLOAT16_MAX / 4, FLOAT16_MAX / 16
"""Other pictures give larger values than the few that are measured."""
_PROPORTIONAL = (
    *(*RESHAPING, *PICKING, *POOLS, *GLOBAL_POOLS, *PLAIN_REDUCTIONS, *RESIZE_OPS, *BLOCK_MOVES),
    *("Identity", "Relu", "LeakyRelu", "PRelu", "Abs", "Neg", "Clip", "Pad", "ReduceL1", "ReduceL2"),
)
"""Scaling their first input scales their result alike."""
_JOINING = ("Add", "Sub", "Sum", "Mean", "Max", "Min", "Concat")
"""The same, for all their inputs together."""
_SATURATING, _SATURATED = ("Sigmoid", "Tanh", "Erf"), 64.0


def fit_fp16(graph: Graph, job: Job) -> Outcome:
    found = peaks(graph, job.probes.typical) if job.target.precision == "fp16" else {}
    if max(found.values(), default=0) <= _RISKY:
        return Outcome(graph)
    scaling = _Scaling(_wanted(graph, found), job)
    result = rewrite_in_turn(graph, "scaled", scaling.rewrite)
    gone = [name for name, peak in found.items() if peak > _RISKY and name not in result.producers]
    if not gone:
        return Outcome(graph)
    summary = f"{len(gone)} tensors of up to {max(found[name] for name in gone):.3g} are held scaled down, to fit fp16"
    return Outcome(result, (Change(node=graph.producers[gone[0]].label, summary=summary),))


def _data(node: Node) -> tuple[str, ...]:
    """The inputs that share their scale with the result."""
    if node.kind in _JOINING:
        return node.inputs
    return node.inputs[:1] if node.kind in _PROPORTIONAL else ()


def _wanted(graph: Graph, found: Mapping[str, float]) -> dict[str, float]:
    """One scale for all tensors that no layer parts."""
    import networkx as nx  # It takes a fifth of a second.

    links: nx.Graph[str] = nx.Graph()
    links.add_nodes_from(found)
    for node in graph.body.nodes:
        links.add_edges_from((a, z) for a in _data(node) for z in node.outputs if a in found and z in found)
    scales: dict[str, float] = {}
    for region in nx.connected_components(links):
        if (peak := max(found[name] for name in region)) > _RISKY:
            scales |= dict.fromkeys(region, 2.0 ** -ceil(log2(peak / _SAFE)))
    return scales


@dataclass
class _Scaling:
    wanted: Mapping[str, float]
    job: Job
    held: dict[str, tuple[str, float]] = field(default_factory=dict)
    """For a tensor of the model: the one that has its values times a scale, and that scale."""

    def rewrite(self, b: Builder, node: Node) -> None:
        is_touched = node.output in self.wanted or not self.held.keys().isdisjoint(node.inputs)
        if not is_touched or b.base.uses_later_outputs(node) or node.label in self.job.request.keep:
            raise Refusal("it stays")
        y, scale = self._scaled(b, node, self.wanted.get(node.output, 1.0))
        if scale == 1:
            b.bind(y, node.output)
        else:
            b.op("Mul", y, b.like(y, 1 / scale), outputs=[node.output])
            self.held[node.output] = y, scale

    def _scaled(self, b: Builder, node: Node, wanted: float) -> tuple[str, float]:
        x, own = self._of(node.inputs[0])
        if node.kind in LAYERS and b.graph.is_constant(node.input(1)):
            weights = _times(b, node.inputs[1], wanted / own)
            return b.copy(node, x, weights, *(_times(b, bias, wanted) for bias in node.inputs[2:])), wanted
        if node.kind == "BatchNormalization":
            factors = zip(node.inputs[1:], (wanted, wanted, own, own**2), strict=True)
            epsilon = node.attrs.get("epsilon", 1e-5) * own**2
            return b.copy(node, x, *(_times(b, *each) for each in factors), epsilon=epsilon), wanted
        if node.kind in NORMS:
            return b.copy(node, x, epsilon=node.attrs.get("epsilon", 1e-5) * own**2), 1
        if node.kind in _SATURATING:
            capped = b.op("Clip", x, min=-_SATURATED * own, max=_SATURATED * own)
            return b.copy(node, b.op("Mul", capped, b.like(x, 1 / own))), 1
        if node.kind in ("Mul", "MatMul", "Div"):
            return self._product(b, node, wanted)
        if node.kind in ("Pow", "Sqrt", "Reciprocal"):
            power = {"Sqrt": 0.5, "Reciprocal": -1.0}.get(node.kind) or _one_number(b, node.inputs[1])
            own = min(own, wanted ** (1 / power)) if power > 1 else own
            return b.copy(node, self._at(b, node.inputs[0], own)), own**power
        if not _data(node):
            raise Refusal("no scale passes it")
        scales = [self._of(name)[1] for name in _data(node) if not b.graph.is_constant(name)]
        scale = min(*scales, wanted) if node.output in self.wanted else min(scales)
        operands = [self._at(b, name, scale) for name in _data(node)]
        if node.kind in ("Clip", "Pad"):
            given = parameters(b.graph, node)
            levels = {key: given[key] * scale for key in ("min", "max", "value") if key in given}
            return b.op(node.op, *operands, **(given | levels)), scale
        if node.attrs.get("extrapolation_value"):
            raise Refusal("it fills in a value of its own")
        return b.copy(node, *operands), scale

    def _product(self, b: Builder, node: Node, wanted: float) -> tuple[str, float]:
        """A constant operand takes up any change of scale; otherwise one is made only to come down."""
        powers = [1, -1 if node.kind == "Div" else 1]
        scales = [self._of(name)[1] for name in node.inputs]
        natural = prod(scale**power for scale, power in zip(scales, powers, strict=True))
        constants = [at for at, name in enumerate(node.inputs) if b.graph.is_constant(name)]
        if constants or (node.output in self.wanted and natural > wanted):
            at = next(iter(constants), 0)
            scales[at], natural = scales[at] * (wanted / natural) ** powers[at], wanted
        return b.copy(node, *(self._at(b, *each) for each in zip(node.inputs, scales, strict=True))), natural

    def _of(self, name: str) -> tuple[str, float]:
        return self.held.get(name, (name, 1.0))

    def _at(self, b: Builder, name: str, scale: float) -> str:
        x, own = self._of(name)
        if own == scale:
            return x
        if b.graph.is_constant(name):
            return _times(b, name, scale)
        return b.op("Mul", x, b.like(x, scale / own))


def _times(b: Builder, name: str, factor: float) -> str:
    return name and b.operand(b.like(name, required_value(b.graph, name) * factor))


def _one_number(b: Builder, name: str) -> float:
    values = np.unique(required_value(b.graph, name))
    if len(values) != 1:
        raise Refusal("its exponent is not one number")
    return float(values[0])
