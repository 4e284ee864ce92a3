import graphs
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import IMAGENET, assert_close, i64, legalized, noise, reasons, run, save_picture, shape_of

import prepfold
from models.net import Net

TRIPLES = st.lists(st.integers(1, 3), min_size=3, max_size=3)


def ranks(model, *ops):
    shapes = {each.name: shape_of(each) for each in onnx.shape_inference.infer_shapes(model).graph.value_info}
    return {len(shapes[node.output[0]]) for node in model.graph.node if node.op_type in ops}


@settings(max_examples=25)
@given(st.sampled_from(["Conv", "grouped", "MaxPool", "AveragePool"]), TRIPLES, TRIPLES, st.booleans(), st.booleans())
def test_a_window_in_three_dimensions_becomes_windows_in_two(op, kernel, strides, pads, variant):
    net, shape = Net(17), (1, 4, 7, 6, 5)
    x = net.op("Conv", net.input(shape), net.random(4, 4, 1, 1, 1))
    window = {"kernel_shape": kernel, "strides": strides, "pads": [each // 2 * pads for each in kernel] * 2}
    if op.endswith("Pool"):
        y = net.op(op, x, **window, **({"count_include_pad": int(variant)} if op == "AveragePool" else {}))
    else:
        group = 2 if op == "grouped" else 1
        weights = net.random(6, 4 // group, *kernel)
        y = net.op("Conv", x, weights, noise(6), group=group, dilations=[1 + variant, 1, 1], **window)
    result = legalized(net.model(y), noise(*shape), target="rk3588")
    assert ranks(result.model, "Conv", "MaxPool", "AveragePool") == {4}


def test_all_between_the_layers_stays_in_frames():
    net, shape = Net(17), (1, 3, 4, 6, 6)
    x = net.op("Conv", net.input(shape), net.random(8, 3, 1, 3, 3))
    x = net.op("BatchNormalization", x, noise(8), noise(8), noise(8), np.abs(noise(8)) + 0.5)
    x = net.op("Mul", x, net.op("Sigmoid", net.op("ReduceMean", x, axes=[2, 3, 4])))
    slow = net.op("Slice", x, i64(0), i64(9), i64(2), i64(2))
    x = net.op("Concat", slow, net.op("Add", slow, noise(8, 2, 1, 1)), axis=1)
    result = legalized(net.model(net.op("Flatten", net.op("GlobalMaxPool", x))), noise(*shape), target="rk3588")
    assert ranks(result.model, "BatchNormalization", "Mul", "Concat", "Add") == {4}


def test_several_clips_at_once_stay_as_they_are():
    assert "several clips" in reasons(prepfold.convert(graphs.clip((2, 3, 6, 16, 16)), target="rk3588"))


@pytest.mark.parametrize("layout", ["ncthw", "ntchw", "nthwc"])
def test_a_described_clip_takes_its_frames_as_pictures(layout):
    frames = np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), np.uint8)
    normalized = (frames[None] / 255 - IMAGENET["mean"]) / IMAGENET["std"]
    tensor = normalized.transpose(["nthwc".index(axis) for axis in layout]).astype(np.float32)
    model = graphs.clip(tensor.shape, layout != "ncthw" and [layout.index(axis) for axis in "ncthw"])
    result = prepfold.convert(model, preset="imagenet", source_dtype="uint8", source_layout="nhwc")
    assert_close(run(model, tensor), run(result.model, frames))
    assert prepfold.verify(model, result.model).passed


def test_a_file_of_frames_is_one_sample(tmp_path):
    frames = np.stack([save_picture(tmp_path / f"{seed}.png", 16, 16, seed) for seed in range(6)])
    np.save(tmp_path / "clip.npy", frames)
    (tmp_path / "list.txt").write_text("clip.npy")
    prepfold.pack(graphs.clip(), tmp_path / "list.txt", tmp_path / "set", preset="unit")
    np.testing.assert_allclose(np.load(tmp_path / "set/0000.npy"), frames.transpose(0, 3, 1, 2) / 255, rtol=1e-6)
