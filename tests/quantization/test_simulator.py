from dataclasses import replace

import numpy as np
import onnx
import pytest
from boards import ACTIVATIONS, PIXELS, calibration_tensors, nchw, noisy_model, normalized, quantized
from support import f32, noise, run

from models.net import Net
from prepfold.diagnosis.simulations import USUAL
from prepfold.graph.inference import infer
from prepfold.graph.storage import load_graph
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.losses import Losses
from prepfold.quantization.plan import Plan
from prepfold.quantization.simulator import Simulator
from prepfold.quantization.statistics import Collector, extremes, over_all
from prepfold.targets.int8 import Scheme

SCHEME = Scheme(symmetric=False, wide="all")


def calibrated(model, pictures, scheme=SCHEME):
    quantized = QuantizedGraph(graph := infer(load_graph(model)), scheme)
    ranges = Collector(graph, quantized.tensors).ranges({graph.inputs[0]: each} for each in pictures)
    return Simulator(quantized, dict(zip(quantized.tensors, over_all(ranges), strict=True)))


def output(simulator, x):
    graph = simulator.model.graph
    return simulator.rounded({graph.inputs[0]: x}, graph.outputs)[graph.outputs[0]]


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("per_channel", [True, False])
def test_a_simulation_with_the_boards_ranges_is_the_board(cli, activation, per_channel):
    model, x = noisy_model(activation), nchw(normalized(PIXELS))
    simulator = calibrated(model, calibration_tensors(), replace(USUAL.scheme, per_channel=per_channel))
    [wanted], [exact] = run(quantized(model, per_channel), x), run(model, x)
    assert np.mean((output(simulator, x) - wanted) ** 2) < 0.01 * np.mean((exact - wanted) ** 2)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_fusing_scheme_rounds_the_input_and_once_for_each_layer(activation):
    assert len(QuantizedGraph(infer(load_graph(noisy_model(activation))), Scheme(activations="fused")).tensors) == 4


def test_a_plans_range_replaces_the_calibrated_one():
    net, x = Net(), np.arange(256, dtype=np.float32)[None]
    simulator = calibrated(net.model(net.op("Mul", net.input([1, 256]), f32(2), name="y")), [x])
    np.testing.assert_array_equal(output(simulator, x), 2 * x)
    narrowed = replace(simulator, plan=Plan(ranges={"y": (0, 127.5)}))
    np.testing.assert_array_equal(output(narrowed, x), np.minimum(2 * x, 127.5))


def test_with_every_node_wide_only_the_input_is_rounded():
    model, x = noisy_model("silu"), nchw(PIXELS)
    x[0, 0, 0, :2] = 0, 255
    simulator = calibrated(model, [x])
    wide = replace(simulator, plan=Plan(wide=tuple(node.output[0] for node in model.graph.node)))
    [exact] = run(model, x)
    assert (
        np.abs(output(wide, x) - exact).max() < 1e-5 * np.abs(exact).max() < np.abs(output(simulator, x) - exact).max()
    )


def chain(layers, weak):
    """Each passes its input on, but the `weak` one shrinks a channel so that it rounds badly."""
    net, gains = Net(), {weak: [1, 0.02], weak + 1: [1, 50]}
    x = net.input([1, 2, 8, 8])
    for at in range(layers):
        x = net.op("Conv", x, np.diag(f32(*gains.get(at, [1, 1]))).reshape(2, 2, 1, 1))
    return onnx.shape_inference.infer_shapes(net.model(x))


@pytest.mark.parametrize(("layers", "weak"), [(30, 11), (330, 200)])
def test_the_weak_layer_is_found_in_a_bounded_number_of_runs(monkeypatch, layers, weak):
    runs, real = [], Simulator.with_noise_of
    monkeypatch.setattr(Simulator, "with_noise_of", lambda *args, **more: runs.append(1) or real(*args, **more))
    simulator = calibrated(chain(layers, weak), [x := noise(1, 2, 8, 8)])
    shares = Losses(simulator, None, [{simulator.model.graph.inputs[0]: x}]).shares
    assert shares.argmax() == weak
    assert shares[weak] > 0.5
    assert len(runs) <= min(layers, 200)


def test_the_collector_reads_a_picture_only_when_it_is_asked_for_it():
    model, pictures = noisy_model(), calibration_tensors()
    graph, remaining = infer(load_graph(model)), iter([{"image": each} for each in pictures])
    seen = Collector(graph, graph.outputs).observe(remaining, lambda _, values: values.max())
    assert next(seen)[graph.outputs[0]] == pytest.approx(run(model, pictures[0])[0].max())
    assert len(list(remaining)) == len(pictures) - 1


def test_extremes_leave_out_what_is_not_finite_or_too_rare():
    assert extremes(f32(-np.inf, -2, np.nan, 3)) == (-2, 3)
    assert extremes(np.random.default_rng(0).permutation(100), rarest=0.05) == (5, 94)
