"""RKNN's pass-through buffer for a frame."""

from collections.abc import Callable, Iterator

import numpy as np

from prepfold.errors import InputError
from prepfold.preprocess.description import Description
from prepfold.preprocess.reference import Array
from prepfold.targets.files import Chip
from prepfold.vendors.base import Interval, NativeBuffer
from prepfold.vendors.buffers import BufferLayout
from prepfold.vendors.tensor_attributes import Attributes


def native_buffer(tensor: Array, chip: Chip | None, given: Attributes, span: Callable[[], Interval]) -> NativeBuffer:
    """Quantized, and in the layout in which the NPU reads it."""
    says_enough = given.dtype and (given.w_stride or given.size_with_stride or chip is None)
    if not (says_enough or (chip and chip.vendor == "rknn")):
        raise InputError(
            "--native makes RKNN's pass-through buffer. Name a Rockchip chip with --target, or give --attr."
        )
    dtype, notes = given.dtype or ("float16" if chip and chip.precision == "fp16" else "int8"), []
    if "int" in dtype:
        scale, zero_point = (given.scale, given.zero_point) if given.scale else _full_range(*span())
        assumed = "assuming that calibration saw both black and white; --attr gives the real ones"
        origin = "as given" if given.scale else assumed
        notes.append(f"Quantized with scale {scale:.6g} and zero point {zero_point}, {origin}.")
        tensor = _quantized(tensor, scale, zero_point, dtype)
    if tensor.ndim != 4:
        return NativeBuffer(tensor.astype(dtype), "as the model's input", notes)
    lanes = chip.block_bytes // np.dtype(dtype).itemsize if chip else 1
    layout = _as_attributes_say(_input_layout(tensor.shape, lanes), given, np.dtype(dtype).itemsize)
    buffer = layout.packed(tensor.astype(dtype))
    if tensor.shape[1] not in (1, 3, 4):
        return NativeBuffer(buffer, f"NC1HWC2, C2 {layout.block}", notes)
    return NativeBuffer(buffer[:, 0], f"NHWC, w_stride {layout.stride}", notes)


def frame_notes(d: Description, chip: Chip) -> Iterator[str]:
    """For a frame that is not a pass-through buffer."""
    if d.frame_size and d.frame_size[0] % chip.lanes:
        yield "Its rows are dense, which is right for pass_through = 0 only. Otherwise use --native."


def row_pixels(width: int, lanes: int) -> int:
    return -(-width // lanes) * lanes


def _input_layout(shape: tuple[int, ...], lanes: int) -> BufferLayout:
    """Pictures are NHWC with rows padded to whole blocks; other tensors are NC1HWC2."""
    if shape[1] in (1, 3, 4):
        return BufferLayout(shape, shape[1], row_pixels(shape[3], lanes))
    return BufferLayout(shape, lanes, shape[3])


def _as_attributes_say(layout: BufferLayout, given: Attributes, item_size: int) -> BufferLayout:
    count, channels, height, width = layout.shape
    if given.dims and len(given.dims) == 5:
        layout = BufferLayout(layout.shape, given.dims[4], width)
    elif given.dims and sorted(given.dims) != sorted(layout.shape):
        raise InputError(
            f"--attr is for a tensor of {list(given.dims)}, not {list(layout.shape)}. Paste this input's line."
        )
    stride = given.w_stride
    if not stride and layout.block == channels:
        stride = given.size_with_stride // (item_size * count * channels * height)
    if 0 < stride < width or stride > width + 4096:
        raise InputError(
            f"--attr gives a row of {stride} pixels, but the input is {width} wide. Paste this input's line."
        )
    return BufferLayout(layout.shape, layout.block, stride or layout.stride)


def _quantized(values: Array, scale: float, zero_point: int, dtype: str) -> Array:
    limits = np.iinfo(np.dtype(dtype))
    return np.asarray(np.rint(values / scale + zero_point).clip(limits.min, limits.max), dtype)


def _full_range(low: float, high: float) -> tuple[float, int]:
    """The int8 scale and zero point of a tensor whose calibration data reach both ends."""
    scale = (max(high, 0) - min(low, 0)) / 255 or 1.0
    return scale, round(-128 - min(low, 0) / scale)
