"""One sweep that works out every tensor's type, and its value where that is the same on every run.

Shapes and values feed each other (Shape, Gather, Concat, Reshape, Shape, ...), which is why they are
found together. onnxruntime computes the values, so folding them cannot change a result.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from prepfold.graph.ir import UNNAMED, Array, Block, Dim, Graph, Node, Shape, tensor_type
from prepfold.graph.limits import check_limits
from prepfold.graph.runtime import RunError, Session, session_for
from prepfold.graph.shapes import element_count, output_types, reshaped

_MAX_GROWTH = 2**22
"""A value is not computed ahead if that adds more elements to the model than this."""

_NEVER_EVALUATED = {"QuantizeLinear", "DequantizeLinear", "Dropout", "Bernoulli", "Multinomial"}
_REARRANGING = {"Cast", "Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"}
_FIRST_CODE = -(2**30)


def infer(graph: Graph) -> Graph:
    sweep = _Sweep(graph)
    sweep.block(graph.body)
    return replace(graph, types=sweep.types, derived=sweep.values, fixed=sweep.fixed)


class _Sweep:
    def __init__(self, graph: Graph) -> None:
        self.declared = graph
        self.types = {name: graph.types[name] for name in graph.inputs if name in graph.types}
        self.values: dict[str, Array] = {}
        self.fixed: set[str] = set()
        self.graph = replace(graph, types=self.types, derived=self.values, fixed=self.fixed)
        # A shape with dynamic lengths is an integer array in which codes stand for the symbols.
        self.coded: dict[str, Array] = {}
        self.symbols: list[str] = []
        self.sessions: dict[str, Session] = {}

    def block(self, block: Block) -> None:
        self.types.update({name: self.declared.types[name] for name in block.inputs if name in self.declared.types})
        for node in block.nodes:
            for inner in node.blocks.values():
                self.block(inner)
            self.find_types(node)
            check_limits(self.graph, node)
            self.find_values(node)
            if node.reads and all(map(self.graph.is_constant, node.reads)) and not node.op.startswith("Random"):
                self.fixed.update(node.outputs)
        for name in block.outputs:
            self.adopt_declared_symbols(name)

    def find_types(self, node: Node) -> None:
        self.types.update(output_types(self.graph, node))
        dtype = self.graph.dtype(node.input(0))
        if dtype is not None and (shape := self.shape_from_codes(node)) is not None:
            self.types[node.output] = tensor_type(dtype, shape)
        for name in filter(None, node.outputs):
            # Declared types go stale when people edit an input's size, so they are the last resort.
            if self.graph.shape(name) is None and name in self.declared.types:
                self.types[name] = self.declared.types[name]
            elif (shape := self.graph.shape(name)) and (dtype := self.graph.dtype(name)) and dtype.kind in "fiub":
                self.types[name] = tensor_type(dtype, shape)  # Fixes the symbols of unnamed lengths.

    def shape_from_codes(self, node: Node) -> Shape | None:
        if node.kind == "Reshape":
            shape, wanted = self.graph.shape(node.input(0)), self.decoded(node.input(1))
            if shape is None or wanted is None or (node.attrs.get("allowzero") and 0 in wanted):
                return None
            return reshaped(shape, wanted)
        if node.kind == "Resize" and node.input(3) in self.coded and not node.attrs.get("axes"):
            stretched = node.attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch"
            return self.decoded(node.input(3)) if stretched else None
        return None

    def find_values(self, node: Node) -> None:
        if node.kind == "Shape":
            if (shape := self.graph.shape(node.input(0))) is not None:
                part = shape[node.attrs.get("start") : node.attrs.get("end")]
                self.record(node.output, np.array([self.code(dim) for dim in part], np.int64), coded=True)
            return
        if node.kind == "Size":
            if (size := element_count(self.graph.shape(node.input(0)))) is not None:
                self.values[node.output] = np.array(size, np.int64)
            return
        known = {name: self.coded.get(name, self.graph.value(name)) for name in node.inputs if name}
        inputs = {name: value for name, value in known.items() if value is not None}
        if not inputs or len(inputs) < len(known) or not self.worth_evaluating(node, inputs):
            return
        coded = [name in self.coded for name in node.inputs]
        if any(coded) and not self.only_rearranges(node, coded):
            return
        for name, value in self.evaluate(node, inputs).items():
            if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
                self.record(name, value, coded=any(coded))

    def worth_evaluating(self, node: Node, inputs: dict[str, Array]) -> bool:
        if node.domain or node.blocks or node.op in _NEVER_EVALUATED or node.op.startswith("Random"):
            return False
        size = element_count(self.graph.shape(node.output)) or 0
        return size <= sum(value.size for value in inputs.values()) + _MAX_GROWTH

    def only_rearranges(self, node: Node, coded: list[bool]) -> bool:
        keeps_codes = self.graph.dtype(node.output) in (np.int32, np.int64)
        return node.op in _REARRANGING and keeps_codes and (node.op == "Concat" or not any(coded[1:]))

    def evaluate(self, node: Node, inputs: dict[str, Array]) -> dict[str, Any]:
        if node.op == "Identity":
            return {node.output: inputs[node.inputs[0]]}
        # Shape arithmetic repeats a few ops hundreds of times, so each form gets one session.
        slots = tuple(name and f"in{position}" for position, name in enumerate(node.inputs))
        results = tuple(f"out{position}" for position in range(len(node.outputs)))
        feeds = {slot: inputs[name] for slot, name in zip(slots, node.inputs, strict=True) if slot}
        form = repr((node.op, node.attrs, results, [(slot, value.dtype.str) for slot, value in feeds.items()]))
        try:
            if form not in self.sessions:
                types = {slot: tensor_type(value.dtype, None) for slot, value in feeds.items()}
                self.sessions[form] = session_for(Node(node.op, slots, results, node.attrs), types, self.graph)
            return dict(zip(node.outputs, self.sessions[form].run(feeds).values(), strict=True))
        except RunError:
            return {}

    def record(self, name: str, value: Array, coded: bool) -> None:
        self.types[name] = tensor_type(value.dtype, value.shape)
        has_codes = coded and any(isinstance(self.decode(entry), str) for entry in value.ravel().tolist())
        if has_codes:
            self.coded[name] = value
        else:
            self.values[name] = value

    def code(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        self.symbols.append(dim)
        return _FIRST_CODE + len(self.symbols) - 1

    def decode(self, entry: int) -> Dim:
        return self.symbols[entry - _FIRST_CODE] if 0 <= entry - _FIRST_CODE < len(self.symbols) else entry

    def decoded(self, name: str) -> Shape | None:
        value = self.coded.get(name, self.graph.value(name))
        return None if value is None else tuple(self.decode(int(entry)) for entry in value.ravel())

    def adopt_declared_symbols(self, name: str) -> None:
        """An output keeps the author's name for each length that inference could not name."""
        found, declared, dtype = self.graph.shape(name), self.declared.shape(name), self.graph.dtype(name)
        if found and declared and len(found) == len(declared) and dtype and dtype.kind in "fiub":
            dims = [
                old if str(new).startswith(UNNAMED) and isinstance(old, str) else new
                for new, old in zip(found, declared, strict=True)
            ]
            self.types[name] = tensor_type(dtype, dims)
