"""The padded and blocked layouts in which NPUs hold an NCHW tensor, in both directions."""

from dataclasses import dataclass
from math import prod

import numpy as np

from prepfold.preprocess.reference import Array

CHANNEL_BLOCKS = (4, 8, 16, 32)
"""The sizes of C2 and C0 that chips use."""
DTYPES = ("int8", "uint8", "int16", "int32", "float16", "float32")


@dataclass(frozen=True)
class BufferLayout:
    """`[N, C / block, H, stride, block]`. NCHW is a block of 1, NHWC a block of C; between are NC1HWC2 and NC1HWC0."""

    shape: tuple[int, ...]
    block: int
    stride: int

    @property
    def stored_shape(self) -> tuple[int, ...]:
        count, channels, height, _ = self.shape
        return count, -(-channels // self.block), height, self.stride, self.block

    @property
    def size(self) -> int:
        return prod(self.stored_shape)

    def packed(self, tensor: Array) -> Array:
        count, blocks, height, stride, block = self.stored_shape
        padded = np.zeros((count, blocks * block, height, stride), tensor.dtype)
        padded[:, : self.shape[1], :, : self.shape[3]] = tensor
        return np.ascontiguousarray(padded.reshape(count, blocks, block, height, stride).transpose(0, 1, 3, 4, 2))

    def unpacked(self, buffer: Array) -> Array:
        count, blocks, height, stride, block = self.stored_shape
        planes = (
            buffer.reshape(self.stored_shape).transpose(0, 1, 4, 2, 3).reshape(count, blocks * block, height, stride)
        )
        return np.ascontiguousarray(planes[:, : self.shape[1], :, : self.shape[3]])
