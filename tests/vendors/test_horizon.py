"""Horizon's yaml and calibration sets; and, where it is installed, hb_mapper's own word on them."""

import json

import numpy as np
import onnx
import pytest
import yaml
from PIL import Image
from support import assert_close, run, save_picture

import prepfold
from benchmarks.toolchains import Compiler
from benchmarks.verdicts.horizon_cases import Case
from benchmarks.verdicts.horizon_rules import measure
from models.net import Net
from prepfold.conversion.compiling import simulate
from prepfold.graph.inference import infer
from prepfold.graph.storage import load_graph
from prepfold.quantization.layers import QuantizedGraph
from prepfold.targets.workarounds import METADATA_KEY
from prepfold.vendors.catalog import load_target
from prepfold.vendors.registry import backend_of
from prepfold.vendors.toolchain import started

NV12 = {"source_format": "nv12", "yuv": "bt601-video"}
NOTHING = np.zeros(0, np.float32)
TWICE = [NOTHING, np.float32([1, 1, 2, 2])]
LONG = "a/name/that/is/too/long/for/the/table/of/layers/of/hb_mapper"


def small(shape=(1, 3, 32, 48), softmax=False):
    net = Net(11)
    y = net.conv(net.input(shape), shape[1], 8, name=LONG)
    return net.model(net.conv(net.op("Softmax", y, axis=3, name="weigh"), 8, 8) if softmax else y)


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for seed in range(2):
        save_picture(folder / f"{seed}.png", 48, 32, seed)
    return folder


@pytest.mark.parametrize(("target", "forced"), [("horizon-x5", ["weigh"]), ("horizon-x3", [])])
def test_the_yaml_keeps_a_softmax_on_the_bpu_where_it_can(target, forced):
    text = prepfold.convert(small(softmax=True), target=target).settings.text
    assert list(yaml.safe_load(text)["model_parameters"].get("node_info", {})) == forced


def asking(model, *options):
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(options)})
    return model


def section(name, model, target="horizon-x5"):
    return yaml.safe_load(prepfold.convert(model, target=target).settings.text)[name]


@pytest.mark.parametrize(
    ("spelt", "fields"),
    [
        ([], {"calibration_type": "default"}),
        (["max", "kl"], {"calibration_type": "kl"}),
        (["p99.995"], {"calibration_type": "max", "max_percentile": 0.99995}),
        (["max+per-channel"], {"calibration_type": "max", "per_channel": True}),
        (["kl+bias-correction+asymmetric"], {"calibration_type": "kl", "optimization": "asymmetric;bias_correction"}),
    ],
)
def test_the_yaml_has_the_calibrator(spelt, fields):
    found = section("calibration_parameters", asking(small(), *(f"calibrator={each}" for each in spelt)))
    assert {key: value for key, value in found.items() if not key.startswith("cal_data")} == fields


@pytest.mark.parametrize("spelt", ["", "skip", "p0.9999", "p101", "max+", "max+kl", "per-channel", "max\n"])
def test_an_unknown_calibrator_is_refused(spelt):
    with pytest.raises(prepfold.InputError, match="is not default, mix, kl, max or a percentile"):
        prepfold.convert(asking(small(), f"calibrator={spelt}"), target="horizon-x5")


def test_wide_nodes_join_those_forced_onto_the_bpu():
    int16 = {"InputType": "int16", "OutputType": "int16"}
    found = section("model_parameters", asking(small(softmax=True), "wide=weigh", f"wide={LONG}"))
    assert found["node_info"] == {"weigh": {"ON": "BPU", **int16}, LONG: int16}


@pytest.mark.parametrize(("chip", "rounds_scores"), [("horizon-x5", False), ("horizon-x3", True)])
def test_the_forecast_leaves_a_models_end_wide_where_the_chip_does(chip, rounds_scores):
    net = Net(11)
    inner = net.op("Relu", net.conv(net.input((1, 3, 8, 8)), 3, 4))
    scores = net.op("Sigmoid", net.conv(inner, 4, 4))
    rounded = QuantizedGraph(infer(load_graph(net.model(scores))), load_target(chip).scheme).tensors
    assert (inner in rounded, scores in rounded) == (True, rounds_scores)


@pytest.mark.parametrize("chip", ["horizon-x3", "horizon-j5", "horizon-x5"])
def test_the_yaml_takes_every_calibrator_that_the_target_offers(chip):
    offered = load_target(chip).scheme.calibrators
    written = {str(section("calibration_parameters", asking(small(), f"calibrator={each}"), chip)) for each in offered}
    assert len(written) == len(offered) > 0


