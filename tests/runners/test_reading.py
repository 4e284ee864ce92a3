"""The runner reads a picture as `pack` does, or refuses it."""

import runpy
import sys

import cv2
import numpy as np
import pytest
from PIL import Image, features
from support import picture

import prepfold
from models.net import Net
from prepfold.io.pictures import read_picture

PIXELS = picture(22, 14)
RGB = Image.fromarray(PIXELS)
DEEP = PIXELS.astype(np.uint16) * 256 + PIXELS[::-1]
MODES = {mode: RGB.convert(mode) for mode in ("1", "L", "P", "RGB", "CMYK", "I")} | {
    "RGBA": Image.fromarray(np.dstack([PIXELS, PIXELS[::-1, :, 0]])),
    "LA": Image.fromarray(PIXELS[..., :2].copy()),
    "I;16": Image.fromarray(DEEP[..., 0].copy()),
}
FORMATS = {
    "jpg": "L RGB CMYK",
    "png": "1 L LA P RGB RGBA I;16",
    "bmp": "1 L P RGB RGBA",
    "tif": " ".join(MODES),
    "webp": "RGB RGBA",
    "gif": "L P",
    "ppm": "1 L RGB",
    "tga": "P RGBA",
}
if "avif" in features.get_supported():
    FORMATS["avif"] = "RGB RGBA"
UPRIGHT = {
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.swapaxes(0, 1),
    6: np.rot90(PIXELS, -1),
    7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PIXELS),
}


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    net, output = Net(), tmp_path_factory.mktemp("runner") / "net.onnx"
    model = net.model(net.conv(net.input([1, 3, 8, 8]), 3, 4))
    [runner] = prepfold.convert(model, output, target="rk3588", preset="unit", runner="python").runners
    return runpy.run_path(runner)["read_picture"]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """What `pack` reads, for each file."""
    folder = tmp_path_factory.mktemp("pictures")
    for suffix, modes in FORMATS.items():
        for mode in modes.split():
            MODES[mode].save(folder / f"{mode}.{suffix}")
            for orientation in UPRIGHT if suffix in ("jpg", "png", "tif", "webp", "avif") else ():
                MODES[mode].save(folder / f"{mode}.{orientation}.{suffix}", exif=turned(orientation))
    for suffix in ("png", "tif", "ppm"):
        cv2.imwrite(str(folder / f"deep.{suffix}"), DEEP)
    for suffix in ("png", "gif"):
        MODES["P"].save(folder / f"transparent.{suffix}", transparency=MODES["P"].getpixel((0, 0)))
        RGB.save(folder / f"animated.{suffix}", save_all=True, append_images=[RGB.rotate(180)])
    RGB.save(folder / "progressive.jpg", progressive=True)
    RGB.save(folder / "xmp.jpg", xmp=b'<rdf:Description tiff:Orientation="6"/>')
    return {path: read_picture(path)[..., :3] for path in folder.iterdir()}


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
@pytest.mark.parametrize("suffix", ["webp", "png", "tif"])
def test_a_picture_is_turned_upright(read, tmp_path, suffix, mode):
    for orientation, upright in UPRIGHT.items():
        path = tmp_path / f"{orientation}.{suffix}"
        RGB.convert(mode).save(path, exif=turned(orientation), lossless=True)
        assert np.array_equal(read(path), upright), orientation
        assert np.array_equal(read_picture(path)[..., :3], upright), orientation


def test_with_pillow_every_picture_is_as_pack_reads_it(read, expected):
    assert [path.name for path, pixels in expected.items() if not np.array_equal(read(path), pixels)] == []


def test_without_pillow_a_picture_is_the_same_or_is_refused(read, expected, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    same = set()
    for path, pixels in expected.items():
        try:
            assert np.array_equal(read(path), pixels), path.name
            same.add(path.name)
        except ValueError as error:
            assert "pip install pillow" in str(error)
    assert same >= {"RGB.jpg", "RGB.6.jpg", "L.jpg", "RGB.png", "RGBA.png", "P.png", "deep.png", "RGB.bmp"}


@pytest.mark.parametrize("pixels", [DEEP[..., 0].astype(np.float32), DEEP[..., 0].astype(np.int32)])
def test_pixels_of_an_unknown_range_are_refused(read, tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "wide.tif")
    with pytest.raises(ValueError, match=r"unknown range|which is white is unknown"):
        read(tmp_path / "wide.tif")
