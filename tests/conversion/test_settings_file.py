from pathlib import Path

import cv2
import onnx
import pytest
from stages import aipp, horizon, small_model
from support import IMAGENET, picture

import prepfold


@pytest.mark.parametrize(
    ("target", "text", "options", "rule"),
    [
        ("ascend310", aipp(""), {}, None),
        ("ascend310", aipp("mean_chn_0: 123.675"), {}, "range"),
        ("ascend310", aipp("src_image_size_w: 64 src_image_size_h: 64"), {}, "size"),
        (
            "ascend310",
            aipp(
                "src_image_size_w: 32 src_image_size_h: 24 crop: true load_start_pos_w: 2 crop_size_w: 32 "
                "crop_size_h: 24"
            ),
            {},
            "crop",
        ),
        ("ascend310", aipp("", "undefined"), {}, "aipp-mode"),
        ("ascend310", aipp("max_src_image_size: 100", "dynamic"), {}, "max-src-image-size"),
        ("ascend310", aipp(""), {"atc_dynamic": "batch"}, None),
        ("ascend310", aipp(""), {"atc_dynamic": "dims"}, "dynamic-dims"),
        ("ascend310", aipp(""), {"atc_dynamic": "range"}, "shape-range"),
        (
            "ascend310",
            aipp("src_image_size_w: 32 src_image_size_h: 24"),
            {"atc_dynamic": "image-size"},
            "dynamic-image-size",
        ),
        (
            "ss928-nnn",
            aipp("src_image_size_w: 40 src_image_size_h: 24 crop: true crop_size_w: 32 crop_size_h: 24"),
            {},
            "row-alignment",
        ),
        ("horizon-x5", horizon(), {}, None),
        ("horizon-x5", horizon(input_type_rt="gray"), {}, "type-pair"),
        ("horizon-x5", horizon("bernoulli2"), {}, "march"),
        ("horizon-x5", horizon(input_shape="1x3x64x64"), {}, "input-shape"),
        ("horizon-x5", horizon(mean_value="123 116 103", scale_value=0.017, norm_type="data_scale"), {}, "norm-type"),
        ("horizon-x5", horizon(mean_value=0.5, norm_type="data_mean"), {}, "unit-mean"),
        ("horizon-x3", horizon("bernoulli2", input_type_rt="yuv444", input_layout_rt="NCHW"), {}, "x3-yuv444"),
        (
            "rk3588",
            "rknn.config(mean_values=[[0.485, 0.456, 0.406]], std_values=[[0.229, 0.224, 0.225]])",
            {},
            "unit-mean",
        ),
    ],
)
def test_a_file_is_checked_against_the_model_and_the_chip(tmp_path, target, text, options, rule):
    (tmp_path / "file").write_text(text)
    audit = prepfold.audit(small_model(), target=target, from_file=tmp_path / "file", **options)
    assert [each.rule for each in audit.findings if each.op_type == "Settings"] == [rule] * bool(rule)


@pytest.mark.parametrize("mode", ["fold", "insert"])
def test_a_file_that_normalizes_a_normalizing_model_is_caught(cli, mode):
    onnx.save(prepfold.convert(small_model(), **IMAGENET, preprocess=mode).model, "model.onnx")
    Path("a.cfg").write_text(aipp("var_reci_chn_0: 0.0039"))
    result = cli("audit", "model.onnx", "--target", "ascend310", "--from", "a.cfg")
    assert (result.exit_code, "normalized-twice" in result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("ascend310", {"source_format": "bgra", "source_size": "20x40", "fit": "crop"}),
        ("rv1106", {"source_format": "rgba"}),
    ],
)
def test_our_own_files_and_frames_pass_our_own_checks(cli, target, said):
    result = prepfold.convert(small_model(), "out.onnx", **IMAGENET, **said, target=target)
    assert prepfold.audit("out.onnx", target=target, from_file=result.settings.file).passed
    cv2.imwrite("in.png", picture(32, 24))
    prepfold.pack("out.onnx", "in.png", "in.bin")
    assert prepfold.diagnose("out.onnx", "in.png", board_input="in.bin").causes[0].id == "none"


def of_format(name, fields=""):
    return aipp(fields).replace("RGB888_U8", name)


FRAME = "src_image_size_w: 40 src_image_size_h: 40 crop: true "


@pytest.mark.parametrize(
    ("target", "text", "status"),
    [
        ("ascend310", of_format("3", "input_edge_idx: 0 input_edge_idx: 1"), None),
        ("ascend310", aipp(FRAME + "load_start_pos_w: 8 load_start_pos_h: 16"), None),
        ("ascend310", of_format("XRGB8888_U8", "ax_swap_switch: true"), "unknown"),
        ("ascend310", of_format("YUV420SP_U8", "csc_switch: false"), "unknown"),
        ("ascend310", aipp("a_newer_field: 1"), "unknown"),
        ("ss928-nnn", of_format("YUYV_U8"), "unknown"),
        ("ss928-nnn", aipp("resize: true src_image_size_w: 64 src_image_size_h: 64"), "unknown"),
        ("ss928-svp", "aapp_op { input_format: YUV420SP model_format: RGB }", "unknown"),
        ("ss928-svp", "aapp_op { input_format: XRGB_PLANAR model_format: ARGB }", "unknown"),
        ("horizon-x5", horizon(input_type_rt="nv12", input_type_train="yuv444"), "unknown"),
        ("horizon-x5", horizon(gamma=2), "unknown"),
        ("ascend310", of_format("YUV400_U8"), "wrong"),
        ("ascend310", of_format("rgb888_u8"), "unsupported"),
        ("ascend310", "aipp_op { aipp_mode: static }", "unsupported"),
        ("ascend310", aipp("", "STATIC"), "unsupported"),
        ("ascend310", aipp("mean_chn_0: 124.0"), "unsupported"),
        ("ascend310", aipp(FRAME + "load_start_pos_w: 9"), "unsupported"),
        ("ascend310", aipp("crop: true"), "unsupported"),
        ("ascend310", aipp("padding: true top_padding_size: 2"), "unsupported"),
        ("ascend310", aipp("") + aipp("related_input_rank: 0"), "unsupported"),
        ("ascend310", aipp("related_input_rank: 1"), "unsupported"),
        ("ss928-svp", "aapp_op { input_format: rgb_planar model_format: RGB }", "unsupported"),
        ("ss928-svp", "aapp_op { related_input_rank: 1 input_format: RGB_PLANAR model_format: RGB }", "unsupported"),
        ("horizon-x5", horizon(input_type_rt="nv12", input_space_and_range="bt709"), "unsupported"),
        ("rk3588", "rknn.config(reorder_channel='0 1 2')", "unsupported"),
    ],
)
def test_a_valid_file_that_cannot_be_followed_is_unknown_and_an_invalid_one_unsupported(tmp_path, target, text, status):
    (tmp_path / "file").write_text(text)
    audit = prepfold.audit(small_model(), target=target, from_file=tmp_path / "file")
    assert {each.status for each in audit.findings if each.op_type == "Settings"} == ({status} if status else set())


def test_static_and_dynamic_blocks_do_not_mix(tmp_path):
    (tmp_path / "file").write_text(aipp("") + aipp("related_input_rank: 1 max_src_image_size: 9999", "dynamic"))
    audit = prepfold.audit(small_model(), target="ascend310", from_file=tmp_path / "file")
    assert "aipp-mode" in [each.rule for each in audit.findings]
