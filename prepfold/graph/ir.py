"""The graph that passes read: immutable, with tensors referred to by name.

Two rules keep everything else small. A name is unique across the model, subgraphs included.
And a name keeps its meaning: a rewrite that changes a tensor's value gives it a new name.
So rewrites commute, undoing one is keeping the old graph, and any two versions of a model
can be compared at the names that they share.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

from prepfold.errors import InputError

Array = npt.NDArray[Any]
Dim = int | str
"""A length, or the symbol of one that is known only at run time."""
Shape = tuple[Dim, ...]

UNNAMED = "?"
"""Starts the symbols that stand for lengths with no name in the model."""


def is_static(shape: Iterable[Dim] | None) -> bool:
    return shape is not None and all(isinstance(dim, int) for dim in shape)


def tensor_type(dtype: npt.DTypeLike, shape: Sequence[Dim] | None) -> onnx.TypeProto:
    """Shared between callers, so never to be edited."""
    return _tensor_type(np.dtype(dtype), None if shape is None else tuple(shape))


@lru_cache(maxsize=4096)
def _tensor_type(dtype: np.dtype[Any], shape: Shape | None) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(dtype), shape)


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    domain: str = ""
    extras: bytes = b""
    """The doc string, metadata and whatever else prepfold only carries along, as a serialized NodeProto."""
    replaces: tuple[str, ...] = ()
    """If a rewrite made the node: the `origins` of those that it stands in for."""

    @property
    def origins(self) -> tuple[str, ...]:
        """The model's own nodes whose work this does, by their first outputs."""
        return self.replaces or (self.output,)

    @property
    def label(self) -> str:
        """What reports call the node: many exporters leave names empty."""
        return self.name or self.output

    @property
    def output(self) -> str:
        return next(filter(None, self.outputs), "")

    @property
    def kind(self) -> str:
        """The op, qualified so that a custom op is never taken for the standard one of the same name."""
        return f"{self.domain}.{self.op}" if self.domain else self.op

    def input(self, position: int) -> str:
        """The name of an input, or "" if it is omitted."""
        return self.inputs[position] if position < len(self.inputs) else ""

    @cached_property
    def blocks(self) -> dict[str, Block]:
        return {key: value for key, value in self.attrs.items() if isinstance(value, Block)}

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """Every tensor that the node or its subgraphs need."""
        inner = (name for block in self.blocks.values() for node in block.nodes for name in node.reads)
        return tuple(filter(None, (*self.inputs, *inner)))

    def with_blocks(self, change: Callable[[Block], Block]) -> Node:
        changed = {key: change(block) for key, block in self.blocks.items()}
        return self if changed == self.blocks else replace(self, attrs={**self.attrs, **changed})


@dataclass(frozen=True)
class Block:
    """Nodes in execution order: the main graph, a branch of an If or the body of a Loop."""

    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    name: str = "graph"

    @cached_property
    def wiring(self) -> Wiring:
        """Kept here, because every draft makes a new Graph around the same body."""
        return Wiring(self)

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            for block in node.blocks.values():
                yield from block.walk()
            yield node

    def substituted(self, change: Callable[[Node], Iterable[Node]]) -> Block:
        """Put `change(node)` in each node's place, at any depth."""
        nodes = (
            new.with_blocks(lambda block: block.substituted(change)) for node in self.nodes for new in change(node)
        )
        return replace(self, nodes=tuple(nodes))

    def sorted(self) -> Block:
        """With every node after those that it reads. Nodes that already are keep their order."""
        producers = {name: node for node in self.nodes for name in node.outputs}
        placed: dict[Node, None] = {}
        entered, stack = set(), list(reversed(self.nodes))
        while stack:
            node = stack[-1]
            waiting = [maker for name in node.reads if (maker := producers.get(name)) and maker not in placed]
            if not waiting:
                placed[stack.pop()] = None
            elif node in entered:
                raise InputError(f"The model has a cycle through node {node.label!r}. Export it again.")
            else:
                entered.add(node)
                stack += waiting
        return replace(self, nodes=tuple(node.with_blocks(Block.sorted) for node in placed))

    def pruned(self) -> Block:
        """Drop the nodes that no output depends on."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                kept.append(node.with_blocks(Block.pruned))
                needed.update(kept[-1].reads)
        return replace(self, nodes=tuple(reversed(kept)))


class Wiring:
    """Who makes and who reads each tensor of a block, at any depth."""

    def __init__(self, block: Block) -> None:
        self.nodes = tuple(block.walk())
        self.positions = {node: position for position, node in enumerate(self.nodes)}
        self.producers = {name: node for node in self.nodes for name in node.outputs if name}
        self.consumers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.inputs):
                self.consumers[name].append(node)
        self.inner_blocks = [inner for node in self.nodes for inner in node.blocks.values()]
        self.results = {name for each in (block, *self.inner_blocks) for name in each.outputs}


@dataclass(frozen=True)
class TailNodes:
    """In a body that is joined with its tail again: the nodes that came from the tail's file."""

    outputs: AbstractSet[str]
    opset: int


