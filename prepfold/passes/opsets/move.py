"""One model at two opsets, and whether a node that was written for the new one is valid there."""

from dataclasses import dataclass, field
from typing import Any

import onnx

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.runtime import RunError, session_for
from prepfold.graph.shapes import output_types
from prepfold.passes.opsets.history import live_schema
from prepfold.targets.target import Target

Parameters = dict[str, Any]


@dataclass(frozen=True)
class Move:
    old: Graph
    new: Graph
    target: Target
    _loading: dict[object, bool] = field(default_factory=dict)

    def crosses(self, opset: int) -> bool:
        return (self.old.opset < opset) != (self.new.opset < opset)

    def drops_below(self, opset: int) -> bool:
        return self.new.opset < opset <= self.old.opset

    def check(self, b: Builder, node: Node) -> None:
        """Refuse the draft for `node` if ONNX or onnxruntime would."""
        for new in b.nodes:
            check_signature(b.graph, new)
            if new.op == node.op and output_types(self.old, node) and not output_types(b.graph, new):
                raise Refusal(f"{new.op} does not take these types or inputs there")
            if not self._loads(b.graph, new) and self._loads(self.old, node):
                raise Refusal(f"onnxruntime cannot load such a {new.op} there")
        for name in node.outputs:
            for old, now in zip(self.old.shape(name) or (), b.graph.shape(name) or (), strict=False):
                if isinstance(old, int) and isinstance(now, int) and old != now:
                    raise Refusal(f"{node.op} gives another shape there")

    def _loads(self, graph: Graph, node: Node) -> bool:
        """onnxruntime has fewer kernels for an op's old versions than their schemas have types."""
        texts = (_type_text(graph.type(name)) for name in (*node.inputs, *filter(None, node.outputs)))
        form = (graph.opset, node.op, repr(node.attrs), *texts)
        if form not in self._loading:
            types = {name: known for name in node.inputs if (known := graph.type(name))}
            try:
                session_for(node, types, graph, threads=1)
                self._loading[form] = True
            except RunError:
                self._loading[form] = False
        return self._loading[form]


def check_signature(graph: Graph, node: Node) -> None:
    schema = live_schema(node.op, graph.opset)
    if not schema.min_input <= len(node.inputs) <= schema.max_input or len(node.outputs) > schema.max_output:
        raise Refusal(f"{node.op} has other inputs or outputs there")
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    for names, formals in ((node.inputs, schema.inputs), (node.outputs, schema.outputs)):
        for position, name in enumerate(names):
            formal = formals[min(position, len(formals) - 1)].type_str
            if (text := _type_text(graph.type(name))) and text not in allowed.get(formal, [formal]):
                raise Refusal(f"{node.op} has no {text} there")


def _type_text(known: onnx.TypeProto | None) -> str:
    """As schemas spell it, or "" if that is not known."""
    if known is None:
        return ""
    for word, wrapper in (("seq", "sequence_type"), ("optional", "optional_type")):
        if known.HasField(wrapper):
            inner = _type_text(getattr(known, wrapper).elem_type)
            return inner and f"{word}({inner})"
    element = known.tensor_type.elem_type
    return f"tensor({onnx.TensorProto.DataType.Name(element).lower()})" if element else ""
