"""Everything that a target objects to in a graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property

from prepfold.graph import Graph, Node
from prepfold.graph.ops import QUANTIZERS, SHAPE_QUERIES
from prepfold.results import Finding
from prepfold.targets.target import Target
from prepfold.targets.verdicts import STATUSES, Verdict
from prepfold.targets.workarounds import recorded, spelt_out


@dataclass(frozen=True)
class Judged:
    """A graph with the target's word on each of its working nodes."""

    graph: Graph
    target: Target
    ruin: Mapping[str, Verdict] = field(default_factory=dict)
    """Tensors that int8 ruins. A name keeps its meaning, so this holds for every version of a model."""

    @cached_property
    def verdicts(self) -> dict[Node, Verdict | None]:
        graph, applied = self.graph, recorded(self.graph.metadata)

        def worst(node: Node) -> Verdict | None:
            offered = self.target.workarounds(graph, node)
            found = [each for each in offered if spelt_out(each.workaround, node.name) not in applied]
            return max(filter(None, (self.target.judge(graph, node), *found)), key=lambda v: v.severity, default=None)

        return {node: worst(node) for node in _working_nodes(graph)}

    def findings(self) -> list[Finding]:
        return [*self.model_findings(), *self.node_findings().values()]

    def model_findings(self) -> list[Finding]:
        """About the model as a whole, and its inputs."""
        graph, target = self.graph, self.target
        found = [("model", "Model", verdict) for verdict in target.judge_model(graph)]
        found += [(name, "Input", verdict) for name in graph.inputs for verdict in target.judge_input(graph, name)]
        return [finding(target, *each) for each in found if each[2].is_finding]

    def node_findings(self) -> dict[Node, Finding]:
        objections = {node: verdict for node, verdict in self.verdicts.items() if verdict and verdict.is_finding}
        for node in (node for node in self.verdicts if node.output in self.ruin):
            verdicts = filter(None, (self.ruin[node.output], objections.get(node)))
            objections[node] = max(verdicts, key=lambda verdict: verdict.severity)
        # A quantized model has a pair at every layer, and one finding says it all.
        if quantizers := [node for node in objections if node.kind in QUANTIZERS]:
            worst = max(quantizers, key=lambda node: objections[node].severity)
            reason = f"The model is already quantized, by {len(quantizers)} nodes like this. {objections[worst].reason}"
            summary = replace(objections[worst], reason=reason)
            objections = {node: each for node, each in objections.items() if node not in quantizers} | {worst: summary}
        return {node: finding(self.target, node.label, node.op, verdict) for node, verdict in objections.items()}


def _working_nodes(graph: Graph) -> list[Node]:
    """Without those that every converter computes ahead: on constants, or on shapes once they are pinned."""
    ahead: set[str] = set()
    working = []
    for node in graph.nodes:
        on_shapes = node.reads and all(name in ahead or graph.is_constant(name) for name in node.reads)
        if on_shapes or node.kind in (*SHAPE_QUERIES, "Constant"):
            ahead.update(node.outputs)
        else:
            working.append(node)
    return working


def finding(target: Target, node: str, op_type: str, verdict: Verdict) -> Finding:
    if verdict.status == "cpu" and (worse := target.on_cpu) and worse.status != "cpu":
        verdict = replace(worse, rule=verdict.rule, reason=f"{verdict.reason} {worse.reason}")
    return Finding(
        target=target.name,
        node=node,
        op_type=op_type,
        status=verdict.status,
        reason=verdict.reason,
        source=str(verdict.source),
        evidence=verdict.source.kind,
        rule=verdict.rule,
    )


def with_accepted(findings: Sequence[Finding], patterns: Sequence[str]) -> tuple[Finding, ...]:
    """A pattern names a rule, an op, a node or `RULE@NODE`, and may use `*`."""

    def matches(each: Finding, pattern: str) -> bool:
        names = (each.rule, each.op_type, each.node, f"{each.rule}@{each.node}")
        return any(name == pattern or fnmatchcase(name, pattern) for name in names)

    return tuple(replace(each, accepted=any(matches(each, pattern) for pattern in patterns)) for each in findings)


def passes(findings: Sequence[Finding], fail_on: str) -> bool:
    """Whether no finding is as bad as `fail_on`, apart from accepted ones."""
    failing = STATUSES[STATUSES.index(fail_on) :] if fail_on in STATUSES else ()
    return not any(each.status in failing and not each.accepted for each in findings)
