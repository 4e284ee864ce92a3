import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    CAMERA,
    IMAGENET,
    assert_close,
    convert_and_compare,
    f32,
    frame_and_input,
    i64,
    ops,
    ops_before,
    run,
    warnings_but_cost,
    where,
)

import prepfold
from models.net import Net

FOLD = {**IMAGENET, **CAMERA, "preprocess": "fold"}
SHAPE = [1, 3, 12, 14]


def per_channel(*values):
    return f32(*values).reshape(1, -1, 1, 1)


@st.composite
def descriptions(draw, channels):
    def numbers(low, high):
        one = st.integers(low, high).map(lambda n: n / 4)
        return st.one_of(st.tuples(one), st.tuples(*[one] * channels))

    said = {
        "model_color": draw(st.sampled_from(["rgb", "bgr"] if channels == 3 else ["gray"])),
        "divisor": draw(st.sampled_from([1, 255])),
        "source_format": draw(st.sampled_from(["rgb", "bgr", "gray", "rgba", "bgra"])),
        "source_layout": draw(st.sampled_from(["nchw", "nhwc"])),
        "source_dtype": draw(st.sampled_from(["uint8", "int8", "float16", "float32"])),
    }
    said["mean"] = tuple(m / said["divisor"] for m in draw(numbers(0, 600)))
    said["std"] = tuple(s / said["divisor"] for s in draw(numbers(4, 400)))
    if "int" in said["source_dtype"] and draw(st.booleans()):
        said["source_quant"] = (draw(st.sampled_from([0.5, 1.0, 1.7])), draw(st.integers(0, 127)))
    return said


