"""Sophgo, Qualcomm and Canaan: without their tools, and judged by them where a variable names one."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import f32, i64, legalized, noise, ops, save_picture

import prepfold
from benchmarks import toolchains
from models.net import Net
from prepfold.graph.inference import infer
from prepfold.graph.proto import from_proto
from prepfold.quantization.plan import Plan
from prepfold.vendors.registry import backend_of, read_target

CHIPS = ["cv181x", "bm1684x", "sm8650", "qcs6490", "k230"]
OPTIONS = {"preset": "imagenet", "calibration": "photos", "min_agreement": 0}


@pytest.fixture(autouse=True)
def photos(cli):
    Path("photos").mkdir()
    for seed in range(2):
        save_picture(f"photos/{seed}.png", 48, 32, seed)


def toolchain(chip):
    variable = backend_of(read_target(chip)[0]).variable
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name an interpreter with the compiler for {chip}")
    return os.environ[variable]


def upsampler(mode="linear"):
    """Its outputs are listed against the order in which they are made, and one name starts the other."""
    net = Net(17)
    x = net.op("Relu", net.conv(net.input([1, 3, 32, 48]), 3, 8), name="a relu's; $(name)")
    return net.model(net.conv(net.resize(x, 2, mode, "asymmetric"), 8, 4, name="out_2"), net.conv(x, 8, 2, name="out"))


@pytest.mark.parametrize("chip", CHIPS)
def test_a_missing_compiler_is_told_with_the_way_to_get_it(chip):
    with pytest.raises(prepfold.InputError, match=r"cannot load .*(pip install|toolchains/install-)"):
        prepfold.build(upsampler(), "m.bin", target=chip, toolchain=sys.executable, **OPTIONS)


@pytest.mark.slow
@pytest.mark.parametrize("chip", CHIPS)
def test_the_commands_that_need_no_compiler(cli, chip):
    onnx.save(upsampler("cubic"), "it's.onnx")
    flags = ["--target", chip, "--preset", "imagenet"]
    assert cli("convert", "it's.onnx", "-o", "o'ut.onnx", *flags, "--strict").exit_code == 0
    [script] = Path().glob("o'ut.*.py")
    compile(script.read_text(), script, "exec")
    commands = [
        ["verify", "it's.onnx", "o'ut.onnx"],
        ["settings", "o'ut.onnx"],
        ["pack", "o'ut.onnx", "photos", "-o", "calibration"],
        ["pack", "o'ut.onnx", "photos/0.png", "-o", "frame.bin"],
        ["diagnose", "o'ut.onnx", "photos/0.png", "--board-input", "frame.bin"],
        ["accuracy", "it's.onnx", *flags, "--calibration", "photos", "--min-agreement", "0"],
        ["targets", chip],
    ]
    assert [cli(*words).exit_code for words in commands] == [0] * len(commands)
    has_cubic = chip in ("sm8650", "qcs6490")
    assert cli("audit", "it's.onnx", "--target", chip).exit_code == (0 if has_cubic else 1)


def test_nv12_goes_to_the_input_stage_of_cv181x_in_padded_rows_and_stays_in_the_graph_on_bm1684x():
    options = {"preset": "imagenet", "source_format": "nv12", "yuv": "bt601-video"}
    small, large = (prepfold.convert(upsampler(), target=chip, **options) for chip in ("cv181x", "bm1684x"))
    assert [each.settings.fields["customization_format"] for each in (small, large)] == ["YUV_NV12", "GRAYSCALE"]
    padded, dense = (prepfold.pack(each.model, "photos/0.png").array.reshape(48, -1) for each in (small, large))
    assert (padded.shape, np.array_equal(padded[:, :48], dense)) == ((48, 64), True)


@pytest.mark.slow
@pytest.mark.parametrize("chip", CHIPS)
def test_a_resize_that_the_compiler_gets_wrong_is_right_and_the_script_builds_again(chip):
    python = toolchain(chip)
    result = prepfold.build(upsampler("cubic"), "a b/it's.model", target=chip, tune=False, toolchain=python, **OPTIONS)
    assert (result.passed, result.cpu_layers, len(result.attempts)) == (True, (), 1)
    assert min(each.snr_db for each in result.accuracy.outputs) > 25
    whole, is_whole = Path(result.artifact).read_bytes(), backend_of(read_target(chip)[0]).is_whole
    Path(result.artifact).unlink()
    subprocess.run([python, result.settings.file], check=True, capture_output=True, timeout=600)
    assert is_whole(Path(result.artifact).read_bytes())
    assert chip in ("sm8650", "qcs6490") or not is_whole(whole[:-200])


@pytest.mark.slow
@pytest.mark.parametrize("chip", CHIPS)
def test_nv12_frames(chip):
    frames = {"source_format": "nv12", "yuv": "bt601-video"}
    result = prepfold.build(
        upsampler(), "m.bin", target=chip, tune=False, toolchain=toolchain(chip), **frames, **OPTIONS
    )
    assert result.passed
    assert min(each.snr_db for each in result.accuracy.outputs) > 22


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["cv181x", "sm8650", "k230"])
def test_the_compiler_takes_the_plans_ranges(chip):
    """Only a narrower range than the calibrator's can clip the result."""
    net = Net(17)
    x = net.op("Conv", net.input([1, 1, 16, 16]), f32(2).reshape(1, 1, 1, 1), name="inner")
    model = net.model(net.op("Conv", x, f32(*[0] * 4, 1, *[0] * 4).reshape(1, 1, 3, 3), pads=[1] * 4))
    feeds = {"image": np.linspace(-1, 1, 256, dtype=np.float32).reshape(1, 1, 16, 16)}
    graph = Plan(ranges={"inner": (-0.5, 0.5)}).stored_in(infer(from_proto(model)))
    with toolchains.Compiler(toolchain(chip), chip) as compiler:
        result = compiler.simulate(graph, [feeds], [feeds])
    assert {each.device for each in result.report.layers} == {"npu"}
    assert np.abs(next(iter(result.outputs[0].values())) - (2 * feeds["image"]).clip(-0.5, 0.5)).max() < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["bm1684x", "sm8650"])
