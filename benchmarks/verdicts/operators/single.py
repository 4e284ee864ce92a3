"""Single ops in their common forms."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from benchmarks.verdicts.operators.case import SHAPE, Body, Case, one

Cases = Iterator[tuple[str, Case]]
_, C, H, W = SHAPE
LARGE = (1, 32, 80, 80)


def _filled(*shape: int) -> Any:
    return Body().factors(*shape)


def _unary() -> Cases:
    anywhere = (
        "Abs Atan Ceil Cos Elu Erf Exp Floor HardSigmoid Identity LeakyRelu Neg Relu Round Selu Sigmoid Sign Sin "
        "Softplus Softsign Tanh ThresholdedRelu GlobalAveragePool GlobalMaxPool"
    )
    yield from ((op, one(op)) for op in anywhere.split())
    for op in ("Log", "Sqrt", "Reciprocal", "Tan"):
        yield op, Case(partial(lambda n, x, op: n(op, n.positive(x)), op=op))
    for op, opset in {"Celu": 17, "HardSwish": 17, "Mish": 18}.items():
        yield op, one(op, opset=opset)
    for op in ("GlobalAveragePool", "GlobalMaxPool"):
        yield f"{op} large", one(op, shape=LARGE)
    yield "Clip", one("Clip", -1.0, 2.0)
    yield "LRN", one("LRN", size=5)
    yield "BatchNormalization", Case(lambda n, x: n("BatchNormalization", n("Relu", x), *[_filled(C)] * 4))
    yield "Cast int32", Case(lambda n, x: n("Cast", n("Cast", x, to=TensorProto.INT32), to=TensorProto.FLOAT))


def _binary() -> Cases:
    operands = {
        "scalar": lambda n, x: 0.75,
        "channels": lambda n, x: _filled(C, 1, 1),
        "plane": lambda n, x: _filled(1, 1, H, W),
        "tensor": lambda n, x: n.positive(n.other(x)),
        "pooled": lambda n, x: n.positive(n("GlobalAveragePool", x)),
        "map": lambda n, x: n.positive(n.conv(x, C, 1, 1)),
    }
    for op in ("Add", "Sub", "Mul", "Div", "Min", "Max"):
        for name, second in operands.items():
            yield f"{op} {name}", Case(partial(lambda n, x, op, y: n(op, n("Tanh", x), y(n, x)), op=op, y=second))
    yield "Sub from scalar", Case(lambda n, x: n("Sub", 1.0, n("Tanh", x)))
    yield "Div of scalar", Case(lambda n, x: n("Div", 2.0, n.positive(x)))
    for power in (2.0, 3.0, 0.5, -0.5, -1.0, 1.7):
        yield f"Pow {power:g}", Case(partial(lambda n, x, p: n("Pow", n.positive(x), p), p=power))
    yield "PRelu", one("PRelu", _filled(C, 1, 1) / 4)
    for op in ("Sum", "Mean"):
        yield op, Case(partial(lambda n, x, op: n(op, x, n.other(x)), op=op))
    for op, opset in {"Greater": None, "Less": None, "Equal": None, "GreaterOrEqual": 17, "LessOrEqual": 17}.items():
        yield op, Case(partial(lambda n, x, op: n("Cast", n(op, x, 0.5), to=TensorProto.FLOAT), op=op), opset=opset)
    yield "Where constant mask", Case(lambda n, x: n("Where", _filled(1, 1, H, W) > 1, x, n.other(x)))
    yield "Where fill", Case(lambda n, x: n("Where", _filled(1, 1, H, W) > 1, 0.0, x))
    yield "Where greater", Case(lambda n, x: n("Where", n("Greater", x, 0.0), x, n.other(x)))
    yield "Where not", Case(lambda n, x: n("Where", n("Not", n("Less", x, 0.0)), x, n.other(x)))
    for op in ("And", "Or"):
        both = partial(lambda n, x, op: n("Where", n(op, n("Less", x, 1.0), n("Less", n.other(x), 0.0)), x, 0.0), op=op)
        yield op, Case(both)


def _reduced(n: Body, x: str, op: str, axes: list[int], keepdims: int = 1) -> str:
    if op == "ReduceSum" and n.opset >= 13:
        return n(op, x, axes, keepdims=keepdims)
    return n(op, x, axes=axes, keepdims=keepdims)


def _along_axes() -> Cases:
    for op in ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2"):
        for name, axes in {"C": [1], "H": [2], "W": [3], "HW": [2, 3]}.items():
            yield f"{op} {name}", Case(partial(_reduced, op=op, axes=axes))
        yield f"{op} HW dropped", Case(partial(_reduced, op=op, axes=[2, 3], keepdims=0))
        yield f"{op} C large", Case(partial(_reduced, op=op, axes=[1]), LARGE)
        yield f"{op} tokens", Case(partial(lambda n, x, op: _reduced(n, n("Reshape", x, [1, C, -1]), op, [2]), op=op))
    for op in ("ReduceL1", "ReduceProd", "ReduceSumSquare", "ReduceLogSumExp"):
        yield f"{op} C", one(op, axes=[1])
    for op in ("ArgMax", "ArgMin"):
        yield op, Case(partial(lambda n, x, op: n("Cast", n(op, x, axis=1), to=TensorProto.FLOAT), op=op))
    yield "TopK", Case(lambda n, x: n.several("TopK", 2, x, [4], axis=3)[0])
    yield "CumSum", one("CumSum", 3)
    for axis, name in enumerate("CHW", 1):
        yield f"Softmax {name}", one("Softmax", axis=axis, opset=None if axis == 3 else 17)
        yield f"LpNormalization {name}", one("LpNormalization", axis=axis)
    yield "Softmax C large", one("Softmax", axis=1, shape=LARGE, opset=17)
    yield "Softmax tokens", Case(lambda n, x: n("Softmax", n("Reshape", x, [1, C, -1]), axis=2))
    yield "LogSoftmax", one("LogSoftmax", axis=3)
    yield "Hardmax", one("Hardmax", axis=3)
    yield "InstanceNormalization", one("InstanceNormalization", _filled(C), _filled(C))
    yield "InstanceNormalization large", one("InstanceNormalization", _filled(C), _filled(C), shape=LARGE)
    yield "LayerNormalization W", one("LayerNormalization", _filled(W), _filled(W), axis=-1, epsilon=1e-5, opset=17)


def _windows() -> Cases:
    def window(kernel: int, stride: int, pad: int = 0, **attrs: Any) -> dict[str, Any]:
        return {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4, **attrs}

    for op in ("MaxPool", "AveragePool"):
        counted = {"count_include_pad": 1} if op == "AveragePool" else {}
        for kernel, stride, pad in ((2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 1, 2), (9, 1, 4), (13, 1, 6), (8, 8, 0)):
            yield f"{op} {kernel}/{stride}", one(op, **window(kernel, stride, pad, **counted))
        yield f"{op} 16/16", one(op, shape=LARGE, **window(16, 16))
        yield f"{op} ceil", one(op, **window(3, 2, ceil_mode=1))
    for kernel, stride in ((3, 1), (3, 2), (5, 1), (9, 1)):
        yield f"AveragePool {kernel}/{stride} uncounted", one("AveragePool", **window(kernel, stride, kernel // 2))
    yield "MaxPool dilated", one("MaxPool", **window(3, 1, 2, dilations=[2, 2]))
    for kernel, stride, group in ((3, 1, 1), (3, 2, 4), (7, 1, C), (31, 1, C), (7, 4, 1)):
        weights = Body().random(C, C // group, kernel, kernel)
        yield (
            f"Conv {kernel}/{stride} in {group}",
            one("Conv", weights, **window(kernel, stride, kernel // 2, group=group)),
        )
    yield "Conv dilated", one("Conv", Body().random(C, C, 3, 3), **window(3, 1, 6, dilations=[6, 6]))
    for size in (14, 16, 32):
        yield (
            f"Conv patches {size}",
            one("Conv", Body().random(C, 8, size, size), shape=(1, 8, 224, 224), **window(size, size)),
        )
    for kernel, stride, group in ((2, 2, 1), (4, 2, 1), (4, 2, C), (3, 3, 1), (4, 4, 1), (4, 2, 4)):
        weights, attrs = Body().random(C, C // group, kernel, kernel), window(kernel, stride, (kernel - stride) // 2)
        yield f"ConvTranspose {kernel}/{stride} in {group}", one("ConvTranspose", weights, group=group, **attrs)
    yield "Resize nearest", Case(lambda n, x: n.resize(x, 2, "nearest", "asymmetric"))
    yield "Resize linear", Case(lambda n, x: n.resize(x, 2))
    yield "Resize fractional", Case(lambda n, x: n.resize(x, 1.5))
    yield "Resize corners", Case(lambda n, x: n.resize(x, 2, coordinates="align_corners"))


def _moving() -> Cases:
    for block in (2, 3, 4):
        for mode in ("DCR", "CRD"):
            yield (
                f"DepthToSpace {block} {mode}",
                one("DepthToSpace", shape=(1, 8 * block**2, H, W), blocksize=block, mode=mode),
            )
        yield f"SpaceToDepth {block}", one("SpaceToDepth", shape=(1, 16, 24, 36), blocksize=block)
    for mode in ("constant", "reflect", "edge"):
        yield f"Pad {mode}", Case(partial(lambda n, x, m: n("Tanh", n("Pad", x, [0, 0, 1, 2] * 2, mode=m)), m=mode))
    yield "Pad channels", Case(lambda n, x: n("Tanh", n("Pad", x, [0, 8, 0, 0] * 2)))
    for axis, name in enumerate("CHW", 1):
        yield f"Slice {name}", one("Slice", [3], [13], [axis])
        yield f"Slice {name} step", one("Slice", [1], [99], [axis], [2])
        yield f"Slice {name} reversed", one("Slice", [-1], [-99], [axis], [-1])
        yield f"Gather {name}", one("Gather", [5, 0, 3, 3, 9, 12, 1, 7], axis=axis)
        yield f"Gather {name} one", one("Gather", 2, axis=axis)
        yield f"Concat {name}", Case(partial(lambda n, x, a: n("Concat", x, n.other(x), axis=a), a=axis))
        yield f"Split {name}", Case(partial(lambda n, x, a: n("Mul", *n.several("Split", 2, x, axis=a)), a=axis))
    yield "Slice HW step", one("Slice", [0, 1], [99, 99], [2, 3], [2, 2])
    yield "Tile", one("Tile", [1, 1, 2, 2])
    yield "Tile C", one("Tile", [1, 2, 1, 1])
    yield "Expand", Case(lambda n, x: n("Expand", n("GlobalAveragePool", x), list(SHAPE)))
    for perm in ("0132", "0213", "0231", "0312", "0321"):
        for name, shape in {"": SHAPE, " odd": (1, 21, 13, 19), " large": (1, 16, 160, 160)}.items():
            yield f"Transpose {perm}{name}", one("Transpose", shape=shape, perm=list(map(int, perm)))
    yield "Transpose 0321 deep", one("Transpose", shape=(1, 128, 128, 32), perm=[0, 3, 2, 1])
    rng = np.random.default_rng(0)
    yield "GatherElements", one("GatherElements", rng.integers(W, size=(1, C, H, 4)), axis=3)
    yield "GatherND", one("GatherND", np.array([[[0, 3], [0, 1], [0, 8], [0, 20]]]))
    rows = np.array([[[0, 4], [0, 5], [0, 6], [0, 7]]])
    yield "ScatterND", Case(lambda n, x: n("ScatterND", x, rows, n.conv(x, C, 4, 1)))
    places = np.broadcast_to(np.array([7, 2]).reshape(1, 2, 1, 1), (1, 2, H, W))
    yield "ScatterElements", Case(lambda n, x: n("ScatterElements", x, places, n.conv(x, C, 2, 1), axis=1))
    yield "GridSample constant", one("GridSample", rng.uniform(-1, 1, (1, 8, 8, 2)).astype(np.float32), opset=17)
    yield "GridSample", Case(lambda n, x: n("GridSample", x, n("Reshape", n.conv(x, C, 2, 1), [1, H, W, 2])), opset=17)


def _products() -> Cases:
    yield "Gemm", Case(lambda n, x: n("Gemm", n("Flatten", n("GlobalAveragePool", x)), n.random(10, C), transB=1))
    yield "MatMul by constant", Case(lambda n, x: n("MatMul", x, n.random(W, 16)))
    yield "MatMul of constant", Case(lambda n, x: n("MatMul", n.random(8, H), x))
    yield "MatMul tensors", Case(lambda n, x: n("MatMul", x, n.other(x)), (1, 4, 32, 32))
    yield "Einsum channels", one("Einsum", Body().random(16, C), equation="bchw,kc->bkhw", opset=17)
    masks = lambda n, x: n("Einsum", n("Reshape", n.conv(x, C, 1, 1), [1, -1, C]), x, equation="bqc,bchw->bqhw")  # noqa: E731
    yield "Einsum masks", Case(masks, opset=17)


SINGLE = {
    name: case for group in (_unary, _binary, _along_axes, _windows, _moving, _products) for name, case in group()
}
