import json
from pathlib import Path

import detectors
import numpy as np
import onnx
import pytest
import weak_models
from PIL import Image
from support import f32, picture, quantized_chain, save_picture, thorough

import prepfold
from benchmarks.accuracy.forecast import forecast, recorded
from models import EXAMPLES
from models.net import Net
from prepfold.graph.proto import to_proto
from prepfold.graph.storage import load_graph
from prepfold.quantization.plan import Plan

UNIT = {"target": "rk3588", "preset": "unit", "calibration": "photos", "images": "others"}


@pytest.fixture(autouse=True)
def photos(cli):
    for folder, seeds in (("photos", range(12)), ("others", range(20, 23))):
        Path(folder).mkdir()
        for seed in seeds:
            save_picture(f"{folder}/{seed}.png", 32, 32, seed)


def on_grid(values, low, high, symmetric):
    low, high = np.minimum(low, 0), np.maximum(high, 0)
    if symmetric:
        step = np.maximum(-low, high) / 127
        return np.rint(values / step).clip(-128, 127) * step
    step = (high - low) / 255
    zero = np.rint(-low / step)
    return ((np.rint(values / step) + zero).clip(0, 255) - zero) * step


@pytest.mark.parametrize(("symmetric", "per_channel"), [(False, True), (True, True), (True, False)])
def test_the_forecast_is_that_of_the_definition(symmetric, per_channel):
    table = {"symmetric": symmetric, "symmetric_weights": symmetric, "per_channel": per_channel}
    Path("chip.toml").write_text("[int8]\n" + "".join(f"{key} = {json.dumps(on)}\n" for key, on in table.items()))
    net = Net()
    first, second = net.random(8, 3, 1, 1) * f32(*range(1, 9)).reshape(8, 1, 1, 1), net.random(4, 8, 1, 1)
    model = net.model(net.op("Conv", net.op("Relu", net.op("Conv", net.input([1, 3, 32, 32]), first)), second))

    def network(pixels, weights, rounded):
        return rounded(2, rounded(1, np.maximum(rounded(0, pixels) @ weights[0].T, 0)) @ weights[1].T)

    calibration, test = (np.stack([picture(32, 32, s) for s in seeds]) * 1.0 for seeds in (range(12), range(20, 23)))
    weights, seen = [first[..., 0, 0], second[..., 0, 0]], {}
    network(calibration, weights, seen.setdefault)
    along = {"axis": 1 if per_channel else None, "keepdims": True}
    coarse = [on_grid(each, each.min(**along), each.max(**along), symmetric) for each in weights]
    exact = network(test, weights, lambda _, values: values)
    int8 = network(test, coarse, lambda at, values: on_grid(values, seen[at].min(), seen[at].max(), symmetric))
    expected = 10 * np.log10(np.square(exact).sum() / np.square(exact - int8).sum())
    result = prepfold.accuracy(model, target="chip.toml", divisor=1, calibration="photos", images="others")
    assert result.outputs[0].snr_db == pytest.approx(expected, abs=0.1)
    assert (result.pictures, result.calibration_pictures, "assumed" in result.scheme) == (3, 12, True)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (weak_models.unequal_channels, "unequal-channels"),
        (weak_models.outliers, "outliers"),
        (weak_models.unlike_parts, "unlike-parts"),
        (weak_models.weak_weights, "weights"),
    ],
)
def test_the_weak_layer_is_named_with_its_cause(model, cause):
    result = prepfold.accuracy(model(), **UNIT)
    worst, *others = result.layers
    assert (worst.name, worst.causes[0].id) == ("weak", cause)
    last = max(others, key=lambda each: each.position)
    # The last layer's error has accumulated, and is none of its doing.
    assert last.snr_db == pytest.approx(result.outputs[0].snr_db, abs=0.01)
    assert last.gain_db < 0.5 < worst.gain_db


def test_a_gain_is_what_the_cured_model_has():
    weak = prepfold.accuracy(weak_models.weak_weights(), **UNIT)
    cured = weak_models.weak_weights()
    for tensor in cured.graph.initializer:
        values = onnx.numpy_helper.to_array(tensor)
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.where(values == 60, 0, values), tensor.name))
    gained = prepfold.accuracy(cured, **UNIT).outputs[0].snr_db - weak.outputs[0].snr_db
    # 16 bits also spare it the usual rounding, which the cured layer keeps.
    assert 8 < gained < weak.layers[0].gain_db + 0.5 < gained + 3


