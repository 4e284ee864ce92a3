"""Code for real models, judged by Rockchip's simulator, gcc and onnxruntime."""

import pytest
from compiled import assert_tail_matches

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
