import json
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import prepfold
from models.net import Net
from prepfold.conversion.lowered import LoweredModel
from prepfold.graph.halves import METADATA_KEY
from prepfold.graph.proto import to_proto
from prepfold.graph.storage import load_graph
from prepfold.options.request import Request
from prepfold.passes import pipeline, scale_parts
from prepfold.passes.base import Outcome
from prepfold.passes.job import make_job
from prepfold.passes.steps import Step
from prepfold.quantization.balancing import balance
from prepfold.quantization.balancing.tracing import trace
from prepfold.quantization.layers import QuantizedGraph
from prepfold.results import Change
from tests.support import assert_close, f32, i64, noise, ops, reasons, run, shape_of

C, SIZE = 8, 8
UNEVEN = np.geomspace(1, 1 / 30, C).astype(np.float32)


def balanced(model, *passes, pictures=None, tail=None, **request):
    shape, graph = shape_of(model.graph.input[0]), load_graph(model)
    pictures = [noise(*shape, seed=seed) for seed in range(6)] if pictures is None else pictures
    with tempfile.TemporaryDirectory() as scratch:
        samples = [(Path(scratch, f"{number}.npy"),) for number in range(len(pictures))]
        for [path], each in zip(samples, pictures, strict=True):
            np.save(path, each)
        job = replace(make_job(graph, Request(**request)), calibration=samples if "scale-parts" in passes else ())

        def equalize(body, job):
            feeds, model = [{body.inputs[0]: x} for x in pictures], QuantizedGraph(body, job.target.scheme)
            done = balance(model, trace(body, job.request.keep, False), feeds, (1, 16))
            return Outcome(done.graph, tuple(Change(node=each, summary="") for each in done.choices))

        steps = list(pipeline.LOWERING)
        if "equalize" in passes:
            steps.insert([each.name for each in steps].index("scale-parts"), Step("equalize", equalize))
        with mock.patch.object(pipeline, "LOWERING", steps):
            converted = LoweredModel.of(graph, replace(job, has_tail=tail is not None), {})
    result = converted.report(None, None, None, ())
    onnx.checker.check_model(result.model, full_check=True)
    if tail is None:
        assert_close(run(model, unseen := noise(*shape, seed=99)), whole(result, unseen))
    return result, converted


def whole(result, x, body=None):
    handed = run(body or result.model, x)
    return run(result.tail_model, *handed) if result.tail_model else handed


def changed(result):
    return [each.name for each in result.passes if each.changes and each.name in ("equalize", "scale-parts")]


def uneven(net, x, gains=UNEVEN, name=""):
    return net.op("Conv", x, net.random(C, C, 1, 1) * gains.reshape(-1, 1, 1, 1), net.random(C) * gains / 9, name=name)


def start(opset=13, seed=0):
    net = Net(opset, seed)
    return net, net.input([1, C, SIZE, SIZE])


def depthwise(net, x, name=""):
    """It needs the faint channels as much as the others."""
    return net.op("Conv", x, net.random(C, 1, 3, 3) / UNEVEN.reshape(-1, 1, 1, 1), group=C, pads=[1] * 4, name=name)


def split(net, x):
    net.nodes.append(onnx.helper.make_node("Split", [x], halves := [f"{x}/a", f"{x}/b"], axis=1))
    return net.op("Concat", *halves[::-1], axis=1)


