"""Graphs that are no chain of 2-D layers, through Rockchip's real compiler and simulator."""

import json
import subprocess

import graphs
import numpy as np
import pytest
from support import assert_close, picture, run, save_picture
from vit import transformer

import prepfold

pytestmark = pytest.mark.slow

SIMULATE = """
import json, runpy, sys, numpy as np
rknn = runpy.run_path(sys.argv[1])["rknn"]
rknn.init_runtime()
for name in sys.argv[2:]:
    np.save(name, rknn.inference([np.load(name)])[0])
"""
CASES = {
    "loop": (graphs.refinement, {}),
    "branches": (lambda: graphs.gate(threshold=0.2), {"target": "rv1106", "allow_approximate": True}),
    "recurrence": (lambda: graphs.recurrent("GRU"), {"target": "rv1106"}),
    "states": (lambda: graphs.recurrent("RNN", states=True), {"target": "rv1106"}),
    "loop on data": (graphs.loop_on_data, {}),
    "two stages": (graphs.proposals, {}),
    "video": (graphs.clip, {"target": "rv1106"}),
    "overflow": (graphs.loud, {"precision": "fp16"}),
    "setting": (graphs.with_setting, {"set_input": "zoom=2"}),
    "float weights": (graphs.half_quantized, {"target": "rv1106"}),
    "running sum": (graphs.running_sum, {"target": "rk3566"}),
    "wide maximum": (graphs.widest_value, {"cut": "none"}),
    "norms": (transformer, {"target": "rv1106", "min_agreement": 0.8}),
    "tokens": (transformer, {"target": "rk3568", "min_agreement": 0.8}),
}


@pytest.fixture
def built(rknn_python, tmp_path):
    for seed in range(6):
        save_picture(tmp_path / f"{seed}.png", 64, 64, seed)
    usual = {"target": "rk3588", "calibration": tmp_path, "toolchain": rknn_python, "tune": False}
    return lambda model, **options: prepfold.build(model, tmp_path / "out" / "m.rknn", **(usual | options))


def simulated(result, python, folder, *frames):
    files = [folder / f"frame{number}.npy" for number in range(len(frames))]
    for file, frame in zip(files, frames, strict=True):
        np.save(file, frame)
    subprocess.run([python, "-c", SIMULATE, result.settings.file, *files], check=True, capture_output=True, timeout=120)
    return [np.load(file) for file in files]


@pytest.mark.parametrize("case", CASES)
def test_it_builds_at_once_and_stays_on_the_npu(built, case):
    make, options = CASES[case]
    result = built(make(), preset="unit", **options)
    assert (result.problem, len(result.attempts)) == (None, 1)
    assert not [each for each in result.cpu_layers if each.op_type != "Reshape"]
    assert result.accuracy.outputs[0].snr_db > 15 or case == "two stages"


def test_the_application_feeds_a_model_of_bytes_its_bytes(built, rknn_python, tmp_path):
    model, frame = graphs.of_bytes((1, 32, 32, 3)), picture(32, 32, seed=9)[None]
    assert_close(run(model, frame), simulated(built(model), rknn_python, tmp_path, frame), tolerance=0.05)


def test_one_artifact_takes_every_shape(built, rknn_python, tmp_path):
    sizes, model = [(64, 48), (32, 32), (16, 24)], graphs.any_size()
    result = built(model, preset="unit", input_shape=[(1, 3, height, width) for width, height in sizes], tune=True)
    shapes = json.loads(json.dumps(result.to_json()))["verdict"]["shapes"]
    assert [(each["inputs"]["image"][:1:-1], each["passed"]) for each in shapes] == [
        (list(each), True) for each in sizes
    ]
    frames = [picture(*each, seed=9)[None] for each in sizes]
    expected = [run(model, (each.transpose(0, 3, 1, 2) / 255).astype(np.float32))[0] for each in frames]
    assert_close(expected, simulated(result, rknn_python, tmp_path, *frames), tolerance=0.08)
