"""What would make a model wrong in silence is either read rightly or refused."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support import IMAGENET, convert_and_compare, f32, save_picture

import prepfold
from models.net import Net

MEAN, STD = (f32(*IMAGENET[key]).reshape(1, 3, 1, 1) for key in ("mean", "std"))
SHAPE = [1, 3, 8, 12]


def behind(*steps):
    net = Net()
    x = net.input(SHAPE)
    for op, constant in steps:
        x = net.op(op, x, np.asarray(constant, np.float32))
    return net.model(net.conv(x, 3, 4))


@pytest.mark.parametrize(
    ("steps", "preset", "divisor"),
    [
        ([("Sub", MEAN), ("Div", STD)], "imagenet", 255),
        ([("Mul", 1 / STD), ("Add", -MEAN / STD)], "clip", 255),
        ([("Mul", 2), ("Sub", 1)], "symmetric", 255),
        ([("Div", 255)], "unit", 1),
        ([("Mul", 1 / 255), ("Sub", MEAN), ("Div", STD)], "imagenet", 1),
        ([("Sub", 255 * MEAN)], "caffe", 1),
        ([("Sub", 128)], "unit", 1),
    ],
)
def test_a_model_that_normalizes_is_refused_with_the_flags_that_do_it_once(steps, preset, divisor):
    with pytest.raises(prepfold.InputError, match=f"twice.*give --divisor {divisor} --mean 0 --std 1"):
        prepfold.convert(behind(*steps), preset=preset)
    convert_and_compare(behind(*steps), divisor=divisor, mean=0, std=1)


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ([("Mul", STD / 0.5), ("Add", (MEAN - 0.5) / 0.5)], IMAGENET),  # GoogLeNet's, from ImageNet's to -1..1.
        ([("Div", 58)], {"mean": (104, 117, 123)}),
    ],
)
def test_arithmetic_that_completes_the_description_is_no_repetition(steps, said):
    convert_and_compare(behind(*steps), **said)


@pytest.mark.parametrize("command", ["convert", "build", "settings", "accuracy"])
def test_a_script_that_audit_calls_wrong_is_refused(cli, command):
    Path("a.py").write_text("rknn.config(mean_values=[[0.5] * 3], std_values=[[0.5] * 3], target_platform='rk3588')")
    options = {"target": "rk3588", "from_file": "a.py"}
    assert "wrong" in [each.status for each in prepfold.audit(behind(), **options).findings]
    save_picture("a.png", 12, 8)
    more = {"build": {"output": "m.om", "target": "ascend310"}, "accuracy": {"calibration": "a.png"}}.get(command, {})
    with pytest.raises(prepfold.InputError, match=r"a\.py: The mean and std of input 0 look like values for 0\.\.1"):
        getattr(prepfold, command)(behind(), **options | more)


@pytest.mark.parametrize("flags", ["--divisor 255 --mean 123,116,103", "--mean 123,116,103 --std 0.017"])
def test_numbers_that_cannot_be_meant_are_refused(cli, flags):
    assert cli("settings", "--for", "rknn", *flags.split()).exit_code == 2


@pytest.mark.parametrize("first", [{"model_color": "bgr"}, {}, {"target": "ascend310", "model_color": "bgr"}])
@pytest.mark.parametrize("second", [{"model_color": "bgr"}, {}])
def test_a_calibration_set_stands_for_its_pictures(cli, first, second):
    Path("photos").mkdir()
    save_picture("photos/0.png", 30, 20)
    usual = {"target": "rk3588", "preset": "imagenet", "resize": 10}
    prepfold.pack(behind(), "photos", "a", **usual | first)
    for pictures, output in (("photos", "direct"), ("a/dataset.txt", "again")):
        prepfold.pack(behind(), pictures, output, **usual | second)
    assert np.array_equal(np.load("direct/0000.npy"), np.load("again/0000.npy"))


def test_a_tensor_of_unknown_channel_order_is_refused_for_a_bgr_model(cli):
    np.save("a.npy", np.zeros(SHAPE, np.float32))
    with pytest.raises(prepfold.InputError, match="may be RGB or BGR"):
        prepfold.pack(behind(), "a.npy", target="rk3588", model_color="bgr")


def with_second_input(shape, dtype):
    net = Net()
    image, other = net.input(SHAPE, "image"), net.input(shape, "other", dtype)
    gain = net.op("ReduceMean", net.op("Cast", other, to=onnx.TensorProto.FLOAT))
    return net.model(net.op("Mul", net.conv(image, 3, 4), gain))


@pytest.mark.parametrize(
    ("shape", "dtype", "named"),
    [
        ([1, 1, 8, 12], "int64", ()),
        ([1, 1, 8, 12], "bool", ()),
        ([1, 48, 3, 3], "float32", ()),
        ([1, 256, 1, 1], "float32", ()),
        ([1, 1, 8, 12], "float32", "image"),
    ],
)
def test_a_mask_or_a_feature_map_is_no_picture(cli, shape, dtype, named):
    values = (np.random.default_rng(0).normal(size=shape) * 900).astype(dtype)
    np.save("other.npy", values)
    save_picture("a.png", 12, 8)
    Path("list.txt").write_text("a.png other.npy")
    options = {"target": "ascend310", "preset": "unit", "input": named, "calibration": "list.txt"}
    prepfold.build(with_second_input(shape, np.dtype(dtype)), "m.om", **options)
    assert np.array_equal(np.load("m.calibration/0000.1.npy"), values)


def test_an_array_in_another_layout_is_not_reshaped(cli):
    np.save("other.npy", np.zeros((3, 3, 48), np.float32))
    with pytest.raises(prepfold.InputError, match=r"holds \[3, 3, 48\]"):
        prepfold.pack(with_second_input([1, 48, 3, 3], np.dtype("float32")), "other.npy", input="other")


@pytest.mark.parametrize("shape", ["1,3,16385,16385", "1,3,9000,9000", "4096,3,224,224"])
def test_a_huge_picture_is_refused_at_once(cli, shape):
    net = Net()
    onnx.save(net.model(net.conv(net.input(["n", 3, "h", "w"]), 3, 4)), "m.onnx")
    save_picture("a.png", 8, 8)
    shown = cli(*f"accuracy m.onnx --target rk3588 --preset unit --calibration a.png --input-shape {shape}".split())
    assert (shown.exit_code, "above the limit" in shown.stderr) == (2, True)
