"""The models of the cases in docs/cases.md."""

import onnx

from models.net import Net


def upsamplers() -> onnx.ModelProto:
    """The four Resizes that are reported to fail on SS928, and the two that work, on one gray input."""
    net = Net()
    x = net.input([1, 1, 160, 320])
    chain = x
    for step in (1, 2, 3):
        chain = net.resize(chain, 2, "nearest", "asymmetric", name=f"chain_{step}")
    return net.model(
        net.resize(x, 2, name="bilinear_x2"),
        net.resize(x, 8, name="bilinear_x8"),
        net.resize(x, 8, "nearest", "asymmetric", name="nearest_x8"),
        chain,
    )


def tracker() -> onnx.ModelProto:
    """A Siamese tracker: a 127x127 template is correlated with a 255x255 search area."""
    net = Net()
    weights = [net.constant(net.random(8, 3, 7, 7) / 64), net.constant(net.random(8, 8, 3, 3))]
    features = []
    for name, size in (("template", 127), ("search", 255)):
        x = net.op("Relu", net.op("Conv", net.input([1, 3, size, size], name), weights[0], strides=[4, 4]))
        features.append(net.op("Conv", x, weights[1], strides=[2, 2]))
    return net.model(net.op("Conv", features[1], features[0], name="response"))


def detector() -> onnx.ModelProto:
    """A 320x320 detector's backbone and one head."""
    net = Net(opset=11)
    x, channels = net.input([1, 3, 320, 320]), 3
    for width in (8, 16, 16, 16):
        x, channels = net.op("Relu", net.conv(x, channels, width, stride=2)), width
    return net.model(net.conv(x, channels, 6, kernel=1, name="boxes"))
