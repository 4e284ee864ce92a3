"""Drafting new nodes at the model's own opset, and putting drafts into a graph."""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, cast

import numpy as np
import numpy.typing as npt
import onnx

from prepfold.errors import Refusal
from prepfold.graph.ir import Array, Block, Graph, Node, Shape, tensor_type
from prepfold.graph.parameters import as_input, input_parameters
from prepfold.graph.shapes import output_types

Operand = str | Array
END = np.iinfo(np.int32).max
"""The end of a Slice that runs to the end of its axis."""


class Overlay(ChainMap[str, Any]):
    """Two mappings read as one. Planning is mostly look-ups, for which ChainMap's own `get` is slow."""

    def __init__(self, own: dict[str, Any], base: Mapping[str, Any]) -> None:
        super().__init__(own, cast(dict[str, Any], base))

    def get(self, key: str, default: Any = None) -> Any:
        own, base = self.maps
        return own[key] if key in own else base.get(key, default)


class Builder:
    """Collects nodes without touching the graph, so a draft can be priced and thrown away.

    New names start with `prefix`. One pass gives each of its builders another.
    """

    def __init__(self, graph: Graph, prefix: str, parent: "Builder | None" = None) -> None:
        """With a `parent`, `graph` is that draft `in_context`."""
        self.base, self.prefix, self._parent = graph, prefix, parent
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self.types: dict[str, onnx.TypeProto] = {}
        self.aliases: dict[str, str] = {}
        self.superseded: list[Node] = []
        """Later nodes that the draft replaces too."""
        self.bypassed: list[Node] = []
        """Earlier nodes whose work it does again, so that they are left without a reader."""
        self._names: set[str] = set()
        self._numbers: defaultdict[str, Iterator[int]] = defaultdict(count)
        self.graph = replace(
            graph, constants=Overlay(self.constants, graph.constants), types=Overlay(self.types, graph.types)
        )
        """Answers for the shapes and values of old and new tensors alike."""

    @property
    def working_nodes(self) -> list[Node]:
        """Without those that only stand for an alias."""
        return [node for node in self.nodes if node.output not in self.aliases]

    def fresh(self, hint: str) -> str:
        names = (f"{self.prefix}/{hint}{f'_{n}' if n else ''}" for n in self._numbers[hint])
        name = next(name for name in names if not self._is_taken(name))
        self._names.add(name)
        return name

    def _is_taken(self, name: str) -> bool:
        return name in self._names or self.base.has_name(name) or bool(self._parent and self._parent._is_taken(name))

    def in_context(self, node: Node) -> Graph:
        """The draft in the place of `node`, with its neighbours alone: rules and rewrites look that far."""
        base, gone = self.base, {node, *self.superseded, *self.bypassed}
        makers = (base.producers.get(name) for new in self.nodes for name in new.inputs)
        readers = (reader for new in self.nodes for name in new.outputs if name for reader in base.consumers[name])
        before, after = ([*{each: None for each in some if each and each not in gone}] for some in (makers, readers))
        known, nodes = gone.union(after), (*before, *self.nodes, *after)
        made = (name for each in (*before, *self.nodes) for name in each.outputs)
        needed = [name for name in made if name in base.results or not known.issuperset(base.consumers[name])]
        return replace(self.graph, body=Block(nodes, base.inputs, tuple(needed)))

    def splice(self, other: "Builder", node: Node | None = None) -> None:
        """Take over another draft: in the place of one of this one's nodes, or at the end."""
        if node is None:
            self.nodes += other.nodes
            self.superseded += other.superseded
            self.bypassed += other.bypassed
        else:
            swaps: dict[Node, list[Node]] = {each: [] for each in (*other.superseded, *other.bypassed)}
            swaps[node] = other.nodes
            self.nodes[:] = Block(tuple(self.nodes), (), ()).substituted(lambda n: swaps.get(n, [n])).sorted().nodes
        self.constants.update(other.constants)
        self.types.update(other.types)
        self.aliases = {name: other.aliases.get(old, old) for name, old in self.aliases.items()} | other.aliases
        self._names |= other._names

    def declare(self, hint: str, dtype: npt.DTypeLike, shape: Shape) -> str:
        """A tensor that no node computes."""
        name = self.fresh(hint)
        self.types[name] = tensor_type(dtype, shape)
        return name

    def shape(self, name: str) -> Shape:
        if (shape := self.graph.shape(name)) is None:
            raise Refusal(f"the shape of {name!r} is unknown")
        return shape

    def dtype(self, name: str) -> np.dtype[Any]:
        if (dtype := self.graph.dtype(name)) is None:
            raise Refusal(f"the type of {name!r} is unknown")
        return dtype

    def like(self, name: str, values: npt.ArrayLike) -> Array:
        """`values` in the element type of a tensor."""
        return np.asarray(values).astype(self.dtype(name))

    def operand(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        name = self.fresh("constant")
        self.constants[name] = np.asarray(operand, order="C")
        return name

    def add(self, node: Node) -> str:
        self.nodes.append(node)
        self.types.update(output_types(self.graph, node))
        return node.output

    def op(self, op: str, *operands: Operand, outputs: Sequence[str] = (), **params: Any) -> str:
        """Add a standard op. Each parameter becomes an attribute or an input, as the opset has it."""
        params = {key: value for key, value in params.items() if value is not None}
        inputs = [self.operand(operand) for operand in operands]
        for key in input_parameters(op, self.graph.opset)[len(inputs) - 1 :]:
            if key in params:
                inputs.append(self.operand(as_input(key, params.pop(key), self.graph.dtype(inputs[0]))))
            else:
                inputs.append("")
        while inputs and not inputs[-1]:
            inputs.pop()
        name = self.fresh(op)
        return self.add(Node(op, tuple(inputs), tuple(outputs) or (name,), params, name))

    def copy(self, node: Node, *operands: Operand, **attrs: Any) -> str:
        """Add `node` again, with other leading inputs and a new output. An attribute of None is dropped."""
        inputs = (*map(self.operand, operands), *node.inputs[len(operands) :])
        merged = {key: value for key, value in {**node.attrs, **attrs}.items() if value is not None}
        output = self.fresh(node.op)
        name = output if any(other.name == node.name for other in self.nodes) else node.name
        return self.add(replace(node, inputs=inputs, outputs=(output,), attrs=merged, name=name))

    def bind(self, result: str, name: str) -> None:
        """Make `result` the value of the graph's tensor `name`."""
        if result in self._names and any(result in node.outputs for node in self.nodes):
            self.nodes[:] = [renamed(node, {result: name}, outputs=True) for node in self.nodes]
            if self.base.shape(name) is None and result in self.types:
                self.types[name] = self.types[result]
        else:
            self.alias(result, name)

    def supersede(self, later: Node, result: str) -> None:
        """Have the draft replace a later node too, whose output `result` is."""
        self.superseded.append(later)
        self.bind(result, later.output)

    def alias(self, result: str, name: str) -> None:
        """Have those who read the graph's tensor `name` read `result`."""
        self.aliases[name] = result
        self.op("Identity", result, outputs=[name])  # Survives only as an output of the graph.

    def cast(self, x: str, dtype: npt.DTypeLike) -> str:
        if self.dtype(x) == dtype:
            return x
        return self.op("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def transpose(self, x: str, perm: Sequence[int]) -> str:
        if list(perm) == sorted(perm):
            return x
        return self.op("Transpose", x, perm=list(perm))

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.op("Reshape", x, np.array(shape, np.int64))

    def concat(self, parts: Sequence[Operand], axis: int) -> str:
        if len(parts) == 1:
            return self.operand(parts[0])
        return self.op("Concat", *parts, axis=axis)

    def slice(self, x: str, ranges: Mapping[int, range]) -> str:
        """Keep `ranges[axis]` of each axis."""
        if not ranges:
            return x
        steps = [each.step for each in ranges.values()]
        strided = set(steps) != {1}
        if strided and self.graph.opset < 10:
            raise Refusal("Slice has no steps before opset 10")
        starts, ends = [each.start for each in ranges.values()], [each.stop for each in ranges.values()]
        return self.op("Slice", x, starts=starts, ends=ends, axes=list(ranges), steps=steps if strided else None)


def apply_edits(graph: Graph, edits: Mapping[Node, Builder]) -> Graph:
    """Put each builder's nodes in the place of the node that it replaces."""
    nodes: dict[Node, list[Node]] = {later: [] for draft in edits.values() for later in draft.superseded}
    nodes |= {node: inheriting(draft.nodes, node, *draft.superseded, *draft.bypassed) for node, draft in edits.items()}
    body = graph.body.substituted(lambda node: nodes.get(node, [node])).sorted()
    return absorb(replace(graph, body=body), edits.values())


def inheriting(nodes: Iterable[Node], *old: Node) -> list[Node]:
    origins = tuple(dict.fromkeys(name for each in old for name in each.origins))
    return [replace(node, replaces=origins) for node in nodes]


def absorb(graph: Graph, builders: Iterable[Builder]) -> Graph:
    """Take over the constants, types and aliases of builders whose nodes are already in the body."""
    constants, types = dict(graph.constants), dict(graph.types)
    aliases: dict[str, str] = {}
    for builder in builders:
        constants.update(builder.constants)
        types.update({name: known for name, known in builder.types.items() if name not in graph.outputs})
        aliases.update({name: aliases.get(source, source) for name, source in builder.aliases.items()})
    body = graph.body.substituted(lambda node: [renamed(node, aliases)]) if aliases else graph.body
    return replace(graph, constants=constants, types=types).with_body(body)


def renamed(node: Node, names: Mapping[str, str], outputs: bool = False) -> Node:
    if any(name in names for name in node.inputs):
        node = replace(node, inputs=tuple(names.get(name, name) for name in node.inputs))
    if outputs and any(name in names for name in node.outputs):
        node = replace(node, outputs=tuple(names.get(name, name) for name in node.outputs))
    return node


def renamed_block(block: Block, names: Mapping[str, str]) -> Block:
    """With other names for some tensors, at any depth."""
    nodes = (renamed(node, names, outputs=True) for node in block.nodes)
    inputs, outputs = (tuple(names.get(name, name) for name in some) for some in (block.inputs, block.outputs))
    inner = tuple(node.with_blocks(lambda each: renamed_block(each, names)) for node in nodes)
    return replace(block, nodes=inner, inputs=inputs, outputs=outputs)


def with_names(graph: Graph, names: Mapping[str, str]) -> Graph:
    def rekeyed(table: Mapping[str, Any]) -> dict[str, Any]:
        return {names.get(name, name): value for name, value in table.items()}

    fixed = {names.get(name, name) for name in graph.fixed}
    graph = replace(graph, constants=rekeyed(graph.constants), types=rekeyed(graph.types))
    return replace(graph, body=renamed_block(graph.body, names), derived=rekeyed(graph.derived), fixed=fixed)
