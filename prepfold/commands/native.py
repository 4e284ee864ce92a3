"""RKNN's pass-through buffer for a frame."""

from itertools import product

import numpy as np

from prepfold.commands.feeding import Feeding
from prepfold.errors import InputError
from prepfold.graph import Array
from prepfold.preprocess.description import Description
from prepfold.targets.files import Chip
from prepfold.vendors.buffers import Layout, rknn_input_layout
from prepfold.vendors.rknn.native import Attributes, full_range, quantized


def native_buffer(feeding: Feeding, frame: Array, chip: Chip | None, given: Attributes) -> tuple[Array, str, list[str]]:
    """Normalized, quantized, and in the layout in which the NPU reads it."""
    if not (chip and chip.vendor == "rknn") and not (
        given.dtype and (given.w_stride or given.size_with_stride or chip is None)
    ):
        raise InputError(
            "--native makes RKNN's pass-through buffer. Name a Rockchip chip with --target, or give --attr."
        )
    tensor, notes = feeding.graph_input(frame), []
    dtype = given.dtype or ("float16" if chip and chip.precision == "fp16" else "int8")
    if "int" in dtype:
        scale, zero_point = (given.scale, given.zero_point) if given.scale else _assumed_quantization(feeding)
        origin = (
            "as given"
            if given.scale
            else "assuming that calibration saw both black and white; --attr gives the real ones"
        )
        notes.append(f"Quantized with scale {scale:.6g} and zero point {zero_point}, {origin}.")
        tensor = quantized(tensor, scale, zero_point, dtype)
    if tensor.ndim != 4:
        return tensor.astype(dtype), "as the model's input", notes
    lanes = chip.block_bytes // np.dtype(dtype).itemsize if chip else 1
    layout = _as_attributes_say(rknn_input_layout(tensor.shape, lanes), given, np.dtype(dtype).itemsize)
    buffer = layout.packed(tensor.astype(dtype))
    if tensor.shape[1] not in (1, 3, 4):
        return buffer, f"NC1HWC2, C2 {layout.block}", notes
    return buffer[:, 0], f"NHWC, w_stride {layout.stride}", notes


def row_notes(d: Description | None, chip: Chip | None) -> list[str]:
    """For a frame that is not a pass-through buffer."""
    is_ragged = d and d.frame_size and chip and chip.vendor == "rknn" and d.frame_size[0] % chip.lanes
    return ["Its rows are dense, which is right for pass_through = 0 only. Otherwise use --native."] * bool(is_ragged)


def _as_attributes_say(layout: Layout, given: Attributes, item_size: int) -> Layout:
    count, channels, height, width = layout.shape
    if given.dims and len(given.dims) == 5:
        layout = Layout(layout.shape, given.dims[4], width)
    elif given.dims and sorted(given.dims) != sorted(layout.shape):
        raise InputError(
            f"--attr is for a tensor of {list(given.dims)}, not {list(layout.shape)}. Paste this input's line."
        )
    stride = given.w_stride or given.size_with_stride // (item_size * count * channels * height) * (
        layout.block == channels
    )
    if 0 < stride < width or stride > width + 4096:
        raise InputError(
            f"--attr gives a row of {stride} pixels, but the input is {width} wide. Paste this input's line."
        )
    return Layout(layout.shape, layout.block, stride or layout.stride)


def _assumed_quantization(feeding: Feeding) -> tuple[float, int]:
    if feeding.description is None:
        raise InputError(f"The range of {feeding.name!r} is unknown. Give its scale and zero point with --attr.")
    corners = (np.full((2, 2, 4), (*color, 255), np.uint8) for color in product((0, 255), repeat=3))
    extremes = [feeding.graph_input(feeding.frame_of_picture(corner)) for corner in corners]
    return full_range(min(float(each.min()) for each in extremes), max(float(each.max()) for each in extremes))
