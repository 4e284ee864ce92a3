"""Code for real models, judged by Rockchip's simulator, gcc and onnxruntime."""

import subprocess
from dataclasses import replace

import numpy as np
import onnx
import pytest
from board import MACHINES, Held, assert_same, probed, program, python_answers, replay_on_rknn
from compiled import assert_tail_matches
from PIL import Image
from support import shape_of

import prepfold
from benchmarks.accuracy.runners import runner_score
from benchmarks.corpus import description

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["yolox_nano_decoded", "ultraface_rfb_320", "yolo11n_seg"])
def test_tails_in_c(corpus, tmp_path, name):
    pytest.importorskip("emx_onnx_cgen", reason="emx-onnx-cgen is not installed: pip install '.[c]'")
    model = corpus / "models" / f"{name}.onnx"
    result = prepfold.convert(
        model, tmp_path / "net.onnx", target="rk3588", cut="auto", runner="c", **description(model)
    )
    assert_tail_matches(result, "net_tail", flags=["-O2"])


def test_the_runner_finds_the_float_models_boxes(corpus, rknn_python, tmp_path):
    model = corpus / "models" / "yolox_nano_decoded.onnx"
    score = runner_score(model, corpus / "photos", tmp_path, rknn_python, precision="fp16")
    assert (score.kept, score.invented) == (score.expected, 0)
    assert score.expected > 10


REAL = {
    "yolox_nano_decoded": ("objects", {}),
    "yolo11n_seg": ("objects", {"boxes": "xywh,classes"}),
    "upernet": ("class_map", {"task": "segment"}),
}


@pytest.mark.parametrize("name", [n if "yolox" in n else pytest.param(n, marks=pytest.mark.thorough) for n in REAL])
def test_the_library_answers_as_python_does_on_the_simulators_outputs(corpus, rknn_python, cli, name):
    pytest.importorskip("emx_onnx_cgen", reason="emx-onnx-cgen is not installed: pip install '.[c]'")
    model, (kind, options) = corpus / "models" / f"{name}.onnx", REAL[name]
    photos = sorted((corpus / "photos" / "calibration").iterdir())[:4]
    options |= {"target": "rk3588", "toolchain": rknn_python, "calibration": photos, **description(model)}
    result = prepfold.build(model, "net.rknn", runner=["python", "c"], tune=False, min_agreement=0, **options)
    assert_replay_agrees(result, kind)


def assert_replay_agrees(result, kind):
    shapes = map(shape_of, onnx.load(result.output).graph.output)
    simulated = [np.fromfile(f"net_c/self_test/output{n}.bin", np.float32).reshape(s) for n, s in enumerate(shapes)]
    replay_on_rknn(result.output, outputs := list(map(Held.of, simulated)))
    for held, values in zip(outputs, simulated, strict=True):
        assert np.abs(held.values - values).max() <= 0.51 * held.scale
    subprocess.run([*program(example=True), "net.rknn", "--self-test", "net_c/self_test"], check=True)

    if np.abs(np.concatenate(simulated, axis=None)).max() > 16:  # Random weights: many scores would tie at 1.
        replay_on_rknn(result.output, outputs := [replace(each, scale=each.scale / 16) for each in outputs])
    photo = np.asarray(Image.open("net_c/self_test/input0.ppm"))
    _, expected = python_answers("net_runner.py", outputs, photo, min_score=0.01)
    assert len(getattr(expected, kind))
    for machine in MACHINES:
        assert_same(probed(program(machine=machine), photo, model="net.rknn", min_score=0.01), expected)
