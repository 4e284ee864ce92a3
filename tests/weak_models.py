"""Small models with one layer, `weak`, that takes badly to int8."""

import numpy as np
from support import f32

from models.net import Net

SHAPE = (1, 3, 32, 32)


def _around(middle, width=8):
    net = Net()
    x = net.op("Relu", net.conv(net.input(SHAPE), 3, 8, name="first"))
    x = net.op("Relu", net.conv(x, 8, 8, name="second"))
    x = net.op("Relu", net.conv(middle(net, x), width, 8, name="fourth"))
    for _ in range(15):  # So that two layers in 16 bits add less than 30% to the traffic.
        x = net.op("Relu", net.conv(x, 8, 8))
    return net.model(net.conv(x, 8, 4, name="y"))


def unequal_channels(activation="Relu", gain=1):
    """One channel is 200 times larger than the others, and the next layer hardly reads it. It reads those by `gain`."""
    sizes = f32(200, *[1] * 7)

    def middle(net, x):
        x = net.op("Conv", x, net.random(8, 8, 1, 1) * sizes.reshape(8, 1, 1, 1), f32(200, *[0] * 7), name="weak")
        x = net.op(activation, x)
        return net.op("Conv", x, f32(1 / 200, *[gain] * 7).reshape(8, 1, 1, 1), group=8, name="reader")

    return _around(middle)


def outliers():
    """A spike at one pixel of every channel, which the next layer masks."""
    spike = np.zeros((1, 8, 32, 32), np.float32)
    spike[0, :, 0, 0] = 2000

    def middle(net, x):
        x = net.op("Add", net.conv(x, 8, 8, name="weak"), spike)
        return net.op("Mul", net.op("Abs", x), (spike == 0).astype(np.float32), name="reader")

    return _around(middle)


def unlike_parts():
    def middle(net, x):
        large, small = (net.op("Conv", x, net.random(8, 8, 1, 1) * size) for size in (300, 1))
        x = net.op("Concat", large, small, axis=1, name="weak")
        return net.op("Conv", x, f32(*[1 / 300] * 8, *[1] * 8).reshape(16, 1, 1, 1), group=16, name="reader")

    return _around(middle, 16)


def weak_weights():
    """One huge weight for a channel that is always 0."""

    def middle(net, x):
        x = net.op("Relu", net.op("Conv", x, net.random(8, 8, 1, 1), f32(-1000, *[1] * 7)))
        weights = net.random(8, 8, 3, 3)
        weights[:, 0, 0, 0] = 60
        return net.op("Conv", x, weights, pads=[1] * 4, name="weak")

    return _around(middle)


def massive_residual():
    """As in a transformer: one huge channel runs along the residuals, past layers of many weights."""
    net = Net()
    x = net.op("Conv", net.input(SHAPE), net.random(128, 3, 8, 8), f32(500, *[0] * 127), strides=[8, 8])
    for _ in range(4):
        x = net.op("Add", x, net.op("Conv", net.op("Tanh", x), net.random(128, 128, 3, 3) / 2, pads=[1] * 4))
    return net.model(net.conv(net.op("Tanh", x), 128, 8, kernel=1))


def weak_first_layer():
    """One channel of the layer that reads the picture drowns the others, and the next layer does without it."""
    net, gains = Net(), np.array([200, *[1] * 7], np.float32)
    x = net.op("Conv", net.input([1, 3, 32, 32]), net.random(8, 3, 3, 3) * gains.reshape(8, 1, 1, 1), name="first")
    return net.model(net.op("Conv", net.op("Elu", x), net.random(32, 8, 3, 3) / gains.reshape(1, 8, 1, 1)))
