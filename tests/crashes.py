"""Small graphs of each kind on which Rockchip's compiler fails, and their near relatives on which it does not."""

import numpy as np
from support import f32, i64, noise

from models.net import Net

SPLIT = "seperate_conv_rs_split"
CONCAT = "reduce_reshape_op_around_concat"
FIRST_FUSION = "fuse_matmul_softmax_matmul_to_sdpa"
SECOND_FUSION = "fuse_exmatmul_add_mul_exsoftmax13_exmatmul_to_sdpa"


def halves(net, x):
    parts = [net.op("Slice", x, i64(start), i64(start + 2), i64(1)) for start in (0, 2)]
    return net.model(net.op("Sigmoid", parts[0]), net.op("Tanh", parts[1]))


def box_decoder():
    net = Net()
    x = net.input([1, 8, 5, 5])
    levels = [net.op("Reshape", net.conv(x, 8, 64, 1), i64(1, 64, 25)) for _ in range(2)]
    bins = net.op("Reshape", net.op("Concat", *levels, axis=2), i64(1, 4, 16, 50))
    weights = net.op("Softmax", net.op("Transpose", bins, perm=[0, 2, 1, 3]), axis=1)
    return halves(net, net.op("Reshape", net.conv(weights, 16, 1, 1), i64(1, 4, 50)))


def split_conv(batch, kernel=1):
    net = Net()
    x = net.conv(net.op("Relu", net.input([batch, 16, 1, 50])), 16, 4 // batch, kernel)
    return halves(net, net.op("Reshape", x, i64(1, 4, 50)))


def concat(*order, shape=(1, 1, 256)):
    net = Net()
    x = net.op("Reshape", net.conv(net.input([1, 8, 16, 16]), 8, 1, 1), i64(*shape))
    parts = [net.op(op, x) for op in ("Relu", "Tanh")]
    return net.model(net.op("Concat", *(parts[each] for each in order), axis=1))


def attention(heads=(1, 2), constant="", scaled=False, transposed=False, behind=None, axis=-1, outputs=("end",)):
    net = Net(17)
    x, swap = net.input([1, 8, 1, 16]), [*range(len(heads)), len(heads) + 1, len(heads)]

    def operand(letter, swapped):
        if letter in constant:
            return net.random(*heads, 16, 16)
        y = net.op("Reshape", net.conv(x, 8, 16 * int(np.prod(heads)), 1), i64(*heads, 16, 16))
        return net.op("Transpose", y, perm=swap) if swapped else y

    scores = net.op("MatMul", operand("q", True), operand("k", False))
    weights = net.op("Softmax", net.op("Mul", scores, f32(0.25)) if scaled else scores, axis=axis, name="weights")
    weights = net.op(behind, weights) if behind else weights
    if transposed:
        y = net.op("MatMul", operand("v", False), net.op("Transpose", weights, perm=swap), name="mixed")
    else:
        y = net.op("MatMul", weights, operand("v", True), name="mixed")
    if "end" in outputs:
        net.op("Relu", y, name="end")
    return net.model(*outputs)


def window(op, size, kernel, strides, group=1, **attrs):
    net = Net(attrs.pop("opset", 13))
    weights = [net.random(8, 4 // group, *kernel), net.random(8)] if op == "Conv" else []
    attrs |= {"group": group} if op == "Conv" else {}
    return net.model(net.op(op, net.input([1, 4, *size]), *weights, kernel_shape=kernel, strides=strides, **attrs))


def instance_norm(*shape, opset=13, after_conv=False):
    net = Net(opset)
    x = net.conv(net.input(shape), shape[1], shape[1], 1) if after_conv else net.op("Relu", net.input(shape))
    return net.model(net.op("InstanceNormalization", x, net.random(shape[1]), net.random(shape[1]), epsilon=1e-3))


def softmax(*shape, opset=13):
    net = Net(opset)
    return net.model(net.op("Softmax", net.op("Relu", net.input(shape)), axis=len(shape) - 1))


def two_heads(shares_input):
    net = Net(17)
    x = net.op("Flatten", net.op("GlobalAveragePool", net.conv(net.input([1, 3, 16, 16]), 3, 16)))
    inputs = enumerate([x, x if shares_input else net.op("Relu", x)])
    heads = (net.op("Gemm", each, noise(10, 16, seed=n), noise(10, seed=n), transB=1) for n, each in inputs)
    return net.model(net.op("Div", net.op("Add", *heads), f32(2)))


FAILING = {
    "distilled classifier": (two_heads(True), ["fuse_conv_conv_add"]),
    "box decoder": (box_decoder(), [SPLIT]),
    "batched conv": (split_conv(4), [SPLIT]),
    "repeated input": (concat(0, 1, 0), [CONCAT]),
    "one input twice": (concat(0, 0), [CONCAT]),
    "constant queries": (attention(constant="q"), [FIRST_FUSION, SECOND_FUSION]),
    "constant values": (attention(constant="v", scaled=True), [FIRST_FUSION, SECOND_FUSION]),
    "transposed attention": (attention(transposed=True), [SECOND_FUSION]),
    "attention as output": (attention(outputs=["mixed"]), [SECOND_FUSION]),
    "weights as output": (attention(scaled=True, outputs=["end", "weights"]), [SECOND_FUSION]),
    "softmax over columns": (attention(axis=-2), [SECOND_FUSION]),
    "dropout": (attention(behind="Dropout"), [SECOND_FUSION]),
    "identity": (attention(behind="Identity"), []),
    "conv stride 50": (window("Conv", [500], [100], [50]), []),
    "conv stride 9": (window("Conv", [30, 30], [3, 3], [9, 9], pads=[1] * 4), []),
    "patches of 18": (window("Conv", [36, 36], [18, 18], [18, 18]), []),
    "4x4 patches of 4 channels": (window("Conv", [36, 36], [9, 9], [9, 9]), []),
    "average stride 13": (window("AveragePool", [30, 30], [3, 3], [2, 13]), []),
    "max stride 11": (window("MaxPool", [33, 33], [11, 11], [11, 11]), []),
}
"""Each with the optimizer rules that have to be switched off."""

SOUND = {
    "two heads": two_heads(False),
    "one picture": split_conv(1),
    "3x3 conv": split_conv(4, kernel=3),
    "two inputs": concat(0, 1),
    "repeated feature map": concat(0, 1, 0, shape=(1, 1, 16, 16)),
    "attention": attention(),
    "scaled and transposed": attention(scaled=True, transposed=True),
    "scaled with identity": attention(scaled=True, behind="Identity"),
    "windows of heads": attention(heads=(2, 2), transposed=True),
    "three axes": attention(heads=(2,), constant="q"),
    "conv stride 14": window("Conv", [30, 30], [3, 3], [14, 14]),
    "patches of 9": window("Conv", [45, 45], [9, 9], [9, 9]),
    "global average": window("AveragePool", [19, 19], [19, 19], [19, 19]),
    "max stride 9": window("MaxPool", [30, 30], [3, 3], [9, 9]),
}
