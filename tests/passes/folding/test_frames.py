"""YUV and geometry in the graph, against OpenCV."""

import tracemalloc

import cv2
import numpy as np
import onnx
import pytest
from definitions import assert_faithful, convert_faithfully
from PIL import Image
from support import (
    IMAGENET,
    assert_close,
    ops,
    ops_before,
    picture,
    run,
    shape_of,
)

import prepfold
from models.net import Net


def identity(size=(48, 32), opset=13, channels=3, batch=1):
    net = Net(opset)
    return net.model(net.op("Relu", net.input([batch, channels, size[1], size[0]])))


def as_picture(model, *frames):
    return run(model, *frames)[0][0].transpose(1, 2, 0)


def yuv_frame(source, width=48, height=32):
    """With Y at 16 or more, below which OpenCV clamps before its matrix."""
    shape = (1, height, width, 2) if source == "yuyv" else (1, height * 3 // 2, width, 1)
    return np.random.default_rng(0).integers(16, 256, shape, np.uint8)


@pytest.mark.parametrize("opset", [9, 11, 18])
@pytest.mark.parametrize("color", ["rgb", "bgr"])
@pytest.mark.parametrize(("source", "code"), [("nv12", "NV12"), ("nv21", "NV21"), ("i420", "I420"), ("yuyv", "YUY2")])
def test_video_range_is_what_opencv_decodes(source, code, color, opset):
    converted = prepfold.convert(
        identity(opset=opset), source_format=source, yuv="bt601-video", model_color=color
    ).model
    onnx.checker.check_model(converted, full_check=True)
    frame = yuv_frame(source)
    expected = cv2.cvtColor(frame[0], getattr(cv2, f"COLOR_YUV2{color.upper()}_{code}"))
    assert np.abs(as_picture(converted, frame) - expected).max() < 0.75  # OpenCV rounds, and has three digits.


@pytest.mark.parametrize(
    ("standard", "red", "blue"),
    [
        ("bt601-full", (76, 85, 255), (29, 255, 107)),
        ("bt601-video", (81, 90, 240), (41, 240, 110)),
        ("bt709-full", (54, 99, 255), (18, 255, 116)),
        ("bt709-video", (63, 102, 240), (32, 240, 118)),
    ],
)
def test_the_standards_colour_bars(standard, red, blue):
    converted = prepfold.convert(identity((2, 1)), source_format="yuv444", source_layout="nhwc", yuv=standard).model
    decoded = as_picture(converted, np.array([[[red, blue]]], np.uint8))
    assert np.abs(decoded - [[(255, 0, 0), (0, 0, 255)]]).max() < 1.5


def test_two_planes_and_a_dynamic_batch():
    model, said = identity(batch="n"), {"source_format": "nv12", "yuv": "bt709-full"}
    one, two = (prepfold.convert(model, **said, source_planes=planes).model for planes in (1, 2))
    assert [(each.name, shape_of(each)) for each in two.graph.input] == [
        ("image", ["n", 32, 48, 1]),
        ("image_uv", ["n", 16, 24, 2]),
    ]
    frame = yuv_frame("nv12").repeat(2, axis=0)
    assert_close(run(one, frame), run(two, frame[:, :32], frame[:, 32:].reshape(2, 16, 24, 2)))
    assert_faithful(model, one, shape=[1, 3, 32, 48], **said)
    assert prepfold.verify(model, two).passed


def test_gray_is_the_luma_plane():
    converted = prepfold.convert(identity(channels=1), source_format="nv12", yuv="bt601-full").model
    assert np.array_equal(as_picture(converted, yuv_frame("nv12")), yuv_frame("nv12")[0, :32])


def test_only_an_approximation_drops_the_clip():
    net = Net()
    model = net.model(net.conv(net.input([1, 3, 32, 48]), 3, 8))
    said = {"source_format": "nv12", "yuv": "bt601-video", **IMAGENET}
    assert "Clip" in ops(prepfold.convert(model, **said).model)
    result = prepfold.convert(model, **said, allow_approximate=True)
    assert ("Clip" in ops(result.model), ops(result.model).count("Conv")) == (False, 1)
    assert result.passes[-1].check.tolerance is None
    assert result.passes[-1].check.output_error > 1e-3
    in_gamut = cv2.cvtColor(picture(48, 32) // 2 + 64, cv2.COLOR_RGB2YUV_I420)
    in_gamut[32:] = in_gamut[32:].reshape(2, -1).T.reshape(16, 48)
    frame = in_gamut[None, ..., None]
    assert_close(run(prepfold.convert(model, **said).model, frame), run(result.model, frame))


def boxed(image, size, top, bottom, left, right, value):
    return cv2.copyMakeBorder(cv2.resize(image, size), top, bottom, left, right, cv2.BORDER_CONSTANT, value=value)


@pytest.mark.parametrize("target", [None, "no-resize"])
@pytest.mark.parametrize(
    ("said", "by_opencv", "scale", "offset"),
    [
        ({"fit": "stretch"}, lambda x: cv2.resize(x, (48, 32)), (0.6, 0.8), (0, 0)),
        ({"fit": "letterbox"}, lambda x: boxed(x, (48, 24), 4, 4, 0, 0, (114,) * 3), (0.6, 0.6), (0, 4)),
        (
            {"fit": "letterbox", "anchor": "top-left", "pad_value": "1,2,3"},
            lambda x: boxed(x, (48, 24), 0, 8, 0, 0, (1, 2, 3)),
            (0.6, 0.6),
            (0, 0),
        ),
        ({"fit": "crop"}, lambda x: x[4:36, 16:64], (1, 1), (-16, -4)),
        ({"fit": "crop", "anchor": "-2,-6"}, lambda x: x[6:38, 2:50], (1, 1), (-2, -6)),
        ({"fit": "cover"}, lambda x: cv2.resize(x, (64, 32))[:, 8:56], (0.8, 0.8), (-8, 0)),
    ],
)
def test_geometry_is_opencvs_inter_linear(said, by_opencv, scale, offset, target):
    camera = {"source_size": "80x40", "source_layout": "nhwc", "source_dtype": "uint8"}
    result = prepfold.convert(identity(), **camera, **said, target=target)
    frame = picture(80, 40)
    assert np.abs(as_picture(result.model, frame[None]) - by_opencv(frame.astype(np.float32))).max() < 255e-4
    assert (result.box_mappings["image"].scale, result.box_mappings["image"].offset) == (scale, offset)
    assert target is None or "Resize" not in ops(result.model)


def test_normalization_still_folds_behind_geometry():
    net = Net()
    model = net.model(net.conv(net.input([1, 3, 32, 32]), 3, 8))
    converted = convert_faithfully(model, **IMAGENET, source_format="bgr", source_size="64x40", fit="letterbox").model
    assert ops_before(converted) == ["Resize", "Pad", "Add"]


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ({"source_format": "nv12"}, "needs --yuv"),
        ({"source_format": "nv12", "yuv": "bt601-full", "source_size": "47x32", "fit": "crop"}, "cannot be 47x32"),
        ({"source_size": "64x64"}, "Say how they fit"),
        ({"source_size": "64x64", "fit": "crop", "anchor": "100,0"}, "outside"),
        ({"source_planes": 2}, "for NV12 and NV21"),
    ],
)
def test_what_cannot_be_guessed_is_refused(said, expected):
    with pytest.raises(prepfold.InputError, match=expected):
        prepfold.convert(identity(), **said)


