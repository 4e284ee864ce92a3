"""The C library's answers, beside the Python runner's, which finishes the same outputs with onnxruntime and NumPy."""

from pathlib import Path

import detectors
import numpy as np
import onnx
import pytest
from board import Held, assert_same, probed, program, python_answers, replay_on_horizon, replay_on_rknn
from compiled import HOSTILE
from support import f32, i64, noise, save_picture, shape_of

import prepfold
from models.net import Net

pytestmark = pytest.mark.usefixtures("cli")
GRID = np.indices((16, 16), np.float32)[::-1].reshape(1, 2, -1) * 4 + 2


def centred_boxes(net, x):
    centres = net.op("Add", detectors.flat(net, x, 2), GRID)
    return net.op("Concat", centres, net.op("Mul", net.op("Exp", detectors.flat(net, x, 2)), f32(9)), axis=1)


def scores(net, x, count):
    return net.op("Sigmoid", detectors.flat(net, x, count))


def with_objectness():
    net, x = detectors.trunk()
    rows = net.op("Concat", centred_boxes(net, x), scores(net, x, 1), scores(net, x, 20), axis=1)
    return net.model(net.op("Transpose", rows, perm=[0, 2, 1]))


def with_masks():
    net, x = detectors.trunk()
    bins = net.op("Transpose", net.op("Reshape", detectors.flat(net, x, 64), i64(1, 4, 16, -1)), perm=[0, 2, 1, 3])
    sides = net.op("Conv", net.op("Softmax", bins, axis=1), np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1))
    sides = net.op("Mul", net.op("Reshape", sides, i64(1, 4, -1)), f32(-1, -1, 1, 1).reshape(4, 1))
    boxes = net.op("Add", sides, np.tile(GRID, (1, 2, 1)))
    rows = net.op("Concat", boxes, scores(net, x, 3), detectors.flat(net, x, 8), axis=1)
    return net.model(rows, net.resize(net.conv(x, 8, 8), 2))


def with_points():
    net, x = detectors.trunk()
    rare = net.op("Sigmoid", net.op("Sub", detectors.flat(net, x, 1), f32(3)))
    points = [each for _ in range(5) for each in (net.op("Add", detectors.flat(net, x, 2), GRID), scores(net, x, 1))]
    return net.model(net.op("Concat", centred_boxes(net, x), rare, *points, axis=1))


def single_shot():
    """Two anchors for each cell, a Softmax with a background, and corners in shares of the picture."""
    net, x = detectors.trunk()
    maps = (net.op("Transpose", net.conv(x, 8, 2 * width, 1), perm=[0, 2, 3, 1]) for width in (4, 3))
    offsets, logits = (net.op("Reshape", each, i64(1, 512, -1)) for each in maps)
    priors = np.tile(GRID[0].T.repeat(2, axis=0), 2) + np.tile(f32(-4, -4, 4, 4, -9, -9, 9, 9).reshape(2, 4), (256, 1))
    boxes = net.op("Add", net.op("Mul", offsets, f32(0.02)), priors / 64)
    return net.model(net.op("Softmax", net.op("Add", logits, f32(4, 0, 0)), axis=2), boxes)


def labelled(mixes_rows=False):
    net, x = detectors.trunk()
    chances = scores(net, x, 5)
    if mixes_rows:
        chances = net.op("Div", chances, net.op("ReduceMax", chances, axes=[1, 2]))
    label = net.op("Cast", net.op("ArgMax", chances, axis=1), to=onnx.TensorProto.FLOAT)
    rows = net.op("Concat", centred_boxes(net, x), net.op("ReduceMax", chances, axes=[1]), label, axis=1)
    return net.model(net.op("Transpose", rows, perm=[0, 2, 1]))


def plain(channels, *steps):
    def make():
        net, x = detectors.trunk()
        x = net.conv(x, 8, channels)
        for op, *operands, attrs in steps:
            x = net.op(op, x, *operands, **attrs)
        return net.model(x)

    return make


