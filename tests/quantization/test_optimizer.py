"""Exact steps are held against onnxruntime, and the others against the error of a quantizer written out here."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import weak_models
from support import assert_close, f32, noise, ops, run
from vit import transformer

from models.net import Net
from prepfold.graph.inference import infer
from prepfold.graph.proto import to_proto
from prepfold.graph.storage import load_graph
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.objective import Objective
from prepfold.quantization.optimizer.attention import balance_attention
from prepfold.quantization.optimizer.biases import corrected
from prepfold.quantization.optimizer.clipping import with_clips
from prepfold.quantization.optimizer.ranges import best_ranges
from prepfold.quantization.optimizer.rotation import rotate_streams
from prepfold.quantization.optimizer.search import Search
from prepfold.quantization.optimizer.stretching import stretch
from prepfold.quantization.optimizer.taming import tame
from prepfold.quantization.optimizer.versions import Fitter
from prepfold.quantization.optimizer.weights import rounded_by_effect
from prepfold.quantization.plan import Plan
from prepfold.quantization.sensitivity import survey
from prepfold.quantization.simulator import Simulator
from prepfold.vendors.catalog import load_target

TARGET = load_target("rk3588", None)
PICTURES = [{"image": noise(1, 3, 32, 32, seed=seed)} for seed in range(20)]
UNSEEN = noise(1, 3, 32, 32, seed=99)


def surveyed(model):
    quantized = QuantizedGraph(infer(load_graph(model)), TARGET.scheme)
    return quantized, survey(quantized, Objective.of(quantized, None), PICTURES[:12])


def searched(model, extra=0.3, is_exact=lambda before, after: True, **options):
    graph = infer(load_graph(model))
    objective = Objective.of(QuantizedGraph(graph, TARGET.scheme), None)
    search = Search(Fitter(graph, TARGET, objective, PICTURES[:14], PICTURES[14:]), **options)
    return search, search.best(extra, is_exact)


def decibels(model, version):
    [exact], [name] = run(model, UNSEEN), version.model.graph.outputs
    rounded = Simulator(version.model, {}, version.plan).rounded({"image": UNSEEN}, [name])[name]
    return 10 * np.log10(exact.var() / np.square(exact - rounded).mean())


def on_grid(weights):
    steps = (weights.max(axis=1, keepdims=True).clip(0) - weights.min(axis=1, keepdims=True).clip(max=0)) / 255
    return np.rint(weights / steps) * steps


@pytest.mark.parametrize("form", [{}, {"fused": False}, {"spelt_norms": True}, {"embeds": True}], ids=str)
def test_rotating_and_balancing_a_transformer_change_no_result(form):
    model = transformer(**form)
    quantized, before = surveyed(model)
    graph, norms = rotate_streams(quantized.graph, before)
    graph, attentions = balance_attention(graph, before)
    onnx.checker.check_model(result := to_proto(graph), full_check=True)
    assert (norms, attentions) == (5, 2)
    assert_close(run(model, UNSEEN), run(result, UNSEEN))
    stream = next(node for node in graph.nodes if node.op in ("LayerNormalization", "ReduceMean")).inputs[0]
    assert np.abs(run(to_proto(graph.exposing([stream])), UNSEEN)[-1]).max() < 9


def test_a_stream_that_leaves_the_model_is_not_rotated():
    graph = infer(load_graph(transformer()))
    stream = next(node for node in graph.nodes if node.op == "LayerNormalization").inputs[0]
    assert rotate_streams(graph.exposing([stream]), {})[1] == 0


def test_a_range_stops_where_its_reader_saturates_and_not_before():
    net = Net(17)
    x = net.op("Conv", net.input([1, 3, 32, 32]), net.random(8, 3, 1, 1) * 30, name="x")
    quantized, found = surveyed(net.model(net.conv(net.op("HardSwish", x), 8, 4)))
    chosen = best_ranges(quantized, found)["x"]
    assert (found["x"].low.min() < -30, -4 < chosen.low < -2.5, chosen.high > found["x"].high.max() / 2) == (True,) * 3


def test_outliers_that_no_output_needs_are_clipped():
    quantized, found = surveyed(weak_models.outliers())
    name = max(found, key=lambda each: found[each].high.max())
    assert best_ranges(quantized, found)[name].high < 40 < 2000 <= found[name].high.max()


ACTIVATIONS = {
    "hardswish": lambda net, x: net.op("HardSwish", x),
    "silu": lambda net, x: net.op("Mul", net.op("Sigmoid", x), x),
}


def gated(activation):
    """Faint channels beside a loud one, and a depthwise layer that needs them all."""
    net, sizes = Net(17), f32(*[40] * 8, *[0.1] * 8).reshape(-1, 1, 1, 1)
    x = activation(net, net.op("Conv", net.input([1, 3, 32, 32]), net.random(16, 3, 1, 1) * sizes))
    x = net.op("Conv", x, net.random(16, 1, 3, 3) / sizes, group=16)
    for _ in range(14):
        x = net.conv(x, 16, 16, 1)
    return net.model(x)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_gate_is_split_exactly_and_only_within_the_cost(activation):
    model = gated(ACTIVATIONS[activation])
    best, frugal = (searched(model, extra)[1] for extra in (0.3, 0.01))
    exact = to_proto((best.exact or best).model.graph)
    assert (
        ops(exact).count("Conv") == ops(model).count("Conv") + 1 == ops(to_proto(frugal.model.graph)).count("Conv") + 1
    )
    assert_close(run(model, UNSEEN), run(exact, UNSEEN))
    assert decibels(model, best) > decibels(model, frugal) + 10


def test_a_rewrite_that_fails_verification_is_left_out():
    model = gated(ACTIVATIONS["silu"])
    assert not any("gates" in each.change for each in searched(model, is_exact=lambda *_: False)[1].steps)


def test_16_bits_keep_to_their_cost_and_win_accuracy():
    model = weak_models.unequal_channels("Elu")
    search, version = searched(model, price=0)
    assert search.widened(version, 0) is version
    wide = search.widened(version, 0.3)
    assert (0 < wide.extra <= 0.3, decibels(model, wide) > decibels(model, version) + 3) == (True, True)


@pytest.mark.parametrize("capped", ["Clip", "HardSigmoid"])
def test_stretching_changes_nothing_below_the_cap(capped):
    net, sizes = Net(17), f32(3, 3, 3, *[0.05] * 5)
    x = net.conv(net.input([1, 3, 32, 32]), 3, 8)
    inner = net.op(
        "Conv", x, net.random(8, 8, 1, 1) * sizes.reshape(-1, 1, 1, 1), f32(*[0 if capped == "Clip" else -2.4] * 8)
    )
    if capped == "Clip":
        x = net.op("Clip", inner, np.array(0, np.float32), np.array(6, np.float32))
    else:
        x = net.op("Mul", x, net.op("HardSigmoid", inner))
    model = net.model(
        net.op("Conv", x, net.random(8, 2, 3, 3) / sizes.reshape(4, 2).repeat(2, 0)[..., None, None], group=4)
    )
    quantized, found = surveyed(model)
    graph, count = stretch(quantized.graph, found)
    assert count == 1
    assert_close(run(model, UNSEEN), run(to_proto(graph), UNSEEN))


def test_only_a_neuron_with_huge_values_is_tamed():
    net = Net(17)
    first, second, bias = net.random(32, 200), net.random(200, 32), np.zeros(200, np.float32)
    bias[7] = 5000
    tokens = net.op("Reshape", net.input([1, 3, 32, 32]), np.array([1, 96, 32]))
    hidden = net.op("Add", net.op("MatMul", tokens, first), bias)
    model = net.model(net.op("MatMul", net.op("Mul", hidden, net.op("Sigmoid", hidden)), second))
    graph, count = tame(*surveyed(model), 10)
    change = (run(to_proto(graph), UNSEEN)[0] - run(model, UNSEEN)[0])[0].mean(axis=0)
    assert (count, np.corrcoef(change, -second[7])[0, 1]) == (1, pytest.approx(1))


def test_weights_that_are_rounded_by_their_effect_keep_their_grid_and_err_less():
    rows = noise(2000, 8) @ noise(8, 96, seed=1) + noise(2000, 96, seed=2) / 10
    weights = noise(6, 96, seed=3)
    chosen = rounded_by_effect(weights, rows[:1000], TARGET.scheme)
    assert (chosen.min(axis=1) == weights.min(axis=1)).all()
    assert (chosen.max(axis=1) == weights.max(axis=1)).all()
    plain, careful = (np.square(rows[1000:] @ (on_grid(each) - weights).T).mean() for each in (weights, chosen))
    assert careful < plain / 4


def test_a_bias_takes_up_the_mean_error_of_the_weights():
    net = Net(17)
    weights = net.random(4, 3, 1, 1)
    model = net.model(net.op("Conv", net.op("Add", net.input([1, 3, 32, 32]), f32(50)), weights))
    graph = corrected(surveyed(model)[0], Plan(), PICTURES, ())
    expected = 50 * (weights[..., 0, 0] - on_grid(weights[..., 0, 0])).sum(axis=1)
    np.testing.assert_allclose(graph.value(graph.nodes[-1].inputs[2]), expected, atol=2e-3)
    assert np.abs(expected).max() > 0.02


def test_a_constant_along_the_width_is_no_bias():
    net = Net(17)
    model = net.model(net.op("Add", net.conv(net.input([1, 3, 32, 32]), 3, 32), 9 * net.random(32)))
    graph = corrected(surveyed(model)[0], Plan(), PICTURES[:2], ())
    assert_close(run(model, UNSEEN), run(to_proto(graph), UNSEEN), 1e-2)


def test_clips_hold_a_tensor_to_its_range_for_a_converter_that_takes_none():
    net = Net(17)
    x = net.conv(net.input(PICTURES[0]["image"].shape), 3, 8, name="logits")
    model = net.model(net.conv(net.op("Tanh", x), 8, 4))
    version = searched(model)[0].ranged
    version = replace(version, plan=Plan(ranges={"logits": (-0.25, 0.5)}))
    clipped = with_clips(version)
    [inner] = run(
        to_proto(replace(clipped.model.graph, body=replace(clipped.model.graph.body, outputs=("logits",)))),
        9 * PICTURES[0]["image"],
    )
    assert not clipped.plan.ranges and clipped.exact
    assert np.abs(inner).max() == 0.5
