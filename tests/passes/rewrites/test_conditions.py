"""Rewrites that hold only for some lengths or values refuse by themselves: an undone one fails these tests."""

import numpy as np
import onnx
import onnx.reference
import pytest
from resizes import HALF_PIXEL, REPEAT, resize_model
from support import assert_close, f32, i64, noise, ops, reasons, run

import prepfold
from benchmarks.accuracy import dynamic_resizes
from models.net import Net

DYNAMIC = [1, 3, "h", "w"]


@pytest.fixture
def without(tmp_path):
    def write(names):
        rule = f'[rules.no]\nops = "{names}"\nstatus = "cpu"\nreason = "No."\n'
        (tmp_path / "chip.toml").write_text(rule)
        return tmp_path / "chip.toml"

    return write


def assert_same(model, result, *inputs):
    """With NaN and infinities in the same places."""
    for wanted, got in zip(run(model, *inputs), run(result.model, *inputs), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6)


@pytest.mark.slow
def test_random_dynamic_resizes_are_right_at_every_size():
    counts = dynamic_resizes.measure(range(40))
    assert (counts["wrong"], counts["undone"]) == (0, 0)
    assert counts["rewritten"] >= 10


@pytest.mark.parametrize("scale", [0.5, 0.25])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_rule_that_changes_for_a_lone_output_needs_the_shape(mode, scale):
    attrs = {"mode": mode, "coordinate_transformation_mode": "pytorch_half_pixel"}
    model, x = resize_model(DYNAMIC, scales=[1, 1, scale, scale], **attrs), noise(1, 3, int(1 / scale) + 1, 20)
    left = prepfold.convert(model, target="no-resize")
    assert "--input-shape" in reasons(left)
    assert [each.op_type for each in left.findings] == ["Resize"]
    pinned = prepfold.convert(model, target="no-resize", input_shape=x.shape).model
    assert "Resize" not in ops(pinned)
    assert_close(run(model, x), run(pinned, x))


