"""`--input-shape` beyond pinning: another size for a fixed export, and several sizes for one artifact."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np
import onnx

from prepfold.errors import InputError, Refusal
from prepfold.graph import Graph, Node, Shape, is_static
from prepfold.graph.inference import infer
from prepfold.graph.ops import POOLS
from prepfold.graph.parameters import slice_bounds
from prepfold.graph.runtime import RunError, Session
from prepfold.graph.shapes import shape_text
from prepfold.graph.sizes import sizes_of, with_input_shapes, with_sizes
from prepfold.inputs.of_model import check_size, fits, inputs_meant
from prepfold.options.request import Request
from prepfold.preprocess.record import Record

Shapes = Mapping[str, tuple[int, ...]]


def at_asked_shapes(graph: Graph, request: Request) -> tuple[Graph, Request]:
    asked: dict[str, list[tuple[int, ...]]] = {}
    for said, shapes in request.shapes_asked.items():
        for name in inputs_meant(graph, request, said, shapes[0]):
            asked.setdefault(name, []).extend(shapes)
    cases = _cases(asked)
    if len(cases) > 1 and (Record.of(graph.metadata).inputs or sizes_of(graph)):
        raise InputError("Several shapes are for the original model, and this one is converted. Give that, or one.")
    resized = [case for case in cases if any(_is_other_size(graph, *each) for each in case.items())]
    for case in resized:
        _check_allows(graph, case)
    if resized or len(cases) > 1:
        graph = _without_stated_shapes(graph)
    if len(cases) == 1:
        return with_input_shapes(graph, cases[0]) if resized else graph, replace(request, input_shape=cases[0])
    return _with_several(graph, cases), replace(request, input_shape={})


def _cases(asked: Mapping[str, Sequence[tuple[int, ...]]]) -> list[Shapes]:
    """The n-th shapes of all inputs go together. The largest comes first."""
    count = max(map(len, asked.values()), default=1)
    for name, shapes in asked.items():
        if len(shapes) not in (1, count) or len(set(map(len, shapes))) > 1:
            raise InputError(
                f"--input-shape gives {name!r} the shapes {', '.join(str(list(each)) for each in shapes)}. "
                f"Give it one, or {count} of one rank: the n-th shapes of all inputs go together."
            )
    cases = [{name: shapes[at % len(shapes)] for name, shapes in asked.items()} for at in range(count)]
    distinct = [case for at, case in enumerate(cases) if case not in cases[:at]]
    return sorted(distinct, key=lambda case: -sum(map(prod, case.values())))


def _is_other_size(graph: Graph, name: str, shape: Shape) -> bool:
    """A converted model's nodes and description are for its own size."""
    declared = graph.shape(name) or ()
    return not fits(declared, shape) and len(declared) == len(shape) and not Record.of(graph.metadata).inputs


def _with_several(graph: Graph, cases: Sequence[Shapes]) -> Graph:
    shapes, sizes = dict[str, Shape](), [dict[str, int]() for _ in cases]
    for name in graph.inputs:
        own = graph.shape(name) or ()
        every = [case.get(name, (1, *own[1:]) if own[:1] and not is_static(own[:1]) else own) for case in cases]
        if not is_static(every[0]) or len(every[0]) != len(own):
            raise InputError(f"Input {name!r} is {shape_text(own)}. Give all its lengths with --input-shape.")
        dims = []
        for axis, lengths in enumerate(zip(*every, strict=True)):
            dims.append(lengths[0] if len(set(lengths)) == 1 else f"{name}_{axis}")
            for size, length in zip(sizes, lengths, strict=True) if len(set(lengths)) > 1 else ():
                size[f"{name}_{axis}"] = int(length)
        shapes[name] = tuple(dims)
    check_size(graph, cases[0])
    return with_sizes(with_input_shapes(graph, shapes), sizes)