@dataclass(frozen=True, eq=False)
class Graph:
    body: Block
    constants: Mapping[str, Array | onnx.TensorProto]
    """Element types that NumPy lacks stay TensorProtos, which no pass looks into."""
    types: Mapping[str, onnx.TypeProto]
    header: onnx.ModelProto
    """The model without its nodes and weights: opsets, metadata, functions, declared types."""
    derived: Mapping[str, Array] = field(default_factory=dict)
    """Values that inference worked out for tensors that nodes still compute."""
    fixed: AbstractSet[str] = frozenset()
    """Tensors that no input affects but that are not worked out, such as dequantized weights."""
    data_files: AbstractSet[Path] = field(default=frozenset(), compare=False)
    """The external data that it was read from."""
    tail_nodes: TailNodes | None = None

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.body.inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.body.outputs

    @property
    def nodes(self) -> tuple[Node, ...]:
        """All nodes in execution order, those of subgraphs included."""
        return self.body.wiring.nodes

    @cached_property
    def opsets(self) -> dict[str, int]:
        return {entry.domain: entry.version for entry in self.header.opset_import}

    @cached_property
    def declared(self) -> dict[str, onnx.ValueInfoProto]:
        """The inputs and outputs as the file lists them."""
        return {info.name: info for info in (*self.header.graph.output, *self.header.graph.input)}

    @property
    def opset(self) -> int:
        return self.opsets[""]

    @property
    def producers(self) -> Mapping[str, Node]:
        return self.body.wiring.producers

    @property
    def consumers(self) -> Mapping[str, list[Node]]:
        return self.body.wiring.consumers

    @property
    def results(self) -> AbstractSet[str]:
        """The outputs of the model and of its subgraphs."""
        return self.body.wiring.results

    def has_name(self, name: str) -> bool:
        return name in self.types or name in self.constants or name in self.producers

    def sole_consumer(self, name: str) -> Node | None:
        """The one node that needs this tensor, if nothing else does."""
        users = self.consumers[name]
        return users[0] if len(users) == 1 and name not in self.results else None

    def uses_later_outputs(self, node: Node) -> bool:
        return any(self.consumers[name] or name in self.results for name in node.outputs[1:] if name)

    def made_by(self, name: str, *kinds: str) -> Node | None:
        node = self.producers.get(name)
        return node if node and node.kind in kinds else None

    def is_constant(self, name: str) -> bool:
        return name in self.constants or name in self.derived or name in self.fixed

    def value(self, name: str) -> Array | None:
        value = self.constants.get(name, self.derived.get(name))
        return value if isinstance(value, np.ndarray) else None

    def type(self, name: str) -> onnx.TypeProto | None:
        if (known := self.types.get(name)) is not None:
            return known
        value = self.constants.get(name)
        if isinstance(value, np.ndarray):
            return tensor_type(value.dtype, value.shape)
        return None if value is None else onnx.helper.make_tensor_type_proto(value.data_type, value.dims)

    def shape(self, name: str) -> Shape | None:
        known = self.type(name)
        if known is None or not (tensor := known.tensor_type).HasField("shape"):
            return None
        return tuple(
            dim.dim_value or dim.dim_param or (0 if dim.HasField("dim_value") else f"{UNNAMED}{name}.{axis}")
            for axis, dim in enumerate(tensor.shape.dim)
        )

    def dtype(self, name: str) -> np.dtype[Any] | None:
        known = self.type(name)
        if known is None or not known.tensor_type.elem_type:
            return None
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code := known.tensor_type.elem_type))
        # onnx 1.16 answers float32 for the narrower floats that NumPy lacks.
        return None if dtype == np.float32 and code != onnx.TensorProto.FLOAT else dtype

    def is_float(self, name: str) -> bool:
        dtype = self.dtype(name)
        return dtype is not None and dtype.kind == "f"

    def with_body(self, body: Block) -> Graph:
        """The graph around another body, less the nodes and constants that this leaves unused."""
        body = body.pruned()
        used = {name for node in body.nodes for name in node.reads}
        return replace(self, body=body, constants={k: v for k, v in self.constants.items() if k in used})

    def exposing(self, names: Iterable[str]) -> Graph:
        """With these tensors as further outputs."""
        return replace(self, body=replace(self.body, outputs=tuple(dict.fromkeys((*self.outputs, *names)))))

    def taking(self, names: Collection[str]) -> Graph:
        """With these constants as further inputs."""
        types = {name: known for name in names if (known := self.type(name))}
        constants = {name: value for name, value in self.constants.items() if name not in names}
        body = replace(self.body, inputs=(*self.inputs, *names))
        return replace(self, body=body, constants=constants, types={**self.types, **types})

    def with_header(self, edit: Callable[[onnx.ModelProto], object]) -> Graph:
        header = onnx.ModelProto()
        header.CopyFrom(self.header)
        edit(header)
        return replace(self, header=header)

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.header.metadata_props}

    def with_metadata(self, key: str, value: str) -> Graph:
        entries = {**self.metadata, key: value}
        return self.with_header(lambda header: onnx.helper.set_model_props(header, entries))
