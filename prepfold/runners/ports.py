"""The tensors of the C library, and which of them it reads for each answer."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Graph
from prepfold.graph.runtime import RunError
from prepfold.runners.interface import Interface, Tensor
from prepfold.runners.rows import Decoder, Rows, columns_of, lengths_of
from prepfold.runners.tracing import Source
from prepfold.tasks.answers import Objects
from prepfold.tasks.box_decoding import Columns

_TYPES = ("float32", "float16", "float64", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    dims: tuple[int, int, int, int]
    """Batch, channels, height and width."""
    rank: int
    is_staged: bool = False

    @staticmethod
    def of(tensor: Tensor, axis: int | None = 1, dtype: str | None = None) -> "Port":
        """`axis` is the channels'."""
        shape, dtype = tensor.shape, dtype or tensor.dtype.replace("bool", "uint8")
        if not tensor.elements or dtype not in _TYPES:
            raise Refusal(f"{tensor.name!r} is {tensor.dtype} {list(shape)}, which no fixed buffer of C holds")
        padded = (1, 1, *shape) if axis is None else (*shape, 1, 1)[: max(len(shape), 2)]
        at = 1 if axis is None else axis if axis >= 0 else axis + len(shape)
        after = padded[at + 1 :] or (1,)
        return Port(tensor.name, dtype, (prod(padded[:at]), padded[at], prod(after[:-1]), after[-1]), len(shape))

    def as_source(self, number: int) -> Source:
        batch, channels, height, width = self.dims
        return Source(number, channels, height * width, batch * height * width)


@dataclass
class Ports:
    model: Interface
    ending: Graph
    """The tail, or without one the body."""
    has_tail: bool
    every: list[Port] = field(init=False)
    read_results: set[str] = field(default_factory=set)
    """Those of which an answer needs the whole, made by the tail or copied into another order."""

    def __post_init__(self) -> None:
        model, dtype = self.model, None if self.has_tail else "float32"
        flat = [Tensor(each.name, each.dtype, (1, each.elements or 0)) for each in model.side_inputs]
        self.every = [*map(self._input, model.inputs), *map(Port.of, (*flat, *model.outputs))]
        self.every += (Port.of(each, dtype=dtype) for each in model.results)

    @property
    def first_result(self) -> int:
        return len(self.every) - len(self.model.results)

    def number(self, columns: Columns | None) -> int:
        """Of a tensor whose channels are these columns: the chip's own if it is one. -1 for none."""
        if columns is None:
            return -1
        wanted, native = lengths_of(self.ending, columns), self._chips().get(columns.output)
        if native and native.channels == wanted[0] and (native.channels == 1 or native.inner == wanted[1]):
            return native.number
        position = [each.name for each in self.model.results].index(columns.output)
        number = self.first_result + position
        self.every[number] = Port.of(self.model.results[position], columns.axis, self.every[number].dtype)
        self.read_results.add(columns.output)
        return number

    def decoded(self, objects: Objects, model_size: tuple[int, int]) -> tuple[Sequence[Rows], int]:
        """From the chip's outputs if the tail treats rows apart, or else from its results. With the prototypes."""
        with suppress(Refusal, RunError, RecursionError):  # The last is a tail that is a deep network itself.
            prototypes, gains = self._scaled_output(objects.prototypes) if objects.prototypes else (-1, ())
            return Decoder(self.ending, self._chips(), objects, model_size, gains).groups(), prototypes
        numbers = {each.output: self.number(each) for each in columns_of(objects)}
        sources = {name: self.every[number].as_source(number) for name, number in numbers.items()}
        prototypes = self.number(Columns(objects.prototypes, -3) if objects.prototypes else None)
        return Decoder(self.ending, sources, objects, model_size).groups(), prototypes

    def _chips(self) -> dict[str, Source]:
        """What the tail takes."""
        numbers = range(len(self.model.inputs), self.first_result)
        return {self.every[number].name: self.every[number].as_source(number) for number in numbers}

    def _scaled_output(self, name: str) -> tuple[int, Sequence[float]]:
        """The chip's output that a result is, and the factors on its channels by which tuning scaled it."""
        chips = self._chips()
        if name in chips:
            return chips[name].number, ()
        node = self.ending.made_by(name, "Mul")
        if node and node.inputs[0] in chips and (gains := self.ending.value(node.inputs[1])) is not None:
            source = chips[node.inputs[0]]
            if gains.size == 1 or (gains.size == source.channels and gains.shape[-3:] == (gains.size, 1, 1)):
                return source.number, np.resize(gains, source.channels).tolist()
        raise Refusal("the tail computes its prototypes")

    def _input(self, tensor: Tensor) -> Port:
        frame = self.model.frames.get(tensor.name)
        if frame and frame.is_staged:
            n, c, h, w = (frame.dims[axis] for axis in "nchw")
            return Port(tensor.name, frame.description.source_dtype, (n, c, h, w), 4, is_staged=True)
        return Port.of(tensor)
