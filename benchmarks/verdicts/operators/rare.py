"""The rest of the standard: recurrence, control flow, volumes, selections, and ops that few vision models have."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from benchmarks.verdicts.operators.case import SHAPE, Body, Case, Write, one

Cases = Iterator[tuple[str, Case]]
_, C, H, W = SHAPE
FLOAT, INT32, INT64 = TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(n: Body, x: str, op: str, hidden: int = 16, **attrs: Any) -> str:
    """Over the columns of a map that is one pixel high."""
    batch, channels, _, steps = n.shape(x)
    ways, rows = 1 + (attrs.get("direction") == "bidirectional"), _GATES[op] * hidden
    weights = (n.random(ways * rows, size).reshape(ways, rows, size) for size in (channels, hidden))
    sequence = n("Transpose", n("Reshape", x, [batch, channels, steps]), perm=[2, 0, 1])
    y = n(op, sequence, *weights, n.random(ways, 2 * rows), hidden_size=hidden, **attrs)
    return n("Reshape", y, [steps * ways * batch, hidden, 1, 1])


def _recurrence() -> Cases:
    line = (1, C, 1, 6)
    for op in _GATES:
        usual = {"linear_before_reset": 1} if op == "GRU" else {}
        for direction in ("forward", "reverse", "bidirectional"):
            yield f"{op} {direction}", Case(partial(recurrent, op=op, direction=direction, **usual), line)
        yield f"{op} batch", Case(partial(recurrent, op=op, **usual), (2, C, 1, 6))
        yield f"{op} odd", Case(partial(recurrent, op=op, hidden=13, **usual), (1, 21, 1, 7))
    yield "GRU reset first", Case(partial(recurrent, op="GRU"), line)


def _subgraph(nodes: list, inputs: dict, outputs: dict) -> Any:
    ends = ([helper.make_tensor_value_info(name, *kind) for name, kind in each.items()] for each in (inputs, outputs))
    return helper.make_graph(nodes, "part", *ends)


def _control() -> Cases:
    maps, flag = (FLOAT, SHAPE), (TensorProto.BOOL, [])

    def branches(n: Body, x: str) -> str:
        parts = {
            key: _subgraph([helper.make_node(op, [x], [key])], {}, {key: maps})
            for key, op in (("then_branch", "Relu"), ("else_branch", "Tanh"))
        }
        return n("If", n("Greater", n("ReduceMean", x, keepdims=0), 0.0), **parts)

    step = helper.make_node("Tanh", ["state"], ["next"])
    nodes = [step, helper.make_node("Identity", ["go"], ["on"])]
    body = _subgraph(nodes, {"trip": (INT64, []), "go": flag, "state": maps}, {"on": flag, "next": maps})
    yield "If", Case(branches)
    yield "Loop", Case(lambda n, x: n("Reshape", n("Loop", 2, np.array(True), x, body=body), list(SHAPE)))
    body_of_scan = _subgraph([step], {"state": (FLOAT, SHAPE[1:])}, {"next": (FLOAT, SHAPE[1:])})
    yield "Scan", one("Scan", body=body_of_scan, num_scan_inputs=1)


def _volumes() -> Cases:
    def as_clip(n: Body, x: str, op: str, operands: tuple = (), **attrs: Any) -> str:
        y = n(op, n("Reshape", x, [1, 8, 4, H, W]), *operands, **attrs)
        return n("Reshape", y, [1, -1, *n.shape(y)[3:]])

    for name, kernel in {"": [3, 3, 3], " in space": [1, 3, 3], " in time": [3, 1, 1]}.items():
        weights, pads = (Body().random(8, 8, *kernel),), [each // 2 for each in kernel] * 2
        yield f"Conv 3-D{name}", Case(partial(as_clip, op="Conv", operands=weights, kernel_shape=kernel, pads=pads))
    for op in ("MaxPool", "AveragePool"):
        yield f"{op} 3-D", Case(partial(as_clip, op=op, kernel_shape=[2] * 3, strides=[2] * 3))
    yield "GlobalAveragePool 3-D", Case(partial(as_clip, op="GlobalAveragePool"))


def _selections() -> Cases:
    def total(n: Body, x: str, picked: str) -> str:
        return n("Mul", x, n("ReduceMean", n("Cast", picked, to=FLOAT), keepdims=0))

    def boxes(n: Body, x: str) -> str:
        return n("Reshape", n.conv(x, C, 4, 1), [1, -1, 4])

    def scores(n: Body, x: str) -> str:
        return n("Reshape", n.conv(x, C, 1, 1), [1, 1, -1])

    picks = {
        "NonMaxSuppression": lambda n, x: n("NonMaxSuppression", boxes(n, x), scores(n, x), [10], [0.5]),
        "NonZero": lambda n, x: n("NonZero", n("Relu", x)),
        "Unique": lambda n, x: n("Unique", x),
        "Compress": lambda n, x: n("Compress", x, n("Greater", n("Reshape", x, [-1]), 0.0)),
        "Range": lambda n, x: n("Range", 0.0, n("Add", n("Sigmoid", n("ReduceMean", x, keepdims=0)), 3.0), 1.0),
    }
    for op, pick in picks.items():
        yield op, Case(partial(lambda n, x, pick: total(n, x, pick(n, x)), pick=pick))
    yield "RoiAlign", one("RoiAlign", [[0.0, 0, 8, 8]], [0], output_height=4, output_width=4, sampling_ratio=2)
    yield "MaxRoiPool", one("MaxRoiPool", [[0.0, 0, 0, 8, 8]], pooled_shape=[4, 4])


def _others() -> Cases:
    def through(op: str, dtype: int, *operands: Any, opset: int = 18, **attrs: Any) -> Case:
        return Case(lambda n, x: n("Cast", n(op, n("Cast", x, to=dtype), *operands, **attrs), to=FLOAT), opset=opset)

    def untyped(write: Write, opset: int) -> Case:
        """onnx infers no shape for it."""
        return Case(lambda n, x: n("Reshape", write(n, x), list(SHAPE)), opset=opset)

    for op in ("Asinh", "Cosh", "Sinh", "Shrink", "GlobalLpPool"):
        yield op, one(op)
    yield "Acosh", Case(lambda n, x: n("Acosh", n("Add", n.positive(x), 1.0)))
    yield "Atanh", Case(lambda n, x: n("Atanh", n("Mul", n.positive(x), 0.5)))
    yield "ReduceLogSum", Case(lambda n, x: n("ReduceLogSum", n.positive(x), axes=[1]))
    yield "LpPool", one("LpPool", kernel_shape=[2, 2])
    yield "MeanVarianceNormalization", untyped(lambda n, x: n("MeanVarianceNormalization", x), 17)
    yield "GroupNormalization", untyped(lambda n, x: n("GroupNormalization", x, [1.0] * 4, [0.5] * 4, num_groups=4), 18)
    yield "Trilu", one("Trilu", opset=17)
    yield "CastLike", one("CastLike", 1.0, opset=17)
    yield "CenterCropPad", one("CenterCropPad", [8, 8], axes=[2, 3], opset=18)
    yield "Det", Case(lambda n, x: n("Det", n("Reshape", x, [1, C, 8, 12, 2, 2])))
    yield "DFT", Case(lambda n, x: n("DFT", n("Reshape", x, [C, H, W, 1]), axis=2), opset=17)
    yield "STFT", Case(lambda n, x: n("STFT", n("Reshape", x, [1, -1, 1]), 16, "", 16), opset=17)
    yield "Col2Im", Case(lambda n, x: n("Col2Im", n("Reshape", x, [1, C, -1]), [H + 1, W + 1], [2, 2]), opset=18)
    yield "ReverseSequence", one("ReverseSequence", [5], batch_axis=0, time_axis=1)
    yield "OneHot", Case(lambda n, x: n("OneHot", n("ArgMax", x, axis=1, keepdims=0), C, [0.0, 1.0], axis=1))
    yield "DeformConv", Case(lambda n, x: n("DeformConv", x, n.random(C, C, 1, 1), n.conv(x, C, 2, 1)), opset=19)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    yield "MaxUnpool", Case(lambda n, x: n("MaxUnpool", *n.several("MaxPool", 2, x, **window), **window))
    for op in ("IsNaN", "IsInf"):
        yield op, through(op, FLOAT)
    for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        yield op, through(op, INT32, np.array(3, np.int32))
    yield "BitwiseNot", through("BitwiseNot", INT32)
    yield "BitShift", through("BitShift", TensorProto.UINT8, np.array(1, np.uint8), direction="LEFT")
    yield "ConvInteger", through("ConvInteger", TensorProto.UINT8, np.ones((8, C, 1, 1), np.uint8))
    yield "MatMulInteger", through("MatMulInteger", TensorProto.UINT8, np.ones((W, 8), np.uint8))
    grid = 0.1, np.array(0, np.uint8)
    for op, shape in (("QLinearConv", (8, C, 1, 1)), ("QLinearMatMul", (W, 8))):
        yield op, through(op, TensorProto.UINT8, *grid, np.ones(shape, np.uint8), *grid, *grid)
    yield "DynamicQuantizeLinear", Case(lambda n, x: n("Cast", n.several("DynamicQuantizeLinear", 3, x)[0], to=FLOAT))
    for op in ("RandomNormalLike", "RandomUniformLike", "Bernoulli"):
        yield op, Case(partial(lambda n, x, op: n("Add", x, n(op, n("Sigmoid", x))), op=op), opset=17)
    yield "EyeLike", Case(lambda n, x: n("Add", x, n("EyeLike", n("ReduceMean", x, axes=[0, 1], keepdims=0))))
    yield "SequenceAt", Case(lambda n, x: n("SequenceAt", n("SplitToSequence", x, 16, axis=1), 1))
    yield (
        "ConcatFromSequence",
        untyped(lambda n, x: n("ConcatFromSequence", n("SplitToSequence", x, 16, axis=1), axis=1), 17),
    )
    yield "CumSum of rows", Case(lambda n, x: n("Reshape", n("CumSum", n("Reshape", x, [C, H, W]), 1), list(SHAPE)))
    for width in (8000, 8400):
        yield f"MaxPool over {width}", one("MaxPool", shape=(1, 16, 1, width), kernel_shape=[1, width])


RARE = {name: case for group in (_recurrence, _control, _volumes, _selections, _others) for name, case in group()}