def test_x3_has_no_wide_nodes():
    assert load_target("horizon-x3").scheme.wide == "none"
    with pytest.raises(prepfold.InputError, match="int16, which X3 does not have"):
        prepfold.convert(asking(small(), f"wide={LONG}"), target="horizon-x3")


@pytest.mark.parametrize(
    ("op", "operands", "attrs", "is_wrong"),
    [
        ("HardSigmoid", [], {}, True),
        ("HardSigmoid", [], {"alpha": 1 / 6}, False),
        ("Resize", TWICE, {"mode": "linear"}, True),
        ("Resize", TWICE, {"mode": "linear", "coordinate_transformation_mode": "half_pixel"}, False),
    ],
)
def test_what_hb_mapper_misreads_is_found(op, operands, attrs, is_wrong):
    net = Net(11)
    model = net.model(net.conv(net.op(op, net.input((1, 3, 8, 8)), *operands, **attrs), 3, 4))
    findings = prepfold.audit(model, target="horizon-x5").findings
    assert [(each.status, each.fixable) for each in findings] == [("wrong", True)] * is_wrong


@pytest.mark.parametrize(
    ("batch", "said"), [(1, {}), (2, {"preset": "unit"}), (1, {"preset": "unit", "source_format": "rgba"})]
)
def test_a_calibration_file_holds_what_the_yaml_says(tmp_path, photos, batch, said):
    result = prepfold.convert(small((batch, 3, 32, 48)), tmp_path / "x5.onnx", target="horizon-x5", **said)
    prepfold.pack(tmp_path / "x5.onnx", photos, tmp_path / "calibration")
    files, fields = sorted((tmp_path / "calibration").iterdir()), result.settings.fields
    assert [each.name for each in files] == ["0000.bin", "0001.bin"]
    held = np.fromfile(files[0], fields["cal_data_type"]).reshape(list(map(int, fields["input_shape"].split("x"))))
    pixels = held.astype(int) + 128 * (held.dtype == np.int8)
    expected = [np.asarray(Image.open(photos / f"{n}.png")).transpose(2, 0, 1) for n in range(batch)]
    assert np.array_equal(pixels[:, :3], expected)


@pytest.mark.parametrize("preset", ["unit", "imagenet"])
def test_the_graph_clips_what_the_input_node_lets_through(preset):
    options = {"target": "horizon-x5", "preset": preset, **NV12}
    findings = prepfold.audit(small(), **options).findings
    assert [(each.rule, each.status, each.fixable) for each in findings] == [("yuv-clip", "wrong", True)]
    result = prepfold.convert(small(), **options)
    mean, scale = (
        np.array(result.settings.fields.get(key, "0").split(), float)[:, None, None]
        for key in ("mean_value", "scale_value")
    )
    vivid = np.random.default_rng(0).uniform(-200, 450, (1, 3, 32, 48))
    clipped, unclipped = (((each - mean) * scale).astype(np.float32) for each in (vivid.clip(0, 255), vivid))
    assert_close(run(small(), clipped), run(result.model, unclipped))


def built(model, tmp_path, photos, python, **options):
    options = {"target": "horizon-x5", "toolchain": python, "optimize": "O0", "calibration": photos, **options}
    return prepfold.build(model, tmp_path / "out.bin", **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "said"),
    [
        ((1, 3, 32, 48), {}),
        ((2, 3, 32, 48), {"preset": "unit"}),
        ((1, 1, 32, 48), {"preset": "unit"}),
        ((1, 3, 32, 48), {"preset": "imagenet", "source_format": "bgr", "source_layout": "nhwc"}),
        ((1, 3, 32, 48), {"preset": "unit", "source_format": "rgba"}),
        ((1, 3, 32, 48), {"preset": "unit", "source_format": "yuv444", "yuv": "bt601-full"}),
    ],
)
def test_each_source_builds_and_is_simulated(tmp_path, photos, horizon_python, shape, said):
    result = built(small(shape), tmp_path, photos, horizon_python, **said)
    assert result.cpu_layers == ()
    assert result.accuracy.outputs[0].snr_db > 30


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["unit", "imagenet"])
def test_colours_beyond_the_gamut_are_clipped_in_the_simulation(tmp_path, photos, horizon_python, preset):
    np.save(frame := tmp_path / "vivid.npy", np.random.default_rng(0).integers(0, 256, (48, 48), np.uint8))
    result = built(small(), tmp_path, photos, horizon_python, preset=preset, images=frame, **NV12)
    assert result.accuracy.outputs[0].snr_db > 30


