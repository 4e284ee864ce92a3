"""Frames read by strided Convs, against OpenCV and the definition of YUV."""

import cv2
import numpy as np
import onnx
import pytest
from definitions import convert_faithfully, recolored
from support import IMAGENET, ops, run, shape_of

import prepfold
from benchmarks.speed.camera import whole_frame
from benchmarks.toolchains import compiled
from models.net import Net
from prepfold.graph.storage import load_graph

FORMATS = ("nv12", "nv21", "i420", "yuyv", "yuv444", "rgb", "bgra")
FILTERS = {"bilinear": cv2.INTER_LINEAR, "nearest": cv2.INTER_NEAREST, "area": cv2.INTER_AREA}
CAMERA = {"source_format": "nv12", "yuv": "bt601-video", "fit": "letterbox"}


@pytest.fixture
def wide(tmp_path):
    """A target that pads channels as an NPU does, and has no input stage: the graph takes the frame itself."""
    (path := tmp_path / "wide.toml").write_text("block_bytes = 16\n[cost]\npacked_input = true\n")
    return path


def identity(size, channels=3, opset=13, batch=1):
    net = Net(opset)
    return net.model(net.op("Identity", net.input([batch, channels, size[1], size[0]])))


def stem(size):
    net = Net()
    return net.model(net.op("Relu", net.conv(net.input([1, 3, size, size]), 3, 8)))


