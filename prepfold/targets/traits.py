"""What a condition can ask about a node. Each property is one name; docs/targets.md lists them.

A trait that cannot be known raises a Refusal, which makes the rule's verdict `unknown`.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Graph, Node, Shape, is_static
from prepfold.graph.ops import BLOCK_MOVES, RESHAPING, RESIZE_OPS
from prepfold.graph.parameters import pad_amounts, parameters, slice_bounds, window_pads
from prepfold.graph.patterns import own_normalization
from prepfold.graph.shapes import unfused
from prepfold.graph.sizes import largest_size, shape_at
from prepfold.preprocess.record import Record
from prepfold.preprocess.resolve import image_layouts
from prepfold.targets.files import ELEMENT_BYTES
from prepfold.targets.fusions import Fusions
from prepfold.targets.resize_traits import ResizeTraits, static_lengths
from prepfold.targets.surroundings import Surroundings

_MOVERS = (*RESIZE_OPS, *RESHAPING, *BLOCK_MOVES, "Concat", "MaxPool", "Pad", "Slice", "Split", "Tile")


def _lengths(axes: Callable[[Shape], Shape], of_output: bool = False) -> property:
    """A trait for some lengths of a node's data. It leaves out dynamic ones, which have a rule of their own."""

    def known(traits: "Traits") -> Array:
        name = traits._node.output if of_output else traits._data
        return np.array([dim for dim in axes(traits._shape(name)) if isinstance(dim, int)], int)

    return property(known)


