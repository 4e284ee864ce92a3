"""Small models that are no chain of 2-D layers."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from support import f32, i64

from models.net import Net

FLOAT, BOOL, INT64 = TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT64
MAP = (FLOAT, [1, 8, 16, 16])
LOOP_INPUTS = {"trip": (INT64, []), "go": (BOOL, [])}


class Part(Net):
    """A subgraph, whose names differ from those around it."""

    def __init__(self, prefix):
        super().__init__(17, seed=len(prefix))
        self.prefix = prefix

    def constant(self, operand):
        if isinstance(operand, str):
            return operand
        self.weights.append(numpy_helper.from_array(operand, f"{self.prefix}_weight_{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, op, *operands, name="", **attrs):
        return super().op(op, *operands, name=name or f"{self.prefix}_{len(self.nodes)}", **attrs)

    def graph(self, inputs, outputs):
        ends = ([helper.make_tensor_value_info(n, *kind) for n, kind in each.items()] for each in (inputs, outputs))
        return helper.make_graph(self.nodes, self.prefix, *ends, self.weights)


def several(net, count, op, *operands, **attrs):
    first = net.op(op, *operands, **attrs)
    net.nodes[-1].output.extend(f"{first}_{n}" for n in range(1, count))
    return list(net.nodes[-1].output)


def stem(shape=(1, 3, 32, 32)):
    net = Net(17)
    return net, net.op("Relu", net.conv(net.input(shape), 3, 8, stride=2), name="features")


def refinement(trips=4):
    """Each trip has a gain of its own, and leaves its result."""
    (net, x), body = stem(), Part("step")
    gain = body.op("Gather", np.linspace(0.2, 1, 8, dtype=np.float32), body.op("Mod", "trip", np.array(8)))
    state = body.op("Add", "state", body.op("Mul", body.op("Tanh", body.conv("state", 8, 8)), gain))
    outputs = {body.op("Identity", "go"): (BOOL, []), state: MAP, body.op("Relu", state): MAP}
    graph = body.graph(LOOP_INPUTS | {"state": MAP}, outputs)
    last, every = several(net, 2, "Loop", np.array(trips), np.array(True), x, body=graph)
    joined = net.op("Reshape", every, i64(1, 8 * trips, 16, 16))
    return net.model(net.conv(net.op("Reshape", last, i64(*MAP[1])), 8, 4, 1), net.op("Tanh", joined))


def counted_loop():
    """`while n < 3`, as TorchScript writes it."""
    (net, x), body = stem(), Part("step")
    count = body.op("Add", "count", np.array(1))
    outputs = {body.op("Less", count, np.array(3)): (BOOL, []), count: (INT64, []), body.conv("state", 8, 8): MAP}
    graph = body.graph(LOOP_INPUTS | {"count": (INT64, []), "state": MAP}, outputs)
    _, last = several(net, 2, "Loop", np.array(2**63 - 1), np.array(True), np.array(0), x, body=graph)
    return net.model(net.conv(net.op("Reshape", last, i64(*MAP[1])), 8, 4, 1))


def loop_on_data():
    (net, x), body = stem(), Part("step")
    state = body.op("Mul", body.op("Tanh", body.conv("state", 8, 8, 1)), f32(0.5))
    going = body.op("Greater", body.op("ReduceMax", state, keepdims=0), np.array(0.2, np.float32))
    graph = body.graph(LOOP_INPUTS | {"state": MAP}, {going: (BOOL, []), state: MAP})
    last = net.op("Loop", np.array(3), np.array(True), net.conv(x, 8, 8, name="encoded"), body=graph)
    return net.model(net.conv(net.op("Reshape", last, i64(*MAP[1])), 8, 4, 1))


def gate(then_op="Sigmoid", threshold=0.45):
    """Bright pictures take one branch."""
    (net, x), branches = stem(), {}
    for key, op in (("then_branch", then_op), ("else_branch", "Tanh")):
        part = Part(key)
        branches[key] = part.graph({}, {part.op(op, part.conv(x, 8, 8)): MAP})
    is_bright = net.op("Less", f32(threshold), net.conv(net.op("GlobalAveragePool", "image"), 3, 1, 1))
    net.weights[-3].CopyFrom(numpy_helper.from_array(np.full((1, 3, 1, 1), 1 / 3, np.float32), net.weights[-3].name))
    return net.model(net.conv(net.op("If", is_bright, **branches), 8, 4, 1))


def recurrent(op, ways=2, steps=6, batch=1, states=False, **attrs):
    net, hidden = Net(17), 8
    rows = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * hidden
    columns = net.conv(net.input((batch, 3, 4, 4 * steps)), 3, 16, 3, stride=4)
    x = net.op("Transpose", net.op("Reshape", columns, i64(batch, 16, steps)), perm=[2, 0, 1])
    operands = [net.random(ways * rows, size).reshape(ways, rows, size) for size in (16, hidden)]
    operands.append(net.random(ways, 2 * rows))
    count = 2 if op == "LSTM" else 1
    if states:
        operands += ["", *(net.input((ways, batch, hidden), name) for name in "hc"[:count])]
    if states and op == "LSTM":
        operands.append(net.random(ways, 3 * hidden))
    attrs = {"direction": "bidirectional" if ways == 2 else "forward", **attrs}
    return net.model(*several(net, 1 + count, op, x, *operands, hidden_size=hidden, **attrs))


def proposals():
    net, x = stem()
    scores = net.op("Reshape", net.op("Sigmoid", net.conv(x, 8, 1, 1)), i64(1, 1, -1))
    corners = net.op("Transpose", net.op("Reshape", net.conv(x, 8, 4, 1), i64(1, 4, -1)), perm=[0, 2, 1])
    boxes = net.op("Add", corners, np.float32([[[x, y, x + 6, y + 6] for y in range(16) for x in range(16)]]))
    kept = net.op("Gather", net.op("NonMaxSuppression", boxes, scores, i64(5), f32(0.3)), np.array(2), axis=1)
    chosen = net.op("Gather", net.op("Reshape", boxes, i64(-1, 4)), kept, axis=0)
    crops = net.op("RoiAlign", x, chosen, net.op("Mul", kept, np.array(0)), output_height=2, output_width=2)
    return net.model(net.op("Gemm", net.op("Flatten", crops), net.random(20, 32), transB=1, name="values"))


def clip(shape=(1, 3, 6, 16, 16), perm=None):
    net = Net(17)
    x = net.input(shape, "clip")
    x = net.op("Transpose", x, perm=perm) if perm else x
    x = net.op("Relu", net.op("Conv", x, net.random(16, 3, 3, 3, 3), net.random(16, 1)[:, 0], pads=[1] * 6))
    x = net.op("MaxPool", x, kernel_shape=[3, 3, 3], strides=[2, 2, 2], pads=[1] * 6)
    x = net.op("Add", x, net.op("Conv", x, net.random(16, 1, 3, 1, 1), group=16, pads=[1, 0, 0] * 2))
    return net.model(net.op("Conv", net.op("GlobalAveragePool", x), net.random(20, 16, 1, 1, 1), name="values"))


def loud():
    """A residual stream of millions, which a last layer brings down."""
    net = Net(17)
    x = net.op("Relu", net.op("Conv", net.input((1, 3, 16, 16)), 1e6 * net.random(8, 3, 3, 3), pads=[1] * 4))
    x = net.op("MaxPool", net.op("Add", x, net.op("LeakyRelu", net.conv(x, 8, 8))), kernel_shape=[2, 2])
    return net.model(net.op("Conv", x, 1e-6 * net.random(4, 8, 1, 1)))


def with_setting():
    net, x = stem()
    scales = net.op("Concat", f32(1, 1), net.input([2], "zoom"), axis=0)
    return net.model(net.conv(net.op("Resize", x, "", scales, mode="nearest"), 8, 4))


def of_bytes(shape=(1, 3, 32, 32), dtype="uint8"):
    net = Net(17)
    x = net.op("Div", net.op("Cast", net.input(shape, dtype=dtype), to=FLOAT), f32(255))
    x = net.op("Transpose", x, perm=[0, 3, 1, 2]) if shape[3] == 3 else x
    return net.model(net.conv(net.op("Relu", net.conv(x, 3, 8)), 8, 4))


def half_quantized():
    net = Net(17)

    def rounded(x, scale):
        grid = np.array(scale, np.float32), np.array(0, np.int8)
        return net.op("DequantizeLinear", net.op("QuantizeLinear", x, *grid), *grid)

    x = rounded(net.conv(rounded(net.input((1, 3, 16, 16)), 1 / 127), 3, 8, name="first"), 0.03)
    return net.model(rounded(net.conv(x, 8, 4, 1, name="second"), 0.04))


def any_size():
    net, x = stem((1, 3, "height", "width"))
    return net.model(net.conv(x, 8, 4))


def running_sum():
    net, x = stem()
    rows = net.op("Reshape", net.op("Sigmoid", x), i64(8, 16, 16))
    total = net.op("Reshape", net.op("CumSum", rows, np.array(2), reverse=1), i64(*MAP[1]))
    return net.model(net.conv(total, 8, 4, 1))


def widest_value():
    net, x = stem((1, 3, 192, 192))
    return net.model(net.op("ReduceMax", net.op("Reshape", x, i64(1, 8, -1, 1)), axes=[2]))
