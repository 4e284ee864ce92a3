"""The matrix of a linear kernel that walks along its input in fixed point."""

import numpy as np

from prepfold.sampling.matrices import Axis


def stepped(length: int, size: int, coordinates: str, bits: int) -> Axis:
    """It knows only the two lengths, and cuts its step to `bits` fractional bits. So its error grows along the axis."""
    inputs, outputs = (length - 1, max(size - 1, 1)) if coordinates == "align_corners" else (length, size)
    step = (inputs << bits) // outputs / 2**bits
    at = np.arange(size) * step
    if coordinates.endswith("half_pixel"):
        at += (step - 1) / 2
    index = np.floor(at).astype(np.int64)[:, None] + np.arange(2)
    return Axis.from_taps(length, index, 1 - np.abs(index - at[:, None]), step)
