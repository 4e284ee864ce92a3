"""Inputs that flags fix, resize or retype."""

import graphs
import numpy as np
import onnx
import pytest
from support import assert_close, f32, i64, noise, ops, run, shape_of

import prepfold
from models.net import Net

PICTURE = noise(1, 3, 32, 32)
SHAPES = ["1,3,32,32", "image:1,3,48,64", "1,3,16,24"]


def test_the_finding_names_the_input_to_set():
    findings = prepfold.audit(graphs.with_setting(), target="rk3588", cut="none").findings
    assert [each.status for each in findings if "--set-input zoom=VALUE" in str(each.advice)] == ["unsupported"]


@pytest.mark.parametrize(
    "said", ["zoom=2", "zoom = 2, 2", "zoom=4/2", {"zoom": [2, 2]}, "zoom={folder}/zoom.npy"], ids=str
)
def test_an_input_becomes_a_constant(said, tmp_path):
    np.save(tmp_path / "zoom.npy", [2, 2])
    said, model = said.format(folder=tmp_path) if isinstance(said, str) else said, graphs.with_setting()
    converted = prepfold.convert(model, set_input=said).model
    assert_close(run(model, PICTURE, f32(2, 2)), run(converted, PICTURE))
    assert prepfold.verify(model, converted, set_input=said).passed


@pytest.mark.parametrize(
    ("said", "message"),
    [
        ("zoom", "NAME=VALUE"),
        ("zom=2", "zoom"),
        ("zoom=1,2,3", "3 values"),
        ("zoom=big", "numbers"),
        (["zoom=1", "image=0"], "no input"),
    ],
)
def test_a_constant_that_does_not_fit_is_refused(said, message):
    with pytest.raises(prepfold.InputError, match=message):
        prepfold.convert(graphs.with_setting(), set_input=said)


def fixed(ending):
    net, x = graphs.stem()
    return net.model(ending(net, x))


def test_a_fixed_export_takes_another_size():
    def pooled(net, x):
        return net.op("Reshape", net.op("Softmax", net.resize(x, 2), axis=1), i64(1, 8, -1))

    converted, picture = prepfold.convert(fixed(pooled), input_shape="1,3,20,44").model, noise(1, 3, 20, 44)
    net, x = graphs.stem(picture.shape)
    assert_close(run(net.model(pooled(net, x)), picture), run(converted, picture))
    assert shape_of(converted.graph.output[0]) == [1, 8, 880]


@pytest.mark.parametrize(
    "ending",
    [
        lambda net, x: net.op("Reshape", x, i64(1, 8, 256), name="culprit"),
        lambda net, x: net.op("Reshape", x, i64(1, -1, 256), name="culprit"),
        lambda net, x: net.op("Add", x, noise(1, 8, 16, 16), name="culprit"),
        lambda net, x: net.op("Resize", x, "", "", i64(1, 8, 32, 32), name="culprit"),
        lambda net, x: net.op("AveragePool", x, kernel_shape=[16, 16], name="culprit"),
        lambda net, x: net.op("Slice", x, i64(1), i64(16), i64(2), name="culprit"),
        lambda net, x: net.op("Gemm", net.op("Flatten", x), net.random(2048, 4), name="culprit"),
    ],
)
def test_the_node_that_holds_a_model_to_its_size_is_named(ending):
    with pytest.raises(prepfold.InputError, match="'culprit'"):
        prepfold.convert(fixed(ending), input_shape="1,3,64,64")


def test_several_shapes_go_into_one_model_and_its_script():
    result = prepfold.convert(graphs.any_size(), target="rk3588", preset="unit", input_shape=SHAPES)
    assert result.settings.fields["dynamic_input"] == [[[1, 3, 48, 64]], [[1, 3, 32, 32]], [[1, 3, 16, 24]]]
    assert {"noise, 32x32", "noise, 16x24"} <= {
        name for each in result.passes if each.check for name in each.check.probes
    }
    assert not [each for each in result.findings if each.status != "unknown"]
    assert prepfold.verify(graphs.any_size(), result.model, input_shape=SHAPES).passed


@pytest.mark.parametrize("target", ["horizon-x5", None])
def test_several_shapes_are_refused_where_no_artifact_takes_them(target):
    with pytest.raises(prepfold.InputError, match="Give one --input-shape"):
        prepfold.convert(graphs.any_size(), target=target, input_shape=SHAPES)


def test_one_shape_given_twice_is_one():
    converted = prepfold.convert(graphs.any_size(), input_shape=["1,3,8,8", "image:1x3x8x8"]).model
    assert shape_of(converted.graph.input[0]) == [1, 3, 8, 8]


@pytest.mark.parametrize("shape", [(1, 3, 32, 32), (1, 32, 32, 3)], ids=str)
def test_bytes_go_through_the_input_stage_unchanged(shape):
    model, pixels = graphs.of_bytes(shape), np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    result = prepfold.convert(model, target="rk3588")
    planes = pixels if shape[1] == 3 else pixels.transpose(0, 3, 1, 2)
    assert (result.settings.fields["mean_values"], result.settings.fields["std_values"]) == ([[0] * 3], [[1] * 3])
    assert (ops(result.model), result.findings) == (["Conv", "Relu", "Conv"], ())
    assert_close(run(model, pixels), run(result.model, planes.astype(np.float32)))


def test_weights_that_were_left_in_float_are_named_and_quantized_only_if_allowed():
    model = graphs.half_quantized()
    findings = prepfold.audit(model, target="rv1106").findings
    assert [each.node for each in findings if each.status == "unsupported"] == ["first", "second"]
    rounded = prepfold.convert(model, target="rv1106", allow_approximate=True).model
    assert not [
        each for each in rounded.graph.initializer if len(each.dims) == 4 and each.data_type != onnx.TensorProto.INT8
    ]
    assert_close(run(model, PICTURE[..., :16, :16] / 4), run(rounded, PICTURE[..., :16, :16] / 4), tolerance=0.1)


def test_an_op_that_no_rule_knows_is_not_counted_as_on_the_npu():
    net = Net(17)
    model = net.model(net.op("Strange", net.conv(net.input((1, 3, 16, 16)), 3, 8), domain="example"))
    assert [each.device for each in prepfold.audit(model, target="rk3588").targets[0].before.partitions] == [
        "npu",
        "unknown",
    ]
