"""QDQ models, judged by onnxruntime's own QuantizeLinear and DequantizeLinear."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import weak_models
from support import assert_close, f32, noise, ops, run, save_picture

import prepfold
from models.net import Net
from prepfold.graph.inference import infer
from prepfold.graph.proto import from_proto, to_proto
from prepfold.quantization.gains import with_gains_folded
from prepfold.quantization.marking import with_all_extremes
from prepfold.quantization.plan import Plan
from prepfold.quantization.qdq import as_qdq
from prepfold.vendors.catalog import load_target

SCHEME = load_target("sm8650").scheme
X = noise(1, 8, 12, 12)
PAIR = ("QuantizeLinear", "DequantizeLinear")


def around(middle, opset=17):
    net = Net(opset)
    return net.model(net.conv(middle(net, net.conv(net.input(X.shape), 8, 8, name="head")), 8, 8, name="tail"))


def quantized(model, x=X, scheme=SCHEME, **plan):
    graph = infer(from_proto(model))
    result = to_proto(as_qdq(graph, scheme, with_all_extremes(Plan(**plan), graph, [{"image": x}])))
    onnx.checker.check_model(result)
    return result


def decibels(model, other, x=X):
    [right], [rounded] = run(model, x), run(other, x)
    return 10 * np.log10(np.sum(right**2) / np.sum((right - rounded) ** 2))


def batch_norm(net, x):
    return net.op("BatchNormalization", x, net.random(8), net.random(8), net.random(8), np.abs(net.random(8)) + 0.5)


def gelu(net, x, factor=0.5):
    gate = net.op("Add", net.op("Erf", net.op("Div", x, f32(2**0.5))), f32(1))
    return net.op("Mul", net.op("Mul", x, gate), f32(factor))


def spelt_norm(net, x):
    centred = net.op("Sub", x, net.op("ReduceMean", x, axes=[-1]))
    variance = net.op("ReduceMean", net.op("Pow", centred, f32(2)), axes=[-1])
    return net.op("Div", centred, net.op("Sqrt", net.op("Add", variance, f32(1e-5))))


MIDDLES = {
    "relu": lambda n, x: n.op("Relu", x),
    "relu6": lambda n, x: n.op("Clip", x, np.array(0, "f"), np.array(0.6, "f")),
    "clip above 0": lambda n, x: n.op("Clip", x, np.array(0.2, "f"), np.array(2, "f")),
    "relu beside its input": lambda n, x: n.op("Add", n.op("Relu", x), x),
    "silu": lambda n, x: n.op("Mul", x, n.op("Sigmoid", x)),
    "gelu": gelu,
    "batch norm": batch_norm,
    "batch norm alone": lambda n, x: batch_norm(n, n.op("Tanh", x)),
    "gains": lambda n, x: n.op("Sub", n.op("Div", n.op("Mul", n.random(8, 1, 1), x), f32(3)), f32(1)),
    "a constant less it": lambda n, x: n.op("Sub", f32(1), x),
    "a gain for each column": lambda n, x: n.op("Mul", x, n.random(12)),
    "moves": lambda n, x: n.op("MaxPool", n.op("Transpose", x, perm=[0, 1, 3, 2]), kernel_shape=[2, 2]),
    "concat": lambda n, x: n.op("Concat", x, n.op("Relu", x), axis=2),
    "resize": lambda n, x: n.resize(x, 2),
    "grouped deconvolution": lambda n, x: n.op("ConvTranspose", x, n.random(8, 2, 2, 2), n.random(8), group=4),
    "matmul": lambda n, x: n.op("Add", n.op("MatMul", x, n.random(12, 5)), n.random(5)),
    "layer norm": lambda n, x: n.op("LayerNormalization", x, n.random(12), n.random(12)),
    "spelt norm": spelt_norm,
}


@pytest.mark.parametrize("name", MIDDLES)
def test_every_op_lies_between_quantizers_and_loses_only_rounding(name):
    model = around(MIDDLES[name])
    result = quantized(model)
    makers = {each: node.op_type for node in result.graph.node for each in node.output}
    for node in (each for each in result.graph.node if each.op_type not in PAIR):
        readers = {each.op_type for each in result.graph.node if node.output[0] in each.input}
        assert (makers[node.input[0]], readers) == ("DequantizeLinear", {"QuantizeLinear"})
    assert 26 < decibels(model, result) < 50
    assert_close(run(model, X)[0], run(to_proto(with_gains_folded(infer(from_proto(model)))), X)[0])


def gate(net, x):
    return net.op("Add", f32(1), net.op("Erf", net.op("Mul", f32(0.5**0.5), x)))


GELUS = {
    "as PyTorch writes it": gelu,
    "behind a Transpose": lambda n, x: gelu(n, n.op("Transpose", x, perm=[0, 1, 3, 2])),
    "beside its input": lambda n, x: n.op("Add", gelu(n, x), x),
    "before a gain": lambda n, x: n.op("Mul", gelu(n, x), f32(3)),
    "with the input halved": lambda n, x: n.op("Mul", n.op("Mul", x, f32(0.5)), gate(n, x)),
    "with the gate halved": lambda n, x: n.op("Mul", x, n.op("Div", gate(n, x), f32(2))),
}
LOOKALIKES = {
    "another factor": lambda n, x: gelu(n, x, 0.6),
    "another input": lambda n, x: n.op("Mul", n.op("Mul", n.op("Tanh", x), f32(0.5)), gate(n, x)),
    "a squared gate": lambda n, x: n.op("Mul", n.op("Mul", *[gate(n, x)] * 2), f32(0.5)),
    "a sum": lambda n, x: n.op("Mul", n.op("Add", x, gate(n, x)), f32(0.5)),
}


@pytest.mark.parametrize("name", GELUS | LOOKALIKES)
def test_only_a_true_gelu_becomes_one_node_and_the_audit_knows_which(name):
    model, is_true = around((GELUS | LOOKALIKES)[name]), name in GELUS
    result = quantized(model)
    assert ("Gelu" in ops(result), "Erf" in ops(result)) == (is_true, not is_true)
    assert decibels(model, result) > 22
    assert prepfold.audit(model, target="sm8650").passed == is_true


def test_the_plan_gives_the_ranges_and_the_16_bits():
    model = around(MIDDLES["relu"])
    [clipped] = run(quantized(model, ranges={"tail": (0, 0.51)}), X)
    assert np.abs(clipped - run(model, X)[0].clip(0, 0.51)).mean() < 0.01
    assert np.allclose(clipped / 0.002, np.rint(clipped / 0.002), atol=1e-3)
    some, every = (quantized(model, wide=wide) for wide in (("tail",), ("head", "tail")))
    assert decibels(model, quantized(model)) < decibels(model, some) < decibels(model, every)  # Weights keep 8 bits.


@pytest.mark.parametrize(("scheme", "opset"), [(replace(SCHEME, symmetric=True), 17), (SCHEME, 11)])
def test_symmetric_tensors_and_an_opset_without_axes(scheme, opset):
    model = around(MIDDLES["relu"], opset)
    assert decibels(model, quantized(model, scheme=scheme)) > 28


def test_bytes_are_taken_as_they_are_and_a_dead_channel_keeps_its_bias():
    net, pixels = Net(17), np.arange(256, dtype=np.uint8).reshape(1, 1, 16, 16)
    x = net.op("Cast", net.input(pixels.shape, dtype="uint8"), to=onnx.TensorProto.FLOAT)
    model = net.model(net.op("Conv", x, f32(1, 1e-12).reshape(2, 1, 1, 1), f32(0, 100)))
    result = quantized(model, pixels)
    assert (result.graph.node[0].op_type, np.abs(run(result, pixels)[0] - run(model, pixels)[0]).max() < 0.01) == (
        PAIR[1],
        True,
    )


@pytest.mark.slow
def test_the_qdq_target_gives_a_tuned_model_that_needs_only_standard_ops(cli):
    Path("photos").mkdir()
    for seed in range(8):
        save_picture(f"photos/{seed}.png", 32, 32, seed)
    model, figures = weak_models.unequal_channels(), []
    x = np.random.default_rng(5).random(
        [each.dim_value for each in model.graph.input[0].type.tensor_type.shape.dim], "f"
    )
    for name, tune in (("plain.onnx", False), ("tuned.onnx", True)):
        result = prepfold.build(
            model, name, target="qdq", preset="unit", calibration="photos", tune=tune, min_agreement=0
        )
        built = onnx.load(result.artifact)
        assert ({node.domain for node in built.graph.node}, set(PAIR) <= set(ops(built))) == ({""}, True)
        figures.append(
            10 * np.log10(np.var(run(model, x)[0]) / np.mean((run(built, 255 * x)[0] - run(model, x)[0]) ** 2))
        )
    assert figures[1] > max(figures[0] + 6, 15)
