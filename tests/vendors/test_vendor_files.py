import re
from dataclasses import replace

import numpy as np
import pytest
from definitions import camera_frame
from hypothesis import assume, given, settings
from stages import aipp, cameras, described, horizon, small_model
from support import assert_close, shape_of, warnings_but_cost

import prepfold
from models.net import Net
from prepfold.preprocess.reference import frame_of, model_input

SUFFIXES = {"rknn": "py", "horizon": "yaml", "aipp": "cfg", "svp": "cfg"}


@pytest.mark.slow
@pytest.mark.parametrize("vendor", SUFFIXES)
@settings(max_examples=40)
@given(cameras())
def test_writing_then_reading_gives_the_same_description(tmp_path, vendor, said):
    model, path = small_model(len(said["mean"])), tmp_path / f"settings.{SUFFIXES[vendor]}"
    is_yuv = "yuv" in said
    said |= {"source_layout": "nhwc", "source_dtype": "int8" if vendor == "horizon" and not is_yuv else "uint8"}
    try:
        prepfold.settings(model, vendor=vendor, output=path, **said)
    except prepfold.InputError as error:
        assume("cannot express" not in str(error))
        raise
    ours, theirs = described(model, **said), described(model, from_file=path, accept="unit-mean")
    for key in ("model_color", "source_format", "source_layout", "geometry"):
        assert getattr(ours, key) == getattr(theirs, key)
    rgba = np.random.default_rng(0).integers(0, 256, (1, *ours.frame_size[::-1], 4), np.uint8)
    # One standard for both frames: a file that keeps Y alone cannot say whether it is BT.601's or BT.709's.
    inputs = ([model_input(frame_of(rgba, replace(each, yuv=ours.yuv)), each)] for each in (ours, theirs))
    assert_close(*inputs, tolerance=1e-5)
    frame, expected = camera_frame(shape_of(model.graph.input[0]), **said)
    assert_close([expected], [model_input(frame[None] - 128 * (theirs.source_dtype == "int8"), theirs)], 1e-5)


IMAGENET_PIXELS = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
REAL_FILES = {
    "aipp/nv12_to_rgb_bt601_narrow.cfg": (416, "nv12", "bt601-video", "rgb", None, [0] * 3, [1 / 0.003922] * 3),
    "aipp/nv12_to_bgr_no_size.cfg": (64, "nv12", "bt601-full", "bgr", None, [104, 117, 123], [1] * 3),
    "aipp/nv12_to_gray.cfg": (64, "nv12", "bt601-full", "gray", None, [0], [255]),
    "aipp/rgb_crop_imagenet.cfg": (224, "rgb", None, "rgb", (-16, -16), *IMAGENET_PIXELS),
    "aipp/nv21_crop_imagenet.cfg": (224, "nv21", "bt601-full", "rgb", (-16, -16), *IMAGENET_PIXELS),
    "horizon/x3_nv12_scale.yaml": (64, "nv12", "bt601-full", "rgb", None, [0] * 3, [255] * 3),
    "horizon/x5_nv12_mean_scale.yaml": (64, "nv12", "bt601-full", "rgb", None, *IMAGENET_PIXELS),
    "horizon/x5_rgb_nchw.yaml": (64, "rgb", None, "rgb", None, [0] * 3, [255] * 3),
    "horizon/s100_nv12_mean_scale.yaml": (640, "nv12", "bt601-full", "rgb", None, *IMAGENET_PIXELS),
    "horizon/nash_multi_input_recipe.yaml": (224, "nv12", "bt601-full", "bgr", None, IMAGENET_PIXELS[0], [1] * 3),
}


