import numpy as np
import pytest
from support import f32, legalized, noise, ops, run

import prepfold
from models.net import Net

FORMS = {
    -0.5: lambda net, v: net.op("Div", f32(1), net.op("Sqrt", v)),
    0.5: lambda net, v: net.op("Sqrt", v),
    -1: lambda net, v: net.op("Reciprocal", v),
}


@pytest.mark.parametrize("power", FORMS)
@pytest.mark.parametrize("shape", [(1, 1, 8, 250), (1, 2000, 1), (1, 2000, 1, 1)], ids=str)
def test_a_root_is_right_to_3e_6_of_itself_over_25_decades(power, shape):
    net = Net(17)
    model = net.model(FORMS[power](net, net.op("Add", net.op("Abs", net.input(shape)), f32(1e-12))))
    converted = prepfold.convert(model, target="rv1106").model
    values = np.geomspace(1e-12, 1e13, 2000, dtype=np.float32).reshape(shape)
    assert {"Div", "Sqrt", "Reciprocal"}.isdisjoint(ops(converted))
    np.testing.assert_allclose(run(converted, values)[0], (values.astype(np.float64) + 1e-12) ** power, rtol=3e-6)


@pytest.mark.parametrize("divisor", ["Abs", "Tanh"])
def test_a_divisor_that_may_reach_0_stays(divisor):
    net = Net(17)
    x = net.input((1, 1, 4, 4))
    below = net.op(divisor, x) if divisor == "Abs" else net.op("Add", net.op(divisor, x), f32(1e-3))
    assert {"Div", "Reciprocal"} & set(ops(prepfold.convert(net.model(net.op("Div", x, below)), target="rv1106").model))


@pytest.mark.parametrize("shape", [(1, 9, 16), (1, 16), (1, 5, 6, 16), (1, 1, 16)], ids=str)
def test_a_chip_without_norms_gets_them_as_plain_layers(shape):
    net = Net(17)
    model = net.model(
        net.op("LayerNormalization", net.input(shape), noise(16), noise(16, seed=1), axis=-1, epsilon=1e-6)
    )
    assert not [each for each in legalized(model, noise(*shape), target="rv1106").findings if each.op_type != "Input"]


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 5, 6), 1), ((2, 5, 6), -1), ((1, 3, 5, 6), 2), ((2, 5, 6), 0)], ids=str
)
def test_a_running_sum_becomes_a_conv(shape, axis, reverse, exclusive):
    net = Net(17)
    model = net.model(net.op("CumSum", net.input(shape), np.array(axis), reverse=reverse, exclusive=exclusive))
    assert "CumSum" not in ops(legalized(model, noise(*shape), target="rk3568").model)