POOLED = ("GlobalAveragePool", {}), ("Flatten", {})
LINE = ("ReduceMean", {"axes": [2], "keepdims": 0}), ("Transpose", {"perm": [2, 0, 1]})
CASES = {
    "classify": (plain(9, *POOLED), {"task": "classify"}, "classes"),
    "objectness": (with_objectness, {"boxes": "xywh,objectness"}, "objects"),
    "masks": (with_masks, {"boxes": "xyxy,classes"}, "objects"),
    "segment": (plain(9), {"task": "segment"}, "class_map"),
    "text": (plain(10, *LINE), {"task": "text"}, "text"),
    "multilabel": (plain(9, *POOLED), {"task": "multilabel"}, "classes"),
    "best-class": (plain(9, *POOLED, ("ArgMax", {"axis": 1})), {}, "classes"),
    "points": (with_points, {"boxes": "xywh,classes"}, "objects"),
    "anchors": (detectors.anchor_head, {"boxes": "xywh,objectness"}, "objects"),
    "single-shot": (single_shot, {"boxes": "xyxy,normalized"}, "objects"),
    "labelled": (labelled, {"boxes": "xywh,labelled"}, "objects"),
    "mixed-rows": (lambda: labelled(mixes_rows=True), {"boxes": "xywh,labelled"}, "objects"),
    "uncut": (with_objectness, {"boxes": "xywh,objectness", "cut": "none"}, "objects"),
    "argmax-map": (detectors.argmax_head, {}, "class_map"),
    "matte": (plain(1), {"task": "segment"}, "class_map"),
    "heat-maps": (plain(5), {"task": "keypoints"}, "points"),
    "coordinates": (plain(12, *POOLED, ("Sigmoid", {})), {"task": "keypoints"}, "points"),
}
MAIN = list(CASES)[:5]


def converted(name, target="rk3588", runner=("python", "c")):
    pytest.importorskip("emx_onnx_cgen", reason="emx-onnx-cgen is not installed: pip install '.[c]'")
    make, options, _ = CASES[name]
    photo, model = save_picture("photo.png", 101, 77), make()
    if name in ("classify", "text", "segment"):
        onnx.helper.set_model_props(model, {"names": repr(dict(enumerate(HOSTILE)))})
    options = {"cut": "auto", "preset": "unit", "fit": "letterbox", "images": ["photo.png"], **options}
    prepfold.convert(model, "net.onnx", target=target, runner=runner, **options)
    return photo


def outputs_of(dtype="int8"):
    """Noise that looks like each: a Sigmoid that stays on the chip gives scores."""
    body, found = onnx.load("net.onnx").graph, []
    sigmoids = {node.output[0] for node in body.node if node.op_type == "Sigmoid"}
    for number, output in enumerate(body.output):
        values = 3 * noise(*shape_of(output), seed=number)
        if output.type.tensor_type.elem_type == onnx.TensorProto.INT64:
            values = np.abs(values).astype(np.int64)
        found.append(Held.of(1 / (1 + np.exp(1 - values)) if output.name in sigmoids else values, dtype))
    return found


def check(name, machine="pc", lanes=16, dtype="int8"):
    photo, kind = converted(name), CASES[name][2]
    replay_on_rknn("net.onnx", outputs := outputs_of(dtype), lanes)
    _, expected = python_answers("net_runner.py", outputs, photo)
    assert len(getattr(expected, kind)) > (2 if kind == "objects" else 0)
    assert_same(probed(program(machine=machine), photo), expected)
    return expected


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_c_answers_as_python_does(name):
    found = check(name)
    if name == "masks":
        assert any(each.mask.any() for each in found.objects)
    if name == "points":
        assert found.objects[0].points.shape == (5, 3)
    if name == "classify":
        assert {each.name for each in found.classes} < set(HOSTILE)
    if name in ("objectness", "masks", "points", "anchors", "single-shot", "labelled", "mixed-rows"):
        assert Path("net_c/tail.c").exists() == (name == "mixed-rows")
    if name in ("objectness", "masks", "points", "anchors"):
        assert ".score = " in Path("net_c/model.c").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("machine", "lanes"), [("aarch64", 8), ("arm", 16)])