def as_people_save(text):
    yield text.encode()
    yield b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    yield ("# 均值与方差\n" + text).encode("gbk", errors="replace")
    yield re.sub(r"(?m)^( +)", lambda spaces: "\t" * (len(spaces[1]) // 2), text).replace(": ", ":\t").encode()
    yield re.sub(r"(?<=\d) (?=\d)", ", ", text).encode()


@pytest.mark.parametrize("name", REAL_FILES)
def test_real_files_read_rightly_however_they_are_saved(corpus, tmp_path, name):
    size, source, standard, color, offset, mean, std = REAL_FILES[name]
    net = Net()
    x = net.op("Relu", net.input([1, len(mean), size, size], "x" if "s100" in name else "image"))
    net.input([1, 128], "aux_features")
    for content in as_people_save((corpus / "configs" / name).read_text(encoding="utf-8")):
        (tmp_path / "file").write_bytes(content)
        d = described(net.model(x), from_file=tmp_path / "file")
        assert (d.source_format, d.yuv, d.model_color, d.geometry and d.geometry.offset) == (
            source,
            standard,
            color,
            offset,
        )
        assert (d.divisor, d.mean, d.std) == (1, pytest.approx(mean), pytest.approx(std, rel=1e-5))


@pytest.mark.parametrize(
    ("name", "target"), [("aipp/dynamic.cfg", "ascend310"), ("horizon/x5_featuremap.yaml", "horizon-x5")]
)
def test_real_files_without_preprocessing(corpus, name, target):
    assert prepfold.audit(small_model(), target=target, from_file=corpus / "configs" / name).passed
    with pytest.raises(prepfold.InputError, match="holds no preprocessing"):
        prepfold.settings(vendor="tnn", from_file=corpus / "configs" / name)


def test_a_swap_in_a_file_follows_the_order_that_the_user_names(tmp_path):
    (tmp_path / "a.cfg").write_text("aipp_op { aipp_mode: static input_format: RGB888_U8 rbuv_swap_switch: true }")
    for said, expected in (({}, ("rgb", "bgr")), ({"model_color": "rgb"}, ("bgr", "rgb"))):
        d = described(small_model(), from_file=tmp_path / "a.cfg", **said)
        assert (d.source_format, d.model_color) == expected


def test_a_file_keeps_its_chip_and_its_scale(tmp_path):
    (tmp_path / "a.yaml").write_text(horizon("nash-e", scale_value=1 / 255))
    assert prepfold.settings(from_file=tmp_path / "a.yaml", vendor="horizon").fields["march"] == "nash-e"
    with pytest.raises(prepfold.InputError, match="scale twice"):
        prepfold.settings(from_file=tmp_path / "a.yaml", vendor="ncnn", divisor=255)


SWAP = aipp("rbuv_swap_switch: true mean_chn_0: 124 mean_chn_1: 116 mean_chn_2: 104")


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        (aipp("rbuv_swap_switch: true"), {}, ["for BGR; --source-format or --model-color settles it"]),
        (SWAP, {"source_format": "bgr"}, []),
        (SWAP, {"model_color": "rgb"}, []),
        (SWAP, {"model_color": "bgr"}, ["well-known ones in RGB order"]),
        (aipp("mean_chn_0: 123.675"), {"model_color": "rgb"}, ["would reject it. mean_chn_0"]),
        (horizon(mean_value="104 117 123", norm_type="data_mean"), {}, ["well-known ones in BGR order"]),
    ],
)
def test_guesses_and_settings_that_are_not_followed_are_warnings(tmp_path, text, flags, expected):
    (tmp_path / "file").write_text(text)
    warnings = warnings_but_cost(prepfold.convert(small_model(), from_file=tmp_path / "file", **flags))
    assert len(warnings) == len(expected)
    assert all(words in warning for words, warning in zip(expected, warnings, strict=True))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (aipp("") * 2, "twice"),
        (aipp("single_line_mode: true"), "single_line_mode"),
        ("aapp_op { input_format: RGB_PLANAR min_chn_0: 5 }", "no min_chn_0"),
        ("aapp_op { input_format: RGB_PLANAR rbuv_swap_switch: true }", "no rbuv_swap_switch"),
        (horizon(mean_values="1 2 3"), "mean_values"),
        (horizon(mean_value="5 6 7", norm_type="no_preprocess"), "not applied"),
        (SWAP, "well-known ones in RGB order"),
        (horizon() + "mean_value: 1 2 3", "mean_value is outside"),
        (horizon(mean_value="5 6 7"), "Without a norm_type"),
        (horizon(scale_value=0.5), "Without a norm_type"),
        (aipp("mean_chn0: 5"), "mean_chn0"),
        (aipp("src_image_size_w: 40 src_image_size_h: 40 crop: true load_start_pos_w: 10"), "outside the frame"),
        (horizon(input_type_rt="featuremap", mean_value=5, norm_type="data_mean"), "featuremap"),
    ],
)
def test_a_file_with_no_one_meaning_is_refused(tmp_path, text, reason):
    (tmp_path / "file").write_text(text)
    with pytest.raises(prepfold.InputError, match=reason):
        prepfold.convert(small_model(), from_file=tmp_path / "file")


def test_a_file_about_the_second_input_keeps_its_rank_without_a_model(tmp_path):
    (tmp_path / "a.cfg").write_text("aapp_op { related_input_rank: 1 input_format: BGR_PACKAGE model_format: RGB }")
    fields = prepfold.settings(from_file=tmp_path / "a.cfg", vendor="aipp").fields
    assert (fields["related_input_rank"], fields["rbuv_swap_switch"]) == (1, True)
