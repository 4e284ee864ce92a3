"""What is wrong with the nodes at a model's end, if they stay in the body."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from prepfold.graph import Node
from prepfold.graph.halves import halves
from prepfold.graph.patterns import has_float_weights
from prepfold.passes.cutting.end import End, is_heavy
from prepfold.passes.driver import has_cure
from prepfold.passes.job import Job
from prepfold.passes.steps import Property, Step, rewrites_of
from prepfold.quantization.overflow import FLOAT16_MAX
from prepfold.quantization.sharing import Sharing
from prepfold.targets.cost import elements
from prepfold.targets.findings import Judged
from prepfold.targets.target import Target, signature
from prepfold.targets.verdicts import Source, Verdict

_ARITHMETIC = Source("measured", "the model's own ranges, against the 256 levels of one int8 scale")
_HALVES = Source("measured", "the model's own values, against the largest of fp16")
_COARSE = 64
"""A part that is left with fewer levels has lost two bits."""
_WORTHWHILE_TRAFFIC = 0.1
"""Of what the layers move."""


class Gravity(IntEnum):
    LOSSY = 0
    """No reason for a cut, but better behind one."""
    SLOW = 1
    FATAL = 2
    """Its results are wrong."""
    DOOMED = 3
    """Nothing builds with it."""


@dataclass(frozen=True)
class Objection:
    gravity: Gravity
    text: str


def ruin_verdicts(shared: Mapping[str, Sharing], end: End) -> dict[str, Verdict]:
    found = {}
    for name, each in shared.items():
        if each.is_ruin:
            cure = "Scale its parts alike before exporting, or keep these layers in 16 bits."
            if end.graph.producers[name] in end.nodes:
                cure = "--cut auto ends the model before it."
            low, high = each.whole
            reason = f"One int8 scale serves all of {name!r}, which spans {low:.4g} to {high:.4g}: {each}. {cure}"
            found[name] = Verdict("int8-range", "wrong", reason, _ARITHMETIC)
    return found


def overflow_verdicts(overflows: Mapping[str, float]) -> dict[str, Verdict]:
    reason = f"Its result reaches {{:.3g}} on a usual picture, and fp16 ends at {FLOAT16_MAX}."
    return {name: Verdict("fp16-range", "wrong", reason.format(peak), _HALVES) for name, peak in overflows.items()}


def doomed_nodes(end: End, job: Job, later: Sequence[Step]) -> set[Node]:
    """Those ahead of the end that the compiler refuses and no pass cures. None if the NPU would keep no layer."""
    graph, curable, suspects = end.graph, dict[tuple[str, str], bool](), set()
    for node in graph.body.nodes:
        verdict = job.target.judge(graph, node)
        if node in end.nodes or graph.is_constant(node.output):
            continue
        if has_float_weights(graph, node):  # `build` quantizes those later.
            continue
        if verdict and verdict.status == "unsupported":
            if (form := signature(graph, node)) not in curable:
                curable[form] = has_cure(graph, job, node, rewrites_of(later))
            if not curable[form]:
                suspects.add(node)
    if not suspects:
        return suspects
    found = _of_target(End(graph, suspects), job, later)
    doomed = suspects.intersection(node for node, each in found if each.gravity == Gravity.DOOMED)
    behind = End(graph, doomed).nodes
    return doomed if any(is_heavy(graph, node) for node in graph.body.nodes if node not in behind) else set()


def objections(end: End, job: Job, shared: Mapping[str, Sharing], later: Sequence[Step]) -> dict[Node, Objection]:
    """The gravest for each node."""
    found: list[tuple[Node, Objection]] = []
    if job.quantizes:
        found += _of_int8(end, shared)
    if job.target.vendor:
        found += _of_traffic(end, job.target)
    found += _of_target(end, job, later)
    return dict(sorted(found, key=lambda pair: pair[1].gravity))


def _of_int8(end: End, shared: Mapping[str, Sharing]) -> Iterator[tuple[Node, Objection]]:
    for node in end.nodes:
        if (each := shared.get(node.output)) and each.levels < _COARSE:
            yield node, Objection(Gravity.FATAL if each.is_ruin else Gravity.LOSSY, f"in {node.output!r}, {each}")
        grids = [value for name in node.inputs if (value := end.graph.value(name)) is not None and value.ndim > 1]
        if node.kind in ("Add", "Sub") and any(value.shape[-2:] != (1, 1) for value in grids):
            yield node, Objection(Gravity.LOSSY, "int8 would round offsets to the steps of their grid")


def _of_traffic(end: End, target: Target) -> Iterator[tuple[Node, Objection]]:
    """The host reorders every output anyway, so a large Transpose before that is wasted."""
    graph = end.graph
    if transposes := [node for node in end.nodes if node.kind == "Transpose"]:
        layers = [node for node in graph.body.nodes if is_heavy(graph, node)]
        moved, total = (
            sum(elements(graph, name, target.lanes) for node in nodes for name in (node.inputs[0], node.output))
            for nodes in (transposes, layers)
        )
        if total and moved > _WORTHWHILE_TRAFFIC * total:
            text = f"Transposes add about {moved / total:.0%} to the layers' memory traffic"
            yield from ((node, Objection(Gravity.SLOW, text)) for node in transposes)


def _of_target(end: End, job: Job, later: Sequence[Step]) -> Iterator[tuple[Node, Objection]]:
    """Only what the passes cannot cure."""
    alone = halves(end.graph, end.nodes)[1]
    if not Judged(alone, job.target).findings():
        return
    stuck, plain_job = set(), Job(job.request, job.target)
    for step in later:
        outcome = step.apply(alone, plain_job, later)
        alone = outcome.graph
        if Property.TARGET_OPSET in step.gives:
            stuck = {each.node for each in outcome.skipped}
    by_output = {node.output: node for node in end.nodes}
    for node, verdict in Judged(alone, job.target).verdicts.items():
        for origin in (by_output[name] for name in node.origins if name in by_output):
            if verdict and verdict.status in ("unsupported", "wrong"):
                gravity = Gravity.FATAL if verdict.status == "wrong" else Gravity.DOOMED
                yield origin, Objection(gravity, f"{origin.op} is {verdict.status}")
            elif verdict and verdict.status == "cpu":
                yield origin, Objection(Gravity.SLOW, f"{origin.op} runs on the CPU")
            elif verdict and verdict is job.target.unlisted:
                yield origin, Objection(Gravity.SLOW, f"{origin.op} is not known to run on the NPU")
    for node in end.nodes:
        if node.label in stuck:
            yield node, Objection(Gravity.DOOMED, f"{node.op} has no form at the target's opset")
