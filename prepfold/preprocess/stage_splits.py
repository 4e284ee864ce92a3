"""Splitting a description in two: what a vendor's input stage does, and what is left for the graph."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from prepfold.options.choices import CHANNELS
from prepfold.preprocess.affine import color_map
from prepfold.preprocess.description import Description


@dataclass(frozen=True)
class StageSplit:
    hardware: Description
    graph: Description


def stage_splits(d: Description) -> Iterator[StageSplit]:
    """Every exact split, those that leave the least to the graph first."""
    layouts = dict.fromkeys((d.model_layout, "nchw"))
    colors = [d.model_color]
    if not d.yuv and d.source_format != d.model_color:
        colors.append(d.source_format)
    for color, fits, layout in product(colors, (True, False), layouts):
        if (color == d.model_color or not fits) and (split := _split(d, color, layout, normalizes=True, fits=fits)):
            yield split
    if d.yuv or (d.geometry and d.geometry.clips):
        yield from filter(None, (_split(d, d.model_color, layout, normalizes=False, fits=False) for layout in layouts))
    yield from bare_splits(d)


def bare_splits(d: Description) -> Iterator[StageSplit]:
    """The splits in which the hardware only turns the frame's bytes into floats."""
    if not d.yuv:
        yield from filter(None, (_split(d, d.source_format, each, False, False) for each in (d.model_layout, "nchw")))
    elif d.frame_size and d.source_planes == 1 and d.source_format != "yuyv":
        # To the hardware, such a frame is just a gray or a three-channel picture.
        dims = dict(zip(d.source_layout, map(int, d.frame_shape((1, 1, 1, 1))), strict=True))
        color = "gray" if dims["c"] == 1 else "rgb"
        plain = _plain(replace(d, model_color=color, source_format=color, yuv=None, model_layout="nchw"))
        hardware = replace(plain.without_geometry(), model_size=(dims["w"], dims["h"]))
        yield StageSplit(hardware, replace(d, source_layout="nchw", source_dtype=d.model_dtype, source_quant=None))


def as_floats(d: Description, layout: str) -> StageSplit | None:
    """For a model that takes bytes itself: the hardware hands them over as floats, which the graph then takes."""
    split = _split(replace(d, model_dtype="float32"), d.source_format, layout, normalizes=False, fits=False)
    return split and StageSplit(split.hardware, replace(split.graph, model_dtype=d.model_dtype))


def _split(d: Description, color: str, layout: str, normalizes: bool, fits: bool) -> StageSplit | None:
    graph = replace(d, source_format=color, source_layout=layout, source_dtype=d.model_dtype, source_quant=None)
    graph = replace(graph, yuv=None, source_planes=1)
    hardware = _plain(replace(d, model_color=color, model_layout=layout))
    if normalizes and not fits and d.geometry and d.geometry.clips:
        return None  # The clip is of pixels.
    if normalizes:
        # Normalizing first is the same if channels that get mixed, or come from one source, are treated alike.
        uses = color_map(color, d.model_color).matrix != 0
        takers = [{(d.mean[row], d.std[row]) for row in np.flatnonzero(column)} or {(0.0, 1.0)} for column in uses.T]
        if any(len(each) > 1 for each in takers):
            return None
        mean, std = zip(*(each.pop() for each in takers), strict=True)
        hardware = replace(hardware, divisor=d.divisor, mean=mean, std=std)
        padding = (np.array(d.pad_value) / d.divisor - d.mean) / d.std
        graph = replace(_plain(graph), pad_value=tuple(padding.tolist()))
    if fits:
        return StageSplit(hardware if d.geometry else hardware.without_geometry(), graph.without_geometry())
    return StageSplit(replace(hardware.without_geometry(), model_size=d.frame_size), graph)


def _plain(d: Description) -> Description:
    count = len(CHANNELS[d.model_color])
    return replace(d, divisor=1.0, mean=(0.0,) * count, std=(1.0,) * count)
