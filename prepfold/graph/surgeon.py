"""A round trip through onnx-graphsurgeon, with what that would lose put back."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from prepfold.errors import InputError, Refusal
from prepfold.graph.inference import infer
from prepfold.graph.ir import Graph, Node, is_static
from prepfold.graph.proto import attribute_types, from_proto, to_proto

_HIDDEN = (onnx.AttributeProto, onnx.TypeProto)


def edited(graph: Graph, edit: Callable[[Any], object]) -> Graph:
    """`edit` changes a `gs.Graph` in place, or returns another."""
    given = _imported(graph)
    returned = edit(given)
    try:
        result = from_proto(_exported(returned if isinstance(returned, gs.Graph) else given))
    except (Refusal, MemoryError):
        raise
    except InputError as error:
        raise Refusal(f"its graph is broken: {str(error).removesuffix('. Export it again.')}") from error
    except Exception as error:  # graphsurgeon raises whatever it runs into.
        raise Refusal(f"onnx-graphsurgeon cannot export its graph: {error}") from error
    _check_ends(graph, result)
    return _restored(graph, result)


def _imported(graph: Graph) -> Any:
    """With every inferred shape."""
    body = graph.body.substituted(lambda node: [replace(node, attrs=_attributes(node, shown=True))])
    infos = [onnx.ValueInfoProto(name=name) for node in body.nodes for name in node.outputs if name]
    annotated = graph.with_header(lambda header: header.graph.value_info.extend(infos))
    try:
        return gs.import_onnx(to_proto(replace(annotated, body=body)))
    except Exception as error:
        raise Refusal(f"onnx-graphsurgeon cannot import the model: {error}") from error


def _attributes(node: Node, shown: bool) -> dict[str, Any]:
    """graphsurgeon cannot write an empty list, and drops a type."""
    return {key: value for key, value in node.attrs.items() if shown != (isinstance(value, _HIDDEN) or value == [])}


def _exported(graph: Any) -> onnx.ModelProto:
    nodes = list(_nodes(graph))
    _name_apart([*graph.inputs, *graph.outputs, *(each for node in nodes for each in (*node.inputs, *node.outputs))])
    for node in nodes:
        for key, value in node.attrs.items():  # The Python type decides the attribute's, so `alpha=1` would be an INT.
            kind = attribute_types(node.op, node.domain or "").get(key)
            if kind in (onnx.AttributeProto.FLOAT, onnx.AttributeProto.FLOATS):
                node.attrs[key] = np.asarray(value, float).tolist()
    model: onnx.ModelProto = gs.export_onnx(graph, do_type_check=False)
    return model


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.nodes:
        yield node
        for inner in node.attrs.values():
            if isinstance(inner, gs.Graph):
                yield from _nodes(inner)


def _name_apart(tensors: list[Any]) -> None:
    """Of two tensors with one name, graphsurgeon would export one. A Variable that no node makes is only a mention."""
    distinct = {id(each): each for each in tensors if isinstance(each, gs.Constant) or (each.name and each.inputs)}
    taken, seen = {each.name for each in tensors}, {""}
    for tensor in distinct.values():
        if tensor.name in seen:
            tensor.name = next(name for n in count(1) if (name := f"{tensor.name}_{n}") not in taken)
            taken.add(tensor.name)
        seen.add(tensor.name)


def _check_ends(old: Graph, new: Graph) -> None:
    if (old.inputs, old.outputs) != (new.inputs, new.outputs):
        raise Refusal(
            f"it turns the inputs {list(old.inputs)} and outputs {list(old.outputs)} into {list(new.inputs)} and "
            f"{list(new.outputs)}, which leaves nothing to compare. Keep their names and their order"
        )
    for name in old.inputs:
        resized = old.shape(name) != new.shape(name) and (is_static(old.shape(name)) or is_static(new.shape(name)))
        if resized or old.dtype(name) != new.dtype(name):
            raise Refusal(f"it changes input {name!r}. Use --input-shape and the --source flags for that")


def _restored(old: Graph, new: Graph) -> Graph:
    """Only nodes, weights and opsets are taken from the export."""

    def header(own: onnx.ModelProto) -> None:
        own.ClearField("opset_import")
        own.opset_import.extend(new.header.opset_import)
        known = {(each.domain, each.name) for each in own.functions}
        own.functions.extend(each for each in new.header.functions if (each.domain, each.name) not in known)

    by_name = {node.name: node for node in old.nodes if node.name}

    def restored(node: Node) -> list[Node]:
        same = (each for each in (by_name.get(node.name), old.producers.get(node.output)) if each)
        if (was := next((each for each in same if each.kind == node.kind), None)) is None:
            return [node]
        return [replace(node, extras=was.extras, attrs=_attributes(was, shown=False) | dict(node.attrs))]

    body = replace(new.body.substituted(restored), name=old.body.name)
    ends = {name: old.types[name] for name in (*old.inputs, *old.outputs) if name in old.types}
    whole = replace(old.with_header(header), constants=new.constants, types={**new.types, **ends}, derived={})
    return infer(whole.with_body(body))
