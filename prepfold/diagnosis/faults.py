"""How to make each known mistake on purpose."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from math import prod

import numpy as np

from prepfold.graph import Array, Node
from prepfold.preprocess.description import Description
from prepfold.preprocess.reference import in_layout
from prepfold.sampling.method import Method

Edit = Callable[[Description], Description]


@dataclass(frozen=True, eq=False)
class Fault:
    """One way of making a mistake. Each field is a point on the way from picture to output."""

    detail: str = ""
    picture: Callable[[Array], Array] | None = None
    fit: str | None = None
    encoding: Edit | None = None
    frame: Callable[[Array, Description], Array] | None = None
    stage: Edit | None = None
    saturates: bool = False
    """The stage's mistake is made behind an int8 model's back, so its input clips at the range that is right."""
    resizes: Mapping[str, Method] = field(default_factory=dict)
    """By the Resize's output."""


@dataclass(frozen=True)
class Scene:
    description: Description
    stage: Description
    """What is done to a frame outside the graph; perhaps nothing."""
    fit: str
    resizes: Sequence[Node] = ()


_STD_IN_PIXELS = 16
"""A std above this is for pixels in 0..255: real ones are near 58 or 128, or else at most 1."""
_ROW_ALIGNMENTS = (64, 32, 16, 8, 4)

UNRELATED = Fault(picture=lambda rgba: 255 - rgba[::-1, ::-1])
"""Shows how far off an output is when nothing about the picture is right."""


def channel_swap(scene: Scene) -> Iterator[Fault]:
    if scene.description.source_format != "gray":
        yield Fault(picture=lambda rgba: rgba[..., [2, 1, 0, 3]])


def statistics_reversed(scene: Scene) -> Iterator[Fault]:
    if (scene.stage.mean, scene.stage.std) != (scene.stage.mean[::-1], scene.stage.std[::-1]):
        yield Fault(stage=lambda d: replace(d, mean=d.mean[::-1], std=d.std[::-1]))


def int8_wrap(scene: Scene) -> Iterator[Fault]:
    def shifted(frame: Array, d: Description, wraps: bool) -> Array:
        low = -128 if d.source_dtype == "int8" else 0
        levels = frame.astype(np.float32) - low - 128
        if wraps:
            levels %= 256
        return np.asarray(levels.clip(0) + low, frame.dtype)

    yield Fault("each pixel is (v + 128) mod 256", frame=partial(shifted, wraps=True))
    yield Fault("128 is subtracted twice, and the dark half saturates", frame=partial(shifted, wraps=False))


def _in_pixels(d: Description) -> tuple[Array, Array]:
    return np.array(d.mean) * d.divisor, np.array(d.std) * d.divisor


def _normalizing(d: Description, mean: Array | float, std: Array | float) -> Description:
    ones = np.ones(len(d.mean))
    return replace(d, divisor=1.0, mean=tuple(ones * mean), std=tuple(ones * std))


def normalized_twice(scene: Scene) -> Iterator[Fault]:
    def twice(d: Description) -> Description:
        mean, std = _in_pixels(d)
        return _normalizing(d, mean + mean * std, std * std)

    if scene.stage.normalizes:
        yield Fault(stage=twice)
    elif scene.description.normalizes and len(scene.stage.mean) == len(scene.description.mean):
        yield Fault(stage=lambda d: _normalizing(d, *_in_pixels(scene.description)))


def not_normalized(scene: Scene) -> Iterator[Fault]:
    if scene.stage.normalizes:
        yield Fault(stage=lambda d: _normalizing(d, 0.0, 1.0))


def missing_255(scene: Scene) -> Iterator[Fault]:
    mean, std = _in_pixels(scene.stage)
    if std.min() > _STD_IN_PIXELS and mean.any():
        yield Fault(stage=lambda d: _normalizing(d, mean / 255, std / 255))


def extra_255(scene: Scene) -> Iterator[Fault]:
    mean, std = _in_pixels(scene.stage)
    if mean.any() or std.max() < _STD_IN_PIXELS:  # Otherwise it is the same as normalizing twice.
        yield Fault(stage=lambda d: _normalizing(d, mean * 255, std * 255))


