"""`prepfold unpack`."""

import io
from collections.abc import Sequence
from math import prod
from pathlib import Path

import numpy as np
from PIL import Image

from prepfold.errors import InputError
from prepfold.importers.tensor_attributes import Attributes
from prepfold.io.outputs import write_output
from prepfold.io.reading import PathLike, read_array, read_bytes
from prepfold.options import values
from prepfold.preprocess.reference import Array
from prepfold.results import Unpacked
from prepfold.vendors.buffers import CHANNEL_BLOCKS, DTYPES, Layout

LAYOUTS = ("nchw", "nhwc", "nc1hwc2", "nc1hwc0")


def unpack(
    dump: PathLike,
    output: PathLike | None = None,
    *,
    shape: str | Sequence[int],
    layout: str | None = None,
    dtype: str | None = None,
    block: int | None = None,
    w_stride: int | None = None,
    quant: str | tuple[float, int] | None = None,
    attributes: str | None = None,
) -> Unpacked:
    """A board's raw buffer as an NCHW array of `shape`, also written to an .npy or .png `output`.

    The block size or the row stride follows from the file's size where that leaves no doubt.
    """
    dims = values.lengths("--shape", shape)
    given = Attributes.parse(attributes) if attributes else Attributes()
    if len(dims) != 4:
        raise InputError(f"--shape needs four lengths, N,C,H,W; it got {list(dims)}. Add lengths of 1 at the end.")
    if not (layout or given.layout) or not (dtype or given.dtype):
        raise InputError("A dump needs --layout and --dtype, or an --attr line that has them.")
    layout = values.choice(LAYOUTS)("--layout", layout or given.layout)
    item = np.dtype(values.choice(DTYPES)("--dtype", dtype or given.dtype))
    data = read_array(dump).astype(item).tobytes() if Path(dump).suffix.lower() == ".npy" else read_bytes(dump)
    block = {"nchw": 1, "nhwc": dims[1]}.get(
        layout, block or (given.dims[4] if given.dims and len(given.dims) == 5 else None)
    )
    blocks = [block] if block else [32 // item.itemsize] if layout == "nc1hwc0" else CHANNEL_BLOCKS
    stride = w_stride or given.w_stride
    strides = [stride] if stride else [dims[3]] if len(blocks) > 1 else range(dims[3], dims[3] + 257)
    fitting = [
        each
        for b in blocks
        for s in strides
        if s >= dims[3] and (each := Layout(dims, b, s)).size * item.itemsize == len(data)
    ]
    if len(fitting) != 1:
        dense = prod(dims) * item.itemsize
        problem = (
            "fit several block sizes. Give --block"
            if fitting
            else f"do not fit; dense, it has {dense:,}. Check --dtype, --block, and that --shape is N,C,H,W"
        )
        raise InputError(f"The {len(data):,} bytes of {dump}, as {item} {layout.upper()} {list(dims)}, {problem}.")
    array = fitting[0].unpacked(np.frombuffer(data, item))
    scale, zero_point = values.quantization("--quant", quant) if quant else (given.scale, given.zero_point)
    if scale and item.kind != "f":
        array = (array.astype(np.float32) - zero_point) * np.float32(scale)
    if output is not None:
        write_output(output, _encoded(array, Path(output)), [dump])
    return Unpacked(
        output=None if output is None else str(output),
        dtype=array.dtype.name,
        shape=array.shape,
        block=fitting[0].block,
        w_stride=fitting[0].stride,
        _array=array,
    )


def _encoded(array: Array, path: Path) -> bytes:
    stream = io.BytesIO()
    if path.suffix.lower() == ".npy":
        np.save(stream, array)
    elif path.suffix.lower() == ".png" and len(array) == 1 and array.shape[1] in (1, 3, 4):
        pixels = np.moveaxis(_as_levels(array[0]), 0, -1)
        Image.fromarray(pixels[..., 0] if array.shape[1] == 1 else pixels).save(stream, "PNG")
    else:
        raise InputError(f"Cannot write {list(array.shape)} as {path}. Name an .npy file, or a .png for one picture.")
    return stream.getvalue()


def _as_levels(tensor: Array) -> Array:
    """Pixels stay as they are; anything else is spread over 0..255."""
    levels = np.nan_to_num(tensor.astype(np.float32)) + (128 if tensor.dtype == np.int8 else 0)
    if levels.min() < 0 or levels.max() > 255 or (levels % 1).any():
        levels = (levels - levels.min()) * (255 / (np.ptp(levels) or 1))
    return np.asarray(np.rint(levels), np.uint8)
