"""With a stand-in for hb_mapper. test_horizon.py has the real one."""

import sys
from pathlib import Path

import onnx
import pytest
from support import ROOT, save_picture

import prepfold
from models.net import Net

LONG = "/a/name/that/is/too/long/for/the/table/Tanh"


@pytest.fixture
def build(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests" / "fake_mapper"))
    save_picture("photo.png", 16, 16)
    net = Net(11)
    model = net.model(net.conv(net.op("Tanh", net.conv(net.input([1, 3, 16, 16]), 3, 4), name=LONG), 4, 4))
    usual = {"target": "horizon-x5", "preset": "imagenet", "calibration": "photo.png", "toolchain": sys.executable}
    return lambda **options: prepfold.build(model, "m.bin", **usual | options)


@pytest.mark.parametrize(
    "camera", [{}, {"source_format": "bgr", "source_layout": "nhwc"}, {"source_format": "nv12", "yuv": "bt601-full"}]
)
def test_the_simulator_gets_the_cameras_pixels(build, camera):
    assert build(optimize="O0", **camera).accuracy.outputs[0].snr_db == pytest.approx(40, abs=0.05)


def test_the_log_is_read_and_the_winner_is_optimized(build):
    result = build()
    assert [each.node for each in result.cpu_layers] == [LONG]
    assert result.targets[0].compiler.estimates == {"latency_us": 6.5, "traffic_kb": 10}
    assert (onnx.load("m.bin").doc_string, "O3" in Path("m.horizon.yaml").read_text()) == ("O3", True)


def test_a_refusal_is_quoted_and_a_part_of_a_model_is_none(build, monkeypatch):
    monkeypatch.setenv("FAKE_MAPPER", "refuse")
    assert build().problem == "nothing builds: It will not do"
    monkeypatch.setenv("FAKE_MAPPER", "cut")
    with pytest.raises(prepfold.InputError, match="incomplete model of 100 bytes"):
        build()
    assert not Path("m.bin").exists()
