"""Verification is worth what it catches, so these tests hand it wrong models."""

import copy

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image
from support import CAMERA, IMAGENET, add_pass, f32, frame_and_input, ops, run

import prepfold
from models.net import Net
from prepfold.graph.storage import load_graph
from prepfold.passes.base import rewrite_each
from prepfold.preprocess.affine import Affine
from prepfold.results import Change
from prepfold.verification.compare_points import computes_alike

SHAPE = [1, 3, 96, 96]
MEAN, STD = f32(123.675, 116.28, 103.53), f32(58.395, 57.12, 57.375)
WEIGHTS = Net().random(8, 3, 3, 3)


def conv_model(weights=WEIGHTS, bias=None, dtype="float32", front=lambda net, x: x, tail=lambda net, x: x):
    net = Net()
    x = front(net, net.input(SHAPE, dtype=dtype))
    bias = np.zeros(8, np.float32) if bias is None else bias
    return net.model(tail(net, net.op("Conv", x, weights, bias, pads=[1] * 4, name="features")))


def test_a_naive_padded_fold_fails_although_its_cosine_is_high():
    scaled = WEIGHTS / STD[:, None, None]
    naive = conv_model(scaled, -(scaled * MEAN[:, None, None]).sum(axis=(1, 2, 3)))
    check = prepfold.verify(conv_model(), naive, mean=MEAN, std=STD)
    assert not check.passed
    assert check.cosine > 0.9
    exact = conv_model(scaled, front=lambda net, x: net.op("Sub", x, MEAN.reshape(3, 1, 1)))
    assert prepfold.verify(conv_model(), exact, mean=MEAN, std=STD).passed


def test_a_swapped_channel_fails():
    assert not prepfold.verify(conv_model(), conv_model(), source_format="bgr").passed
    assert prepfold.verify(conv_model(), conv_model(WEIGHTS[:, ::-1].copy()), source_format="bgr").passed


def test_an_int8_wrap_fails():
    def wrapped(net, x):
        return net.op("Cast", net.op("Cast", x, to=onnx.TensorProto.UINT8), to=onnx.TensorProto.FLOAT)

    def shifted(net, x):
        return net.op("Add", net.op("Cast", x, to=onnx.TensorProto.FLOAT), f32(128))

    assert not prepfold.verify(conv_model(), conv_model(dtype="int8", front=wrapped), source_dtype="int8").passed
    assert prepfold.verify(conv_model(), conv_model(dtype="int8", front=shifted), source_dtype="int8").passed


def argmax(net, x):
    return net.op("ArgMax", x, axis=1, name="classes")


def test_an_error_behind_an_argmax_fails():
    original, doubled = conv_model(tail=argmax), conv_model(WEIGHTS * 2, tail=argmax)
    assert prepfold.verify(original, doubled, outputs_only=True).passed
    check = prepfold.verify(original, doubled)
    assert (check.passed, check.tensor) == (False, "features")


def test_ties_in_an_argmax_do_not_fail_a_right_fold():
    twins = np.concatenate([WEIGHTS[:4], WEIGHTS[:4] * np.float32(1 + 2e-7)])
    result = prepfold.convert(conv_model(twins, tail=argmax), **IMAGENET, **CAMERA)
    frame, expected = frame_and_input(SHAPE, **IMAGENET, **CAMERA)
    [want], [got] = run(conv_model(twins, tail=argmax), expected), run(result.model, frame)
    assert np.array_equal(want % 4, got % 4)  # Either twin may win.


def test_a_vanishing_sigmoid_is_set_aside_but_hides_no_fault():
    def scores(net, x):
        return net.op("Sigmoid", net.op("Add", x, f32(-22)), name="scores")

    original = conv_model(tail=scores)
    result = prepfold.convert(original, **IMAGENET, **CAMERA)
    assert "'scores' differs by" in result.passes[-1].check.sensitive[0]
    tampered = copy.deepcopy(result.model)
    weights = max(tampered.graph.initializer, key=lambda each: len(each.dims) == 4 and each.dims[0] == 8)
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights) * np.float32(1.001), weights.name))
    assert not prepfold.verify(original, tampered).passed


