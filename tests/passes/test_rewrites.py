"""The passes that make a model convertible. Each must be exact, and must wait to be needed."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from resizes import any_resize
from support import assert_close, f32, i64, legalized, noise, ops, reasons, run

import prepfold
from models.net import Net

SHAPE = [1, 4, 8, 12]
X = noise(*SHAPE) * 3


def model_of(build, opset=13, shape=SHAPE):
    net = Net(opset)
    outputs = build(net, net.input(shape))
    model = net.model(*([outputs] if isinstance(outputs, str) else outputs))
    for output in model.graph.output:  # The checker wants a shape, which custom ops do not infer.
        if not output.type.tensor_type.HasField("shape"):
            output.type.CopyFrom(onnx.helper.make_tensor_type_proto(1, run(model, X)[0].shape))
    return model


def split(net, x, count, *operands, **attrs):
    names = [f"part_{number}" for number in range(count)]
    net.nodes.append(onnx.helper.make_node("Split", [x, *map(net.constant, operands)], names, **attrs))
    return names


@pytest.fixture
def opset_target(tmp_path):
    def write(opset):
        path = tmp_path / f"opset{opset}.toml"
        path.write_text(
            f'[rules.opset]\nops = "Model"\nunless = "opset == {opset}"\nstatus = "unsupported"\nreason = "No."'
        )
        return path

    return write


NEW_FORMS = {
    "Softmax": (13, lambda n, x: n.op("Softmax", x, axis=1)),
    "Softmax, last": (13, lambda n, x: n.op("LogSoftmax", x)),
    "Split": (13, lambda n, x: split(n, x, 2, i64(5, 7), axis=-1)),
    "Split, uneven": (18, lambda n, x: split(n, x, 3, axis=2, num_outputs=3)),
    "Squeeze": (13, lambda n, x: n.op("Unsqueeze", n.op("Squeeze", x, i64(0)), i64(-1, 1))),
    "ReduceSum": (13, lambda n, x: n.op("ReduceSum", x, i64(1), keepdims=0)),
    "ReduceMean": (18, lambda n, x: n.op("ReduceMean", x, i64(-1, -2), noop_with_empty_axes=0)),
    "Reshape": (18, lambda n, x: n.op("Reshape", x, i64(4, -1), allowzero=1)),
    "Pad": (18, lambda n, x: n.op("Pad", x, i64(1, 2), np.array(0.5, np.float32), i64(-1))),
    "Clip": (13, lambda n, x: n.op("Clip", x, "", np.array(1, np.float32))),
    "Slice": (13, lambda n, x: n.op("Slice", x, i64(1), i64(-1), i64(-1), i64(1))),
    "AveragePool": (19, lambda n, x: n.op("AveragePool", x, kernel_shape=[2, 2], dilations=[1, 1])),
    "BatchNormalization": (15, lambda n, x: n.op("BatchNormalization", x, *[f32(1, 2, 3, 4)] * 4, training_mode=0)),
    "Dropout": (13, lambda n, x: n.op("Dropout", x, np.array(0.3, np.float32), np.array(False))),
    "LayerNormalization": (17, lambda n, x: n.op("LayerNormalization", x, n.random(8, 12), n.random(8, 12), axis=2)),
    "GroupNormalization": (21, lambda n, x: n.op("GroupNormalization", x, n.random(4), n.random(4), num_groups=2)),
    "Gelu": (20, lambda n, x: n.op("Gelu", x)),
    "Gelu, tanh": (20, lambda n, x: n.op("Gelu", x, approximate="tanh")),
    "HardSwish": (14, lambda n, x: n.op("HardSwish", x)),
    "Mish": (18, lambda n, x: n.op("Mish", x)),
    "GreaterOrEqual": (16, lambda n, x: n.op("Where", n.op("GreaterOrEqual", x, f32(0.5)), x, f32(9))),
    "Resize": (18, lambda n, x: n.op("Resize", x, "", f32(2, 1.5), axes=[3, 2], mode="linear", antialias=0)),
    "Resize, antialiased": (18, lambda n, x: n.op("Resize", x, "", "", i64(1, 4, 4, 5), mode="linear", antialias=1)),
}


@pytest.mark.parametrize("opset", [9, 10, 11, 12])
@pytest.mark.parametrize("name", NEW_FORMS)
def test_down_to_an_old_opset(opset_target, name, opset):
    converted = legalized(model_of(*NEW_FORMS[name][::-1]), X, target=opset_target(opset)).model
    assert converted.opset_import[0].version == opset


OLD_FORMS = {
    "Softmax": lambda n, x: n.op("Softmax", x),
    "Split": lambda n, x: split(n, x, 2, axis=1),
    "Slice": lambda n, x: n.op("Slice", x, starts=[1], ends=[5], axes=[2]),
    "Pad": lambda n, x: n.op("Pad", x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=2.0),
    "Clip": lambda n, x: n.op("Clip", x, min=0.0, max=2.0),
    "Reduce": lambda n, x: n.op("Unsqueeze", n.op("ReduceMax", n.op("ReduceSum", x, axes=[1]), axes=[2]), axes=[0]),
    "Upsample": lambda n, x: n.op("Upsample", x, f32(1, 1, 2, 1.5), mode="linear"),
    "Dropout": lambda n, x: n.op("Dropout", x, ratio=0.2),
}


@pytest.mark.parametrize("opset", [11, 13, 19])
@pytest.mark.parametrize("name", OLD_FORMS)
def test_up_from_opset_9(opset_target, name, opset):
    converted = legalized(model_of(OLD_FORMS[name], 9), X, target=opset_target(opset)).model
    assert converted.opset_import[0].version == opset


@pytest.mark.slow
@settings(max_examples=120)
@given(any_resize(), st.sampled_from([10, 11, 13, 19]))
def test_any_resize_keeps_its_values_in_any_opset(opset_target, case, opset):
    assert legalized(*case, target=opset_target(opset)).model.opset_import[0].version == opset


def test_an_op_that_the_old_opset_lacks_keeps_the_model_where_it_is():
    model = model_of(lambda n, x: n.op("Trilu", x, name="mask"), 14)
    result = legalized(model, X, target="horizon-x5")
    assert result.model.opset_import[0].version == 14
    assert "keeps the model from opset 11: Trilu does not exist there" in reasons(result)
    assert not next(
        each for each in prepfold.audit(model, target="horizon-x5").findings if each.rule == "opset"
    ).fixable


def microsoft(op, *operands, **attrs):
    return lambda n, x: n.op(op, x, *(n.random(*shape) for shape in operands), domain="com.microsoft", **attrs)


FUSED = {
    "Relu": microsoft("FusedConv", (4, 4, 3, 3), (4,), activation="Relu"),
    "LeakyRelu": microsoft("FusedConv", (4, 4, 3, 3), activation="LeakyRelu", activation_params=[0.1]),
    "Clip": microsoft("FusedConv", (4, 4, 3, 3), activation="Clip", activation_params=[0.0, 6.0]),
    "HardSigmoid": microsoft("FusedConv", (4, 4, 1, 1), activation="HardSigmoid", activation_params=[0.3, 0.4]),
    "Sum": microsoft("FusedConv", (4, 4, 1, 1), (4,), SHAPE, activation="Tanh"),
    "Gemm": lambda n, x: microsoft("FusedGemm", (384, 5), (5,), activation="LeakyRelu", activation_alpha=0.2)(
        n, n.op("Flatten", x)
    ),
    "MatMul": microsoft("FusedMatMul", (5, 12), transB=1, alpha=0.5),
    "Gelu": microsoft("Gelu"),
    "BiasGelu": microsoft("BiasGelu", (12,)),
    "FastGelu": microsoft("FastGelu", (12,)),
    "QuickGelu": microsoft("QuickGelu"),
    "SkipLayerNormalization": lambda n, x: microsoft("SkipLayerNormalization", (4, 8, 12), (12,), (12,), (12,))(
        n, n.op("Squeeze", x, i64(0))
    ),
}


@pytest.mark.parametrize("name", FUSED)
def test_onnxruntimes_own_ops_become_standard_ones(name):
    converted = legalized(model_of(FUSED[name]), X, target="ascend310").model
    assert [each.domain for each in converted.opset_import] == [""]


def padded(window, pads=(1, 2, 0, 1), value=0.0, **attrs):
    def build(n, x):
        x = n.op("Pad", n.op("Relu", x), i64(0, 0, *pads[:2], 0, 0, *pads[2:]), np.array(value, np.float32))
        return n.op(window, x, *([n.random(4, 4, 3, 3)] if window == "Conv" else []), kernel_shape=[3, 3], **attrs)

    return model_of(build)


@pytest.fixture
def no_pad(tmp_path):
    (tmp_path / "no-pad.toml").write_text('[rules.pad]\nops = "Pad"\nstatus = "cpu"\nreason = "No."')
    return tmp_path / "no-pad.toml"


@pytest.mark.parametrize(
    "model",
    [
        padded("Conv", pads=(1, 1, 1, 1), strides=[2, 2], auto_pad="VALID"),
        padded("Conv", strides=[2, 2], auto_pad="SAME_LOWER"),
        padded("AveragePool"),
        padded("MaxPool", strides=[2, 2]),
    ],
)
def test_a_pad_is_merged_into_the_window_after_it(no_pad, model):
    assert "Pad" not in ops(legalized(model, X, target=no_pad).model)
    assert "Pad" in ops(legalized(model, X, target="ascend310").model)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (padded("Conv", pads=(-1, 0, 1, 1)), "it crops"),
        (padded("Conv", value=1.0), "cannot pad with 1"),
        (padded("AveragePool", pads=(3, 0, 0, 0)), "smaller than its kernel"),
        (padded("AveragePool", ceil_mode=1, strides=[2, 2]), "ceil_mode"),
    ],
)
def test_a_pad_that_cannot_be_merged_says_why(no_pad, model, reason):
    assert reason in reasons(legalized(model, X, target=no_pad))


def focus(n, x):
    rows = [n.op("Slice", x, i64(top), i64(2**63 - 1), i64(2), i64(2)) for top in (0, 1)]
    parts = [n.op("Slice", row, i64(left), i64(2**63 - 1), i64(3), i64(2)) for left in (0, 1) for row in rows]
    return n.op("Concat", *parts, axis=1)


@pytest.mark.parametrize("stem", [focus, lambda n, x: n.op("SpaceToDepth", x, blocksize=2)])
@pytest.mark.parametrize("shape", [SHAPE, [1, 4, "h", "w"]])
def test_a_focus_stem_becomes_one_conv(stem, shape):
    model = model_of(lambda n, x: n.conv(stem(n, x), 16, 8), shape=shape)
    assert ops(legalized(model, X, target="rk3588").model) == ["Conv"]
    assert ops(legalized(model, X, target="horizon-x5").model) == ops(model)
    assert ops(legalized(model_of(lambda n, x: n.op("Relu", stem(n, x))), X, target="rk3588").model) == ["Conv", "Relu"]


def test_sub_becomes_add_on_x3_and_div_becomes_mul_on_j5():
    def build(n, x):
        x = n.op("Sub", n.op("Relu", x), f32(1, 2, 3, 4).reshape(4, 1, 1))
        return n.op("Sub", f32(1), n.op("Div", x, np.array(6, np.float32)))

    model = model_of(build, 11)
    assert ops(legalized(model, X, target="horizon-x3").model) == ["Relu", "Add", "Div", "Mul", "Add"]
    assert ops(legalized(model, X, target="horizon-j5").model) == ["Relu", "Sub", "Mul", "Sub"]
    assert ops(legalized(model, X, target="horizon-x5").model) == ops(model)


def test_a_linear_layer_gets_the_ranks_that_a_target_wants(tmp_path):
    target = tmp_path / "ranks.toml"
    target.write_text(
        '[rules.matmul]\nops = "MatMul"\nunless = "input_rank(0) == input_rank(1)"\nstatus = "cpu"\nreason = "No."'
    )
    model = model_of(lambda n, x: n.op("MatMul", x, n.random(12, 5)), 11)
    assert [each.op_type for each in prepfold.audit(model, target=str(target)).findings] == ["MatMul"]
    assert not legalized(model, X, target=str(target)).findings


def test_a_custom_op_leaves_its_surroundings_to_be_verified_alone():
    net = Net()
    x = net.op("Mystery", net.resize(net.conv(net.input([1, 3, 8, 8]), 3, 4), 2), domain="acme", name="mystery")
    result = prepfold.convert(net.model(x), target="no-resize", divisor=255)
    for report in result.passes:
        assert report.check.passed
        assert report.check.tensors
        assert report.check.output_error is None
        assert [gap.startswith("the whole model") for gap in report.check.unverified] == [True]
    converted = result.model
    del converted.graph.node[-1], net.nodes[-1]
    converted.graph.output[0].name = "resize_1"
    assert_close(run(net.model("resize_1"), X[:, :3, :, :8] / 255), run(converted, X[:, :3, :, :8].copy()))
