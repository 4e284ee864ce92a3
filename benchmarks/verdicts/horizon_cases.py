"""Seeded random nodes, to hold the Horizon rules against hb_mapper. They are small, since values are simulated too."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from benchmarks.verdicts import rknn_cases
from benchmarks.verdicts.rknn_cases import Rng, _length, _noise, _pick
from models.net import Net

_NOTHING = np.zeros(0, np.float32)


@dataclass(frozen=True)
class Case(rknn_cases.Case):
    last: bool = False
    """Whether the node ends the model."""

    def __str__(self) -> str:
        return f"{super().__str__()} at the end" if self.last else super().__str__()


def resize(rng: Rng) -> Case:
    def draw() -> tuple[str, int]:
        return _pick(rng, "up", "up", "up", "corners", "down", "any", "any"), _pick(rng, 2, 2, 2, 3, 4, 4, 5, 8, 16, 64)

    def scale(length: int, kind: str, factor: int) -> float:
        scales = {"up": factor, "corners": ((length - 1) * factor + 1) / length, "down": 1 / factor, "same": 1}
        return scales.get(kind, rng.uniform(0.3, 3))

    while True:
        shape, first = [1, _pick(rng, 4, 4, 6, 8), _length(rng, 1, 48), _length(rng, 1, 48)], draw()
        kinds = rng.permutation([0, 1]), (first, _pick(rng, first, first, first, draw(), ("same", 1)))
        scales = np.array([1, 1, *(scale(shape[2 + i], *kinds[1][k]) for i, k in enumerate(kinds[0]))], np.float32)
        sizes = (scales * np.array(shape, np.float32)).astype(np.int64)
        is_plain = (sizes == (scales.astype(float) * shape).astype(np.int64)).all()  # No pixel hangs on rounding.
        if is_plain and sizes.min() > 0 and sizes.max() <= 128 and sizes.tolist() != shape:
            break
    attrs: dict[str, Any] = {
        "mode": _pick(rng, *["nearest"] * 4, *["linear"] * 6, "cubic"),
        "coordinate_transformation_mode": _pick(rng, "half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"),
        "nearest_mode": _pick(rng, "floor", "floor", "round_prefer_floor", "round_prefer_ceil", "ceil"),
    } | ({"extrapolation_value": 0.0} if rng.random() < 0.05 else {})
    operands = _pick(rng, [_NOTHING, scales], [_NOTHING, _NOTHING, sizes])
    return Case("Resize", shape, operands, attrs, last=rng.random() < 0.1)


def conv_transpose(rng: Rng) -> Case:
    strides = [_pick(rng, 1, 2, 2, 2, 3, 4, 4, 5, 8) for _ in "hw"]
    strides = _pick(rng, strides, strides[:1] * 2)
    kernel = [max(stride * _pick(rng, 1, 2, 2) + _pick(rng, 0, 0, -1, 1), 1) for stride in strides]
    pads = [int(rng.integers(min(size // 2, 3) + 1)) for size in kernel]
    attrs = {"strides": strides, "pads": pads * 2, "group": 4, "kernel_shape": kernel}
    return Case("ConvTranspose", [1, 4, 6, 6], [_noise(rng, 4, 1, *kernel)], attrs, last=rng.random() < 0.1)


def others(rng: Rng) -> Case:
    """Pools, and the remaining ops that lowerings emit."""
    shape, size, block = (
        [1, 4, _length(rng, 10, 24), _length(rng, 10, 24)],
        _pick(rng, 2, 3, 3, 5, 9),
        _pick(rng, 2, 2, 3),
    )
    window = {
        "kernel_shape": [size] * 2,
        "strides": [_pick(rng, 1, 2)] * 2,
        "pads": [_pick(rng, 0, (size - 1) // 2)] * 4,
    }
    window["ceil_mode"], last = _pick(rng, 0, 0, 1), rng.random() < 0.2
    pad = {"mode": _pick(rng, "edge", "constant", "reflect")}
    return _pick(  # type: ignore[no-any-return]
        rng,
        *[Case("AveragePool", shape, [], {**window, "count_include_pad": each}, last) for each in (0, 1)],
        Case("MaxPool", shape, [], window, last),
        Case("Pad", shape, [np.array([0, 0, 1, 2] * 2)], pad, last),
        Case("Mul", shape, [_noise(rng, 1, 1, *_pick(rng, shape[2:], [shape[2], 1]))], {}, last),
        Case("Slice", shape, [np.array(each) for each in ([1, 1], shape[2:], [2, 3], [block, 1])], {}, last),
        Case("DepthToSpace", [1, block**2 * _pick(rng, 3, 4, 8), 5, 6], [], {"blocksize": block, "mode": "CRD"}, last),
    )


GENERATORS: dict[str, Callable[[Rng], Case]] = {each.__name__: each for each in (resize, conv_transpose, others)}


def draw(kind: str, count: int, seed: int) -> list[Case]:
    rng = np.random.default_rng(seed)
    return [GENERATORS[kind](rng) for _ in range(count)]


def model_of(cases: Mapping[int, Case]) -> onnx.ModelProto:
    """Side by side, each with an input of its own, and between Convs that leave the channels apart."""
    net = Net(opset=11)

    def conv(x: str, channels: int, name: str) -> str:
        weights = np.full((channels, 1, 1, 1), 0.9, np.float32)
        return net.op("Conv", x, weights, name=name, group=channels, kernel_shape=[1, 1])

    for n, case in cases.items():
        x = conv(net.input(case.shape, f"case{n}_input"), case.shape[1], f"case{n}_head")
        net.op(case.op, x, *case.operands, name=f"case{n}_node", **case.attrs)
    inner = zip(cases.items(), net.model(*(f"case{n}_node" for n in cases)).graph.output, strict=True)
    ends = [
        y.name if case.last else conv(y.name, y.type.tensor_type.shape.dim[1].dim_value, f"case{n}_tail")
        for (n, case), y in inner
    ]
    return net.model(*ends)


def probe(case: Case) -> np.ndarray:
    """Noise; a flat channel that gives every tensor its range; and stripes, on which any shift shows in full."""
    x = np.random.default_rng(0).uniform(-1, 1, case.shape).astype(np.float32)
    rows, columns = (-1.0) ** np.indices(case.shape[2:])
    x[:, 0], x[:, 1], x[:, 2] = 1, rows, columns
    return x
