"""What an application must know of a converted model: what to feed it, and what comes back."""

from dataclasses import dataclass, replace
from math import prod

from prepfold.graph import Graph
from prepfold.inputs.feeding import Feeding, feedings
from prepfold.options.request import Request
from prepfold.preprocess.description import Description
from prepfold.preprocess.record import Record
from prepfold.targets.files import Chip
from prepfold.vendors.base import Plane
from prepfold.vendors.registry import vendor_of


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    """-1 for a length that varies. A tensor of unknown rank has one such length."""

    @staticmethod
    def of(graph: Graph, name: str) -> "Tensor":
        shape = graph.shape(name)
        if shape is None:
            shape = (-1,)
        return Tensor(name, str(graph.dtype(name)), tuple(dim if isinstance(dim, int) else -1 for dim in shape))

    @property
    def elements(self) -> int | None:
        return None if -1 in self.shape else prod(self.shape)


@dataclass(frozen=True)
class Frame:
    """An image input, as the application fills it."""

    name: str
    description: Description
    fitting: Description
    """How a picture of any size becomes a frame."""
    batch: int
    is_described: bool
    is_staged: bool
    """The vendor's input stage takes it. Otherwise it is the graph's input as it stands."""
    chip: Chip
    """At the precision in which it takes this input."""
    planes: tuple[Plane, ...]
    """The inputs into which that stage splits it, if it does."""

    @property
    def size(self) -> tuple[int, int]:
        assert self.description.frame_size
        return self.description.frame_size

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the buffer. With two planes, of both together."""
        return tuple(map(int, self.description.frame_shape((self.batch, 1, 1, 1))))

    @property
    def dims(self) -> dict[str, int]:
        return dict(zip(self.description.source_layout, self.shape, strict=True))

    @property
    def in_model(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The size to which the model itself resizes a frame, and where it puts the frame's corner."""
        geometry = self.description.geometry
        return (geometry.scaled, geometry.offset) if geometry else (self.size, (0, 0))

    @property
    def padding(self) -> tuple[int, ...]:
        """As RGB bytes."""
        values = tuple(min(max(round(each), 0), 255) for each in (self.fitting.pad_value * 3)[:3])
        return values[::-1] if self.description.model_color == "bgr" else values


@dataclass(frozen=True)
class Interface:
    inputs: tuple[Tensor, ...]
    frames: dict[str, Frame]
    outputs: tuple[Tensor, ...]
    """Of the chip's model."""
    side_inputs: tuple[Tensor, ...]
    """What the tail takes after those."""
    results: tuple[Tensor, ...]
    """The original's outputs."""

    @property
    def buffers(self) -> list[tuple[Tensor, Plane | None]]:
        """The inputs of the chip's model: the graph's, but one for each plane of a frame that is split."""
        buffers: list[tuple[Tensor, Plane | None]] = []
        for tensor in self.inputs:
            frame = self.frames.get(tensor.name)
            if frame and frame.planes:
                buffers += [(tensor, plane) for plane in frame.planes]
            else:
                buffers.append((tensor, None))
        return buffers

    @staticmethod
    def of(body: Graph, tail: Graph | None, chip: Chip) -> "Interface":
        described, last = Record.of(body.metadata).inputs, tail or body
        images = (each for each in feedings(body, Request(), chip).values() if each.description)
        side_inputs = tail.inputs[len(body.outputs) :] if tail else ()
        return Interface(
            inputs=tuple(Tensor.of(body, name) for name in body.inputs),
            frames={each.name: _frame(each, each.name in described, chip) for each in images},
            outputs=tuple(Tensor.of(body, name) for name in body.outputs),
            side_inputs=tuple(Tensor.of(last, name) for name in side_inputs),
            results=tuple(Tensor.of(last, name) for name in last.outputs),
        )


def _frame(feeding: Feeding, is_described: bool, chip: Chip) -> Frame:
    d = feeding.description
    assert d
    if not is_described:
        d = replace(d, source_format=d.model_color, source_layout=d.model_layout, source_dtype=d.model_dtype)
    planes: tuple[Plane, ...] = ()
    if feeding.is_staged and feeding.stage:  # The stage may take NV12 as one gray picture, and leave the rest.
        planes = tuple(vendor_of(chip).planes(feeding.stage, chip))
    read_by = feeding.as_read_by(chip)
    return Frame(feeding.name, d, feeding.fitting, feeding.batch, is_described, feeding.is_staged, read_by, planes)
