"""The warning about preprocessing that costs much beside its model."""

import re

import pytest
from support import IMAGENET

import prepfold
from models.net import Net

CAMERA = {"source_format": "nv12", "yuv": "bt601-video", "source_size": "256x144", "fit": "letterbox"}


def network(depth):
    net = Net()
    x = net.conv(net.input([1, 3, 32, 32]), 3, 32)
    for _ in range(depth):
        x = net.conv(x, 32, 32)
    return net.model(x)


def told(result):
    return [each for each in result.warnings if "model's cost" in each]


def percent(result):
    (warning,) = told(result)
    return int(re.search(r"about (\d+)%", warning)[1])


@pytest.mark.parametrize(("target", "hardware"), [("rk3588", "RGA"), ("horizon-x3", "VPS"), ("ascend310p", "DVPP")])
def test_convert_and_audit_name_the_cost_and_the_cures(target, hardware):
    (warning,) = told(prepfold.convert(network(0), target=target, **CAMERA))
    assert all(word in warning for word in (target, "estimate", hardware, "--source-size"))
    assert told(prepfold.audit(network(0), target=target, **CAMERA)) == [warning]


def test_the_figure_is_the_bytes_moved(tmp_path):
    (target := tmp_path / "memory.toml").write_text("[cost]\nmultiply_adds_per_byte = 1e9\n")
    net = Net()
    model = net.model(net.op("Relu", net.input([1, 3, 512, 512])))
    result = prepfold.convert(model, target=target, source_size="1000x700", fit="stretch")
    assert percent(result) == pytest.approx(100 * (1000 * 700 + 512 * 512) / (2 * 512 * 512), abs=1)


def test_the_same_steps_are_no_news_beside_a_larger_model():
    small, larger, large = (prepfold.audit(network(depth), target="rk3588", **CAMERA) for depth in (0, 2, 40))
    assert percent(small) > percent(larger) > 25
    assert not told(large)


@pytest.mark.parametrize("said", [{}, IMAGENET, {**IMAGENET, "fit": "letterbox"}])
def test_what_the_graph_does_not_do_costs_nothing(said):
    assert not told(prepfold.convert(network(0), target="rk3588", **said))


def test_a_target_of_your_own_names_its_hardware(tmp_path):
    (target := tmp_path / "own.toml").write_text('extends = "rk3588"\nframe_hardware = "Our ISP scales."\n')
    (warning,) = told(prepfold.audit(network(0), target=target, **CAMERA))
    assert ("Our ISP scales." in warning, "RGA" in warning) == (True, False)
