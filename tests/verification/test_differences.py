"""Pairs of models that differ in ways that are easy to miss, and pairs that only seem to."""

import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import IMAGENET, add_pass, assert_close, convert_and_compare, f32, i64, noise, ops, run

import prepfold
from models.net import Net
from prepfold.graph import runtime
from prepfold.passes.base import rewrite_each
from prepfold.results import Change

SHAPE = [1, 3, 16, 16]


def built(body, shape=SHAPE, dtype="float32", opset=17):
    net = Net(opset)
    outputs = body(net, net.input(shape, dtype=dtype))
    return net.model(*([outputs] if isinstance(outputs, str) else outputs))


def problem(first, second, **options):
    return prepfold.verify(first, second, **options).problem or ""


def branch(nodes, inputs=(), outputs=None):
    outputs = outputs or [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)]
    return helper.make_graph(nodes, "branch", list(inputs), outputs)


@pytest.mark.parametrize(("dtype", "factor"), [("float16", 0), ("float32", 0.999)])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC", "rows", "flat"])
def test_boxes_do_not_hide_the_scores_beside_them(dtype, factor, layout):
    def detector(factor):
        def body(net, x):
            boxes, scores = (net.op("Sigmoid", net.op("Conv", x, net.random(n, 3, 3, 3).astype(dtype))) for n in (4, 5))
            parts = net.op("Mul", boxes, np.array(640, dtype)), net.op("Mul", scores, np.array(factor, dtype))
            y = net.op("Concat", *parts, axis=1)
            y = net.op("Transpose", y, perm=[0, 2, 3, 1]) if layout in ("NHWC", "rows") else y
            return net.op("Reshape", y, i64(1, -1, 9) if layout == "rows" else i64(-1)) if layout.islower() else y

        return built(body, dtype=dtype)

    assert "is off by" in problem(detector(1), detector(factor), outputs_only=True)
    assert prepfold.verify(detector(1), detector(1), outputs_only=True).passed


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_channels_that_are_all_but_dead_raise_no_alarm(dtype):
    def summed(order):
        def body(net, x):
            weights = net.random(256, 3, 3, 3)[:, order].copy() / (255 if dtype == "uint8" else 1)
            x = net.op("Gather", net.op("Cast", x, to=TensorProto.FLOAT), i64(*order), axis=1)
            y = net.op("Conv", x, weights * 100, np.linspace(-300, 0, 256, dtype=np.float32))
            return net.op("Relu", y)

        return built(body, dtype=dtype)

    assert prepfold.verify(summed([0, 1, 2]), summed([2, 0, 1]), outputs_only=True).passed


@pytest.mark.parametrize(("low", "high"), [(0, 1e9), (-100, 1e9), (-1e9, 255)])
@pytest.mark.parametrize("shape", [SHAPE, [4, 32]])
def test_an_undescribed_input_may_be_negative_or_large(low, high, shape):
    clipped = built(
        lambda net, x: net.op("Neg", net.op("Clip", x, f32(low)[0, ...], f32(high)[0, ...]), name="y"), shape
    )
    assert "is off by" in problem(built(lambda net, x: net.op("Neg", x, name="y"), shape), clipped)


def test_a_described_input_needs_no_such_probes():
    result = prepfold.convert(built(lambda net, x: net.conv(x, 3, 4)), **IMAGENET)
    assert result.passes[-1].check.probes == ("noise", "photo-like", "all-0", "all-255")


@pytest.mark.parametrize("base", [20_002, 2**60])
def test_integers_are_equal_or_wrong(base):
    def ids(offset):
        return built(lambda net, x: net.op("Add", net.op("ArgMax", net.op("Flatten", x), axis=1), i64(offset)))

    assert "differs in 1 of 1 values" in problem(ids(base), ids(base + 1))
    assert prepfold.verify(ids(base), ids(base)).passed


def test_the_order_and_the_types_of_outputs_count():
    def two(order=1, to=TensorProto.FLOAT):
        return built(lambda net, x: [net.op("Neg", x), net.op("Cast", x, to=to)][::order])

    assert "the outputs are ['cast_1', 'neg_0']" in problem(two(), two(order=-1))
    assert "is float64, not float32" in problem(two(), two(to=TensorProto.DOUBLE))


def test_nan_must_be_in_the_same_places():
    root, safe = (built(lambda net, x, op=op: net.op("Sqrt", net.op(op, x, name="z"))) for op in ("Identity", "Abs"))
    assert "not NaN" in problem(root, safe, outputs_only=True)
    assert "is NaN" in problem(safe, root, outputs_only=True)
    assert prepfold.verify(root, root).passed


def test_nan_on_black_stops_neither_folding_nor_an_unrelated_rewrite():
    def body(net, x):
        y = net.op("Conv", net.resize(x, 2), net.random(4, 3, 3, 3))
        return net.op("Div", y, net.op("ReduceL2", y))

    assert "Resize" not in ops(convert_and_compare(built(body), divisor=255, target="no-resize").model)


@pytest.mark.parametrize("stride", [1, 2, 4, 8, 16, 32])
def test_dynamic_models_are_probed_down_to_one_pixel(stride):
    def halving(coordinates):
        return built(
            lambda net, x: net.resize(net.conv(x, 3, 4, stride=stride), 0.5, "linear", coordinates, "y"),
            [1, 3, "h", "w"],
        )

    assert "'y' is off by" in problem(halving("half_pixel"), halving("pytorch_half_pixel"))


