"""One chip at one precision."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.cost import node_cost
from prepfold.targets.condition import Condition
from prepfold.targets.traits import ELEMENT_BYTES, Traits
from prepfold.verdicts import STATUSES, Price, Verdict

_PER_NODE = 1024.0
"""Every layer has a fixed cost too, so the shorter of two equal plans wins."""


@dataclass(frozen=True)
class Rule:
    """Gives its verdict on those of `ops` for which `when` holds and `unless` does not."""

    verdict: Verdict
    ops: tuple[str, ...]
    when: Condition | None = None
    unless: Condition | None = None

    def apply(self, traits: Traits) -> Verdict | None:
        lookup = partial(getattr, traits)
        try:
            fires = (not self.when or self.when.holds(lookup)) and not (self.unless and self.unless.holds(lookup))
        except Refusal as refusal:
            return replace(self.verdict, status="unknown", reason=f"It cannot be judged, because {refusal}.")
        return self.verdict if fires else None


@dataclass(frozen=True)
class CostModel:
    lanes: int = 1
    multiply_adds_per_byte: float = 64.0
    factors: Mapping[str, float] = field(default_factory=dict)
    """Ops that cost more than their traffic suggests."""


@dataclass(frozen=True)
class Target:
    name: str = "any"
    title: str = ""
    vendor: str | None = None
    precisions: tuple[str, ...] = ("int8", "fp16")
    precision: str = "int8"
    rules: tuple[Rule, ...] = ()
    unlisted: Verdict | None = None
    """For ops that no rule names."""
    cost: CostModel = CostModel()

    @cached_property
    def _rules_by_op(self) -> Mapping[str, list[Rule]]:
        found = defaultdict(list)
        for rule in self.rules:
            for op in rule.ops:
                found[op].append(rule)
        return found

    def judge(self, graph: Graph, node: Node) -> Verdict | None:
        """The worst objection to a node. Audit and every rewrite ask this same question."""
        traits = Traits(graph, node, self.precision)
        rules = self._rules_by_op[node.kind]
        verdicts = [rule.apply(traits) for rule in rules] if rules else [self.unlisted]
        objections = (verdict for verdict in verdicts if verdict and verdict.status != "ok")
        return max(objections, key=lambda verdict: STATUSES.index(verdict.status), default=None)

    def price(self, graph: Graph, nodes: Iterable[Node]) -> Price:
        return sum((self._node_price(graph, node) for node in nodes), Price())

    def price_draft(self, draft: Builder) -> Price:
        return self.price(draft.graph, (node for node in draft.nodes if node.output not in draft.aliases))

    def _node_price(self, graph: Graph, node: Node) -> Price:
        element_bytes = ELEMENT_BYTES[self.precision]
        cost = node_cost(graph, node, max(self.cost.lanes // element_bytes, 1), element_bytes)
        score = cost.traffic_bytes + cost.multiply_adds / self.cost.multiply_adds_per_byte + _PER_NODE
        score *= self.cost.factors.get(node.op, 1.0)
        verdict = self.judge(graph, node)
        return Price(cost, score * verdict.penalty, (verdict,)) if verdict else Price(cost, score)
