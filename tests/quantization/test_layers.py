"""Which tensors are rounded. The expectations are the tensors that rknn-toolkit2 2.5.0 lists for such layers."""

from support import f32

from models.net import Net
from prepfold.graph.inference import infer
from prepfold.graph.storage import load_graph
from prepfold.quantization.layers import QuantizedGraph
from prepfold.vendors.catalog import load_target


def rounded(net, output):
    layers = QuantizedGraph(infer(load_graph(net.model(output))), load_target("rk3588").scheme).layers
    return [[name for step in layer.steps for name in step.outputs] for layer in layers]


def test_a_conv_is_rounded_before_a_table_but_not_before_a_relu():
    net = Net()
    x = net.op("Relu", net.conv(net.input([1, 3, 8, 8]), 3, 8), name="relu")
    x = net.conv(net.op("MaxPool", x, kernel_shape=[2, 2]), 8, 8, name="conv")
    assert rounded(net, net.op("Mul", x, net.op("Sigmoid", x), name="silu")) == [["relu"], ["conv", "silu"]]


def test_a_norm_and_an_attention_are_one_layer_each():
    net = Net()
    x = net.input([1, 6, 8])
    centred = net.op("Sub", x, net.op("ReduceMean", x, axes=[-1]))
    variance = net.op("ReduceMean", net.op("Pow", centred, f32(2)), axes=[-1])
    x = net.op("Div", centred, net.op("Sqrt", net.op("Add", variance, f32(1e-5))))
    x = net.op("Add", net.op("Mul", x, net.random(8)), net.random(8), name="norm")
    q, k, v = (net.op("Add", net.op("MatMul", x, net.random(8, 8)), net.random(8), name=name) for name in "qkv")
    scores = net.op("Mul", net.op("MatMul", q, net.op("Transpose", k, perm=[0, 2, 1])), f32(0.3))
    y = net.op("MatMul", net.op("Softmax", scores), v, name="attention")
    assert rounded(net, y) == [["norm"], ["q"], ["k"], ["v"], [scores, "softmax_18", "attention"]]