def std_multiplied(scene: Scene) -> Iterator[Fault]:
    mean, std = _in_pixels(scene.stage)
    if (std != 1).any():
        yield Fault(stage=lambda d: _normalizing(d, mean, 1 / std))
    if scene.stage.divisor != 1 and set(scene.stage.std) != {1}:
        yield Fault("after the division by 255", stage=lambda d: replace(d, std=tuple(1 / each for each in d.std)))


def layout(scene: Scene) -> Iterator[Fault]:
    def misread(frame: Array, d: Description, fed: str, read: str) -> Array:
        shape = in_layout(frame, d.source_layout, read).shape
        return in_layout(in_layout(frame, d.source_layout, fed).reshape(shape), read, d.source_layout)

    if scene.description.source_format not in ("gray", "nv12", "nv21", "i420", "yuyv"):
        for fed, read in (("nhwc", "nchw"), ("nchw", "nhwc")):
            yield Fault(f"{fed.upper()} bytes are read as {read.upper()}", frame=partial(misread, fed=fed, read=read))


def row_stride(scene: Scene) -> Iterator[Fault]:
    def sheared(frame: Array, d: Description, layout: str, multiple: int, board_pads: bool) -> Array:
        """Rows are written one distance apart and read another; the memory around them is 0."""
        rows, axis = in_layout(frame, d.source_layout, layout), layout.index("w")
        shape, width = list(rows.shape), rows.shape[axis]
        padding = [(0, 0)] * 4
        if board_pads:
            shape[axis] += -width % multiple
        else:
            padding[axis] = 0, -width % multiple
        memory = np.pad(rows, padding).ravel()
        seen = np.pad(memory, (0, prod(shape)))[: prod(shape)].reshape(shape)
        return in_layout(seen.take(np.arange(width), axis), layout, d.source_layout)

    width = (scene.description.frame_size or (0, 0))[0]
    strides = {width + -width % multiple: multiple for multiple in _ROW_ALIGNMENTS}
    strides.pop(width, None)
    layouts = dict.fromkeys(("nhwc", scene.description.source_layout))
    for (stride, multiple), layout in product(strides.items(), layouts):
        planes = " in each plane" if layout == "nchw" else ""
        for fed, read in ((width, stride), (stride, width)):
            shear = partial(sheared, layout=layout, multiple=multiple, board_pads=read == stride)
            yield Fault(f"rows of {fed} pixels are fed{planes}, but {read} are read", frame=shear)


def uv_swap(scene: Scene) -> Iterator[Fault]:
    if other := {"nv12": "nv21", "nv21": "nv12"}.get(scene.description.source_format):
        yield Fault(encoding=lambda d: replace(d, source_format=other))


def other_standard(scene: Scene, pair: tuple[str, str]) -> Iterator[Fault]:
    if own := scene.description.yuv:
        old, new = pair if pair[0] in own else pair[::-1]
        other = own.replace(old, new)
        yield Fault(f"the frames are {other}, but are read as {own}", encoding=lambda d: replace(d, yuv=other))
        if scene.stage.yuv:
            yield Fault(f"the frames are {own}, but are read as {other}", stage=lambda d: replace(d, yuv=other))


def stretched(scene: Scene) -> Iterator[Fault]:
    if scene.stage.fit == "letterbox":
        yield Fault("stretched instead of letterboxed", stage=lambda d: replace(d, fit="stretch", anchor=None))
    elif scene.fit == "letterbox":
        yield Fault("stretched instead of letterboxed", fit="stretch")
    elif scene.fit == "stretch":
        yield Fault("letterboxed instead of stretched", fit="letterbox")


_MISREADINGS = {
    "as nearest": Method("nearest", "asymmetric", "floor"),
    **{f"as linear {rule}": Method("linear", rule) for rule in ("half_pixel", "asymmetric", "align_corners")},
}
_MOST_NODES_NAMED = 12
"""Each node that is tried alone needs sessions of its own."""


def resize_coordinates(scene: Scene) -> Iterator[Fault]:
    nodes = scene.resizes
    groups = {"every Resize": nodes} if len(nodes) > 1 else {}
    groups |= {node.label: [node] for node in nodes if len(nodes) <= _MOST_NODES_NAMED}
    for name, group in groups.items():
        for how, method in _MISREADINGS.items():
            yield Fault(f"{name} is computed {how}", resizes={node.output: method for node in group})
