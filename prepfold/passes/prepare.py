"""Clearing away what exporters leave, so that later passes see static shapes and plain constants."""

from dataclasses import replace

import onnx.inliner

from prepfold.graph import Block, Graph, Node
from prepfold.graph.inference import infer
from prepfold.graph.proto import from_proto, to_skeleton
from prepfold.graph.sizes import with_input_shapes
from prepfold.passes.base import Outcome
from prepfold.passes.job import Job
from prepfold.results import Change


def inline_functions(graph: Graph, job: Job) -> Outcome:
    if not graph.header.functions:
        return Outcome(graph)
    skeleton, weights = to_skeleton(graph)
    inlined = from_proto(onnx.inliner.inline_local_functions(skeleton))
    result = replace(inlined, constants={**inlined.constants, **weights})
    result = result.with_body(replace(inlined.body, inputs=graph.inputs))
    names = {function.name for function in graph.header.functions} - {f.name for f in result.header.functions}
    return Outcome(infer(result), tuple(Change(node=name, summary="inlined") for name in sorted(names)))


def pin_shapes(graph: Graph, job: Job) -> Outcome:
    pinned = {name: shape for name, shape in job.shapes.items() if shape != graph.shape(name)}
    changes = tuple(Change(node=name, summary=f"pinned to {list(shape)}") for name, shape in pinned.items())
    return Outcome(infer(with_input_shapes(graph, pinned)), changes)


def fold_constants(graph: Graph, job: Job) -> Outcome:
    """Also takes the branch of an If whose condition is constant. The graph's types must be inferred."""

    def fold(node: Node) -> list[Node]:
        if (condition := _settled(graph, node)) is not None:
            return [kept for inner in _taken(node, condition) for kept in fold(inner)]
        known = all(name in graph.derived and name not in graph.results for name in node.outputs)
        return [] if known else [node]

    body = graph.body.substituted(fold)
    computed = {name for node in body.walk() for name in node.outputs}
    values = {name: value for name, value in graph.derived.items() if name not in computed}
    result = replace(graph, constants={**graph.constants, **values}, derived={}).with_body(body)
    removed = len(graph.nodes) - len(result.nodes)
    changes = []
    if removed:
        changes.append(Change(node=graph.body.name, summary=f"removed {removed} constant or unused nodes"))
    if listed := len(graph.header.graph.input) - len(graph.inputs):
        changes.append(Change(node=graph.body.name, summary=f"stopped listing {listed} weights as inputs"))
    if any(_settled(graph, node) is not None for node in graph.nodes):
        result = fold_constants(infer(result), job).graph  # What the If returned may now be known too.
    return Outcome(result, tuple(changes))


def _settled(graph: Graph, node: Node) -> bool | None:
    """The condition of an If whose branch can take its place."""
    if node.kind != "If" or (condition := graph.value(node.inputs[0])) is None or condition.size != 1:
        return None
    results = (name for block in node.blocks.values() for name in block.outputs)
    if graph.opset < 14 and any((known := graph.type(name)) and known.HasField("sequence_type") for name in results):
        return None  # Identity takes no sequences yet.
    return bool(condition)


def _taken(node: Node, condition: bool) -> list[Node]:
    branch: Block = node.attrs["then_branch" if condition else "else_branch"]
    copies = [Node("Identity", (inner,), (outer,)) for inner, outer in zip(branch.outputs, node.outputs, strict=True)]
    return [*branch.nodes, *copies]