@pytest.mark.slow
def test_a_softmax_lands_on_the_bpu(tmp_path, photos, horizon_python):
    result = built(small(softmax=True), tmp_path, photos, horizon_python, preset="unit", cut="none")
    assert result.cpu_layers == ()


def simulated_error(model, x, chip, python):
    """Against onnxruntime, of a model that is all on the BPU."""
    with started(backend_of(target := load_target(chip)), python) as toolchain:
        compiled = simulate(toolchain, load_graph(model), target, [{"image": x}], [{"image": x}])
        [expected], [found] = run(model, x), next(compiled.outputs()).values()
    assert {each.device for each in compiled.report.layers} == {"npu"}
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def lopsided():
    """One channel is 300 times the others, and the next layer, which is depthwise, takes that back."""
    net, gains = Net(11), np.float32([300, 1, 1, 1])[:, None, None, None]
    weights = np.random.default_rng(0).uniform(0.5, 1, (4, 3, 1, 1)).astype(np.float32)
    y = net.op("Relu", net.op("Conv", net.input((1, 3, 32, 48)), weights * gains, name="first"))
    return net.model(net.conv(net.op("Conv", y, np.tile(1 / gains, (3, 3)), group=4, name="second"), 4, 4))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chip", "option", "helps"),
    [
        ("horizon-x5", "calibrator=p99.995+asymmetric", False),
        ("horizon-x5", "wide=second", True),
        ("horizon-j5", "wide=second", True),
        ("horizon-x5", "calibrator=max+per-channel", True),
        ("horizon-x3", "calibrator=max+per-channel", True),
    ],
)
def test_tuning_options_act_in_the_simulation(horizon_python, chip, option, helps):
    x = np.random.default_rng(0).random((1, 3, 32, 48), np.float32)
    error = simulated_error(asking(lopsided(), "calibrator=max", option), x, chip, horizon_python)
    assert error < 0.03 if helps else error > 0.1


def attention(length):
    net = Net(11)
    x = net.input((1, 8, length, 16))
    scores = net.op("MatMul", net.conv(x, 8, 4), net.op("Transpose", net.conv(x, 8, 4), perm=[0, 1, 3, 2]))
    weights = net.op("Softmax", net.op("Mul", scores, np.float32(0.1)), axis=3)
    return net.model(net.conv(net.op("MatMul", weights, net.op("Add", net.conv(x, 8, 4), np.float32(1))), 4, 4))


@pytest.mark.parametrize(("length", "reader"), [(64, "MatMul"), (512, "Mul")])
def test_a_long_softmax_gets_a_gain(length, reader):
    model = prepfold.convert(attention(length), target="horizon-x5").model
    [weights] = (node.output[0] for node in model.graph.node if node.op_type == "Softmax")
    assert [node.op_type for node in model.graph.node if weights in node.input] == [reader]
    x = np.random.default_rng(0).standard_normal((1, 8, length, 16), np.float32)
    assert_close(run(attention(length), x), run(model, x))


@pytest.mark.slow
def test_a_long_attention_survives_int8(horizon_python):
    model = prepfold.convert(attention(512), target="horizon-x5").model
    x = np.random.default_rng(0).standard_normal((1, 8, 512, 16), np.float32)
    assert simulated_error(model, x, "horizon-x5", horizon_python) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["horizon-x3", "horizon-x5"])
def test_what_is_silently_wrong_is_right_after_convert(horizon_python, chip):
    shape, target = [1, 4, 10, 12], load_target(chip)
    cases = [
        Case("Resize", shape, [NOTHING, np.float32([1, 1, 1.77, 1.77])], {"mode": "linear"}),
        Case("Resize", shape, TWICE, {"mode": "nearest", "nearest_mode": "floor"}),
        Case("Resize", shape, TWICE, {"mode": "linear"}),
        Case("HardSigmoid", shape, [], {"alpha": 0.5}),
        Case("HardSigmoid", shape, [], {"alpha": 1 / 6, "beta": 0.3}),
        Case("AveragePool", shape, [], {"kernel_shape": [3, 3], "pads": [1] * 4}),
        Case("AveragePool", shape, [], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    ]
    if chip == "horizon-x3":
        cases.append(Case("Resize", [1, 4, 30, 4], [NOTHING, NOTHING, np.array([1, 4, 50, 4])], {"mode": "linear"}))
    with Compiler(horizon_python, target.name) as compiler:
        assert set(measure(cases, compiler)) == {"wrong"}
        assert set(measure(cases, compiler, converting=True)) == {"ok"}
