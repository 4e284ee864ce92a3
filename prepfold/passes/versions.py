"""Moving a model to an opset and an IR version that the target accepts, and dropping imports it does not use."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import onnx

from prepfold.errors import Refusal
from prepfold.graph import Graph
from prepfold.graph.build import apply_edits
from prepfold.passes.base import Outcome, rewrite_each
from prepfold.passes.job import Job
from prepfold.passes.opsets import history
from prepfold.passes.opsets.forms import translate
from prepfold.passes.opsets.move import Move
from prepfold.passes.rewrites.decompose import DECOMPOSITIONS, spell_out
from prepfold.results import Change, Skipped

_OLDEST_OPSET, _OLDEST_IR = 9, 4
_EXPRESSIVE_OPSET = 11
"""The first in which a Resize can say how it samples, so the least that is worth raising a model to."""


def raise_opset(graph: Graph, job: Job) -> Outcome:
    """Early in the pipeline, so that other passes can use the newer ops."""
    newer = range(graph.opset + 1, onnx.defs.onnx_opset_version() + 1)
    return _move_opset(graph, job, sorted(newer, key=lambda opset: opset < _EXPRESSIVE_OPSET))


def lower_opset(graph: Graph, job: Job) -> Outcome:
    """Late in the pipeline, when what the old opset cannot say has been rewritten."""
    return _move_opset(graph, job, range(graph.opset - 1, _OLDEST_OPSET - 1, -1))


def tidy_header(graph: Graph, job: Job) -> Outcome:
    if not job.request.target:
        return Outcome(graph)
    used = {"", *(node.domain for node in graph.nodes)}
    changes = []
    if not graph.header.functions and (unused := [domain for domain in graph.opsets if domain not in used]):
        graph = _with_opsets(graph, {domain: version for domain, version in graph.opsets.items() if domain in used})
        changes.append(Change(node=graph.body.name, summary=f"dropped the unused imports of {', '.join(unused)}"))
    current = graph.header.ir_version
    oldest = max(_oldest_ir(graph), _OLDEST_IR)
    if ir := _first_accepted(graph, job, range(current - 1, oldest - 1, -1), _with_ir):
        graph = _with_ir(graph, ir)
        changes.append(Change(node=graph.body.name, summary=f"IR version {current} became {ir}"))
    return Outcome(graph, tuple(changes))


def _first_accepted(graph: Graph, job: Job, versions: Iterable[int], at: Callable[[Graph, int], Graph]) -> int | None:
    """The first version that settles one of the target's objections to the model and raises none."""

    def objections(each: Graph) -> set[str]:
        return {verdict.rule for verdict in job.target.judge_model(each)}

    if not (current := objections(graph)):
        return None
    return next((version for version in versions if objections(at(graph, version)) < current), None)


def _move_opset(graph: Graph, job: Job, candidates: Iterable[int]) -> Outcome:
    if opset := _first_accepted(graph, job, candidates, _at_opset):
        return move_to_opset(graph, job, opset)
    return Outcome(graph)


def move_to_opset(graph: Graph, job: Job, opset: int) -> Outcome:
    """The graph stays as it is if any node cannot move."""
    standard = (kind for kind in DECOMPOSITIONS if "." not in kind)
    lacking = {op for op in standard if not history.schema(op, opset) or history.unreviewed(op, graph.opset, opset)}
    plain = rewrite_each(graph, job, lacking, lambda b, node: Change(node=node.label, summary=spell_out(b, node)))
    whole = {each.node: f", and is not spelt out, since {each.reason}" for each in plain.skipped}
    move = Move(plain.graph, _at_opset(plain.graph, opset), job.target)
    edits = {}
    reasons = [(function.name, "it is a function that cannot be inlined") for function in graph.header.functions]
    for node in plain.graph.nodes:
        try:
            if draft := translate(move, node):
                edits[node] = draft
        except Refusal as refusal:
            reasons.append((node.label, f"{refusal}{whole.get(node.label, '')}"))
    obstacles = [Skipped(node=name, reason=f"it keeps the model from opset {opset}: {why}") for name, why in reasons]
    if obstacles:
        return Outcome(graph, skipped=tuple(obstacles))
    moved = apply_edits(move.new, edits)
    moved = _with_ir(moved, max(moved.header.ir_version, _oldest_ir(moved)))
    summary = Change(node=graph.body.name, summary=f"opset {graph.opset} became {opset}")
    return Outcome(moved, (summary, *plain.changes))


def _at_opset(graph: Graph, opset: int) -> Graph:
    return _with_opsets(graph, {**graph.opsets, "": opset})


def _with_opsets(graph: Graph, opsets: dict[str, int]) -> Graph:
    def edit(header: onnx.ModelProto) -> None:
        header.ClearField("opset_import")
        header.opset_import.extend(onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items())

    return graph.with_header(edit)


def _oldest_ir(graph: Graph) -> int:
    """An opset's types came with the IR version of the same release."""
    return int(onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", graph.opset)], ignore_unknown=True))


def _with_ir(graph: Graph, ir: int) -> Graph:
    """Metadata on anything but the model itself came with IR 10."""

    def strip(header: onnx.ModelProto) -> None:
        for part in (header.graph, *header.graph.input, *header.graph.output):
            part.ClearField("metadata_props")

    if ir < 10 <= graph.header.ir_version:
        graph = replace(graph, body=graph.body.substituted(lambda node: [replace(node, extras=b"")])).with_header(strip)
    return graph.with_header(lambda header: header.MergeFrom(onnx.ModelProto(ir_version=ir)))