class Traits(ResizeTraits, Surroundings, Fusions):
    precision = ""
    lanes = 1
    """The elements in one block of the chip's memory."""

    def __init__(self, graph: Graph, node: Node, precision: str, lanes: int) -> None:
        self._graph, self._node, self.precision, self.lanes = graph, unfused(node), precision, lanes

    # The model and its inputs

    @property
    def ir_version(self) -> int:
        return int(self._graph.header.ir_version)

    @property
    def extra_domains(self) -> int:
        """Opset imports besides the standard one."""
        return len(set(self._graph.opsets) - {""})

    @property
    def spaced_names(self) -> int:
        """Nodes and inner tensors with white space in their names."""
        graph = self._graph
        tensors = {*graph.producers, *graph.constants} - set(graph.outputs)
        return _spaced([*tensors, *(node.name for node in graph.nodes)])

    @property
    def spaced_io_names(self) -> int:
        return _spaced([*self._graph.inputs, *self._graph.outputs])

    @property
    def dynamic(self) -> bool:
        """It has a length that is known only at run time, and no list of sizes gives it."""
        return not is_static(shape_at(self._graph.shape(self._data), largest_size(self._graph)))

    @property
    def image_size(self) -> Array:
        """Channels, height and width of an input with 1, 3 or 4 channels and a static size; otherwise zeros."""
        shape = self._graph.shape(self._data) or ()
        if len(shape) == 4 and is_static(shape[1:]):
            for size in (shape[1:], (shape[3], *shape[1:3])):
                if size[0] in (1, 3, 4):
                    return np.array(size)
        return np.zeros(3, int)

    @property
    def normalized_in_graph(self) -> bool:
        return bool(image_layouts(self._graph.shape(self._data)) and own_normalization(self._graph, self._data))

    @property
    def unclipped_yuv(self) -> bool:
        """The vendor's input stage makes this input of YUV, and the model does not begin by clipping it."""
        stage = Record.of(self._graph.metadata).hardware.get(self._data)
        if not stage or not stage.yuv:
            return False
        node = self._graph.sole_consumer(self._data)
        while node and (node.op == "Transpose" or (node.op == "Conv" and node.attrs.get("group") == len(stage.mean))):
            node = self._graph.sole_consumer(node.output)
        return not (node and node.op == "Clip")

    # Any node

    batch = _lengths(lambda shape: shape[:1])
    channels = _lengths(lambda shape: shape[1:2])
    height = _lengths(lambda shape: shape[2:3])
    width = _lengths(lambda shape: shape[2:][-1:])
    out_channels = _lengths(lambda shape: shape[1:2], of_output=True)
    out_height = _lengths(lambda shape: shape[2:3], of_output=True)
    out_width = _lengths(lambda shape: shape[2:][-1:], of_output=True)

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BYTES[self.precision]

    @property
    def opset(self) -> int:
        return self._graph.opset

    @property
    def dtype(self) -> str:
        return str(self._graph.dtype(self._data))

    @property
    def out_dtype(self) -> str:
        return str(self._graph.dtype(self._node.output))

    @property
    def rank(self) -> int:
        return len(self._shape(self._data))

    @property
    def is_output(self) -> bool:
        """Nothing but the model's output reads the result."""
        name = self._node.output
        return name in self._graph.outputs and not self._graph.consumers[name]

    @property
    def is_last(self) -> bool:
        return is_last(self._graph, self._node)

    @cached_property
    def broadcast(self) -> str:
        """How the smaller of two operands is stretched: `none`, `scalar`, `channels` or `other`."""
        operands = [self.input_shape(position).tolist() for position in (0, 1)]
        rank = max(map(len, operands))
        small, large = sorted(([1] * (rank - len(each)) + each for each in operands), key=prod)
        if small == large:
            return "none"
        if prod(small) == 1:
            return "scalar"
        return "channels" if prod(small[2:]) == 1 and rank > 1 else "other"

    def feeds(self, *ops: str) -> bool:
        return any(node.kind in ops for node in self._graph.consumers[self._node.output])

    def follows(self, *ops: str) -> bool:
        return self._graph.made_by(self._data, *ops) is not None

    def round_up(self, value: Any, multiple: Any) -> Any:
        return -(-value // multiple) * multiple

    def has(self, key: str) -> bool:
        return key in self._node.attrs

    def has_input(self, position: int) -> bool:
        return bool(self._node.input(position))

    def attribute(self, key: str, default: Any = "") -> Any:
        value = parameters(self._graph, self._node).get(key, default)
        return np.array(value) if isinstance(value, list) else value

    def constant(self, position: int) -> bool:
        return self._graph.is_constant(self._node.input(position))

    def value(self, position: int) -> Array:
        if (value := self._graph.value(self._node.input(position))) is None:
            raise Refusal(f"the value of its input {position} is unknown")
        return value

    def input_shape(self, position: int) -> Array:
        """Dynamic lengths count as 1."""
        return np.array([dim if isinstance(dim, int) else 1 for dim in self._shape(self._node.input(position))])

    def input_rank(self, position: int) -> int:
        return len(self._shape(self._node.input(position)))

    def input_dtype(self, position: int) -> str:
        return str(self._graph.dtype(self._node.input(position)))

    def same(self, first: Any, second: Any) -> bool:
        return np.array_equal(first, second)

    def product(self, values: Any) -> float:
        return float(np.prod(values, dtype=np.float64))

    def power_of_two(self, values: Any) -> bool:
        return bool(np.all(np.log2(values) % 1 == 0))

    def odd_part(self, values: Any) -> Any:
        """What is left once every factor of 2 is taken out."""
        return values // (values & -values)

    # Convolutions and pools

    @property
    def kernel(self) -> Array:
        return np.array(self._node.attrs.get("kernel_shape") or self._shape(self._node.input(1))[2:])

    @property
    def strides(self) -> Array:
        return np.array(self._node.attrs.get("strides") or np.ones_like(self.kernel))

    @property
    def dilations(self) -> Array:
        return np.array(self._node.attrs.get("dilations") or np.ones_like(self.kernel))

    @property
    def group(self) -> int:
        return int(self._node.attrs.get("group", 1))

    @property
    def pads(self) -> Array:
        if self._node.op == "Pad":
            return np.concatenate(pad_amounts(self._graph, self._node))
        return np.array(window_pads(self._graph, self._node, tuple(self.kernel)))

    @property
    def pads_begin(self) -> Array:
        return self.pads[: len(self.pads) // 2]

    @property
    def pads_end(self) -> Array:
        return self.pads[len(self.pads) // 2 :]

    @property
    def pads_as_same_upper(self) -> bool:
        same = replace(self._node, attrs={**self._node.attrs, "auto_pad": "SAME_UPPER"})
        return self._node.op == "Conv" and np.array_equal(self.pads, window_pads(self._graph, same, tuple(self.kernel)))

    @property
    def overhang(self) -> Array:
        """How far a pool's last window reaches beyond its padding, as `ceil_mode` allows."""
        if not self._node.attrs.get("ceil_mode"):
            return np.zeros_like(self.kernel)
        lengths, sizes = (static_lengths(self._shape(name)[2:]) for name in (self._data, self._node.output))
        reach = (sizes - 1) * self.strides + (self.kernel - 1) * self.dilations + 1
        return np.asarray(np.maximum(reach - lengths - self.pads_begin - self.pads_end, 0))

    # Ops that work along some axes

    @property
    def axes(self) -> Array:
        """The axes that are resized, padded, sliced, joined or reduced, counted from 0."""
        if self._node.op in RESIZE_OPS:
            found = list(self._resize.scales)
        elif self._node.op == "Pad":
            found = np.flatnonzero(self.pads_begin | self.pads_end).tolist()
        elif self._node.op in ("Tile", "Expand"):
            after = self._shape(self._node.output)[-self.rank :]
            found = [i for i, dim in enumerate(self._shape(self._data)) if dim != after[i]]
        elif self._node.op == "Slice":
            found = [axis for axis, *_ in slice_bounds(self._graph, self._node)]
        else:
            given = parameters(self._graph, self._node)
            found = given.get("axes", [given.get("axis", 0)])
        return np.array([axis % max(self.rank, 1) for axis in found], int)

    @property
    def perm(self) -> str:
        """A Transpose's order as digits, such as `0231`."""
        return "".join(map(str, self._node.attrs.get("perm", range(self.rank)[::-1])))

    @property
    def steps(self) -> Array:
        """A Slice's step on each axis."""
        steps = np.ones(self.rank, int)
        steps[self.axes] = self.attribute("steps", 1)
        return steps

    @property
    def _data(self) -> str:
        return next((name for name in self._node.inputs if name not in self._graph.constants), self._node.input(0))

    def _shape(self, name: str) -> Shape:
        if (shape := self._graph.shape(name)) is None:
            raise Refusal("its shape is unknown")
        return shape


def is_last(graph: Graph, node: Node) -> bool:
    """Whether nothing is computed from the node's result: it is only moved about, and then leaves the model."""
    pending, seen = [node], {node}
    while pending:
        names = [name for name in pending.pop().outputs if name]
        readers = {reader for name in names for reader in graph.consumers[name]}
        if any(reader.kind not in _MOVERS for reader in readers) or not (readers or set(names) & set(graph.outputs)):
            return False
        pending += readers - seen
        seen |= readers
    return True


def _spaced(names: list[str]) -> int:
    return sum(bool(re.search(r"\s", name)) for name in names)


TRAITS = sorted(name for name in dir(Traits) if not name.startswith("_"))