def shuffle(net, x):
    grouped = net.op("Transpose", net.op("Reshape", x, i64(1, 2, C // 2, SIZE, SIZE)), perm=[0, 2, 1, 3, 4])
    return net.op("Reshape", grouped, i64(1, C, SIZE, SIZE))


def batch_norm(net, x):
    x = net.op("Relu", x)
    return net.op("BatchNormalization", x, net.random(C), net.random(C) * UNEVEN, net.random(C) * UNEVEN, f32(*[2] * C))


def gate(net, x):
    return net.op("Mul", net.op("Sigmoid", net.conv(net.op("GlobalAveragePool", x), C, C, 1)), x)


def crop(net, x):
    return net.op("Slice", x, i64(1, 1), i64(SIZE + 1, SIZE + 1), i64(2, 3))


def pooled(net, x):
    return net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])


PASSING = {
    "relu": lambda net, x: net.op("Relu", x),
    "leaky": lambda net, x: net.op("LeakyRelu", x, alpha=0.2),
    "prelu": lambda net, x: net.op("PRelu", x, net.random(C).reshape(C, 1, 1) / 4),
    "average": lambda net, x: net.op("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4),
    "resize": lambda net, x: net.resize(pooled(net, x), 2),
    "pad": lambda net, x: crop(net, net.op("Pad", x, i64(0, 0, 2, 2, 0, 0, 0, 0))),
    "split": split,
    "shuffle": shuffle,
    "gather": lambda net, x: net.op("Gather", x, i64(0, 0, 7, 3, -2, 1, 5, 4), axis=1),
    "residual": lambda net, x: net.op("Add", x, uneven(net, x)),
    "bias": lambda net, x: net.op("Sub", UNEVEN.reshape(C, 1, 1), x),
    "centred": lambda net, x: net.op("Sub", x, net.op("ReduceMean", x, axes=[2, -1])),
    "halved": lambda net, x: net.op("Div", x, f32(2)),
    "batch norm": batch_norm,
    "gate": gate,
    "grouped": lambda net, x: net.op("Conv", x, net.random(C, 2, 1, 1), group=C // 2),
    "transposed": lambda net, x: net.op("ConvTranspose", x, net.random(C, 2, 1, 1), net.random(C) / 99, group=C // 2),
}
STOPPING = {
    "relu6": lambda net, x: net.op("Clip", x, np.float32(0)[...], np.float32(6)[...]),
    "sigmoid": lambda net, x: net.op("Sigmoid", x),
    "silu": lambda net, x: net.op("Mul", x, net.op("Sigmoid", x)),
    "square": lambda net, x: net.op("Mul", x, x),
    "filled": lambda net, x: crop(net, net.op("Pad", x, i64(0, 0, 2, 2, 0, 0, 0, 0), np.float32(0.01)[...])),
    "shifted": lambda net, x: net.op("Add", x, f32(0.01)),
    "plus the input": lambda net, x: net.op("Add", x, "image"),
    "across channels": lambda net, x: net.op("Sub", x, net.op("ReduceMax", x, axes=[1])),
    "channels as rows": lambda net, x: net.op("Transpose", x, perm=[0, 2, 1, 3]),
}


def around(step, **names):
    net, x = start()
    return net.model(depthwise(net, step(net, uneven(net, x, name="first")), **names))


def rounded(model, pictures):
    """Int8 by its definition: weights for each output channel, and the results of all but a Conv before a Relu."""
    model, names = onnx.ModelProto.FromString(model.SerializeToString()), [n.output[0] for n in model.graph.node]
    for each in model.graph.initializer:
        if len(each.dims) == 4:
            step = np.abs(weights := numpy_helper.to_array(each)).max(axis=(1, 2, 3), keepdims=True) / 127
            each.CopyFrom(numpy_helper.from_array(np.round(weights / step) * step, each.name))
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    exposed.graph.ClearField("output")
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    seen = dict(zip(names, zip(*(run(exposed, each) for each in pictures), strict=True), strict=True))
    fused, nodes = {node.input[0] for node in model.graph.node if node.op_type == "Relu"}, []
    for node, name in zip(model.graph.node, names, strict=True):
        nodes.append(node)
        if name not in fused:
            low, high = min(np.min(seen[name]), 0), max(np.max(seen[name]), 0)
            step = (high - low) / 255
            grid = {f"{name}/step": np.float32(step), f"{name}/zero": np.uint8(round(-low / step))}
            model.graph.initializer.extend(numpy_helper.from_array(np.array(v), k) for k, v in grid.items())
            node.output[0] = f"{name}/float"
            nodes.append(onnx.helper.make_node("QuantizeLinear", [node.output[0], *grid], [f"{name}/codes"]))
            nodes.append(onnx.helper.make_node("DequantizeLinear", [f"{name}/codes", *grid], [name]))
    graph = model.graph
    graph.CopyFrom(onnx.helper.make_graph(nodes, "int8", graph.input, graph.output, graph.initializer))
    return model


def gain_db(model, result, channels=slice(None)):
    pictures, x = [noise(1, C, SIZE, SIZE, seed=seed) for seed in range(6)], noise(1, C, SIZE, SIZE, seed=50) * 0.8
    both = run(rounded(model, pictures), x), whole(result, x, rounded(result.model, pictures))
    before, after = (np.square(each[0] - run(model, x)[0])[:, channels].sum() for each in both)
    return 10 * np.log10(before / after)


@pytest.mark.parametrize("step", PASSING)
def test_scales_pass(step):
    result, converted = balanced(model := around(PASSING[step]), "equalize")
    assert "first" not in converted.graph.producers, "its values changed, and so must its name"
    assert ops(result.model) == ops(model)
    assert not result.tail_model


@pytest.mark.parametrize("step", STOPPING)
def test_scales_stop(step):
    assert not changed(balanced(around(STOPPING[step]), "equalize", "scale-parts")[0])


@pytest.mark.parametrize("seed", range(30))
def test_any_mix_of_ops_stays_exact(seed):
    net, x = start(seed=seed)
    steps, made = [*PASSING.values(), *PASSING.values(), *STOPPING.values(), *[uneven, depthwise] * 6], [uneven(net, x)]
    for _ in range(8):
        x, other = made[-1], made[net.rng.integers(len(made))]
        if net.rng.random() < 0.2:
            x = net.conv(net.op("Concat", x, other, axis=1), 2 * C, C, 1)
        made.append(steps[net.rng.integers(len(steps))](net, x))
    model = net.model(*dict.fromkeys((made[-1], made[net.rng.integers(len(made))])))
    balanced(model, "equalize", "scale-parts", cut=("auto",) * (seed % 2))


@pytest.mark.parametrize("reader", ["MatMul", "Gemm", "Gemm of the transpose"])
def test_a_layer_norm_shares_its_gain_with_dense_layers(reader):
    net = Net(17)
    x = net.op("LayerNormalization", net.input([40, C]), UNEVEN, UNEVEN / 9, name="norm")
    weights = [net.random(C, 5) / UNEVEN[:, None] for _ in "qk"]
    if reader == "Gemm of the transpose":
        outputs = [net.op("Gemm", x, each.T.copy(), f32(1), transB=1, alpha=0.5) for each in weights]
    else:
        outputs = [net.op(reader, x, each) for each in weights]
    assert "norm" not in balanced(net.model(*outputs), "equalize")[1].graph.producers


def test_equalizing_wins_in_int8():
    model = around(PASSING["relu"])
    assert gain_db(model, balanced(model, "equalize")[0]) > 6


def test_a_reader_whose_weights_would_suffer_gets_less_of_the_scale():
    def largest(needs):
        net, x = start()
        model = net.model(net.op("Conv", uneven(net, x), net.random(C, C, 3, 3) * needs.reshape(C, 1, 1)))
        graph = balanced(model, "equalize")[1].graph
        return (graph.value(graph.nodes[0].inputs[2]) / numpy_helper.to_array(model.graph.initializer[1])).max()

    assert largest(1 / UNEVEN) == pytest.approx(16)
    assert largest(UNEVEN**4) < 4


def test_a_channel_that_few_pictures_wake_keeps_its_scale():
    net, x = start()
    first = net.op("Conv", x, np.ones((C, 1, 1, 1), np.float32), group=C)
    pictures = [noise(1, C, SIZE, SIZE, seed=seed) * UNEVEN.reshape(C, 1, 1) for seed in range(6)]
    for each in pictures[1:]:
        each[:, -1] = -1
    graph = balanced(net.model(depthwise(net, net.op("Relu", first))), "equalize", pictures=pictures)[1].graph
    *_, faint, rare = graph.value(graph.nodes[0].inputs[1]).ravel()
    assert faint > 4
    assert rare == 1


def test_weights_that_another_layer_reads_stay_as_they_are_for_it():
    net, x = start()
    weights = net.constant(net.random(C, C, 1, 1) * UNEVEN.reshape(-1, 1, 1, 1))
    model = net.model(depthwise(net, net.op("Conv", x, weights)), net.op("Conv", x, weights))
    assert changed(balanced(model, "equalize")[0]) == ["equalize"]


def test_what_a_branch_reads_is_not_scaled():
    net, x = start()
    x = uneven(net, x)
    info = onnx.helper.make_tensor_value_info
    branches = {
        key: onnx.helper.make_graph([onnx.helper.make_node("Neg", [x], [key])], key, [], [info(key, 1, None)])
        for key in ("then_branch", "else_branch")
    }
    chosen = net.op("If", net.op("Greater", net.op("ReduceMax", "image", keepdims=0), f32(0)), **branches)
    model = net.model(net.op("Add", depthwise(net, x), net.op("Reshape", chosen, i64(1, C, SIZE, SIZE))))
    assert not changed(balanced(model, "equalize")[0])


def test_nothing_happens_unasked():
    model = around(PASSING["relu"])
    assert balanced(model)[0].model == prepfold.convert(model).model
    assert not changed(balanced(model, "scale-parts")[0])


@pytest.mark.parametrize("node", ["first", "last"])
def test_keep_holds_on_either_side(node):
    result, _ = balanced(around(PASSING["relu"], name="last"), "equalize", keep=(node,))
    assert not changed(result)


def joined_parts(net, x, small=lambda net, x: x):
    parts = uneven(net, x, f32(*[60] * C)), small(net, uneven(net, x, f32(*[1] * C)))
    return net.op("Concat", *parts, axis=1, name="joined")


def test_the_next_layer_undoes_the_scales_of_a_concat():
    net, x = start()
    weights = 1 / f32(*[60] * C, *[1] * C).reshape(-1, 1, 1, 1)
    model = net.model(net.op("Conv", joined_parts(net, x), weights, group=2 * C))
    result, _ = balanced(model, "scale-parts")
    assert not result.tail_model
    assert gain_db(model, result) > 15


def test_boxes_shrink_to_the_range_of_scores_and_a_new_tail_restores_them():
    net, x = start()
    model = net.model(joined_parts(net, x, STOPPING["sigmoid"]), net.op("Tanh", x, name="other"))
    result, converted = balanced(model, "scale-parts", cut=("joined", "other"))
    assert gain_db(model, result, slice(C, None)) > 20
    assert ops(result.tail_model) == ["Mul"]
    assert [each.name for each in result.body_outputs] == ["joined/scaled", "other"]
    assert converted.graph.outputs == converted.tail.inputs == ("joined/scaled", "other")
    assert converted.tail.outputs == ("joined", "other")
    onnx.checker.check_model(result.tail_model, full_check=True)


def test_the_scales_go_in_front_of_a_tail_that_there_is(tmp_path):
    net, x = start()
    model = net.model(net.op("Tanh", uneven(net, x, name="raw"), name="result"))
    result, converted = balanced(model, "equalize", "scale-parts", cut=("raw",))
    assert ops(result.tail_model) == ["Mul", "Tanh"]
    assert json.loads(converted.graph.metadata[METADATA_KEY]) == ["result"]
    (output,) = result.body_outputs
    assert (output.name, output.shape) == ("raw/scaled", (1, C, SIZE, SIZE))
    assert "--cut names it" in output.reason and "scaled" in output.reason
    onnx.save(result.model, tmp_path / "body.onnx")
    onnx.save(to_proto(converted.tail), tmp_path / "body.tail.onnx")
    assert prepfold.verify(model, tmp_path / "body.onnx").passed


def test_outputs_stay_without_a_cut_and_where_the_tail_is_from_an_earlier_run():
    net, x = start()
    model = net.model(uneven(net, x))
    assert changed(balanced(model, "scale-parts", cut=("auto",))[0])
    assert not changed(balanced(model, "equalize", "scale-parts")[0])
    assert not changed(balanced(model, "scale-parts", cut=("auto",), tail=load_graph(model))[0])


@pytest.mark.undoes
def test_a_region_that_fails_verification_is_undone_alone(monkeypatch):
    def forgetful(*args, **more):
        groups = trace(*args, **more)
        groups.weights[:] = [each for each in groups.weights if each.node.name != "spoilt"]
        return groups

    monkeypatch.setattr(scale_parts, "trace", forgetful)
    net, x = start()
    weights, ends = 1 / f32(*[60] * C, *[1] * C).reshape(-1, 1, 1, 1), []
    for name in ("spoilt", "sound"):
        parts = (uneven(net, x, f32(*[size] * C), f"{name} {size}") for size in (60, 1))
        ends.append(net.op("Conv", net.op("Concat", *parts, axis=1), weights, group=2 * C, name=name))
    result, converted = balanced(net.model(*ends), "scale-parts")
    assert "undone" in reasons(result)
    assert {"spoilt 1", "sound 1"} & set(converted.graph.producers) == {"spoilt 1"}
