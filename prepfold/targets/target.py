"""One chip at one precision."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

from prepfold.errors import Refusal
from prepfold.frozen import Frozen
from prepfold.graph import Builder, Graph, Node
from prepfold.results import Cost
from prepfold.targets.condition import Condition, filled_in
from prepfold.targets.cost import can_be_packed, is_dense_conv, lengths, node_cost, node_cycles, unpacking_cost
from prepfold.targets.files import ELEMENT_BYTES, Chip
from prepfold.targets.int8 import Scheme
from prepfold.targets.traits import Traits
from prepfold.targets.verdicts import Price, Verdict
from prepfold.targets.workarounds import LogRule

_PER_NODE = 1024.0
"""Every layer has a fixed cost too, so the shorter of two equal plans wins."""


@dataclass(frozen=True)
class Rule:
    """Gives its verdict on those of `ops` for which `when` holds and `unless` does not."""

    verdict: Verdict
    ops: tuple[str, ...]
    when: Condition | None = None
    unless: Condition | None = None

    def apply(self, lookup: Callable[[str], Any]) -> Verdict | None:
        if self.verdict.status == "ok":
            return None
        try:
            if (self.when and not self.when.holds(lookup)) or (self.unless and self.unless.holds(lookup)):
                return None
            return replace(self.verdict, reason=filled_in(self.verdict.reason, lookup))
        except Refusal as refusal:
            return replace(self.verdict, status="unknown", reason=f"It cannot be judged, because {refusal}.")


@dataclass(frozen=True)
class CostModel(Frozen):
    multiply_adds_per_byte: float = 64.0
    factors: Mapping[str, float] = field(default_factory=dict)
    """Ops that cost more than their traffic suggests."""
    packed_input: bool = False
    """A picture enters without padded channels. A dense Conv reads it so; for any other op it is copied first."""
    conv_tile: int = 0
    """If known: so many input channels are multiplied with as many output channels in one cycle."""
    least_cycles: int = 1
    """What a pixel takes for one tile of output channels, however little there is to multiply."""


@dataclass(frozen=True)
class Target(Chip):
    rules: tuple[Rule, ...] = ()
    unlisted: Verdict | None = None
    """For ops that no rule names."""
    on_cpu: Verdict | None = None
    """What a layer on the CPU means for the user, if more than delay."""
    cost: CostModel = CostModel()
    channels_first: bool = False
    """It transposes so little that tokens are better held as feature maps."""
    frame_hardware: str = ""
    """A sentence on what the chip has beside its accelerator to scale and convert frames."""
    scheme: Scheme = field(default_factory=Scheme)
    log_rules: tuple[LogRule, ...] = ()
    observed: Mapping[tuple[str, str], Verdict | None] = field(default_factory=dict)
    """What the real compiler has just done with nodes, by their `signature`; or with a whole op, by its name."""

    def __hash__(self) -> int:
        return hash((self.name, self.precision))

    def __getstate__(self) -> dict[str, Any]:
        """Without the caches."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def refuses_cpu_layers(self) -> bool:
        return bool(self.on_cpu and self.on_cpu.status == "unsupported")

    @cached_property
    def _rules_by_op(self) -> Mapping[str, list[Rule]]:
        found = defaultdict(list)
        for rule in self.rules:
            for op in rule.ops:
                found[op].append(rule)
        return found

    def knows(self, node: Node) -> bool:
        return node.kind in self._rules_by_op

    def judge(self, graph: Graph, node: Node) -> Verdict | None:
        """The worst objection to a node. Audit and every rewrite ask this same question."""
        known = self._verdicts.setdefault(graph, {})
        if node not in known:
            known[node] = self._judge(graph, node)
        return known[node]

    @cached_property
    def _verdicts(self) -> WeakKeyDictionary[Graph, dict[Node, Verdict | None]]:
        """Most passes change nothing, and ask about the same graph again."""
        return WeakKeyDictionary()

    def _judge(self, graph: Graph, node: Node) -> Verdict | None:
        if self.observed and (seen := self.observed.get(signature(graph, node), self.observed.get((node.kind, "")))):
            return seen
        if not self.knows(node):
            return self.unlisted if self.unlisted and self.unlisted.status != "ok" else None
        objections = self._objections(graph, node)
        return max(objections, key=lambda verdict: verdict.severity, default=None)

    def workarounds(self, graph: Graph, node: Node) -> list[Verdict]:
        """The objections that a setting cures. `judge` leaves them out, since they call for no rewrite."""
        return self._objections(graph, node, worked_around=True)

    def observing(self, graph: Graph, nodes: Collection[Node], verdict: Verdict) -> "Target":
        """With this verdict on these nodes and all that are like them, so that every pass avoids them.

        An op that disappoints a second time is avoided in every form that has not been seen to work.
        """
        again = {node.kind for node in nodes} & {kind for kind, _ in self.observed}
        sound = {signature(graph, node): None for node in graph.nodes if node.kind in again}
        found = {signature(graph, node): verdict for node in nodes} | {(kind, ""): verdict for kind in again}
        return replace(self, observed={**sound, **self.observed, **found})

    def judge_model(self, graph: Graph) -> list[Verdict]:
        return self._objections(graph, Node("Model", (), ()))

    def judge_input(self, graph: Graph, name: str) -> list[Verdict]:
        return self._objections(graph, Node("Input", (name,), (name,)))

    def _objections(self, graph: Graph, node: Node, worked_around: bool = False) -> list[Verdict]:
        rules = [
            rule for rule in self._rules_by_op.get(node.kind, ()) if bool(rule.verdict.workaround) == worked_around
        ]
        lookup = partial(getattr, Traits(graph, node, self.precision, self.lanes))
        return list(filter(None, (rule.apply(lookup) for rule in rules)))

    def price(self, graph: Graph, nodes: Iterable[Node]) -> Price:
        return sum((self._node_price(graph, node) for node in nodes), Price())

    def price_draft(self, draft: Builder) -> Price:
        return self.price(draft.graph, draft.working_nodes)

    def effort(self, graph: Graph, nodes: Collection[Node]) -> float:
        """The score without penalties, and with what it takes to read the model's inputs."""
        size = ELEMENT_BYTES[self.precision]
        costs = [("Conv", unpacking_cost(graph, name, self.lanes, size)) for name in self._copied(graph, nodes)]
        for node in nodes:
            reads_packed = self.cost.packed_input and is_dense_conv(node) and can_be_packed(graph, node.inputs[0])
            costs.append((node.op, node_cost(graph, node, self.lanes, size, reads_packed)))
        return sum(self._score(op, cost) for op, cost in costs)

    def cycles(self, graph: Graph, nodes: Collection[Node]) -> float:
        """Of the layers with weights, as a compiler counts them; 0 if the target does not say how."""
        if not self.cost.conv_tile:
            return 0.0
        tile, least = self.cost.conv_tile, self.cost.least_cycles
        copied = [lengths(graph, name) for name in self._copied(graph, nodes)]
        pixels = sum(batch * height * width for batch, _, height, width in copied)
        return pixels * least + sum(node_cycles(graph, node, tile, least) for node in nodes)

    def _copied(self, graph: Graph, nodes: Collection[Node]) -> set[str]:
        read = {name for node in nodes if not is_dense_conv(node) for name in node.inputs}
        return {name for name in read if self.cost.packed_input and can_be_packed(graph, name)}

    def _score(self, op: str, cost: Cost) -> float:
        score = cost.traffic_bytes + cost.multiply_adds / self.cost.multiply_adds_per_byte + _PER_NODE
        return score * self.cost.factors.get(op, 1.0)

    def _node_price(self, graph: Graph, node: Node) -> Price:
        cost = node_cost(graph, node, self.lanes, ELEMENT_BYTES[self.precision])
        score = self._score(node.op, cost)
        if verdict := self.judge(graph, node):
            return Price(cost, score * verdict.penalty, (verdict,))
        return Price(cost, score)


def signature(graph: Graph, node: Node) -> tuple[str, str]:
    attributes = sorted((key, value) for key, value in node.attrs.items() if isinstance(value, int | str | list))
    return node.kind, repr((attributes, [graph.shape(name) for name in (*node.inputs, *node.outputs)]))
