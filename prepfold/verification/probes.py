"""Seeded inputs that span the range which a model will really see."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from prepfold.errors import InputError
from prepfold.graph import Array, Graph, Shape
from prepfold.graph.ir import UNNAMED
from prepfold.graph.runtime import RunError
from prepfold.graph.sizes import Lengths
from prepfold.io.pictures import Picture, read_picture, stretched
from prepfold.options.keywords import Progress
from prepfold.preprocess.description import Description, chroma_input
from prepfold.preprocess.record import Record
from prepfold.preprocess.reference import as_graph_inputs, frame_of, model_input
from prepfold.preprocess.resolve import image_layouts

Painter = Callable[[np.random.Generator, int, int], Picture]


@dataclass(frozen=True)
class Size:
    """What dynamic lengths are set to."""

    batch: int
    height: int
    width: int
    lengths: tuple[tuple[str, int], ...] = ()
    """By symbol, where the user has given them."""


USUAL_SIZES = (Size(1, 128, 192), Size(1, 224, 224), Size(1, 640, 640), Size(1, 48, 320))
"""Tried in turn: many models with dynamic inputs run only at certain sizes."""


SIGNED, LARGE = (-4.0, 4.0), (-1000.0, 1000.0)
"""As normalized pixels are; and far enough to reach any usual Clip."""
_OTHER_SIZES = (Size(2, 67, 101), *(Size(1, *size) for size in [(64, 32), (34, 48), (18, 13), (6, 9), (3, 6), (1, 1)]))
"""Odd ones, and for each stride up to 32 one that leaves a feature map of two or three pixels."""
_TYPICAL_PICTURES, _TYPICAL_SIZE = 4, Size(1, 320, 320)
_MOST_VALUES = 2**26
"""In an input whose dynamic lengths the probes choose."""
_MOST_SETTINGS = 16
"""An input with no more values may hold scales or sizes, for which large ones would take all the memory."""


@dataclass(frozen=True)
class Probe:
    name: str
    paint: Painter
    size: Size
    seed: int
    optional: bool = False
    """The model need not be meant for it."""
    span: tuple[float, float] = (0.0, 1.0)
    """Black and white, in a float input that has no description."""

    @property
    def reach(self) -> float:
        return max(map(abs, self.span))

    @property
    def is_extreme(self) -> bool:
        return self.reach > SIGNED[1]


@dataclass(frozen=True)
class Probes:
    descriptions: Mapping[str, Description] = field(default_factory=dict)
    images: Sequence[Path] = ()
    stage: Callable[[Array, Description], Array] = model_input
    """Stands in for a vendor's input stage."""
    progress: Progress = iter
    out_of_range: bool = True
    """Whether an input without a description gets negative and large values too."""
    sizes: Sequence[Lengths] = ()
    """The only ones that the model is for, if it has such."""

    @property
    def usual_sizes(self) -> Sequence[Size]:
        """To try in turn."""
        return [Size(1, 1, 1, tuple(each.items())) for each in self.sizes[:1]] or USUAL_SIZES

    def series(self, graph: Graph, size: Size) -> Iterator[Probe]:
        yield Probe("noise", _noise, size, 0)
        yield Probe("photo-like", _scene, size, 1)
        yield Probe("all-0", _flat(0), size, 2)
        yield Probe("all-255", _flat(255), size, 3)
        for path in self.images:
            yield Probe(path.name, _photograph(read_picture(path)), size, 4)
        axes = {
            axis for name in graph.inputs for axis, dim in enumerate(graph.shape(name) or ()) if isinstance(dim, str)
        }
        in_pairs = any(d.yuv for d in self.descriptions.values())
        for seed, lengths in enumerate(self.sizes[1:], 10):
            own, text = Size(1, 1, 1, tuple(lengths.items())), "x".join(map(str, lengths.values()))
            yield from (
                Probe(f"{name}, {text}", paint, own, seed)
                for name, paint in (("noise", _noise), ("photo-like", _scene))
            )
        if axes - {0} and not self.sizes:
            for seed, other in enumerate(_OTHER_SIZES, 10):
                if in_pairs:
                    other = Size(other.batch, other.height + other.height % 2, other.width + other.width % 2)
                yield Probe(f"noise, {other.width}x{other.height}", _noise, other, seed, optional=True)
        if 0 in axes and not self.sizes:
            yield Probe("noise, a batch", _noise, Size(2, size.height, size.width), 7, optional=True)
        planes = {chroma_input(name) for name in self.descriptions}
        free = [name for name in graph.inputs if name not in self.descriptions and name not in planes]
        if any(image_layouts(graph.shape(name)) and graph.is_float(name) for name in free):
            yield Probe("photo-like, 0..255", _scene, size, 5, optional=True, span=(0.0, 255.0))
        if self.out_of_range and any(graph.is_float(name) or not image_layouts(graph.shape(name)) for name in free):
            yield Probe("noise, -4..4", _noise, size, 8, optional=True, span=SIGNED)
            yield Probe("noise, -1000..1000", _noise, size, 9, optional=True, span=LARGE)

    def typical(self, graph: Graph) -> list[list[dict[str, Array]]]:
        """A few pictures as the model's inputs: once for each range in which it may want them."""
        painters = [_photograph(read_picture(path)) for path in self.images[:_TYPICAL_PICTURES]] or [_scene]
        spans, size = [(0.0, 1.0)], self.usual_sizes[0] if self.sizes else _TYPICAL_SIZE
        if any(name not in self.descriptions and image_layouts(graph.shape(name)) for name in graph.inputs):
            spans.append((0.0, 255.0))
        return [
            [self.feeds(self.frames(Probe("", paint, size, 1, span=span), graph), graph) for paint in painters]
            for span in spans
        ]

    def frames(self, probe: Probe, graph: Graph) -> dict[str, Array]:
        """What the application feeds. `graph` gives the shapes."""
        rng = np.random.default_rng(probe.seed)
        record = Record.of(graph.metadata)
        symbols = dict(probe.size.lengths)
        frames = {}
        for name in graph.inputs:
            declared, dtype = graph.shape(name), graph.dtype(name)
            if declared is None or dtype is None:
                raise RunError(f"input {name!r} has no known shape or type; pin it with --input-shape")
            shape, layouts = _concrete(declared, probe.size, symbols), image_layouts(declared)
            if described := self.descriptions.get(name):
                layout = described.source_layout if name in record.inputs else described.model_layout
                if name in record.hardware:
                    layout = record.hardware[name].model_layout
                frames[name] = frame_of(_pictures(probe, rng, shape, layout, described.frame_size), described)
            elif layouts and (dtype.kind == "f" or dtype.itemsize == 1):
                own = "rgb" if shape[layouts[0].index("c")] == 3 else "gray"
                plain = Description(source_format=own, source_layout=layouts[0], source_dtype=dtype.name)
                frame = frame_of(_pictures(probe, rng, shape, layouts[0]), plain)
                frames[name] = _spread(frame / 255, probe.span, dtype) if dtype.kind == "f" else frame
            elif dtype.kind == "f":
                span = SIGNED if probe.is_extreme and prod(shape) <= _MOST_SETTINGS else probe.span
                frames[name] = _spread(rng.random(shape), span if span[0] else (0, 1), dtype)
            elif probe.span == SIGNED and dtype.kind in "iu":
                frames[name] = np.asarray(rng.integers(2, 8, shape), dtype)
            elif probe.seed % 2:  # Indices, sizes and flags: 0 and 1 are the values most likely to be valid.
                frames[name] = np.asarray(rng.integers(0, 2, shape), dtype)
            else:
                frames[name] = np.ones(shape, dtype)
        return frames

    def feeds(self, frames: Mapping[str, Array], graph: Graph) -> dict[str, Array]:
        """What this version of the model expects for those frames."""
        record, feeds = Record.of(graph.metadata), dict(frames)
        for name, d in self.descriptions.items():
            if name not in frames:
                continue
            if name in record.hardware:
                feeds[name] = self.stage(frames[name], record.hardware[name])
            elif name not in record.inputs:
                feeds[name] = model_input(frames[name], d)
            else:
                feeds |= as_graph_inputs(name, frames[name], d)
        for name, each in feeds.items():
            if each.dtype.kind == "f" and graph.is_float(name):
                feeds[name] = each.astype(graph.dtype(name), copy=False)
        return feeds