def test_fp16(chip):
    result = prepfold.build(upsampler(), "m.bin", target=chip, precision="fp16", toolchain=toolchain(chip), **OPTIONS)
    assert min(each.snr_db for each in result.accuracy.outputs) > 45


def test_a_batch_norm_that_the_k230_gets_wrong_and_alphas_that_sophgo_assumes():
    net = Net(17)
    x = net.op("HardSigmoid", net.op("Elu", net.conv(net.input([1, 3, 8, 8]), 3, 4)))
    x = net.op("BatchNormalization", x, net.random(4), net.random(4), net.random(4), np.abs(net.random(4)))
    model = net.model(net.conv(x, 4, 4))
    assert "BatchNormalization" not in ops(legalized(model, noise(1, 3, 8, 8), target="k230").model)
    stated = legalized(model, noise(1, 3, 8, 8), target="cv181x").model.graph.node
    assert [node.op_type for node in stated if "alpha" in {each.name for each in node.attribute}] == [
        "Elu",
        "HardSigmoid",
    ]


@pytest.mark.parametrize("chip", ["qcs6490", "k230"])
def test_weights_of_rank_4_become_a_matrix(chip):
    net = Net(17)
    model = net.model(net.op("MatMul", net.conv(net.input([1, 3, 8, 8]), 3, 4), net.random(1, 1, 8, 5)))
    assert [8, 5] in [each.dims for each in legalized(model, noise(1, 3, 8, 8), target=chip).model.graph.initializer]


def test_weights_come_second_for_sophgo():
    net = Net(17)
    model = net.model(net.op("MatMul", net.random(5, 8), net.conv(net.input([1, 3, 8, 6]), 3, 4)))
    assert ops(legalized(model, noise(1, 3, 8, 6), target="cv181x").model)[1:] == ["Transpose", "MatMul", "Transpose"]


@pytest.mark.parametrize(("axis", "start", "kernel"), [(2, 1, 3), (3, 2, 3), (2, 0, 1), (1, 1, 1)])
def test_a_depthwise_conv_is_padded_where_the_sm8650_would_miss_a_slice(axis, start, kernel):
    net = Net(17)
    x = net.op("Relu", net.op("Slice", net.input([1, 5, 8, 8]), i64(start), i64(start + 5), i64(axis)))
    channels = 4 if axis == 1 else 5
    model = net.model(net.op("Conv", x, net.random(channels, 1, 1, 1), group=channels))
    weights = legalized(model, noise(1, 5, 8, 8), target="sm8650").model.graph.initializer
    assert [each.dims[2:] for each in weights if len(each.dims) == 4] == [[kernel, kernel]]


@pytest.mark.parametrize(("between", "shape"), [("Relu", [1, 4, 8, 6]), ("Tanh", [1, 1, 8, 1])])
def test_a_map_gets_the_full_size_where_the_k230_would_fuse_it(between, shape):
    net = Net(17)
    x = net.op(between, net.conv(net.input([1, 3, 8, 6]), 3, 4))
    model = legalized(net.model(net.op("Mul", x, net.random(1, 1, 8, 1))), noise(1, 3, 8, 6), target="k230").model
    assert [each.dims for each in model.graph.initializer if each.name in model.graph.node[-1].input] == [shape]


@pytest.mark.parametrize(
    ("before", "after", "kernel"),
    [("Relu", "Sigmoid", 5), ("Relu", "HardSwish", 5), ("Relu", "Relu", 3), ("HardSwish", "HardSwish", 3)],
)
def test_a_depthwise_conv_gets_a_wider_kernel_where_nncase_would_abort(before, after, kernel):
    net = Net(17)
    x = net.op(before, net.conv(net.input([1, 3, 8, 6]), 3, 4))
    model = net.model(net.op(after, net.op("Conv", x, net.random(4, 1, 3, 3), group=4, pads=[1] * 4, strides=[2, 2])))
    weights = legalized(model, noise(1, 3, 8, 6), target="k230").model.graph.initializer
    assert [each.dims[2:] for each in weights if each.dims[:2] == [4, 1]] == [[kernel, kernel]]


@pytest.mark.slow
def test_nncase_aborts_on_the_small_depthwise_conv_and_builds_the_wider_one():
    net, python = Net(17), toolchain("k230")
    x = net.op("Conv", net.conv(net.input([1, 3, 32, 48]), 3, 8), net.random(8, 1, 3, 3), group=8, pads=[1] * 4)
    model = net.model(net.conv(net.op("HardSwish", x), 8, 4))
    with toolchains.Compiler(python, "k230", seconds=120) as compiler:
        samples = [{model.graph.input[0].name: noise(1, 3, 32, 48)}]
        assert "SIGABRT" in compiler.simulate(infer(from_proto(model)), samples, []).report.error
    result = prepfold.build(model, "m.kmodel", target="k230", tune=False, toolchain=python, **OPTIONS)
    assert (result.passed, result.cpu_layers) == (True, ())
    assert result.accuracy.outputs[0].snr_db > 25