def test_a_dark_calibration_set_saturates_and_is_warned_of():
    for path in Path("photos").iterdir():
        Image.fromarray(np.asarray(Image.open(path)) // 6).save(path)
    result = prepfold.accuracy(weak_models.weak_weights(), **UNIT)
    assert any("unlike the test pictures" in each for each in result.warnings)
    assert "saturation" in {cause.id for layer in result.layers for cause in layer.causes}


def test_only_a_small_set_is_called_small():
    model = weak_models.weak_weights()
    assert not [each for each in prepfold.accuracy(model, **UNIT).warnings if "calibration" in each]
    assert "small" in prepfold.accuracy(model, **UNIT | {"calibration": "photos/0.png"}).warnings[-1]


def test_a_body_finds_its_tail(cli):
    onnx.save(detectors.joined_output(), "whole.onnx")
    flags = ["--target", "rk3588", "--calibration", "photos"]
    cli("convert", "whole.onnx", "-o", "body.onnx", "--target", "rk3588", "--preset", "unit", "--cut", "auto")
    whole = json.loads(cli("accuracy", "whole.onnx", *flags, "--preset", "unit", "--json").stdout)
    cut = json.loads(cli("accuracy", "body.onnx", *flags, "--json", "--report", "page.html").stdout)
    assert [each["name"] for each in cut["outputs"]] == ["output"]
    assert whole["outputs"][0]["small_part_snr_db"] < 1 < 30 < cut["outputs"][0]["small_part_snr_db"]
    assert (whole["layers"][0]["name"], whole["layers"][0]["causes"][0]["id"]) == ("output", "unlike-parts")
    assert any("--cut auto" in each for each in whole["warnings"])
    assert "<svg" in Path("page.html").read_text()


@pytest.mark.parametrize("cut", ["none", "auto"])
@pytest.mark.parametrize("model", [detectors.suppression_head, detectors.best_of_head, detectors.argmax_head])
def test_ends_that_choose_still_have_layers_to_blame(model, cut):
    result = prepfold.accuracy(model(), **UNIT, cut=cut)
    assert [each.name for each in result.outputs] == [each.name for each in model().graph.output]
    assert 0 < result.layers[0].share <= 1


@pytest.mark.slow
@pytest.mark.parametrize("target", ["rk3588", "horizon-x5", "ascend310", "tnn"])
@pytest.mark.parametrize("name", list(EXAMPLES)[:2])
def test_any_target_has_a_forecast(name, target):
    result = prepfold.accuracy(EXAMPLES[name](), **UNIT | {"target": target, "calibration": "others", "images": ()})
    assert result.judged_on == "altered"
    assert all(15 < each.snr_db < 70 for each in result.outputs)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": None}, "Add --target"),
        ({"calibration": ()}, "Add --calibration"),
        ({"precision": "fp16"}, "is for int8"),
        ({"target": "chip.toml"}, "source in"),
    ],
)
def test_what_is_missing_is_named(change, message):
    Path("chip.toml").write_text('[int8]\nsource = "nowhere"')
    with pytest.raises(prepfold.InputError, match=message):
        prepfold.accuracy(weak_models.outliers(), **UNIT | change)


def test_a_quantized_model_is_refused():
    with pytest.raises(prepfold.InputError, match="quantized already"):
        prepfold.accuracy(quantized_chain(), **UNIT)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "name"),
    [
        *(("rk3588", name) for name in ("ultraface_rfb_320", "yunet_s_320_320", "mnv3_detection_opt", "segformer")),
        *(thorough("rk3588", name) for name in ("FastestDet", "nanodet_m_320", "yolox_nano_decoded")),
        *(thorough("rk3588", name) for name in ("retinaface_640x640_opt", "depth_anything", "upernet")),
        *(("horizon-x5", name) for name in ("yunet_s_320_320", "upernet")),
        *((chip, "segformer") for chip in ("cv181x", "sm8650", "k230")),
        *(thorough(chip, "yolox_nano_decoded") for chip in ("cv181x", "bm1684x", "sm8650", "qcs6490", "k230")),
    ],
)
def test_it_is_within_3_db_of_the_vendors_simulator(corpus, target, name):
    pictures = (corpus / "photos" / each for each in ("calibration", "test"))
    ours = forecast(corpus / "models" / f"{name}.onnx", target, *pictures)
    assert ours == pytest.approx(recorded()[target][name], abs=3)


@pytest.mark.slow
def test_yolox_is_ruined_by_its_stem(corpus):
    """In RKNN's simulator, keeping the Convs 41 to 47 in fp16 brings back every detection."""
    pictures = {"calibration": corpus / "photos" / "calibration", "images": corpus / "photos" / "test"}
    model = corpus / "models" / "yolox_nano_decoded.onnx"
    result = prepfold.accuracy(model, target="rk3588", model_color="bgr", fit="letterbox", cut="auto", **pictures)
    assert {"Conv_41", "Conv_44", "Conv_47"} <= {each.name for each in result.layers[:5]}


def test_a_model_is_forecast_under_the_plan_that_it_carries():
    plain = prepfold.accuracy(model := weak_models.weak_weights(), **UNIT)
    planned = to_proto(Plan(wide=(plain.layers[0].tensor,)).stored_in(load_graph(model)))
    result = prepfold.accuracy(planned, **UNIT)
    assert result.outputs[0].snr_db > plain.outputs[0].snr_db + 8
    assert next(each for each in result.layers if each.name == "weak").share == 0
