"""Between ModelProto and Graph, in both directions, without loss. Only sparse weights change: they become dense."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from itertools import count
from math import prod
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, load_external_data_for_tensor, uses_external_data

from prepfold.errors import InputError
from prepfold.graph.ir import UNNAMED, Array, Block, Graph, Node

LARGE = 1024
"""Constants with more elements are weights: shape inference never needs their values."""

_LARGEST_SPARSE = 2**28
_NUMPY_TYPES = {*range(TensorProto.FLOAT, TensorProto.UINT64 + 1)} - {TensorProto.STRING}
_CONSTANT_ATTRIBUTES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}
_NODE_EXTRAS = ("doc_string", "metadata_props", "overload", "device_configurations")
_M = TypeVar("_M", bound=Message)


def from_proto(model: onnx.ModelProto, folder: str = "") -> Graph:
    """Read a model. `folder` is where its external data lies."""
    reader = _ProtoReader(folder)
    body = reader.block(model.graph, ChainMap())
    header = _without(model, "graph")
    header.graph.CopyFrom(_without(model.graph, "node", "initializer", "sparse_initializer"))
    # Up to IR 3 every weight had to be listed as an input.
    header.ir_version = max(header.ir_version, 4)
    for entry in header.opset_import:
        entry.domain = _domain(entry.domain)
    return Graph(body, reader.constants, reader.types, header, data_files=reader.data_files)


def to_proto(
    graph: Graph, store: Callable[[str, Array], TensorProto | None] = lambda name, value: None
) -> onnx.ModelProto:
    """Write a model. Where `store` returns a stand-in for a constant, that is written in its place."""
    model = _without(graph.header)
    for part in ("input", "output", "value_info"):
        model.graph.ClearField(part)
    model.graph.MergeFrom(_block_proto(graph.body, graph))
    annotated = {info.name for info in graph.header.graph.value_info}.difference(graph.outputs)
    model.graph.value_info.extend(
        _value_info(name, graph)
        for node in graph.body.nodes
        for name in node.outputs
        if name in annotated and name in graph.types
    )
    for name, value in graph.constants.items():
        tensor = model.graph.initializer.add()
        if isinstance(value, np.ndarray):
            tensor.CopyFrom(store(name, value) or numpy_helper.from_array(value))
        else:
            tensor.CopyFrom(value)
        tensor.name = name
    return model


def to_skeleton(graph: Graph) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """A model that takes its weights as inputs, and those weights: small at any size, and nothing is copied."""
    weights = {k: v for k, v in graph.constants.items() if isinstance(v, np.ndarray) and v.size > LARGE}
    model = to_proto(replace(graph, constants={k: v for k, v in graph.constants.items() if k not in weights}))
    model.graph.input.extend(_value_info(name, graph) for name in weights)
    return model, weights


def node_proto(node: Node, graph: Graph) -> onnx.NodeProto:
    proto = onnx.NodeProto(op_type=node.op, input=node.inputs, output=node.outputs)
    proto.MergeFromString(node.extras)
    if node.name:
        proto.name = node.name
    if node.domain:
        proto.domain = node.domain
    proto.attribute.extend(_attribute_proto(key, value, graph) for key, value in node.attrs.items())
    return proto


def _attribute_proto(key: str, value: Any, graph: Graph) -> onnx.AttributeProto:
    if isinstance(value, onnx.AttributeProto):
        return value
    if isinstance(value, Block):
        value = _block_proto(value, graph)
    elif isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    elif isinstance(value, list) and all(type(item) is int for item in value):
        return onnx.AttributeProto(name=key, type=onnx.AttributeProto.INTS, ints=value)
    return helper.make_attribute(key, value)


def _block_proto(block: Block, graph: Graph) -> onnx.GraphProto:
    return onnx.GraphProto(
        name=block.name,
        node=[node_proto(node, graph) for node in block.nodes],
        input=[_value_info(name, graph) for name in block.inputs],
        output=[_value_info(name, graph) for name in block.outputs],
    )


def _value_info(name: str, graph: Graph) -> onnx.ValueInfoProto:
    declared = graph.declared.get(name) if name in graph.types else None
    info = onnx.ValueInfoProto(name=name) if declared is None else _without(declared)
    if (known := graph.type(name)) is not None:
        denotation = info.type.denotation
        info.type.CopyFrom(known)
        if denotation:
            info.type.denotation = denotation
    for dim in info.type.tensor_type.shape.dim:
        if dim.dim_param.startswith(UNNAMED):
            dim.ClearField("dim_param")
    return info


def _without(message: _M, *fields: str) -> _M:
    """A copy that never touches the named fields, which may be gigabytes."""
    return type(message)(**{field.name: v for field, v in message.ListFields() if field.name not in fields})


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class _ProtoReader:
    """Gathers the constants and types of all scopes, renaming what two sibling subgraphs both define."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.constants: dict[str, Array | TensorProto] = {}
        self.types: dict[str, onnx.TypeProto] = {}
        self.taken: set[str] = set()
        self.data_files: set[Path] = set()

    def block(self, proto: onnx.GraphProto, outer: ChainMap[str, str]) -> Block:
        weights = [tensor.name for tensor in proto.initializer]
        weights += [sparse.values.name for sparse in proto.sparse_initializer]
        listed = set(weights)
        inputs = [info.name for info in proto.input if info.name not in listed]
        made = [name for node in proto.node for name in node.output if name]
        scope = outer.new_child({name: self.claim(name) for name in (*inputs, *weights, *made)})
        for tensor in proto.initializer:
            self.constants[scope[tensor.name]] = self.tensor(tensor)
        for sparse in proto.sparse_initializer:
            self.constants[scope[sparse.values.name]] = self.dense(sparse)
        for info in (*proto.value_info, *proto.output, *proto.input):
            if info.name in scope.maps[0] and info.name not in listed and info.HasField("type"):
                self.types[scope[info.name]] = _declared_type(info.type)
        nodes = [node for each in proto.node if (node := self.node(each, scope))]
        outputs = list(self.resolve((info.name for info in proto.output), scope))
        computed = {*(scope[name] for name in inputs), *(name for node in nodes for name in node.outputs)}
        for position, name in enumerate(outputs):
            if name not in computed:  # A block's outputs must come from its own nodes.
                nodes.append(self.passed_through(name, is_main=not outer))
                outputs[position] = nodes[-1].output
                computed.add(nodes[-1].output)
        # Hand-edited models are often unsorted, which onnxruntime forgives.
        return Block(tuple(nodes), self.resolve(inputs, scope), tuple(outputs), proto.name).sorted()

    def passed_through(self, name: str, is_main: bool) -> Node:
        other = self.claim(name)
        if not is_main:
            return Node("Identity", (name,), (other,))
        self.constants[other] = self.constants.pop(name)
        return Node("Identity", (other,), (name,))

    def node(self, proto: onnx.NodeProto, scope: ChainMap[str, str]) -> Node | None:
        _check_node(proto)
        attrs = {attribute.name: self.attribute(attribute, scope) for attribute in proto.attribute}
        outputs, domain = self.resolve(proto.output, scope), _domain(proto.domain)
        if (domain, proto.op_type, len(attrs), len(outputs)) == ("", "Constant", 1, 1):
            [(key, value)] = attrs.items()
            if key == "value" and isinstance(value, TensorProto):
                self.constants[outputs[0]] = self.tensor(value)
                return None
            if key == "sparse_value" and isinstance(value, onnx.SparseTensorProto):
                self.constants[outputs[0]] = self.dense(value)
                return None
            if key in _CONSTANT_ATTRIBUTES:
                self.constants[outputs[0]] = np.array(value, _CONSTANT_ATTRIBUTES[key])
                return None
        extras = {field.name: v for field, v in proto.ListFields() if field.name in _NODE_EXTRAS}
        inputs = self.resolve(proto.input, scope)
        carried = onnx.NodeProto(**extras).SerializeToString() if extras else b""
        return Node(proto.op_type, inputs, outputs, attrs, proto.name, domain, carried)

    def attribute(self, proto: onnx.AttributeProto, scope: ChainMap[str, str]) -> Any:
        value = helper.get_attribute_value(proto)
        if isinstance(value, onnx.GraphProto):
            return self.block(value, scope)
        if isinstance(value, TensorProto):
            return self.loaded(value)
        if isinstance(value, bytes):
            return value.decode(errors="surrogateescape")
        # An empty list no longer shows its element type.
        return _without(proto) if value == [] and proto.type != proto.INTS else value

    def loaded(self, proto: TensorProto) -> TensorProto:
        tensor = _without(proto)
        if uses_external_data(tensor):
            _check_extent(tensor, self.data_file(tensor), ExternalDataInfo(tensor).length or 0)
            load_external_data_for_tensor(tensor, self.folder)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
        return tensor

    def tensor(self, proto: TensorProto) -> Array | TensorProto:
        if proto.data_type not in _NUMPY_TYPES:
            return self.loaded(proto)
        if not uses_external_data(proto):
            return numpy_helper.to_array(proto)
        # By way of a TensorProto it would be copied twice, and could not exceed 2 GB.
        dtype, info = np.dtype(helper.tensor_dtype_to_np_dtype(proto.data_type)), ExternalDataInfo(proto)
        path, size = self.data_file(proto), prod(proto.dims)
        _check_extent(proto, path, max(info.length or 0, size * dtype.itemsize))
        size = info.length // dtype.itemsize if info.length else size
        return np.fromfile(path, dtype, size, offset=info.offset or 0).reshape(tuple(proto.dims))

    def dense(self, sparse: onnx.SparseTensorProto) -> Array:
        """As onnxruntime reads it too. Few converters know the sparse form."""
        values, indices, shape = self.tensor(sparse.values), self.tensor(sparse.indices), tuple(sparse.dims)
        if not isinstance(values, np.ndarray) or not isinstance(indices, np.ndarray) or prod(shape) > _LARGEST_SPARSE:
            raise InputError(
                f"The model has a sparse tensor of shape {list(shape)} that is too large, or of a type too unusual, "
                "to be made dense. Export it with dense weights."
            )
        result = np.zeros(shape, values.dtype)
        # Both refuse an index outside the shape.
        flat = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
        result[np.unravel_index(flat, shape)] = values
        return result

    def data_file(self, tensor: TensorProto) -> Path:
        path = Path(self.folder, ExternalDataInfo(tensor).location).resolve()
        if not path.is_relative_to(Path(self.folder).resolve()):
            raise PermissionError(f"{path} lies outside the model's folder")
        if not path.is_file():
            raise FileNotFoundError(f"there is no file {path}")
        self.data_files.add(path)
        return path

    def claim(self, name: str) -> str:
        if not isinstance(name, str):
            raise ValueError("a tensor has a name that is not UTF-8")
        if name in self.taken:
            name = next(new for n in count(1) if (new := f"{name}_{n}") not in self.taken)
        self.taken.add(name)
        return name

    @staticmethod
    def resolve(names: Iterable[str], scope: Mapping[str, str]) -> tuple[str, ...]:
        try:
            return tuple(name and scope[name] for name in names)
        except KeyError as error:
            raise InputError(f"The model uses tensor {error}, which nothing defines. Export it again.") from None