def covered(frame, size):
    """The centre of the resized frame, each pixel from the definition in float64."""
    ratio = max(size[1] / frame.shape[0], size[0] / frame.shape[1])
    for axis, wanted in enumerate(size[::-1]):
        length = frame.shape[axis]
        scaled = round(length * ratio)
        at = (np.arange(wanted) + (scaled - wanted) // 2 + 0.5) * length / scaled - 0.5
        low = np.floor(at).astype(int)
        first, second = (frame.take(index, axis, mode="clip").astype(float) for index in (low, low + 1))
        frame = first + (second - first) * (at - low).reshape(-1, *[1] * (2 - axis))
    return frame


@pytest.mark.parametrize("target", [None, "no-resize"])
@pytest.mark.parametrize("size", [(16384, 2), (3, 9001), (2000, 100)])
def test_only_the_kept_part_of_a_strip_is_scaled(size, target):
    said = {"source_size": size, "fit": "cover", "source_layout": "nhwc", "source_dtype": "uint8"}
    converted = prepfold.convert(identity(), **said, target=target).model
    frame = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    assert np.abs(as_picture(converted, frame[None]) - covered(frame, (48, 32))).max() < 255e-5
    inner = onnx.shape_inference.infer_shapes(converted).graph.value_info
    assert max(np.prod(shape_of(each)) for each in inner) <= frame.size


def test_a_strip_is_packed_without_scaling_the_whole(tmp_path):
    frame = np.random.default_rng(0).integers(0, 256, (2, 16384, 3), np.uint8)
    Image.fromarray(frame).save(tmp_path / "strip.png")
    tracemalloc.start()
    try:
        prepfold.pack(identity(), tmp_path / "strip.png", tmp_path / "strip.bin", fit="cover")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50e6  # The whole, in float32, is 134 MB.
    packed = np.fromfile(tmp_path / "strip.bin", np.float32).reshape(3, 32, 48).transpose(1, 2, 0)
    assert np.abs(packed - covered(frame, (48, 32))).max() < 0.501