def test_a_branch_that_no_probe_takes_is_listed():
    def branching(name, factor, threshold):
        def body(net, x):
            rare = branch([helper.make_node("Mul", [x, net.constant(f32(factor))], [name])])
            usual = branch([helper.make_node("Relu", [x], ["usual"])])
            condition = net.op("Greater", net.op("ReduceMean", x, keepdims=0), f32(threshold)[0, ...])
            return net.op("If", condition, then_branch=usual, else_branch=rare, name="choice")

        return built(body)

    check = prepfold.verify(branching("a", 2, -1e6), branching("b", 3, -1e6))
    assert check.unverified == ("the else branch of If 'choice', which no probe took",)
    assert prepfold.verify(branching("a", 2, 0.2), branching("a", 2, 0.2)).unverified == ()
    assert not prepfold.verify(branching("a", 2, 0.2), branching("b", 3, 0.2)).passed


def test_an_edit_beyond_the_probes_reach_is_listed():
    def capped(limit):
        return built(lambda net, x: net.op("Min", net.op("Mul", x, f32(1e-3)), f32(limit), name="cap"))

    check = prepfold.verify(capped(6), capped(7))
    assert [each.split(",")[0] for each in check.unverified] == ["cap"]


def test_a_model_is_verified_up_to_its_custom_op(monkeypatch):
    model = built(lambda net, x: net.conv(net.op("Foo", x, domain="acme"), 3, 4))
    result = prepfold.convert(model, **IMAGENET)
    assert result.passes[-1].check.tensor == "input 0 of foo_0"
    stem, x = result.model, noise(*SHAPE)
    stem.graph.output[0].CopyFrom(helper.make_tensor_value_info(stem.graph.node[-2].input[0], TensorProto.FLOAT, None))
    del stem.graph.node[-2:]
    assert_close(
        [(x / 255 - f32(*IMAGENET["mean"])[:, None, None]) / f32(*IMAGENET["std"])[:, None, None]], run(stem, x)
    )
    monkeypatch.setattr("prepfold.passes.folding.pending.StemBuilder.explicit", lambda b, p: b.op("Neg", p.raw))
    with pytest.raises(prepfold.VerificationError, match="input 0 of foo_0"):
        prepfold.convert(model, **IMAGENET)


def test_nodes_of_one_name_are_rewritten():
    model = built(lambda net, x: net.resize(net.resize(net.conv(x, 3, 4), 2), 2))
    expected = run(model, noise(*SHAPE))
    for node in model.graph.node:
        node.name = "a"
    result = prepfold.convert(model, target="no-resize")
    assert ("Resize" in ops(result.model), result.passes[-1].check.unverified) == (False, ())
    assert_close(expected, run(result.model, noise(*SHAPE)))


@pytest.mark.undoes
def test_a_pass_whose_result_fails_the_full_check_is_undone(monkeypatch):
    def with_nonsense(b, node):
        b.bind(b.copy(node), node.output)
        b.nodes[-1] = type(node)("Relu", node.inputs, node.outputs, {"__private": 1, "consumed_inputs": [0]})
        return Change(node=node.label, summary="spoilt")

    add_pass(monkeypatch, "spoil", lambda graph, job: rewrite_each(graph, job, ["Relu"], with_nonsense))
    monkeypatch.setattr("prepfold.passes.manager._checks", lambda *arguments: ())
    result = prepfold.convert(built(lambda net, x: net.op("Relu", x)))
    onnx.checker.check_model(result.model, full_check=True)
    assert "fails ONNX's full check" in result.passes[-1].skipped[0].reason


def test_a_shape_that_onnx_infers_a_pixel_off_stays_unstated():
    model = built(lambda net, x: net.resize(x, 0.7), [1, 3, "h", "w"])
    result = prepfold.convert(model, input_shape="1,3,10,10")
    onnx.checker.check_model(result.model, full_check=True)
    assert run(result.model, noise(1, 3, 10, 10))[0].shape == (1, 3, 7, 7)


def doubling_until(limit):
    """Never ends on an input whose largest value is not positive."""

    def body(net, x):
        kinds = {"i": TensorProto.INT64, "go": TensorProto.BOOL, "more": TensorProto.BOOL}
        i, go, more = (helper.make_tensor_value_info(name, kind, []) for name, kind in kinds.items())
        v, w = (helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPE) for name in "vw")
        nodes = [
            helper.make_node("Add", ["v", "v"], ["w"]),
            helper.make_node("ReduceMax", ["w"], ["top"], keepdims=0),
            helper.make_node("Less", ["top", net.constant(f32(limit)[0, ...])], ["more"]),
        ]
        return net.conv(net.op("Loop", "", np.array(True), x, body=branch(nodes, [i, go, v], [more, w])), 3, 4)

    return built(body)


def test_a_probe_that_never_ends_is_given_up_and_listed(monkeypatch):
    monkeypatch.setattr(runtime, "_GRACE", 0.5)
    result = convert_and_compare(doubling_until(0.5), **IMAGENET)
    assert "the all-0 probe, on which the original does not finish" in result.passes[-1].check.unverified


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_work_inside_onnxruntime(tmp_path, number):
    onnx.save(doubling_until(0.5), tmp_path / "model.onnx")
    code = """from prepfold.graph import runtime; from prepfold.__main__ import run
def announcing(futures, seconds, wait=runtime.wait):
    if not wait(futures, 1).done:
        print("stuck", flush=True)
    return wait(futures, 1e5)
runtime.wait = announcing
run()"""
    words = [sys.executable, "-c", code, "convert", "model.onnx", "-o", "out.onnx", "--preset", "imagenet"]
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr.readline() == "stuck\n"
            process.send_signal(number)
            assert process.wait(60) == 128 + number
        finally:
            process.kill()
    assert not (tmp_path / "out.onnx").exists()
