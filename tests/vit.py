"""A small vision transformer, spelt in the ways that exporters have."""

import numpy as np
import onnx
from support import f32, i64

from models.net import Net

WIDTH, HEADS, TOKENS = 32, 2, 17


def transformer(fused=True, spelt_norms=False, embeds=False):
    """One channel of its stream is large."""
    net = Net(17)

    def linear(x, before, after):
        return net.op("Add", net.random(after) / 4, net.op("MatMul", x, net.random(after, before).T))

    def norm(x):
        gain, bias = 1 + net.random(WIDTH) / 4, net.random(WIDTH) / 4
        gain[3] = 0.05
        if not spelt_norms:
            return net.op("LayerNormalization", x, gain * 3, bias)
        centred = net.op("Sub", x, net.op("ReduceMean", x, axes=[-1]))
        variance = net.op("ReduceMean", net.op("Pow", centred, np.array(2, np.float32)), axes=[-1])
        unit = net.op("Div", centred, net.op("Sqrt", net.op("Add", variance, f32(1e-5))))
        return net.op("Add", net.op("Mul", unit, gain * 3), bias)

    def heads(x):
        if not fused:
            split = (net.op("Reshape", linear(x, WIDTH, WIDTH), i64(1, TOKENS, HEADS, -1)) for _ in range(3))
            return [net.op("Transpose", each, perm=[0, 2, 1, 3]) for each in split]
        parts = net.op("Reshape", linear(x, WIDTH, 3 * WIDTH), i64(1, TOKENS, 3, HEADS, -1))
        parts = net.op("Transpose", parts, perm=[2, 0, 3, 1, 4])
        return [net.op("Gather", parts, np.array(at)) for at in range(3)]

    patches = net.op("Conv", net.input([1, 3, 32, 32]), net.random(WIDTH, 3, 8, 8), strides=[8, 8])
    tokens = net.op("Transpose", net.op("Reshape", patches, i64(1, WIDTH, -1)), perm=[0, 2, 1])
    positions = net.random(1, TOKENS, WIDTH)
    positions[..., 3] = 12
    x = net.op("Add", net.op("Concat", net.random(1, 1, WIDTH), tokens, axis=1), positions)
    for _ in range(2):
        q, k, v = heads(norm(x))
        scores = net.op("Mul", net.op("MatMul", q, net.op("Transpose", k, perm=[0, 1, 3, 2])), f32(0.25))
        mixed = net.op("Transpose", net.op("MatMul", net.op("Softmax", scores, axis=-1), v), perm=[0, 2, 1, 3])
        written = linear(net.op("Reshape", mixed, i64(1, TOKENS, WIDTH)), WIDTH, WIDTH)
        x = net.op("Add", x, net.op("Mul", written, 1 + net.random(WIDTH) / 4))
        hidden = linear(norm(x), WIDTH, 128)
        gate = net.op("Add", net.op("Erf", net.op("Div", hidden, f32(2**0.5))), f32(1))
        x = net.op("Add", x, linear(net.op("Mul", net.op("Mul", hidden, gate), f32(0.5)), 128, WIDTH))
    x = net.op("Gather", norm(x), np.array(0), axis=1)
    return onnx.shape_inference.infer_shapes(net.model(x if embeds else net.op("Gemm", x, net.random(10, WIDTH).T)))
