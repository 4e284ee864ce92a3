"""Seeded random nodes, to hold the Rockchip rules against the real compiler."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from models.net import Operand

Rng = np.random.Generator


@dataclass(frozen=True)
class Case:
    op: str
    shape: list[int]
    operands: list[Operand]
    attrs: dict[str, Any]

    def __str__(self) -> str:
        small = [each.tolist() if each.size <= 8 else each.shape for each in self.operands if not isinstance(each, str)]
        return f"{self.op} {self.shape} {small} {self.attrs}"


def _pick(rng: Rng, *choices: Any) -> Any:
    return choices[rng.integers(len(choices))]


def _length(rng: Rng, low: int, high: int) -> int:
    """Spread evenly over the orders of magnitude, and often a round number."""
    multiple = _pick(rng, 1, 1, 4, 8, 16)
    return -(-int(np.exp(rng.uniform(np.log(low), np.log(high)))) // int(multiple)) * int(multiple)


def _shape(rng: Rng, longest: int = 80) -> list[int]:
    return [1, _length(rng, 3, 128), _length(rng, 2, longest), _length(rng, 2, longest)]


def _noise(rng: Rng, *shape: int) -> Operand:
    return rng.random(shape, np.float32)


def resize(rng: Rng) -> Case:
    def size(length: int, kind: str, factor: int) -> int:
        sizes = {"up": length * factor, "corners": (length - 1) * factor + 1, "down": length // factor, "same": length}
        return max(sizes.get(kind, int(length * rng.uniform(0.3, 4))), 1)

    def draw() -> tuple[str, int]:
        return _pick(rng, "up", "up", "up", "corners", "down", "any", "any"), _pick(
            rng, 2, 2, 2, 3, 4, 4, 5, 8, 12, 16, 32
        )

    while True:
        shape = _shape(rng)
        shape[2:] = _pick(rng, *[shape[2:]] * 8, *[[shape[2]] * 2] * 4, [1, 1], [1, shape[3]])
        first = draw()
        second = _pick(rng, first, first, first, draw(), ("same", 1))
        kinds = _pick(rng, (first, second), (second, first))
        shape[2:] = [
            n * factor if kind == "down" and rng.random() < 0.7 else n
            for n, (kind, factor) in zip(shape[2:], kinds, strict=True)
        ]
        sizes = [*shape[:2], *(size(length, *kind) for length, kind in zip(shape[2:], kinds, strict=True))]
        if max(np.prod(shape), np.prod(sizes)) < 3e6 and sizes != shape:
            break
    attrs = {
        "mode": _pick(rng, *["nearest"] * 3, *["linear"] * 6, "cubic"),
        "coordinate_transformation_mode": _pick(rng, "half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"),
        "nearest_mode": _pick(rng, "floor", "floor", "round_prefer_floor", "round_prefer_ceil", "ceil"),
    }
    scales = np.array(sizes, np.float32) / np.array(shape, np.float32)
    by_scales = rng.random() < 0.5 and (scales * np.array(shape, np.float32) >= sizes).all()
    return Case("Resize", shape, ["", scales] if by_scales else ["", "", np.array(sizes)], attrs)


def transpose(rng: Rng) -> Case:
    while np.prod(shape := [1, *(_length(rng, 3, 300) for _ in range(3))]) > 3e6:
        pass
    perm = _pick(rng, [0, 2, 1, 3], [0, 3, 2, 1], [0, 2, 3, 1], [0, 3, 1, 2], [0, 1, 3, 2])
    return Case("Transpose", shape, [], {"perm": perm})


def gather(rng: Rng) -> Case:
    shape, axis = _shape(rng, 160), _pick(rng, 2, 3)
    size, taps = int(shape[axis] * rng.uniform(0.4, 3)) + 1, _pick(rng, 1, 2, 4)
    index = (np.arange(size) * shape[axis] // size)[:, None] + np.arange(taps)
    return Case("Gather", shape, [index.clip(0, shape[axis] - 1).ravel()], {"axis": axis})


def conv_transpose(rng: Rng) -> Case:
    shape = _shape(rng, 24)
    strides = [_pick(rng, 1, 2, 2, 3, 4, 5, 6, 8, 8, 12, 16) for _ in "hw"]
    strides = _pick(rng, strides, strides[:1] * 2)
    kernel = [stride * _pick(rng, 1, 2, 2, 4) for stride in strides]
    pads = [int(rng.integers((size - stride) // 2 + 1)) for size, stride in zip(kernel, strides, strict=True)]
    attrs = {"strides": strides, "pads": pads * 2, "group": shape[1], "kernel_shape": kernel}
    return Case("ConvTranspose", shape, [_noise(rng, shape[1], 1, *kernel)], attrs)


def conv(rng: Rng) -> Case:
    strides = [_pick(rng, 1, 2, 2, 3, 4, 5, 7, 8, 12, 16) for _ in "hw"]
    kernel = [_pick(rng, 1, 2, stride, 2 * stride) for stride in strides]
    shape = _shape(rng, 30)
    shape[2:] = [length * stride for length, stride in zip(shape[2:], strides, strict=True)]
    attrs = {"strides": strides, "group": shape[1], "kernel_shape": kernel}
    return Case("Conv", shape, [_noise(rng, shape[1], 1, *kernel)], attrs)


def others(rng: Rng) -> Case:
    """The remaining ops that lowerings emit."""
    shape, step, margin = _shape(rng), _pick(rng, 2, 2, 3, 4, 8), _pick(rng, 1, 2, 4)
    large = [*shape[:2], shape[2] * step, shape[3] * step]
    steps = _pick(rng, [step, step], [1, step], [step, 1], [1, 1])
    return _pick(  # type: ignore[no-any-return]
        rng,
        Case(
            "Pad",
            shape,
            [np.array([0, 0, margin, _pick(rng, 0, margin)] * 2)],
            {"mode": _pick(rng, "edge", "constant")},
        ),
        Case("Mul", shape, [_noise(rng, 1, 1, *_pick(rng, shape[2:], [shape[2], 1], [1, shape[3]]))], {}),
        Case("Mul", [*shape[:2], 1, 1], [_noise(rng, 1, 1, *shape[2:])], {}),
        Case("Tile", [*shape[:2], 1, 1], [np.array([1, 1, *shape[2:]])], {}),
        Case("Slice", shape, [np.array(each) for each in ([1, 1], shape[2:], [2, 3], steps)], {}),
        Case("AveragePool", large, [], {"kernel_shape": [step] * 2, "strides": [step] * 2}),
        Case("DepthToSpace", [1, step * step * 8, *shape[2:]], [], {"blocksize": step, "mode": "CRD"}),
    )


def plain(rng: Rng) -> Case:
    """Ops that need no attributes, for the lists of what runs where."""
    shape = [1, 16, 16, 16]
    if rng.random() < 0.25:
        op = _pick(rng, "Add", "Sub", "Mul", "Div", "Max", "Min", "Pow", "PRelu")
        return Case(op, shape, [np.full((16, 1, 1), 1.5, np.float32)], {})
    unary = (
        "Abs Atan Ceil Celu Cos Elu Erf Exp Floor GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish Hardmax "
        "LeakyRelu LogSoftmax LpNormalization Neg Round Selu Sigmoid Sign Sin Softmax Softplus Softsign Sqrt Tan Tanh"
    )
    return Case(_pick(rng, *unary.split()), shape, [], {})


GENERATORS: dict[str, Callable[[Rng], Case]] = {
    each.__name__: each for each in (resize, transpose, gather, conv_transpose, conv, others, plain)
}
