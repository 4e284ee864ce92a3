import graphs
import numpy as np
import onnx
import pytest
from support import f32, i64, legalized, noise, run

import prepfold
from models.net import Net

PICTURE = np.random.default_rng(0).random((1, 3, 16, 16), np.float32)
HALVES = {"target": "rk3588", "precision": "fp16"}


def largest_inside(model):
    exposed = onnx.shape_inference.infer_shapes(model)
    exposed.graph.output.extend(exposed.graph.value_info)
    return max(np.abs(each).max() for each in run(exposed, PICTURE))


def spelt_norm(net, x):
    squares = net.op("ReduceMean", net.op("Mul", x, x), axes=[1])
    return net.op("Mul", x, net.op("Pow", net.op("Add", squares, f32(1e-3)), f32(-0.5)))


ENDINGS = {
    "norm": lambda net, x: net.op("InstanceNormalization", x, noise(8), noise(8)),
    "spelt-out norm": spelt_norm,
    "batch norm": lambda net, x: net.op(
        "BatchNormalization", x, noise(8), noise(8), 1e5 * noise(8), np.full(8, 1e12, "f")
    ),
    "gate": lambda net, x: net.op("Mul", net.op("Mul", x, net.op("Sigmoid", x)), f32(1e-6)),
    "limits": lambda net, x: net.op(
        "Div",
        net.op("Pad", net.op("Clip", x, f32(-1e5)[0, ...], f32(9e5)[0, ...]), i64(*[0, 0, 1, 1] * 2), f32(2e5)[0, ...]),
        f32(1e6),
    ),
    "offset": lambda net, x: net.op("Mul", net.op("Add", x, 1e6 * noise(8, 1, 1)), f32(1e-6)),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_no_value_is_left_beyond_fp16(ending):
    net = Net(17)
    model = net.model(ENDINGS[ending](net, net.op("Conv", net.input(PICTURE.shape), 1e6 * net.random(8, 3, 3, 3))))
    assert largest_inside(model) > 1e5
    assert largest_inside(legalized(model, PICTURE, **HALVES).model) < 65504


def test_an_audit_foresees_the_overflow_and_its_cure_only_in_fp16():
    findings = [each for each in prepfold.audit(graphs.loud(), **HALVES).findings if each.rule == "fp16-range"]
    assert findings
    assert all(each.fixable for each in findings)
    assert "fp16-range" not in [each.rule for each in prepfold.audit(graphs.loud(), target="rk3588").findings]


def test_an_output_that_overflows_is_left_to_the_host():
    net = Net(17)
    model = net.model(net.op("Mul", net.conv(net.input(PICTURE.shape), 3, 8), f32(1e6)))
    assert [each.fixable for each in prepfold.audit(model, **HALVES).findings] == [False]
    assert largest_inside(prepfold.convert(model, cut="auto", **HALVES).model) < 65504


def test_a_mask_of_minus_infinity_is_no_overflow():
    net = Net(17)
    masked = net.op("Add", net.conv(net.input(PICTURE.shape), 3, 8), f32(*[0, -1e9] * 8))
    assert not prepfold.audit(net.model(net.op("Softmax", masked, axis=3)), **HALVES).findings