def synthetic_picture() -> Picture:
    return _scene(np.random.default_rng(1), _TYPICAL_SIZE.height, _TYPICAL_SIZE.width)[..., :3]


def _spread(shares: Array, span: tuple[float, float], dtype: np.dtype[Any]) -> Array:
    return np.asarray(span[0] + shares * (span[1] - span[0]), dtype)


def _concrete(shape: Shape, size: Size, symbols: dict[str, int]) -> tuple[int, ...]:
    spatial = iter((size.height, size.width))
    lengths = []
    for axis, dim in enumerate(shape):
        if isinstance(dim, str):
            length = size.batch if axis == 0 else next(spatial, size.width if len(shape) <= 4 else 3)
            dim = length if dim.startswith(UNNAMED) else symbols.setdefault(dim, length)
        lengths.append(dim)
    if tuple(lengths) != shape and prod(lengths) > _MOST_VALUES:
        raise RunError(f"a probe of shape {lengths} is too large; pin the model's sizes with --input-shape")
    return tuple(lengths)


def _pictures(
    probe: Probe, rng: np.random.Generator, shape: Sequence[int], layout: str, size: tuple[int, int] | None = None
) -> Array:
    width, height = size or (shape[layout.index("w")], shape[layout.index("h")])
    if 0 in shape:
        raise InputError(f"An image input has shape {list(shape)}, which is empty. Give its size with --input-shape.")
    return np.stack([probe.paint(rng, height, width) for _ in range(shape[0])])


def _noise(rng: np.random.Generator, height: int, width: int) -> Picture:
    return rng.integers(0, 256, (height, width, 4), np.uint8)


def _flat(level: int) -> Painter:
    return lambda rng, height, width: np.full((height, width, 4), level, np.uint8)


def _photograph(picture: Picture) -> Painter:
    return lambda rng, height, width: stretched(picture, height, width)


def _scene(rng: np.random.Generator, height: int, width: int) -> Picture:
    """Smooth shading, a few objects with sharp edges, and some grain."""
    picture = stretched(_noise(rng, 4, 5), height, width).astype(np.int16)
    for _ in range(8):
        (top, bottom), (left, right) = (np.sort(rng.integers(0, length + 1, 2)) for length in (height, width))
        picture[top:bottom, left:right] += rng.integers(-70, 71, 4, np.int16)
    picture += rng.integers(-6, 7, picture.shape, np.int16)
    return picture.clip(0, 255).astype(np.uint8)