@pytest.mark.parametrize(
    ("scale", "attrs"),
    [
        (2, {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"}),
        (0.5, {"mode": "nearest", "coordinate_transformation_mode": "pytorch_half_pixel"}),
        (3, {"mode": "linear", "coordinate_transformation_mode": "half_pixel_symmetric"}),
    ],
)
def test_the_same_rules_are_lowered_where_the_length_makes_no_difference(scale, attrs):
    model = resize_model(DYNAMIC, 19, scales=[1, 1, scale, scale], **attrs)
    converted = prepfold.convert(model, target="no-resize").model
    assert "Resize" not in ops(converted)
    for x in (noise(1, 3, 2, 3), noise(1, 3, 9, 2)):
        assert_close(run(model, x), run(converted, x))


def test_a_halving_is_not_renamed_to_a_rule_that_changes_for_a_lone_output():
    model = resize_model(DYNAMIC, scales=[1, 1, 0.5, 0.5], mode="nearest", nearest_mode="round_prefer_ceil")
    assert_same(model, prepfold.convert(model, lowering="rename"), noise(1, 3, 3, 8))


@pytest.mark.parametrize("by_sizes", [False, True])
def test_an_output_with_the_symbols_of_the_input_is_not_taken_for_unchanged(by_sizes):
    net = Net()
    x = net.input(DYNAMIC)
    amounts = ("", net.op("Mul", net.op("Shape", x), i64(1, 1, 2, 2))) if by_sizes else (f32(1, 1, 2, 2),)
    model = net.model(net.op("Resize", x, "", *amounts, **REPEAT))
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    result = prepfold.convert(model, target="no-resize")
    assert ("Resize" in ops(result.model)) == by_sizes
    assert_same(model, result, noise(1, 3, 4, 5))


def resized_after(build, scales=(2, 2), **attrs):
    net = Net()
    return net.model(
        net.conv(net.op("Resize", build(net, net.input([1, 3, 6, 8])), "", f32(1, 1, *scales), **attrs), 3, 2)
    )


UNDEFINED = {
    "Sqrt": lambda n, x: n.op("Sqrt", x),
    "Log": lambda n, x: n.op("Log", n.op("Relu", x)),
    "Div": lambda n, x: n.op("Div", x, n.op("Relu", x)),
    "Pow": lambda n, x: n.op("Pow", x, f32(0.5)),
    "Where": lambda n, x: n.op("Where", n.op("Less", x, f32(2)), x, f32(-np.inf)),
}
FINITE = {
    "norm": lambda n, x: n.op(
        "Div", x, n.op("Sqrt", n.op("Add", n.op("ReduceMean", n.op("Pow", x, f32(2))), f32(1e-5)))
    ),
    "unit length": lambda n, x: n.op("Div", x, n.op("Clip", n.op("ReduceL2", x, axes=[1]), np.array(1e-6, np.float32))),
    "mask": lambda n, x: n.op("Softmax", n.op("Add", x, f32(*[0] * 7, -np.inf))),
}


@pytest.mark.parametrize("op", UNDEFINED)
def test_what_can_be_nan_is_not_interpolated_by_other_ops(op):
    result = prepfold.convert(resized_after(UNDEFINED[op], **HALF_PIXEL), target="no-resize")
    assert "Resize" in ops(result.model)
    assert f"{op} '{op.lower()}_" in reasons(result)


@pytest.mark.parametrize("scales", [(2, 2), (1.5, 0.75), (0.5, 0.5)])
def test_what_can_be_nan_is_picked_without_spreading_it(scales):
    net = Net()
    model = net.model(net.op("Resize", net.op("Log", net.input([1, 3, 6, 8])), "", f32(1, 1, *scales), **REPEAT))
    result = prepfold.convert(model, target="no-resize")
    assert "Resize" not in ops(result.model)
    assert_same(model, result, noise(1, 3, 6, 8).round())


@pytest.mark.parametrize("name", FINITE)
def test_what_is_shown_to_be_finite_is_lowered(name):
    model = resized_after(FINITE[name], **HALF_PIXEL)
    converted = prepfold.convert(model, target="no-resize").model
    assert "Resize" not in ops(converted)
    assert_close(run(model, noise(1, 3, 6, 8)), run(converted, noise(1, 3, 6, 8)))


def test_a_crop_fills_only_the_outside_with_nan():
    attrs = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": float("nan")}
    model = resize_model([1, 2, 4, 4], sizes=[1, 2, 5, 5], roi=[0, 0, 0, 0, 1, 1, 1.3, 1], **attrs)
    result = prepfold.convert(model, target="no-resize")
    assert "Resize" not in ops(result.model)
    assert_same(model, result, noise(1, 2, 4, 4))


@pytest.mark.parametrize("op", ["GreaterOrEqual", "LessOrEqual"])
def test_a_comparison_with_nan_stays_false(op):
    net = Net(16)
    model = net.model(net.op(op, net.op("Sqrt", net.input([1, 5])), f32(2)))
    result = prepfold.convert(model, target="horizon-x5")
    assert op not in ops(result.model)
    assert_same(model, result, f32([-1, 1, 4, 9, np.inf]))


def test_space_to_depth_does_not_become_a_conv_that_spreads_nan(without):
    net = Net()
    model = net.model(net.op("SpaceToDepth", net.op("Log", net.input([1, 2, 4, 4])), blocksize=2))
    assert "Log 'log_0' before it" in reasons(prepfold.convert(model, target=without("SpaceToDepth")))


@pytest.mark.parametrize(("divisor", "stays"), [(41, True), (32, False)])
def test_a_quotient_that_is_rounded_down_needs_an_exact_reciprocal(without, divisor, stays):
    net = Net()
    model = net.model(net.op("Floor", net.op("Div", net.input([1, 200]), f32(divisor))))
    result = prepfold.convert(model, target=without("Div"))
    assert ("Div" in ops(result.model)) == stays
    assert_same(model, result, f32(range(200)))


def test_a_reciprocal_that_float16_cannot_hold_is_refused(without):
    net = Net()
    model = net.model(net.op("Div", net.input([1, 4], dtype="float16"), np.array(60000, np.float16)))
    assert "no precise reciprocal" in reasons(prepfold.convert(model, target=without("Div")))


def test_gelu_in_float16_does_not_overflow(without):
    net = Net(20)
    model = net.model(net.op("Gelu", net.input([1, 2], dtype="float16")))
    converted = prepfold.convert(model, target=without("Gelu")).model
    assert "Gelu" not in ops(converted)
    # onnxruntime's CPU computes float16 in float32, which would hide it.
    evaluator = onnx.reference.ReferenceEvaluator(converted)
    assert evaluator.run(None, {"image": np.array([[40000, 0]], np.float16)})[0].tolist() == [[40000, 0]]


def test_group_normalization_takes_an_empty_batch(without):
    net = Net(21)
    model = net.model(
        net.op("GroupNormalization", net.input(["n", 4, 3, 3]), f32(1, 2, 3, 4), f32(0, 1, 0, 1), num_groups=2)
    )
    converted = prepfold.convert(model, target=without("GroupNormalization")).model
    assert "GroupNormalization" not in ops(converted)
    assert run(converted, noise(0, 4, 3, 3))[0].shape == (0, 4, 3, 3)


def test_cast_like_keeps_its_saturation(without):
    net = Net(19)
    like = net.op("Cast", net.input([1, 2]), to=onnx.TensorProto.FLOAT8E4M3FN)
    model = net.model(net.op("Cast", net.op("CastLike", "image", like, saturate=0), to=onnx.TensorProto.FLOAT))
    result = prepfold.convert(model, target=without("CastLike"))
    assert "CastLike" not in ops(result.model)
    assert_same(model, result, f32([1.1, 1e6]))


def test_a_dilated_max_pool_keeps_its_pad(without):
    net = Net()
    x = net.op("Pad", net.op("Relu", net.input(DYNAMIC)), i64(0, 0, 1, 1, 0, 0, 1, 1))
    model = net.model(net.op("MaxPool", x, kernel_shape=[2, 2], dilations=[2, 2]))
    result = prepfold.convert(model, target=without("Pad"))
    assert "nothing but padding" in reasons(result)
    assert_same(model, result, noise(1, 3, 1, 1))


def test_a_conv_is_not_drawn_out_of_its_branch(without):
    net = Net()
    x = net.op("Pad", net.input(DYNAMIC), i64(0, 0, 1, 1, 0, 0, 1, 1))

    def branch(*nodes):
        output = onnx.helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)
        return onnx.helper.make_graph(nodes, output.name, [], [output])

    make, weights = onnx.helper.make_node, net.constant(net.random(3, 3, 5, 5))
    large = branch(make("Conv", [x, weights], ["wide"]), make("Relu", ["wide"], ["large"]))
    condition = net.op("Greater", net.op("Size", "image"), np.array(100))
    model = net.model(
        net.op("If", condition, then_branch=large, else_branch=branch(make("Relu", ["image"], ["small"])))
    )
    assert_same(model, prepfold.convert(model, target=without("Pad")), noise(1, 3, 1, 1))
