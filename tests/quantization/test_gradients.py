"""Each rule beside a central difference of onnxruntime's results."""

import numpy as np
import onnx
import pytest
from support import f32, i64, noise, run

from models.net import Net
from prepfold.graph.inference import infer
from prepfold.graph.storage import load_graph
from prepfold.quantization.gradients import Backward


def split(net, x):
    net.nodes.append(onnx.helper.make_node("Split", [x], ["a", "b"], axis=1))
    return net.op("Concat", "b", "b", x, axis=1)


CASES = {
    "conv": lambda n, x: n.op("Conv", x, n.random(6, 4, 3, 3), pads=[1, 0, 2, 1]),
    "strided groups": lambda n, x: n.op("Conv", x, n.random(6, 2, 3, 2), group=2, strides=[2, 2], pads=[0, 1, 1, 0]),
    "dilated": lambda n, x: n.op("Conv", x, n.random(4, 1, 3, 3), group=4, dilations=[2, 1], pads=[2, 1, 2, 1]),
    "patches": lambda n, x: n.op("Conv", x, n.random(5, 4, 4, 4), strides=[4, 4], pads=[1] * 4),
    "transposed": lambda n, x: n.op("ConvTranspose", x, n.random(4, 3, 3, 3), strides=[2, 2], output_padding=[1, 1]),
    "max pool": lambda n, x: n.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "average pool": lambda n, x: n.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2]),
    "excitation": lambda n, x: n.op("Mul", x, n.op("HardSigmoid", n.op("GlobalAveragePool", x))),
    "silu": lambda n, x: n.op("Mul", x, n.op("Sigmoid", x)),
    "quotient": lambda n, x: n.op("Div", n.op("Tanh", x), n.op("Add", n.op("ReduceL2", x, axes=[1]), f32(1))),
    "difference": lambda n, x: n.op("Sub", n.op("Relu", x), n.op("ReduceMax", x, axes=[-1])),
    "attention": lambda n, x: n.op(
        "MatMul", n.op("Softmax", n.op("MatMul", x, n.op("Transpose", x, perm=[0, 1, 3, 2])), axis=-1), x
    ),
    "gemm": lambda n, x: n.op("LogSoftmax", n.op("Gemm", n.op("Flatten", x), n.random(5, 360), transB=1)),
    "layer norm": lambda n, x: n.op("LayerNormalization", x, n.random(10), n.random(10)),
    "instance norm": lambda n, x: n.op("InstanceNormalization", x, n.random(4), n.random(4)),
    "picking": lambda n, x: n.op("Gather", n.op("Pad", x, i64(0, 0, 1, 0, 0, 0, 0, 2)), i64(0, 3, 3), axis=2),
    "nearest": lambda n, x: n.op("Resize", x, "", f32(1, 1, 2, 2)),
    "split": split,
}


@pytest.mark.parametrize("case", CASES)
def test_a_gradient_gives_the_change_along_any_direction(case):
    net = Net(17)
    model = net.model(CASES[case](net, net.input([1, 4, 9, 10])))
    graph, x, direction = infer(load_graph(model)), noise(1, 4, 9, 10), noise(1, 4, 9, 10, seed=1)
    change = (run(model, x + 1e-3 * direction)[0] - run(model, x - 1e-3 * direction)[0]) / 2e-3
    backward, [output] = Backward(graph), graph.outputs
    found = backward.gradients(backward.values({"image": x}), {output: change}, ["image"])["image"]
    assert (found * direction).sum() == pytest.approx(np.square(change).sum(), rel=0.02)
