"""`prepfold unpack`."""

import io
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from prepfold.errors import InputError
from prepfold.io.outputs import write_output
from prepfold.io.reading import PathLike, read_array, read_bytes
from prepfold.options import values
from prepfold.preprocess.reference import Array
from prepfold.results import Unpacked
from prepfold.vendors.buffers import CHANNEL_BLOCKS, DTYPES, BufferLayout
from prepfold.vendors.tensor_attributes import Attributes

LAYOUTS = ("nchw", "nhwc", "nc1hwc2", "nc1hwc0")
_ROW_ALIGNMENTS = [2**power for power in range(9)]
_TYPE_OF_SIZE: dict[float, str] = {1: "int8", 2: "float16", 4: "float32", 8: "float64"}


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
    block = _length("--block", block)
    if layout == "nchw":
        block = 1
    elif layout == "nhwc":
        block = dims[1]
    elif not block and given.dims and len(given.dims) == 5:
        block = given.dims[4]
    elif not block and layout == "nc1hwc0":
        block = 32 // item.itemsize
    data, stride = _bytes_of(dump, item), _length("--w-stride", w_stride) or given.w_stride
    fitting = [each for each in _layouts(dims, block, stride) if each.size * item.itemsize == len(data)]
    described = f"The {len(data):,} bytes of {dump}, as {item} {layout.upper()} {list(dims)},"
    dense_type = _TYPE_OF_SIZE.get(len(data) / prod(dims))
    if not fitting:
        hint = f"They would fit {dense_type}. " if dense_type else ""
        raise InputError(
            f"{described} do not fit; dense, it has {prod(dims) * item.itemsize:,}. "
            f"{hint}Check --dtype, --block, --w-stride, and that --shape is N,C,H,W."
        )
    if len(fitting) > 1:
        raise InputError(f"{described} fit several block sizes. Give --block.")
    stored = fitting[0]
    # Padding that doubles a buffer cannot be told from a wider type by the size alone.
    if len(data) != given.size_with_stride:
        if not stride and stored.stride >= 2 * dims[3]:
            raise InputError(
                f"{described} fit only rows of {stored.stride}, and may well be {dense_type or 'a wider type'}. "
                f"Correct --dtype, or confirm it with --w-stride {stored.stride}."
            )
        if not block and dense_type and stored.size > prod(dims):
            raise InputError(
                f"{described} fit only blocks of {stored.block}, and may well be {dense_type}. "
                f"Correct --dtype, or confirm it with --block {stored.block}."
            )
    array = stored.unpacked(np.frombuffer(data, item))
    scale, zero_point = values.quantization("--quant", quant) if quant else (given.scale, given.zero_point)
    if scale and item.kind != "f":
        array = (array.astype(np.float32) - zero_point) * np.float32(scale)
    if output is not None:
        write_output(output, _encoded(array, Path(output)), [dump])
    return Unpacked(
        output=None if output is None else str(output),
        dtype=array.dtype.name,
        shape=array.shape,
        block=stored.block,
        w_stride=stored.stride,
        _array=array,
    )


def _length(flag: str, value: int | None) -> int | None:
    if not value:
        return None
    return values.lengths(flag, [value])[0]


def _bytes_of(dump: PathLike, item: np.dtype[Any]) -> bytes:
    data = read_bytes(dump)
    if Path(dump).suffix.lower() != ".npy" and not data.startswith(np.lib.format.MAGIC_PREFIX):
        return data
    array = read_array(dump)
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(item)
    only_rounds = array.dtype.kind == "f" and item == np.float32
    if not only_rounds and not np.array_equal(cast, array, equal_nan=True):
        raise InputError(f"{dump} holds {array.dtype.name} values that {item} cannot hold. Correct --dtype.")
    return cast.tobytes()


def _layouts(dims: tuple[int, ...], block: int | None, stride: int) -> list[BufferLayout]:
    """The size can settle the block or the stride, but not both."""
    width = dims[3]
    if 0 < stride < width:
        raise InputError(f"A row of {stride} pixels cannot hold a width of {width}. Check --w-stride and --shape.")
    if not block:
        return [BufferLayout(dims, each, stride or width) for each in CHANNEL_BLOCKS]
    if stride:
        return [BufferLayout(dims, block, stride)]
    return [BufferLayout(dims, block, each) for each in {width + -width % alignment for alignment in _ROW_ALIGNMENTS}]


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