@pytest.mark.parametrize("name", MAIN)
def test_on_both_arms(name, machine, lanes):
    check(name, machine, lanes)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["objectness", "classify"])
def test_outputs_in_fp16(name):
    check(name, dtype="float16")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["masks", "classify", "segment"])
def test_horizon_gives_the_same(name):
    photo = converted(name, "horizon-x5", "c")
    replay_on_horizon((1, 3, 64, 64), 4, 2, outputs := outputs_of())
    found = probed(program(vendor="horizon"), photo)
    prepfold.pack("net.onnx", "photo.png", "packed.bin")
    assert np.abs(np.fromfile("fed0.bin", np.int8) - np.fromfile("packed.bin", np.int8).astype(int)).max() <= 1
    shapes = [each.codes.shape for each in outputs]
    converted(name, runner="python")
    assert [each.codes.shape for each in outputs_of()] == shapes
    assert_same(found, python_answers("net_runner.py", outputs, photo)[1])


def test_a_box_lands_on_its_object_in_the_frames_own_pixels():
    pytest.importorskip("emx_onnx_cgen", reason="emx-onnx-cgen is not installed: pip install '.[c]'")
    save_picture("photo.png", 64, 64)
    options = {"preset": "unit", "fit": "letterbox", "images": ["photo.png"], "boxes": "xywh,classes", "cut": "head"}
    prepfold.convert(detectors.bright_cells(), "net.onnx", target="rv1106", runner="c", **options)
    head = np.zeros((1, 6, 8, 8), np.float32)
    head[0, 4:], head[0, 5, 3, 6] = -9, np.log(3)
    replay_on_rknn("net.onnx", [Held.of(head)])
    [[(number, _, score), box, _]] = probed(program(), np.zeros((128, 256, 3), np.uint8))["objects"]
    assert (number, box) == (1, [192, 32, 224, 64]) and score == pytest.approx(0.75, abs=0.005)
    assert probed(["./probe-pc"], np.zeros((8, 8, 3), np.uint8), min_score=0.8)["objects"] == []


@pytest.mark.slow
def test_inputs_that_are_no_pictures():
    pytest.importorskip("emx_onnx_cgen", reason="emx-onnx-cgen is not installed: pip install '.[c]'")
    net = Net()
    x = net.conv(net.input([1, 20, 3, 5], "features"), 20, 2, name="y")
    model = net.model(net.op("Mul", x, net.input([2, 1, 1], "gain")))
    prepfold.convert(model, "net.onnx", target="rk3588", cut="y", runner=["python", "c"])
    replay_on_rknn("net.onnx", outputs := outputs_of())
    inputs, command = {"features": 20 * noise(1, 20, 3, 5), "gain": f32(2, -3)}, program()
    inputs["features"].tofile("values0.bin")
    assert 'Input 1, "gain", has no values' in probed(command, None)
    inputs["gain"].tofile("values1.bin")
    probed(command, None)
    fed = np.fromfile("fed0.bin", np.int8).reshape(2, 3, 5, 16).transpose(0, 3, 1, 2).reshape(32, 3, 5)[:20]
    assert np.array_equal(fed, np.rint(inputs["features"][0] / 0.5 - 3).clip(-128, 127))
    expected = outputs[0].values * f32(2, -3).reshape(2, 1, 1)
    assert np.allclose(np.fromfile("result0.bin", np.float32), expected.ravel())
    assert np.allclose(*python_answers("net_runner.py", outputs, None, inputs)[0].values(), expected)
