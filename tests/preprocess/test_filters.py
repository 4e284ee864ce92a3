"""Pictures are fitted as Pillow and OpenCV do it: on the host, in the graph, and in calibration sets."""

from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image
from support import ops, picture, run

import prepfold
from models.net import Net

FILTERS = {
    "nearest": (cv2.INTER_NEAREST, Image.NEAREST),
    "bilinear": (cv2.INTER_LINEAR, Image.BILINEAR),
    "bicubic": (cv2.INTER_CUBIC, Image.BICUBIC),
    "area": (cv2.INTER_AREA, Image.BOX),
}
BYTES = {"source_dtype": "uint8", "source_layout": "nhwc"}
TRAINED = {"resize": 36, "filter": "bicubic", "antialias": True}


def seeing(width=32, height=32):
    """Its output is its input."""
    net = Net()
    return net.model(net.op("Conv", net.input([1, 3, height, width]), np.eye(3, dtype=np.float32)[..., None, None]))


def with_hard_edges(width, height):
    pixels = picture(width, height)
    pixels[: height // 2, ::7], pixels[: height // 2, 1::7] = 255, 0
    return pixels


def resized(pixels, size, name, antialias):
    if antialias:
        return np.asarray(Image.fromarray(pixels).resize(size, FILTERS[name][1]))
    return cv2.resize(pixels, size, interpolation=FILTERS[name][0])


def as_trained(pixels, rounding=np.floor):
    height, width, _ = pixels.shape
    size = [int(36 * each / min(width, height)) for each in (width, height)]
    left, top = (int(rounding((each - 32) / 2)) for each in size)
    return resized(pixels, size, "bicubic", True)[top : top + 32, left : left + 32]


def packed(model, pixels, **options):
    Image.fromarray(pixels).save("photo.png")
    prepfold.pack(model, "photo.png", "frame.bin", **options)
    return np.fromfile("frame.bin", np.uint8).astype(int)


def in_graph(model, pixels, **options):
    result = prepfold.convert(model, source_size=pixels.shape[1::-1], **BYTES, **options)
    return run(result.model, pixels[None])[0][0].transpose(1, 2, 0)


@pytest.mark.parametrize("size", [(100, 75), (96, 64), (17, 21), (50, 20), (32, 45)])
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("name", FILTERS)
def test_each_filter_is_the_librarys(cli, name, antialias, size):
    pixels, how = with_hard_edges(*size), {"fit": "stretch", "filter": name, "antialias": antialias}
    expected = resized(pixels, (32, 32), name, antialias)
    assert np.abs(packed(seeing(), pixels, **how, **BYTES) - expected.ravel()).max() <= 1
    assert np.abs(in_graph(seeing(), pixels, **how) - expected).max() <= 1.2


def test_a_picture_is_rounded_between_the_axes_as_in_pillow(cli):
    pixels = picture(101, 75)
    assert (packed(seeing(), pixels, **TRAINED, **BYTES) == as_trained(pixels).ravel()).mean() > 0.99


@pytest.mark.parametrize("size", [(100, 75), (61, 90), (32, 32), (78, 72)])
@pytest.mark.parametrize(("centering", "rounding"), [("down", np.floor), ("even", np.rint)])
def test_the_shorter_side_and_a_crop(cli, size, centering, rounding):
    expected = as_trained(pixels := with_hard_edges(*size), rounding)
    assert np.abs(packed(seeing(), pixels, centering=centering, **TRAINED, **BYTES) - expected.ravel()).max() <= 1
    assert np.abs(in_graph(seeing(), pixels, centering=centering, **TRAINED) - expected).max() <= 1.2


@pytest.mark.parametrize("target", ["rk3588", "horizon-x5", "ascend310"])
def test_a_clip_is_of_pixels_whatever_the_input_stage_does(target):
    pixels, options = with_hard_edges(100, 76), {"preset": "symmetric", "source_size": (100, 76), **TRAINED}
    result = prepfold.convert(seeing(), target=target, **options)
    assert [each.where for each in result.placements if each.step == "normalization"] != ["vendor"]
    [seen] = run(result.model, pixels.transpose(2, 0, 1)[None].astype(np.float32))
    assert np.abs(seen[0].transpose(1, 2, 0) * 127.5 + 127.5 - as_trained(pixels)).max() <= 1.2


@pytest.mark.parametrize("target", [None, "rk3588"])
def test_a_fit_without_a_size_is_the_applications(cli, target):
    result = prepfold.convert(seeing(), "out.onnx", target=target, **TRAINED, **BYTES)
    assert not {"Resize", "MatMul", "Clip"} & set(ops(result.model))
    assert (result.placements[0].step, result.placements[0].where) == ("geometry", "application")
    expected = as_trained(pixels := with_hard_edges(100, 75))
    assert np.abs(packed("out.onnx", pixels) - expected.ravel()).max() <= 1
    stretched = resized(pixels, (32, 32), "bicubic", True)
    assert np.abs(packed("out.onnx", pixels, fit="stretch") - stretched.ravel()).max() <= 1


def test_calibration_sets_and_diagnose_obey_it(cli):
    Path("photos").mkdir()
    Image.fromarray(pixels := with_hard_edges(100, 75)).save("photos/one.png")
    prepfold.convert(seeing(), "out.onnx", target="rk3588", **TRAINED)
    prepfold.pack("out.onnx", "photos", "set")
    expected = as_trained(pixels).transpose(2, 0, 1)[None].astype(np.float32)
    assert np.abs(np.load("set/0000.npy") - expected).max() <= 1
    np.save("board.npy", expected[:, ::-1])
    assert prepfold.diagnose("out.onnx", "photos/one.png", board_output="board.npy").causes[0].id == "channel-swap"


def test_flags_override_a_recipe(cli):
    onnx.save(seeing(), "model.onnx")
    Path("recipe.toml").write_text('resize = 36\nfilter = "bicubic"\nantialias = true\npreset = "unit"')
    shown = cli("convert", "model.onnx", "-o", "o.onnx", "--recipe", "recipe.toml", "--fit", "cover", "--no-antialias")
    assert "cover to 32x32" in shown.stdout
    assert "OpenCV's INTER_CUBIC" in shown.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resize": 36, "fit": "letterbox"}, "Drop one"),
        ({"filter": "area"}, "Add --fit or --resize"),
        ({"resize": "1,2,3"}, "the shorter side or WIDTHxHEIGHT"),
    ],
)
def test_what_cannot_be_meant(options, message):
    with pytest.raises(prepfold.InputError, match=message):
        prepfold.convert(seeing(), **options)
