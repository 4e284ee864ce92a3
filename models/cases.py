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
