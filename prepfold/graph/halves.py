"""A model as a body and a tail: cutting it in two, and joining the two again to run them."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
import onnx

from prepfold.graph.build import with_names
from prepfold.graph.ir import Block, Graph, Node, TailNodes, tensor_type

METADATA_KEY = "prepfold.tail"
"""Marks a body. Its value lists the outputs that the tail gives."""


def halves(graph: Graph, tail: Collection[Node], order: Sequence[str] = ()) -> tuple[Graph, Graph]:
    """No other node may read what `tail` makes. The body's outputs start with `order`.

    The tail takes them all, and then any of the model's inputs that it reads. Each half computes its own constants.
    """
    own = [node for node in graph.body.nodes if node in tail or graph.is_constant(node.output)]
    made = {name for node in own for name in node.outputs}
    read = {*graph.outputs, *(name for node in own for name in node.reads)}
    crossing = (name for node in graph.body.nodes for name in node.outputs if name in read and name not in made)
    handed = tuple(dict.fromkeys((*order, *filter(None, crossing))))
    rest = tuple(node for node in graph.body.nodes if node not in tail)
    body = graph.with_body(replace(graph.body, nodes=rest, outputs=handed))
    beside = tuple(name for name in graph.inputs if name in read)
    kept = {name for node in body.nodes for name in node.reads}
    inputs = tuple(name for name in graph.inputs if name in kept or name not in beside)
    body = replace(body, body=replace(body.body, inputs=inputs))
    return body, graph.with_body(replace(graph.body, nodes=tuple(own), inputs=(*handed, *beside)))


def as_files(body: Graph, tail: Graph) -> tuple[Graph, Graph]:
    """The halves as they are stored: floats cross as float32, and the body says that it has a tail."""
    wide = {n: f"{n}/float32" for n in body.outputs if body.is_float(n) and body.dtype(n) != np.float32}
    types = {**body.types, **{new: tensor_type(np.float32, body.shape(old)) for old, new in wide.items()}}

    def cast(source: str, result: str) -> Node:
        return Node("Cast", (source,), (result,), {"to": types[result].tensor_type.elem_type}, f"{result}/Cast")

    def handed(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(wide.get(name, name) for name in names)

    first = (*body.body.nodes, *(cast(old, new) for old, new in wide.items()))
    second = (*(cast(new, old) for old, new in wide.items()), *tail.body.nodes)
    body = replace(body, body=replace(body.body, nodes=first, outputs=handed(body.outputs)), types=types)
    tail = replace(tail, body=replace(tail.body, nodes=second, inputs=handed(tail.inputs)), types=types)
    tail = tail.with_header(lambda header: header.ClearField("metadata_props"))
    return marked_as_body(body, tail), tail


def marked_as_body(body: Graph, tail: Graph) -> Graph:
    return body.with_metadata(METADATA_KEY, json.dumps(tail.outputs))


def joined(body: Graph, tail: Graph | None) -> Graph:
    """One graph to run and compare, but not to write: its halves keep their own opsets."""
    if tail is None:
        return body
    made = [name for node in tail.nodes for name in node.outputs if name]
    taken = {*body.producers, *body.constants}
    clashes = {name: f"{name}/again" for name in (*made, *tail.constants) if name in taken}
    body = with_names(body, {old: new for old, new in clashes.items() if old in tail.outputs})
    tail = with_names(tail, {old: new for old, new in clashes.items() if old not in tail.outputs})
    beside = [name for name in tail.inputs if name not in body.outputs and name not in body.inputs]
    own = {*beside, *tail.producers, *(name for block in tail.body.wiring.inner_blocks for name in block.inputs)}
    imports = [onnx.helper.make_opsetid(*each) for each in tail.opsets.items() if each[0] not in body.opsets]
    return replace(
        body.with_header(lambda header: header.opset_import.extend(imports)),
        body=Block((*body.body.nodes, *tail.body.nodes), (*body.inputs, *beside), tail.outputs, body.body.name),
        constants={**body.constants, **tail.constants},
        types={**body.types, **{name: each for name, each in tail.types.items() if name in own}},
        fixed={*body.fixed, *tail.fixed},
        tail_nodes=TailNodes({node.output for node in tail.body.nodes}, tail.opset),
    )


def parted(graph: Graph) -> tuple[Graph, Graph]:
    """The two models that a `joined` graph runs as, whatever has been made its outputs."""
    assert graph.tail_nodes
    marked, whole = graph.tail_nodes, replace(graph, tail_nodes=None, fixed=frozenset(), derived={})
    body, tail = halves(whole, {node for node in graph.body.nodes if node.output in marked.outputs})

    def restore_opset(header: onnx.ModelProto) -> None:
        next(entry for entry in header.opset_import if not entry.domain).version = marked.opset

    return body, tail.with_header(restore_opset)