@st.composite
def convolutions(draw):
    def pair(low, high):
        return [draw(st.integers(low, high)) for _ in "hw"]

    net = Net(draw(st.sampled_from([9, 10, 11, 13, 18, 21])))
    channels, size, kernel = draw(st.sampled_from([1, 3, 3])), pair(9, 14), pair(1, 4)
    group = draw(st.sampled_from([1, channels]))
    attrs = {"strides": pair(1, 3), "group": group}
    auto_pad = draw(st.sampled_from(["NOTSET", "NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]))
    attrs |= (
        {"pads": pair(0, 3) + pair(0, 3), "dilations": pair(1, 2)} if auto_pad == "NOTSET" else {"auto_pad": auto_pad}
    )
    dynamic = draw(st.booleans())
    x = net.input(["n", channels, "h", "w"] if dynamic else [1, channels, *size])
    if mode := draw(st.sampled_from([None, None, "constant", "reflect", "edge"])):
        pads, value = [0, 0, *pair(0, 2), 0, 0, *pair(0, 2)], draw(st.sampled_from([0.0, 0.5]))
        if net.opset < 11:
            x = net.op("Pad", x, pads=pads, mode=mode, value=value)
        else:
            x = net.op("Pad", x, i64(*pads), np.array(value, np.float32), mode=mode)
    bias = [net.random(6)] if draw(st.booleans()) else []
    model = net.model(net.op("Conv", x, net.random(6, channels // group, *kernel), *bias, **attrs))
    return model, [1 + dynamic, channels, *size], draw(descriptions(channels))


@pytest.mark.slow
@settings(max_examples=250)
@given(convolutions(), st.sampled_from(["auto", "add", "pad", "map"]))
def test_any_description_folds_into_any_conv(case, border):
    model, shape, said = case
    result = convert_and_compare(model, shape, preprocess="fold", border=border, **said)
    assert ops(result.model).count("Conv") == 1
    assert not {"Mul", "Div", "Sub", "MatMul"} & set(ops(result.model))
    assert result.model.opset_import == model.opset_import


@settings(max_examples=100)
@given(convolutions())
def test_any_description_can_be_inserted(case):
    model, shape, said = case
    result = convert_and_compare(model, shape, preprocess="insert", **said)
    assert len(result.model.graph.node) <= len(model.graph.node) + 3
    kept = {weight.name: weight for weight in result.model.graph.initializer}
    assert all(kept[weight.name] == weight for weight in model.graph.initializer)
    assert result.model.opset_import == model.opset_import


def padded_conv(net, x, channels=3):
    return net.model(net.op("Relu", net.conv(x, channels, 8, name="first")))


@pytest.mark.parametrize(
    ("border", "mean", "expected"),
    [
        ("add", (1, 2, 3), ["Add", "Conv", "Relu"]),
        ("map", (1, 2, 3), ["Conv", "Add", "Relu"]),
        ("pad", 127.5, ["Pad", "Conv", "Relu"]),
        ("auto", 0, ["Conv", "Relu"]),
    ],
)
def test_each_way_to_keep_the_border_exact(border, mean, expected):
    net = Net()
    result = convert_and_compare(padded_conv(net, net.input(SHAPE)), mean=mean, std=58, border=border)
    assert ops(result.model) == expected


def test_the_targets_costs_choose_the_border():
    net = Net()
    model = net.model(net.conv(net.input([1, 3, 64, 64]), 3, 32, stride=2))
    assert ops(convert_and_compare(model, **IMAGENET, preprocess="fold").model) == ["Add", "Conv"]
    # There a 3-channel tensor fills a whole block of lanes, so a node in front is the dear one.
    assert ops(convert_and_compare(model, **IMAGENET, preprocess="fold", target="rk3588").model) == [
        "Conv",
        "Add",
    ]


def test_shared_weights_stay_right_for_their_other_user():
    net = Net()
    weights, bias = net.constant(net.random(3, 3, 3, 3)), net.constant(net.random(3))
    x = net.op("Relu", net.op("Conv", net.input(SHAPE), weights, bias, pads=[1] * 4))
    assert where(convert_and_compare(net.model(net.op("Conv", x, weights, bias)), **FOLD)).where == "weights"


@pytest.mark.parametrize(("layout", "front"), [("nhwc", ["Cast", "Transpose", "Add"]), ("nchw", ["Cast", "Add"])])
def test_through_an_nhwc_transpose(layout, front):
    net = Net()
    x = net.op("Transpose", net.op("Identity", net.input([1, 12, 14, 3])), perm=[0, 3, 1, 2])
    result = convert_and_compare(
        padded_conv(net, x), layout="nhwc", **FOLD | {"source_layout": layout, "border": "add"}
    )
    assert ops_before(result.model) == front


@pytest.mark.parametrize("source", ["bgr", "gray", "rgba"])
@pytest.mark.parametrize("stem", ["focus", "space-to-depth"])
def test_through_a_stem_that_moves_pixels_into_channels(stem, source):
    net = Net()
    x = net.input(SHAPE)
    if stem == "focus":
        corners = [i64(top, left) for left in (0, 1) for top in (0, 1)]
        x = net.op("Concat", *(net.op("Slice", x, c, i64(99, 99), i64(2, 3), i64(2, 2)) for c in corners), axis=1)
    else:
        x = net.op("SpaceToDepth", x, blocksize=2)
    result = convert_and_compare(padded_conv(net, x, 12), **FOLD | {"source_format": source})
    assert where(result).where == "weights"
    assert ops(result.model).count("Conv") == 1


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("layer", ["MatMul", "Gemm", "Gemm, transposed"])
def test_into_a_dense_layer_which_takes_the_layout_too(layer, layout):
    net = Net()
    x = net.input([1, 3, 4, 5] if layout == "nchw" else [1, 4, 5, 3])
    if layer == "MatMul":
        y = net.op("MatMul", net.op("Reshape", x, i64(1, -1)), net.random(60, 7))
    elif layer == "Gemm":
        y = net.op("Gemm", net.op("Flatten", x), net.random(60, 7), net.random(1, 7), alpha=0.5, beta=2.0)
    else:
        y = net.op("Gemm", net.op("Reshape", x, i64(-1, 60)), net.random(7, 60), transB=1)
    result = convert_and_compare(net.model(y), layout=layout, **FOLD | {"source_format": "bgra"})
    assert ops(result.model) == ["Cast", "Flatten", "Gemm"]


def test_into_every_consumer():
    net = Net()
    x = net.input(SHAPE)
    result = convert_and_compare(net.model(net.conv(x, 3, 8), net.conv(x, 3, 8, 5)), **FOLD, border="add")
    assert ops(result.model) == ["Cast", "Transpose", "Add", "Conv", "Conv"]


def test_a_consumer_without_weights_gets_nodes_and_the_report_says_why():
    net = Net()
    x = net.input(SHAPE)
    result = convert_and_compare(net.model(net.op("Add", net.conv(x, 3, 3), net.op("Relu", x, name="skip"))), **FOLD)
    assert where(result).where == "nodes"
    assert "Relu 'skip': it has no weights" in where(result).detail


def test_a_branch_that_reads_the_input_sees_it_preprocessed():
    net = Net()
    x = net.input(SHAPE)
    branches = {
        key: onnx.parser.parse_graph(f"{key} () => (float[1,3,12,14] out) {{ out = {op}(image) }}")
        for key, op in (("then_branch", "Relu"), ("else_branch", "Neg"))
    }
    bright = net.op("Greater", net.op("ReduceMean", x, keepdims=0), np.array(0, np.float32))
    convert_and_compare(net.model(net.op("If", bright, **branches)), **FOLD)


@pytest.mark.parametrize("then", ["Conv", "Relu"])
def test_a_leading_batch_norm_is_merged(then):
    net = Net()
    x = net.op("BatchNormalization", net.input(SHAPE), f32(1, 2, 3), f32(0, 1, -1), f32(0.1, 0.2, 0.3), f32(1, 4, 2))
    result = convert_and_compare(padded_conv(net, x) if then == "Conv" else net.model(net.op("Relu", x)), **FOLD)
    assert ops(result.model).count("Conv") == 1
    assert "BatchNormalization" not in ops(result.model)
    assert not warnings_but_cost(result)


def normalizing_model(dtype="float32"):
    net = Net()
    x = net.op("Cast", net.input(SHAPE, dtype=dtype), to=onnx.TensorProto.FLOAT)
    x = net.op("Div", net.op("Gather", x, i64(2, 1, 0), axis=1), np.array(255, np.float32), name="to_unit")
    x = net.op("Mul", f32(4, 5, 6).reshape(3, 1, 1), net.op("Sub", x, per_channel(0.4, 0.5, 0.6)))
    return net.model(net.op("Conv", net.op("Add", x, f32(0.25)), net.random(4, 3, 2, 2)))


@pytest.mark.parametrize(("dtype", "left"), [("float32", ["Conv"]), ("uint8", ["Cast", "Conv"])])
def test_the_models_own_normalization_is_folded(dtype, left):
    result = convert_and_compare(normalizing_model(dtype), preprocess="fold")
    assert ops(result.model) == left
    assert not result.warnings


def test_without_a_description_or_a_request_the_front_stays():
    assert ops(prepfold.convert(normalizing_model()).model) == ops(normalizing_model())


def test_torchvisions_transform_input_is_folded():
    net = Net()
    x = net.input(SHAPE)
    planes = [net.op("Unsqueeze", net.op("Gather", x, np.array(c), axis=1), i64(1)) for c in range(3)]
    scaled = [net.op("Add", net.op("Mul", plane, f32(0.4 + c)), f32(-0.1 * c)) for c, plane in enumerate(planes)]
    result = convert_and_compare(padded_conv(net, net.op("Concat", *scaled, axis=1)), **FOLD, border="map")
    assert ops_before(result.model) == ["Cast", "Transpose"]


def test_a_channel_swap_by_split_and_concat_is_folded():
    net = Net()
    net.nodes.append(onnx.helper.make_node("Split", [net.input(SHAPE)], ["r", "g", "b"], axis=1))
    result = convert_and_compare(padded_conv(net, net.op("Concat", "b", "g", "r", axis=1)), preprocess="fold")
    assert ops_before(result.model) == []


def test_a_constant_that_varies_over_the_image_is_not_taken_for_a_mean():
    net = Net()
    x = net.op("Sub", net.input([1, 3, 5, 3]), f32(1, 2, 3), name="per_column")
    assert "per_column" in where(convert_and_compare(padded_conv(net, x), **FOLD)).detail


@pytest.mark.parametrize("source", ["uint8", "int8", "float32"])
def test_a_model_that_takes_bytes_can_change_colour_layout_and_type(source):
    for mode in ("fold", "insert"):
        convert_and_compare(normalizing_model("uint8"), **CAMERA | {"source_dtype": source}, preprocess=mode)


def test_a_float16_model_stays_float16():
    net = Net()
    weights = net.random(4, 3, 3, 3).astype(np.float16)
    model = net.model(net.op("Conv", net.input(SHAPE, dtype="float16"), weights, pads=[1] * 4))
    result = convert_and_compare(model, tolerance=4e-3, **FOLD)
    assert {weight.data_type for weight in result.model.graph.initializer} == {onnx.TensorProto.FLOAT16}


@pytest.mark.parametrize(
    ("said", "warning"),
    [
        ({"divisor": 1, "std": 5e6}, "underflow fp16"),
        ({"divisor": 1, "std": 1e-6}, "overflows fp16"),
        ({"std": (2, 100, 100)}, "8-bit weights"),
    ],
)
def test_folds_that_hurt_narrow_types_are_warned_of(said, warning):
    net = Net()
    model = padded_conv(net, net.input(SHAPE))
    assert any(warning in each for each in convert_and_compare(model, **said).warnings)
    assert not convert_and_compare(model, **IMAGENET).warnings


def test_a_fold_that_fp16_cannot_hold_is_left_out_for_a_chip_that_runs_fp16():
    net = Net()
    model = padded_conv(net, net.input(SHAPE))
    result = convert_and_compare(model, divisor=1, std=5e6, target="rk3588", precision="fp16", preprocess="fold")
    assert (where(result).where, "fp16" in where(result).detail) == ("nodes", True)


def test_each_input_has_its_own_description_and_others_are_left_alone():
    net = Net()
    color, depth = net.input(SHAPE, "color"), net.input([1, 1, 12, 14], "depth")
    gain = net.input([1, 8, 1, 1], "gain")
    model = net.model(net.op("Mul", net.op("Add", net.conv(color, 3, 8), net.conv(depth, 1, 8)), gain))
    said = {"color": IMAGENET | CAMERA, "depth": {"mean": 100, "std": 50, "source_dtype": "int8"}}
    converted = prepfold.convert(model, inputs=said).model
    frames, expected = zip(
        frame_and_input(SHAPE, **said["color"]), frame_and_input([1, 1, 12, 14], **said["depth"]), strict=True
    )
    gains = net.random(1, 8, 1, 1)
    assert_close(run(model, *expected, gains), run(converted, *frames, gains))
    assert converted.graph.input[2] == model.graph.input[2]


@pytest.mark.parametrize(
    ("said", "front"),
    [
        ({"divisor": 255}, ["Mul"]),
        ({"mean": 128}, ["Add"]),
        ({"source_format": "bgr"}, ["Gather"]),
        (IMAGENET | CAMERA, ["Cast", "Transpose", "Conv"]),
    ],
)
def test_insert_adds_no_more_than_it_must(said, front):
    net = Net()
    model = net.model(net.op("Relu", net.input(SHAPE)))
    assert ops_before(convert_and_compare(model, **said, preprocess="insert").model, "Relu") == front


@settings(max_examples=40)
@given(descriptions(3))
def test_insert_in_front_of_an_nhwc_model(said):
    net = Net()
    convert_and_compare(net.model(net.op("Neg", net.input([1, 6, 7, 3]))), layout="nhwc", preprocess="insert", **said)