def test_nan_is_not_a_pass():
    broken = conv_model(WEIGHTS * np.float32("nan"))
    assert "NaN" in prepfold.verify(conv_model(), broken).problem
    assert "no tensor responded" in prepfold.verify(broken, broken).problem


def test_probes_that_exercise_nothing_are_not_a_pass():
    dead = conv_model(WEIGHTS * 0)
    assert "no tensor responded" in prepfold.verify(dead, dead).problem


def test_a_fault_behind_a_dead_relu_is_found_in_its_own_region():
    def model(coordinates):
        net = Net()
        x = net.input(SHAPE)
        dead = net.op("Relu", net.op("Sub", x, f32(1000)))
        return net.model(net.resize(dead, 2, coordinates=coordinates, name="up"), net.op("Neg", x))

    assert prepfold.verify(model("half_pixel"), model("pytorch_half_pixel")).passed
    assert prepfold.verify(model("half_pixel"), model("align_corners")).tensor == "up"
    assert not prepfold.verify(model("half_pixel"), model("align_corners")).passed


def test_the_users_images_are_probes_too(tmp_path):
    Image.new("RGB", (30, 20), (200, 10, 10)).save(tmp_path / "red.png")
    assert "red.png" in prepfold.convert(conv_model(), **IMAGENET, images=[tmp_path]).passes[-1].check.probes


@pytest.mark.undoes
def test_a_wrong_rewrite_is_undone_and_the_right_one_beside_it_stays(monkeypatch):
    def relu_to_abs(b, node):
        b.bind(b.op("Abs", node.inputs[0]), node.output)
        return Change(node=node.label, summary="became Abs")

    add_pass(monkeypatch, "abs", lambda graph, job: rewrite_each(graph, job, ["Relu"], relu_to_abs))
    model = conv_model(tail=lambda net, x: net.op("Relu", net.op("Relu", x, name="needed"), name="idle"))
    result = prepfold.convert(model)
    assert ops(result.model) == ["Conv", "Relu", "Abs"]
    [skipped] = result.passes[-1].skipped
    assert skipped.node == "needed"
    assert skipped.reason.startswith("undone, because 'needed' is off by")


def test_wrong_preprocessing_ends_the_run_and_writes_nothing(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("prepfold.preprocess.affine.color_map", lambda source, wanted: Affine.scaling(3))
    onnx.save(conv_model(), "model.onnx")
    result = cli("convert", "model.onnx", "-o", "out.onnx", "--source-format", "bgr", "--source-dtype", "uint8")
    assert result.exit_code == 1
    assert "preprocess pass failed verification" in result.stderr
    assert not (tmp_path / "out.onnx").exists()


def test_verify_reads_the_description_from_the_converted_model(cli):
    onnx.save(conv_model(), "model.onnx")
    onnx.save(conv_model(WEIGHTS * 1.01), "other.onnx")
    prepfold.convert("model.onnx", "out.onnx", **IMAGENET, **CAMERA)
    assert cli("verify", "model.onnx", "out.onnx").exit_code == 0
    assert cli("verify", "other.onnx", "out.onnx").exit_code == 1
    with pytest.raises(prepfold.InputError, match="original first"):
        prepfold.verify("out.onnx", "model.onnx")


@pytest.mark.parametrize("change", ["nothing", "weight", "attribute", "opset", "operands", "type"])
def test_only_versions_that_compute_alike_share_a_run(change):
    def version(change):
        net = Net(12 if change == "opset" else 13)
        x = net.input([1, 3, 4, 4])
        scale, zero = np.array(1 / 255, np.float32), np.array(0, "int8" if change == "type" else "uint8")
        x = net.op("DequantizeLinear", net.op("QuantizeLinear", x, scale, zero), scale, zero)
        y = net.op("Mul", x, np.array(2 + (change == "weight"), np.float32))
        y = net.op(
            "Softmax", net.op("Sub", *((x, y) if change == "operands" else (y, x))), axis=1 + (change == "attribute")
        )
        model = net.model(y)
        model.ir_version += change == "nothing"
        return model

    assert computes_alike(load_graph(version("")), load_graph(version(change))) == (change == "nothing")
    assert prepfold.verify(version(""), version(change)).passed == (change == "nothing")