def random_frame(rng, source, width, height):
    """Noise, so most colours lie outside 0..255 and a clip in the wrong place shows."""
    channels = {"yuyv": 2, "yuv444": 3, "rgb": 3, "bgra": 4}.get(source)
    return rng.integers(0, 256, (height, width, channels) if channels else (height * 3 // 2, width, 1), np.uint8)


def placed(pixels, scaled, corner, size, interpolation=cv2.INTER_LINEAR):
    resized = cv2.resize(pixels.astype(np.float32), scaled, interpolation=interpolation).reshape(*scaled[::-1], -1)
    around = np.pad(resized, ((100, 100), (100, 100), (0, 0)), constant_values=114)
    return around[100 - corner[1] :, 100 - corner[0] :][: size[1], : size[0]]


def is_strided(model):
    return any(max(each.ints) > 1 for node in model.graph.node for each in node.attribute if each.name == "strides")


@pytest.mark.slow
@pytest.mark.parametrize("source", FORMATS)
def test_random_geometries_match_opencv(source, wide):
    rng, strided = np.random.default_rng(FORMATS.index(source)), 0
    for _ in range(12):
        scaled = 4 * rng.integers(2, 7, 2)
        factors = rng.choice([0.5, 1, 1.5, 2, 2.25, 3, 4, 5, 6], 2)
        frame_size = (2 * np.round(scaled * np.where(rng.random() < 0.6, factors[0], factors) / 2)).astype(int).tolist()
        size, corner = (scaled + rng.choice([-4, -3, 0, 0, 5], 2)).tolist(), rng.integers(-3, 4, 2).tolist()
        color, name = str(rng.choice(["rgb", "bgr", "gray"])), str(rng.choice(list(FILTERS)))
        yuv = None if source in ("rgb", "bgra") else str(rng.choice(["bt601-video", "bt709-full"]))
        planes = int(rng.integers(1, 3)) if source in ("nv12", "nv21") else 1
        said = {"source_format": source, "yuv": yuv, "source_planes": planes, "model_color": color, "filter": name}
        said |= {"source_size": frame_size, "resize": scaled.tolist(), "anchor": corner, "pad_value": 114}
        model = identity(size, 1 if color == "gray" else 3, int(rng.choice([9, 11, 18])))
        converted = prepfold.convert(model, target=wide, source_layout="nhwc", source_dtype="uint8", **said).model
        onnx.checker.check_model(converted, full_check=True)
        frame, height = random_frame(rng, source, *frame_size), frame_size[1]
        fed = [frame[:height], frame[height:].reshape(height // 2, -1, 2)] if planes == 2 else [frame]
        actual = run(converted, *(each[None] for each in fed))[0][0].transpose(1, 2, 0)
        pixels = recolored(frame.astype(float), source, color, yuv)
        assert np.abs(actual - placed(pixels, scaled.tolist(), corner, size, FILTERS[name])).max() < 255e-4, said
        strided += is_strided(converted)
    assert strided >= 6


@pytest.mark.parametrize(
    ("source", "size"), [("nv12", (128, 72)), ("nv21", (192, 108)), ("i420", (128, 72)), ("yuyv", (192, 108))]
)
def test_no_colours_are_computed_at_the_frames_size(source, size, wide):
    said = CAMERA | {"source_format": source, "source_size": size}
    converted = prepfold.convert(identity((32, 32), batch="n"), target=wide, **said).model
    frames = np.stack([random_frame(np.random.default_rng(seed), source, *size) for seed in (0, 1)])
    for frame, actual in zip(frames, run(converted, frames)[0], strict=True):
        expected = placed(recolored(frame.astype(float), source, "rgb", "bt601-video"), (32, 18), (0, 7), (32, 32))
        assert np.abs(actual.transpose(1, 2, 0) - expected).max() < 255e-5
    shapes = {each.name: shape_of(each) for each in onnx.shape_inference.infer_shapes(converted).graph.value_info}
    (clip,) = (node for node in converted.graph.node if node.op_type == "Clip")
    assert np.prod(shapes[clip.input[0]][1:]) == 32 * 18 * 4 * 3  # Four pixels for each of the result.


def test_an_approximation_folds_the_colours_behind_the_convs(wide):
    said = CAMERA | {"source_size": "128x72", **IMAGENET}
    exact, loose = (prepfold.convert(stem(32), target=wide, allow_approximate=each, **said) for each in (False, True))
    assert is_strided(loose.model)
    assert "Clip" not in ops(loose.model)
    in_gamut = random_frame(np.random.default_rng(0), "nv12", 128, 72)[None] // 4 + 96
    assert np.abs(run(exact.model, in_gamut)[0] - run(loose.model, in_gamut)[0]).max() < 1e-3


def test_a_target_that_objects_keeps_the_whole_frame(wide):
    said = CAMERA | {"source_size": "128x72"}
    assert is_strided(prepfold.convert(identity((32, 32)), target=wide, **said).model)
    rule = '[rules.strides]\nops = "Conv"\nwhen = "not strides == 1"\nstatus = "unknown"\nreason = "Not tried."\n'
    wide.write_text(wide.read_text() + rule)
    assert not is_strided(prepfold.convert(identity((32, 32)), target=wide, **said).model)


@pytest.mark.parametrize("target", ["rk3588", "rk3568", "rv1106", "horizon-x3", "horizon-x5", "ascend310p", "tnn"])
@pytest.mark.parametrize(("source", "size"), [("nv12", "128x72"), ("i420", "96x60"), ("bgr", "192x108")])
def test_no_target_gets_a_new_finding(target, source, size):
    said = {"source_format": source, "source_size": size, "fit": "letterbox", "target": target, **IMAGENET}
    said |= {} if source == "bgr" else {"yuv": "bt601-video"}
    with whole_frame():
        before = prepfold.convert(stem(32), **said)
    after = convert_faithfully(stem(32), **said)
    assert {each.rule for each in after.findings} <= {each.rule for each in before.findings}


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["rk3588", "rk3568"])
def test_the_compiler_counts_under_a_third_of_the_cycles(rknn_python, chip):
    said = CAMERA | {"source_size": "1280x720", "target": chip}
    with whole_frame():
        whole = prepfold.convert(stem(320), **said).model
    strided = prepfold.convert(stem(320), **said).model
    before, after = compiled([load_graph(whole), load_graph(strided)], rknn_python, chip)
    assert {layer.device for layer in after.layers} == {"npu"}
    assert after.estimates["cycles"] < before.estimates["cycles"] / 3
    assert any(not layer.name and layer.cycles for layer in before.layers)  # The copy of the frame is counted.