def _check_extent(tensor: TensorProto, path: Path, length: int) -> None:
    """Before memory is set aside for what the model only claims."""
    end, size = (ExternalDataInfo(tensor).offset or 0) + length, path.stat().st_size
    if end > size:
        raise ValueError(f"{path.name} is too short: it has {size:,} bytes, and {tensor.name!r} ends at {end:,}")


def _check_node(node: onnx.NodeProto) -> None:
    """Only what passes rely on: onnx's own checker rejects many models that run well."""
    names = (node.name, node.op_type, node.domain, *node.output, *(each.name for each in node.attribute))
    if not all(isinstance(name, str) for name in names):
        raise ValueError("a node has a name that is not UTF-8")
    for each in node.attribute:
        if not each.type or each.type != attribute_types(node.op_type, node.domain).get(each.name, each.type):
            raise ValueError(f"attribute {each.name!r} of {node.op_type} has the wrong type")


@cache
def attribute_types(op: str, domain: str) -> dict[str, int]:
    declared = onnx.defs.get_schema(op, domain).attributes if onnx.defs.has(op, domain) else {}
    return {
        name: onnx.AttributeProto.AttributeType.Value(str(each.type).rpartition(".")[2])
        for name, each in declared.items()
    }


def _declared_type(proto: onnx.TypeProto) -> onnx.TypeProto:
    known = _without(proto)
    for dim in known.tensor_type.shape.dim:
        if dim.dim_value < 0 or dim.dim_param == "?":  # Paddle's and TensorFlow's spellings of "any".
            dim.ClearField("value")
    return known