def _without_stated_shapes(graph: Graph) -> Graph:
    """They are for the size that it was exported at. Its outputs keep their ranks."""
    types = {name: graph.types[name] for name in graph.inputs if name in graph.types}
    for block in graph.body.wiring.inner_blocks:
        types |= {name: _open(graph.types[name]) for name in (*block.inputs, *block.outputs) if name in graph.types}
    types |= {name: _open(graph.types[name]) for name in graph.outputs if name in graph.types and name not in types}
    return replace(graph.with_header(lambda header: header.graph.ClearField("value_info")), types=types)


def _open(known: onnx.TypeProto) -> onnx.TypeProto:
    copy = onnx.TypeProto()
    copy.CopyFrom(known)
    for dim in copy.tensor_type.shape.dim:
        dim.Clear()
    return copy


def _check_allows(graph: Graph, case: Shapes) -> None:
    """A node that would run, but on other values than were meant, refuses as one does that fails."""
    check_size(graph, case)
    named = replace(graph, body=graph.body.substituted(lambda node: [replace(node, name=node.label)]))
    old, new = infer(named), infer(with_input_shapes(_without_stated_shapes(named), case))
    failing, error = _first_to_fail(new)
    for node in new.body.nodes:
        if reason := _what_it_assumes(old, new, node) or (error if node is failing else None):
            wanted = ", ".join(f"{name!r} of {list(shape)}" for name, shape in case.items())
            raise InputError(
                f"--input-shape does not fit {node.op} {node.label!r}: with {wanted}, {reason}. Give the shape in "
                "the model's own layout, or export the model at this size or with dynamic axes."
            )
    if error:
        raise InputError(f"--input-shape does not fit the model: {error}. Export it at this size.")


def _first_to_fail(graph: Graph) -> tuple[Node | None, str | None]:
    shapes = {name: [dim if isinstance(dim, int) else 1 for dim in graph.shape(name) or ()] for name in graph.inputs}
    try:
        Session(graph).run({name: np.ones(shape, graph.dtype(name)) for name, shape in shapes.items()})
    except RunError as error:
        if "not a registered" in str(error):  # Then nothing can be verified at any size.
            return None, None
        named = {each for pair in re.findall(r"Name:'(.*?)' |Node \((.*?)\) Op", str(error)) for each in pair}
        why = re.sub(r".*(?:Message: |\] )(?:/\S+ .*?\) )?", "", str(error))
        return next((node for node in graph.body.nodes if node.name in named), None), f"onnxruntime says: {why}"
    return None, None


def _what_it_assumes(old: Graph, new: Graph, node: Node) -> str | None:
    before, after, was, result = (each.shape(name) for name in (node.input(0), node.output) for each in (old, new))
    if not (before and after and was) or before == after or not is_static((*before, *after, *was)):
        return None
    if node.kind == "Reshape" and result and _is_written_out(old, new, node.input(1)):
        borders = product(range(len(before) + 1), range(len(was) + 1))
        kept = [(i, j) for i, j in borders if _count(before[:i]) == _count(was[:j])]
        if any(_count(after[:i]) != _count(result[:j]) for i, j in kept):
            return f"it gets {list(after)}, and its shape is written out for {list(before)}"
    if node.kind == "Resize" and _is_written_out(old, new, node.input(3)):
        return f"it would still resize to {list(was)}"
    if node.kind in POOLS and set(was[2:]) == {1} and set((result or ())[2:]) != {1}:
        return f"its window would no longer cover the whole of {list(after)}"
    if node.kind == "Slice" and _is_written_out(old, new, node.input(2)):
        try:
            if any(end == before[axis] != after[axis] for axis, _, end, _ in slice_bounds(new, node)):
                return f"it would still end where {list(before)} does"
        except Refusal:
            return None
    return None


def _is_written_out(old: Graph, new: Graph, name: str) -> bool:
    """It does not follow from the input's size."""
    value = new.value(name)
    return value is not None and value.size > 0 and np.array_equal(value, np.asarray(old.value(name)))


def _count(shape: Shape) -> int:
    return prod(dim for dim in shape if isinstance(dim, int))
