"""The mistakes, made with NumPy and OpenCV as an application or a converter would. Nothing here is prepfold's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import cv2
import numpy as np
import onnx

BYTES = {"source_dtype": "uint8", "source_layout": "nhwc"}
NV12 = {"source_format": "nv12", "yuv": "bt601-video"}


@dataclass(frozen=True)
class Case:
    truth: str
    """Ids, joined by +."""
    seen: Callable[[np.ndarray], np.ndarray]
    """From an RGB photograph to the HWC tensor that the network gets."""
    said: dict[str, str] = field(default_factory=lambda: BYTES)
    in_settings: bool = False
    """A converter calibrates through its own settings, so their mistakes shape the int8 ranges."""
    resize: tuple[str, str] | None = None
    """The mode and coordinate rule with which every Resize is computed."""
    dumped: Callable[[np.ndarray], np.ndarray] = np.asarray


def cases(model: onnx.ModelProto, color: str, mean: np.ndarray, std: np.ndarray) -> Iterator[Case]:
    size = model.graph.input[0].type.tensor_type.shape.dim[3].dim_value

    def fed(change: Callable[[np.ndarray], np.ndarray] = np.asarray, capture=_stretched, mean=mean, std=std):
        return lambda photo: (change(capture(photo, size)[..., :: -1 if color == "bgr" else 1].copy()) - mean) / std

    yield Case("none", fed())
    yield Case("none", fed(capture=_letterboxed), BYTES | {"fit": "letterbox"})
    yield Case("none", fed(capture=partial(_through_yuv, decode=_as_nv12)), NV12)
    yield Case("channel-swap", fed(_swapped))
    yield Case("int8-wrap", fed(_cast))
    yield Case("int8-wrap", fed(lambda pixels: (pixels - 128.0).clip(0)))
    yield Case("layout", fed(_read_as_planes))
    yield Case("layout", fed(lambda pixels: pixels.transpose(2, 0, 1).reshape(pixels.shape)))
    if size % 64:
        yield Case("row-stride", fed(_read_with_padding))
        yield Case("row-stride", fed(_written_with_padding))
    yield Case("stretch-letterbox", fed(), BYTES | {"fit": "letterbox"})
    for truth, decode in (("uv-swap", _as_nv21), ("yuv-range", _as_full_range), ("yuv-matrix", _as_bt709)):
        yield Case(truth, fed(capture=partial(_through_yuv, decode=decode)), NV12)
    if mean.any() or (std != 1).any():
        yield Case("normalized-twice", fed(lambda pixels: (pixels - mean) / std))
        yield Case("not-normalized", fed(mean=0, std=1))
    if mean.any() or (std == 1).all():
        yield Case("extra-255", fed(lambda pixels: pixels / 255))
    if mean.any():
        yield Case("statistics-order", fed(mean=mean[::-1], std=std[::-1]), in_settings=True)
    if mean.any() and (std != 1).any():
        yield Case("missing-255", fed(mean=mean / 255, std=std / 255), in_settings=True)
    if (std != 1).any():
        yield Case("std-multiplied", fed(std=1 / std), in_settings=True)
    if any(each.s == b"linear" for node in model.graph.node if node.op_type == "Resize" for each in node.attribute):
        yield Case("resize-coordinates", fed(), resize=("nearest", "asymmetric"))
        yield Case("resize-coordinates", fed(), resize=("linear", "asymmetric"))
    yield Case("not-dequantized", fed(), dumped=_codes)
    if len(model.graph.output[0].type.tensor_type.shape.dim) == 4:
        yield Case("blocked-output", fed(), dumped=lambda output: output.transpose(0, 2, 3, 1))
        yield Case("blocked-output", fed(), dumped=_blocked)
    yield Case("unexplained", fed(np.flipud))
    yield Case("channel-swap+int8-wrap", fed(lambda pixels: _cast(_swapped(pixels))))
    yield Case("channel-swap+stretch-letterbox", fed(_swapped), BYTES | {"fit": "letterbox"})
    yield Case("layout+not-dequantized", fed(_read_as_planes), dumped=_codes)


def with_resizes(model: onnx.ModelProto, mode: str, coordinates: str) -> onnx.ModelProto:
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
    for node in changed.graph.node:
        if node.op_type == "Resize":
            node.ClearField("attribute")
            node.attribute.extend(onnx.helper.make_attribute(key, value) for key, value in attributes.items())
    return changed


def _stretched(photo: np.ndarray, size: int) -> np.ndarray:
    return cv2.resize(photo, (size, size))


def _letterboxed(photo: np.ndarray, size: int) -> np.ndarray:
    height, width = (round(length * size / max(photo.shape[:2])) for length in photo.shape[:2])
    top, left = (size - height) // 2, (size - width) // 2
    margins = top, size - height - top, left, size - width - left
    return cv2.copyMakeBorder(cv2.resize(photo, (width, height)), *margins, cv2.BORDER_CONSTANT, value=(114,) * 3)


def _swapped(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., ::-1].copy()


def _cast(pixels: np.ndarray) -> np.ndarray:
    return pixels.view(np.int8) + 128.0


def _read_as_planes(pixels: np.ndarray) -> np.ndarray:
    return pixels.reshape(3, *pixels.shape[:2]).transpose(1, 2, 0)


def _read_with_padding(pixels: np.ndarray) -> np.ndarray:
    size, stride = len(pixels), -(-len(pixels) // 64) * 64
    return np.pad(pixels.ravel(), (0, size * (stride - size) * 3)).reshape(size, stride, 3)[:, :size]


def _written_with_padding(pixels: np.ndarray) -> np.ndarray:
    return np.pad(pixels, ((0, 0), (0, -len(pixels) % 64), (0, 0))).ravel()[: pixels.size].reshape(pixels.shape)


def _through_yuv(photo: np.ndarray, size: int, decode: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    frame = cv2.cvtColor(_stretched(photo, size), cv2.COLOR_RGB2YUV_I420)
    frame[size:] = frame[size:].reshape(2, -1).T.reshape(-1, size)
    return decode(frame)


def _as_nv12(frame: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12)


def _as_nv21(frame: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV21)


def _planes(frame: np.ndarray) -> list[np.ndarray]:
    size = frame.shape[1]
    return [frame[:size], *(frame[size:, first::2].repeat(2, 0).repeat(2, 1) for first in (0, 1))]


def _as_full_range(frame: np.ndarray) -> np.ndarray:
    y, u, v = _planes(frame)
    return cv2.cvtColor(np.dstack([y, v, u]), cv2.COLOR_YCrCb2RGB)


def _as_bt709(frame: np.ndarray) -> np.ndarray:
    y, u, v = _planes(frame)
    y, u, v = 1.164 * (y - 16.0), u - 128.0, v - 128.0
    return np.rint(np.dstack([y + 1.793 * v, y - 0.213 * u - 0.533 * v, y + 2.112 * u])).clip(0, 255)


def _codes(output: np.ndarray) -> np.ndarray:
    """The int8 numbers behind a dequantized output."""
    step = max(np.diff(np.unique(output)).min(initial=np.inf), np.ptp(output) / 255)
    return np.rint((output - output.min()) / step - 128).astype(np.int8)


def _blocked(output: np.ndarray) -> np.ndarray:
    padded = np.pad(output, ((0, 0), (0, -output.shape[1] % 16), (0, 0), (0, 0)))
    return padded.reshape(1, -1, 16, *output.shape[2:]).transpose(0, 1, 3, 4, 2)
