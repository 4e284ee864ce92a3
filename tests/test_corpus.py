"""Real models, which are not part of the project."""

from collections import Counter

import onnx
import pytest
from definitions import assert_faithful
from support import (
    CORPUS,
    PINNED,
    assert_close,
    frame_and_input,
    noise,
    ops,
    ops_before,
    run,
    shape_of,
    thorough,
    where,
)

import prepfold
from benchmarks.accuracy import mutations

SAME_RULES = ("rk3566", "rv1103", "ascend310b", "ascend310p")  # Their rules are those of another target.
TARGETS = [each.name for each in prepfold.list_targets().targets if each.name not in SAME_RULES]
ONE_PER_VENDOR = ("rk3588", "horizon-x5", "ascend310", "ss928-svp", "tnn")
RGB_CAMERA = {"source_format": "rgb", "source_layout": "nhwc", "source_dtype": "uint8"}


@pytest.mark.parametrize("mode", ["fold", pytest.param("insert", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CORPUS)
@pytest.mark.slow
def test_every_model_converts_with_its_own_preprocessing(corpus, name, mode):
    model, said = onnx.load(corpus / "models" / f"{name}.onnx"), CORPUS[name] | RGB_CAMERA
    result = prepfold.convert(model, preprocess=mode, **said, **PINNED.get(name, {}))
    onnx.checker.check_model(result.model, full_check=True)
    assert not result.warnings
    assert not [report for report in result.passes if report.skipped or report.check.sensitive]
    step = "colour" if name.startswith("y") else "normalization"
    assert where(result, step).where == {"fold": "weights", "insert": "nodes"}[mode]
    _, height, width, _ = shape_of(result.model.graph.input[0])
    frame, expected = frame_and_input([1, 3, height, width], **said)
    assert_close(run(model, expected), run(result.model, frame))


def test_nanodet_takes_raw_rgb_bytes(corpus, cli):
    flags = "--model-color bgr --mean 103.53,116.28,123.675 --std 57.375,57.12,58.395 --source-format rgb"
    flags += " --source-layout nhwc --source-dtype uint8 --preprocess fold"
    original = corpus / "models" / "nanodet_m_320.onnx"
    assert cli("convert", original, "-o", "out.onnx", *flags.split()).exit_code == 0
    assert ops_before(onnx.load("out.onnx")) == ["Cast", "Transpose", "Add"]
    assert_faithful(onnx.load(original), onnx.load("out.onnx"), **CORPUS["nanodet_m_320"], **RGB_CAMERA)
    assert cli("verify", original, "out.onnx").exit_code == 0


@pytest.mark.parametrize("name", ["upernet", "segformer", "depth_anything"])
@pytest.mark.slow
def test_todays_exports_reach_what_horizon_accepts(corpus, name):
    model = onnx.load(corpus / "models" / f"{name}.onnx")
    converted = prepfold.convert(model, target="horizon-x5", **PINNED.get(name, {})).model
    assert [(each.domain, each.version) for each in converted.opset_import] == [("", 11)]
    assert converted.ir_version <= 9
    onnx.checker.check_model(converted, full_check=True)
    x = noise(*shape_of(converted.graph.input[0]))
    assert_close(run(model, x), run(converted, x))


def promises_kept(corpus, name, target):
    def keys(findings):
        return {(each.node, each.op_type, each.rule) for each in findings}

    model = corpus / "models" / f"{name}.onnx"
    promised = keys(
        each for each in prepfold.audit(model, target=target, **PINNED.get(name, {})).findings if each.fixable
    )
    result = prepfold.convert(model, target=target, **PINNED.get(name, {}))
    _, x = frame_and_input(shape_of(result.model.graph.input[0]), **CORPUS[name])
    assert_close(run(onnx.load(model), x), run(result.model, x))
    return not promised & keys(prepfold.audit(result.model, target=target).findings)


@pytest.mark.slow
@pytest.mark.parametrize("target", [each if each in ONE_PER_VENDOR else thorough(each) for each in TARGETS])
def test_what_the_audit_calls_fixable_is_gone_after_convert(corpus, target):
    assert [name for name in CORPUS if not promises_kept(corpus, name, target)] == []


@pytest.mark.slow
def test_verify_catches_every_alteration_that_moves_an_output(corpus):
    ends = Counter(end for _, end in mutations.trials(corpus / "models" / "ultraface_rfb_320.onnx", seed=1))
    assert set(ends) <= {"caught", "harmless"}
    assert ends["caught"] >= 15


@pytest.mark.slow
@pytest.mark.parametrize("target", ["rk3588", thorough("rk3568")])
@pytest.mark.parametrize("name", ["yolox_nano_decoded", "ultraface_rfb_320", "yolo11n_seg", "yolo26n", "rtdetr"])
def test_stock_detectors_are_cut_behind_their_layers(corpus, name, target):
    model = onnx.load(corpus / "models" / f"{name}.onnx")
    result = prepfold.convert(model, target=target, cut="auto")
    assert ops(result.tail_model).count("Conv") == (name == "yolo11n_seg")
    assert "MatMul" not in ops(result.tail_model)
    x = noise(*shape_of(model.graph.input[0]))
    assert_close(run(model, x), run(result.tail_model, *run(result.model, x)))


@pytest.mark.parametrize("name", ["nanodet_m_320", "yunet_s_320_320", "upernet", "depth_anything"])
def test_sound_models_get_no_tail_and_no_word_of_ruin(corpus, name):
    audit = prepfold.audit(corpus / "models" / f"{name}.onnx", target="rk3588")
    assert not audit.targets[0].cut_would_help
    assert not [each for each in audit.findings if each.rule == "int8-range"]
