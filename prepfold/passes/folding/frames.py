"""The steps that are not one affine map of each pixel: unpacking YUV, its clip, and geometry."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import onnx

from prepfold.errors import InputError, Refusal
from prepfold.graph.ir import tensor_type
from prepfold.passes.folding.cells import cells_along, geometry_of, left_to_fit
from prepfold.passes.folding.pending import IN_ORDER, Pending, StemBuilder
from prepfold.passes.folding.strided import StridedReader, planes
from prepfold.preprocess.affine import Affine, Floats, normalization, source_map
from prepfold.preprocess.description import Description, Geometry, chroma_input
from prepfold.preprocess.filters import taps
from prepfold.resize.lowerings.rename import REPEAT, resize
from prepfold.resize.planner import resampled
from prepfold.sampling.matrices import Axis, Sampling
from prepfold.sampling.method import Method
from prepfold.targets.target import Target

_BILINEAR = Method("linear", "half_pixel", "floor")

_Form = Callable[[StemBuilder], Pending]
"""Drafts the way from a frame to the model's picture."""


def frame_types(name: str, d: Description, model_shape: tuple[int | str, ...]) -> dict[str, onnx.TypeProto]:
    """The graph's new inputs."""
    shape = d.frame_shape(model_shape)
    if d.source_planes == 1 or d.frame_size is None:
        return {name: tensor_type(d.source_dtype, shape)}
    batch, (width, height) = shape[0], d.frame_size
    shapes = {name: (batch, height, width, 1), chroma_input(name): (batch, height // 2, width // 2, 2)}
    return {plane: tensor_type(d.source_dtype, dims) for plane, dims in shapes.items()}


def pending_input(b: StemBuilder, name: str, d: Description, target: Target, clips: bool) -> Pending:
    """The model's input, with as little done in nodes as there must be."""
    clips = clips and bool(d.yuv)
    forms: list[_Form] = [partial(_whole_frame, name=name, d=d, target=target, clips=clips)]
    forms += [partial(_by_cells, name=name, reader=each, target=target, clips=clips) for each in _readers(d, target)]
    form = forms[0]
    if len(forms) > 1:
        form = min(forms, key=partial(_rank, b, target))
    p = form(b)
    order = tuple(p.order["nchw".index(axis)] for axis in d.model_layout)
    return replace(p, order=order, affine=p.affine.then(normalization(d)), dtype=np.dtype(d.model_dtype))


def _readers(d: Description, target: Target) -> Iterator[StridedReader]:
    """With no target there is no price, and the plain form is the one that every runtime knows."""
    if not d.frame_size or target == Target():
        return
    geometry = geometry_of(d)
    for columns, rows in product(cells_along(d, geometry, 0), cells_along(d, geometry, 1)):
        resizes = (columns.fits or rows.fits) and geometry.scaled != geometry.source
        if resizes or d.yuv:
            yield StridedReader(d, columns, rows, pads=False)
            if columns.reads[0] or rows.reads[0]:
                yield StridedReader(d, columns, rows, pads=True)


def _rank(b: StemBuilder, target: Target, form: _Form) -> tuple[bool, float]:
    draft = StemBuilder(b.base, b.prefix)
    try:
        form(draft)
    except Refusal:
        return True, np.inf
    return not target.price_draft(draft).legal, target.effort(draft.graph, draft.nodes)


def _whole_frame(b: StemBuilder, name: str, d: Description, target: Target, clips: bool) -> Pending:
    layout, raw, affine = d.source_layout, name, source_map(d)
    if d.yuv:
        layout, raw = "nchw", _full_size_yuv(b, name, d)
    p = Pending(raw, layout.index("c"), tuple(layout.index(axis) for axis in "nchw"), affine, np.dtype("float32"))
    if clips:
        p = replace(p, raw=b.op("Clip", b.explicit(p), min=0.0, max=255.0), affine=Affine.scaling(affine.outputs))
    if d.geometry:
        p = _fitted(b, b.laid_out(p), d.geometry, np.array(d.pad_value), target)
    return p


def _by_cells(b: StemBuilder, name: str, reader: StridedReader, target: Target, clips: bool) -> Pending:
    frame, start = planes(b, name, reader.d), len(b.nodes)
    p = reader.read(b, frame, clips)
    if any(verdict.is_finding for verdict in target.price(b.graph, b.nodes[start:]).objections):
        raise Refusal("the target objects to these Convs")
    rest = left_to_fit(geometry_of(reader.d), reader.columns, reader.rows)
    return _fitted(b, p, rest, np.array(reader.d.pad_value), target)


def _full_size_yuv(b: StemBuilder, name: str, d: Description) -> str:
    """Y, U and V as NCHW floats."""
    if d.frame_size is None:
        raise InputError(f"Unpacking YUV needs a fixed size, and input {name!r} is dynamic. Pin it with --input-shape.")
    (width, height), x = d.frame_size, b.cast(name, np.float32)
    if d.source_format == "yuv444":
        return b.transpose(x, [d.source_layout.index(axis) for axis in "nchw"])
    rows = d.source_layout.index("h")
    if d.source_format == "yuyv":
        x = b.transpose(x, (0, 3, 1, 2))
        luma, chroma = (b.slice(x, {1: range(channel, channel + 1)}) for channel in (0, 1))
    elif d.source_planes == 2:
        luma, chroma = x, b.cast(chroma_input(name), np.float32)
    else:
        luma, chroma = (b.slice(x, {rows: part}) for part in (range(height), range(height, height * 3 // 2)))
    small = height if d.source_format == "yuyv" else height // 2, width // 2
    if d.source_format == "i420":
        chroma = b.reshape(chroma, [0, 2, *small])
    elif d.source_planes == 2:
        chroma = b.transpose(chroma, (0, 3, 1, 2))
    else:
        chroma = b.transpose(b.reshape(chroma, [0, *small, 2]), (0, 3, 1, 2))
    if b.shape(luma)[1:] != (1, height, width):
        luma = b.reshape(luma, [0, 1, height, width])
    return b.concat([luma, _resized(b, chroma, REPEAT, (width, height))], 1)


def _resized(b: StemBuilder, x: str, method: Method, size: tuple[int, int]) -> str:
    """One Resize, for the target to judge later; or other ops, where the opset has no such Resize."""
    axes = {2: method.axis(int(b.shape(x)[2]), size[1]), 3: method.axis(int(b.shape(x)[3]), size[0])}
    try:
        return resize(b, x, method, Sampling(*axes.values()), by_sizes=b.graph.opset >= 11 and b.shape(x)[0] == 1)
    except Refusal:
        changed: dict[int, Axis] = {position: axis for position, axis in axes.items() if not axis.is_identity}
        return resampled(b, x, changed, Target())


def _sliver(b: StemBuilder, x: str, geometry: Geometry, target: Target) -> str:
    """Only what is kept, from only the pixels that it reads."""
    windows, axes = {}, {}
    for position, length, size, kept in zip((3, 2), geometry.source, geometry.scaled, geometry.kept, strict=True):
        at = ((np.array(kept) + 0.5) * length / size - 0.5).clip(0, length - 1)
        low, window = at.astype(np.int64), range(int(at[0]), min(int(at[-1]) + 2, length))
        index, weights = (low - window.start)[:, None] + np.arange(2), np.stack([1 + low - at, at - low], axis=1)
        windows[position], axes[position] = window, Axis.from_taps(len(window), index, weights, length / size)
    changed = {position: axis for position, axis in axes.items() if not axis.is_identity}
    return resampled(b, b.slice(x, windows), changed, target)


def _filtered(b: StemBuilder, p: Pending, geometry: Geometry, target: Target) -> Pending:
    """By a filter that no Resize has on these chips: an axis at a time, as its matrix."""
    picks = p.affine.sources() is not None and not p.affine.offset.any() and (p.affine.matrix.sum(axis=1) == 1).all()
    if geometry.clips and not picks:
        p = replace(p, raw=b.explicit(p), affine=Affine.scaling(p.affine.outputs))
    x = p.raw
    for side, position in enumerate((3, 2)):
        index, weights = taps(geometry, side)
        window = range(index.min(), index.max() + 1)
        if len(window) < geometry.source[side]:
            x = b.slice(x, {position: window})
        axis = Axis.from_taps(len(window), index - window.start, weights, geometry.source[side] / geometry.scaled[side])
        if not axis.is_identity:
            x = resampled(b, x, {position: axis}, target)
        if geometry.clips and (geometry.antialias or side):
            x = b.op("Clip", x, min=0.0, max=255.0)
    return replace(p, raw=x, order=IN_ORDER)


def _kept_part(b: StemBuilder, x: str, geometry: Geometry, target: Target) -> str:
    if geometry.is_sliver:
        return _sliver(b, x, geometry, target)
    if geometry.scaled != geometry.source:
        x = _resized(b, x, _BILINEAR, geometry.scaled)
    sides = zip((2, 3), geometry.kept[::-1], geometry.scaled[::-1], strict=True)
    return b.slice(x, {position: kept for position, kept, length in sides if len(kept) < length})


def _fitted(b: StemBuilder, p: Pending, geometry: Geometry, pad_pixel: Floats, target: Target) -> Pending:
    """Resizing commutes with the affine map, so the map stays pending."""
    left, top, right, bottom = geometry.margins
    if geometry.is_plain:
        p = replace(p, raw=_kept_part(b, p.raw, geometry, target), order=IN_ORDER)
    else:
        p = _filtered(b, p, geometry, target)
    if max(geometry.margins) <= 0:
        return p
    pads = [max(amount, 0) for amount in (0, 0, top, left, 0, 0, bottom, right)]
    padded = b.padded(p.mapped(p.affine.scaled(1, -pad_pixel)), pads, 0.0)
    return padded.mapped(padded.affine.scaled(1, pad_pixel))
