"""Judged by Rockchip's real compiler and simulator."""

import json
import subprocess
from pathlib import Path

import detectors
import onnx
import pytest
import weak_models
from support import save_picture, thorough
from vit import transformer

import prepfold
from benchmarks.corpus import description
from benchmarks.detections import Score, letterboxed, script_outputs
from benchmarks.verdicts.builds import script_repeats_it
from prepfold.building.goal import Goal

pytestmark = pytest.mark.slow


def test_a_cut_saves_the_scores(rknn_python, cli):
    Path("photos").mkdir()
    for seed in range(4):
        save_picture(f"photos/{seed}.png", 64, 64, seed)
    options = {"target": "rk3588", "preset": "unit", "calibration": "photos", "toolchain": rknn_python}
    whole, cut = (
        prepfold.build(detectors.joined_output(), f"{c}.rknn", cut=c, tune=False, **options) for c in ("none", "auto")
    )
    assert whole.accuracy.outputs[0].small_part_snr_db < 1
    assert cut.accuracy.outputs[0].small_part_snr_db > 30
    assert script_repeats_it(cut, rknn_python)


@pytest.mark.parametrize(("activation", "cure"), [("Relu", "equalized"), ("Elu", "ranges")])
def test_tuning_cures_a_weak_layer(rknn_python, cli, activation, cure):
    Path("photos").mkdir()
    for seed in range(8):
        save_picture(f"photos/{seed}.png", 32, 32, seed)
    options = {"target": "rk3588", "preset": "unit", "calibration": "photos", "toolchain": rknn_python}
    model = weak_models.unequal_channels(activation, gain=20)  # So that later biases do not drown the noise.
    result = prepfold.build(model, "out.rknn", tune=True, max_cost=1.6, min_snr=20, **options)
    assert result.candidates[0].accuracy.outputs[0].snr_db < 12
    assert (result.passed, any(cure in each.change for each in result.steps)) == (True, True)
    assert script_repeats_it(result, rknn_python)


def test_the_native_input_is_of_the_type_that_the_compiler_gives_it(rknn_python, tmp_path):
    for seed in range(4):
        save_picture(tmp_path / f"{seed}.png", 32, 32, seed)
    options = {"target": "rk3588", "preset": "unit", "calibration": tmp_path, "toolchain": rknn_python}
    result = prepfold.build(
        weak_models.weak_first_layer(), tmp_path / "o" / "m.rknn", min_snr=50, max_cost=3, **options
    )
    packed = prepfold.pack(result.output, tmp_path / "0.png", native=True)
    assert (packed.dtype, [packed.size]) == ("float16", list(result.targets[0].compiler.input_bytes.values()))


def test_residuals_take_16_bits_without_their_layers(rknn_python, tmp_path):
    for seed in range(8):
        save_picture(tmp_path / f"{seed}.png", 32, 32, seed)
    options = {"target": "rk3588", "preset": "unit", "calibration": tmp_path, "toolchain": rknn_python}
    result = prepfold.build(weak_models.massive_residual(), tmp_path / "out.rknn", tune=True, min_snr=25, **options)
    plain, [winner] = result.candidates[0], (each for each in result.candidates if each.chosen)
    assert plain.accuracy.outputs[0].snr_db < 10 < 25 < result.accuracy.outputs[0].snr_db
    assert winner.traffic_kb <= 1.3 * plain.traffic_kb


EDITED = """
import json, runpy, sys
from rknn.api import RKNN
from ruamel.yaml import YAML
step, given = RKNN.hybrid_quantization_step2, {}
def watched(self, model, data, config):
    given.update(YAML(typ="safe").load(open(config))["quantize_parameters"])
    return step(self, model, data, config)
RKNN.hybrid_quantization_step2 = watched
ranges = runpy.run_path(sys.argv[1])["RANGES"]
json.dump([ranges, {name: each["min"] + each["max"] for name, each in given.items()}], open(sys.argv[2], "w"))
"""


def test_ranges_reach_the_tensors_that_the_toolkit_renames(rknn_python, tmp_path, monkeypatch):
    for seed in range(4):
        save_picture(tmp_path / f"{seed}.png", 32, 32, seed)
    monkeypatch.setattr(Goal, "prefers", lambda self, new, old: new.change.startswith("optimized"))
    monkeypatch.setattr(Goal, "is_met", lambda self, accuracy: True)
    options = {"target": "rk3588", "preset": "unit", "calibration": tmp_path, "toolchain": rknn_python}
    result = prepfold.build(transformer(), tmp_path / "o" / "m.rknn", tune=True, max_cost=1.01, **options)
    command = [rknn_python, "-c", EDITED, result.settings.file, tmp_path / "given.json"]
    subprocess.run(command, check=True, capture_output=True, timeout=300)
    ranges, given = json.loads((tmp_path / "given.json").read_text())
    norms = [node for node in onnx.load(result.adjusted or result.output).graph.node if "Norm" in node.op_type]
    streams = [node.input[0] for node in norms]
    assert not set(streams) <= set(given)
    for name in streams:
        assert pytest.approx(ranges[name][2:]) in given.values()


def test_tuned_yolox_keeps_its_detections(corpus, rknn_python, tmp_path):
    model = corpus / "models" / "yolox_nano_decoded.onnx"
    calibration, images = (letterboxed(model, corpus / "photos" / each, tmp_path) for each in ("calibration", "test"))
    options = {"target": "rk3588", "calibration": calibration, "toolchain": rknn_python, **description(model)}
    result = prepfold.build(model, tmp_path / "out.rknn", images=images, **options)
    score = Score.of(model, images, script_outputs(result, rknn_python, images, model)[1])
    plain, [winner] = result.candidates[0], (each for each in result.candidates if each.chosen)
    assert result.cpu_layers == ()
    assert (score.kept >= 0.95 * score.expected, score.invented <= 0.05 * score.expected) == (True, True)
    assert winner.traffic_kb <= 1.3 * plain.traffic_kb


@pytest.mark.parametrize(
    ("name", "chip", "cut"),
    [
        ("models/yolo11n_seg", "rk3588", "none"),
        ("models/ultraface_rfb_320", "rk3568", "auto"),
        thorough("models/yolo26n", "rv1106", "auto"),
        ("faults/models/concat_same_twice", "rk3588", "auto"),
        ("faults/models/one_query_attention", "rk3588", "auto"),
    ],
)
def test_stock_models_build(corpus, rknn_python, tmp_path, name, chip, cut):
    model, picture = corpus / f"{name}.onnx", min((corpus / "photos" / "calibration").iterdir())
    options = {"target": chip, "cut": cut, "calibration": picture, "toolchain": rknn_python, **description(model)}
    result = prepfold.build(model, tmp_path / "out.rknn", tune=False, min_agreement=0, accept="*", **options)
    assert (tmp_path / "out.rknn").read_bytes()[:4] == b"RKNN"
    assert not (result.tail and result.cpu_layers)
