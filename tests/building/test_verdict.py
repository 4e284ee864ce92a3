"""`build` as a gate, with a stand-in whose error is known."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import detectors
import numpy as np
import onnx
import pytest
from PIL import Image
from support import BUILD_FLAGS, f32, i64, run, save_picture

import prepfold
from models.net import Net
from prepfold.building.baseline import Baseline

UNIT = ["--preset", "unit"]


def features(*kinds):
    net, x = detectors.trunk()
    for kind in kinds:
        x = net.op(kind, x)
    return net.model(net.conv(x, 8, 4, name="y"))


def files(stem):
    found = (path for path in Path().rglob("*") if path.is_file() and path.parts[0].startswith(stem))
    return {path: path.read_bytes() for path in found if "rejected" not in str(path)}


def scenes(folder, *boxes):
    """For `bright_cells`: a red cell in each picture, or none."""
    Path(folder).mkdir()
    for number, box in enumerate(boxes):
        picture = Image.new("RGB", (64, 64), (90 + number, 90, 90))
        if box:
            picture.paste("red", box)
        picture.save(f"{folder}/{number}.png")


def test_a_ruined_model_fails_and_leaves_the_good_one_whole(build):
    assert build(features())["verdict"]["passed"]
    earlier = files("out.")
    save_picture("photos/new.png", 64, 64, 5)
    result = build(features(), "error:0.5", "--no-tune", "--report", "r.html")
    [output] = result["verdict"]["outputs"]
    assert (result["code"], output["task"], output["value"] < 0.5, output["needed"]) == (1, "dense", True, 0.9)
    assert all(words in result["problem"] for words in ("'y' keeps only", "noise comes from", "--tune"))
    assert (result["artifact"], files("out.")) == ("out.rejected.rknn", earlier)
    page = Path("r.html").read_text()
    assert ('class="failed"' in page, "#1f7a5a" in page, page.count("data:image/jpeg")) == (True, False, 8)
    Path("out.rejected.rknn").unlink()
    subprocess.run([sys.executable, "out.rejected.rknn.py"], check=True, capture_output=True)
    assert Path("out.rejected.rknn").exists()


def test_a_loss_is_tuned_unasked_and_noise_is_not(build):
    assert build(features())["candidates"] == []
    assert build(features(), "error:0.05")["candidates"]


def test_min_agreement_accepts_anything_finite(build):
    assert [build(features(), f"error:{each}", "--min-agreement", "0")["code"] for each in ("9", "nan")] == [0, 1]


def test_an_overflow_is_named(build):
    net, x = detectors.trunk()
    x = net.op("Conv", x, net.random(8, 8, 1, 1) * 1e7, name="huge")
    model = net.model(net.op("Conv", x, net.random(4, 8, 1, 1) / 1e7))
    result = build(model, "error:nan", "--precision", "fp16", "--keep", "huge")
    assert (result["code"], "65504 is 'huge'" in result["problem"]) == (1, True)


def test_a_layer_on_the_cpu_fails_where_the_chip_cannot_run_one(build, cli, monkeypatch):
    assert build(features("Tanh"), "cpu:Tanh")["code"] == 0
    shown = cli("build", "model.onnx", "-o", "out.rknn", "--target", "rv1106", *BUILD_FLAGS[2:], "--json")
    assert (shown.exit_code, json.loads(shown.stdout)["verdict"]["passed"]) == (1, False)


def test_what_is_judged_does_not_calibrate(build):
    for seed in range(3, 24):
        save_picture(f"photos/{seed}.png", 64, 64, seed)
    verdict = build(features())["verdict"]
    assert (verdict["judged_on"], verdict["pictures"]) == ("held-out", 6)
    assert len(Path("out.calibration/dataset.txt").read_text().split()) == 18


@pytest.mark.slow
def test_a_baseline_catches_a_loss_and_a_cost(build):
    build(features(), "", "--report", "base.json")
    held = ["--baseline", "base.json", "--no-tune"]
    assert build(features(), "", *held)["code"] == 0
    assert "agreement of 'y' fell" in build(features(), "error:0.04", *held)["problem"]
    assert "traffic_kb grew" in build(features("Tanh"), "", *held)["problem"]
    Path("base.json").write_text("[]")
    assert "no report" in build(features(), "", *held)["error"]


def test_a_detector_needs_pictures_with_objects_and_its_scores_are_not_capped(build):
    scenes("empty", None, None)
    scenes("objects", (8, 16, 16, 24))
    onnx.save(detectors.bright_cells(), "model.onnx")
    options = {"target": "rk3588", "preset": "unit", "calibration": "empty"}
    assert "finds nothing" in prepfold.build("model.onnx", "out.rknn", **options).problem
    [output] = prepfold.accuracy("model.onnx", images="objects", **options, cut="auto").verdict.outputs
    assert output.value > 0.8


def test_labels_give_the_tasks_metric_and_are_checked_before_compiling(build, cli):
    scenes("objects", (8, 16, 16, 24), (40, 8, 48, 16))
    Path("labels").mkdir()
    onnx.save(detectors.bright_cells(), "model.onnx")
    words = ["build", "model.onnx", "-o", "out.rknn", "--target", "rk3588", *UNIT, "--calibration", "photos", "--json"]
    words += ["--images", "objects", "--labels", "labels", "--boxes", "xywh,classes"]
    shown = cli(*words)
    assert (shown.exit_code, "no label for any" in shown.stdout, "compiling" in shown.stderr) == (2, True, False)
    Path("labels/0.txt").write_text(f"0 {12 / 64} {20 / 64} 0.125 0.125")
    Path("labels/1.txt").write_text("0 0.1 0.9 0.125 0.125")
    [output] = json.loads(cli(*words).stdout)["verdict"]["outputs"]
    # One of two objects is found, and COCO samples recall at 101 points.
    assert output["labels"][1] == pytest.approx(
        {"metric": "mAP50", "pictures": 2, "float_model": 51 / 101, "chip": 51 / 101}
    )


def test_a_class_0_that_never_occurs_is_no_objectness_to_the_runner(build):
    """As in RT-DETR: boxes and scores come from layers of their own."""
    net, x = detectors.trunk()
    places = np.random.default_rng(0).uniform((0.2, 0.2, 0.1, 0.1), (0.8, 0.8, 0.3, 0.3), (256, 4)).T
    boxes = net.op("Add", net.op("Mul", detectors.flat(net, x, 4), f32(1e-3)), places[None].astype(np.float32))
    offsets = np.full((1, 4, 256), -2.5, np.float32)
    offsets[0, 0], offsets[0, 2, 7] = -12, 3
    scores = net.op("Sigmoid", net.op("Add", net.op("Mul", detectors.flat(net, x, 4), f32(1e-2)), offsets))
    model = net.model(net.op("Transpose", net.op("Concat", boxes, scores, axis=1), perm=[0, 2, 1]))
    assert build(model, "exact", "--runner", "python")["verdict"]["outputs"][0]["task"] == "detect"
    shown = subprocess.run(
        [sys.executable, "out_runner.py", "photos/0.png"], capture_output=True, text=True, check=True
    )
    assert [line.split(", box")[0] for line in shown.stdout.splitlines() if ", box" in line] == [
        "  class 2, score 0.95"
    ]


def test_accuracy_exits_1_on_a_forecast_that_fails(build, cli):
    net = Net()
    x = net.op("Conv", net.input([1, 3, 16, 16]), net.random(8, 3, 1, 1), f32(*[0] * 7, 5000))
    model = net.model(net.op("Slice", net.op("Elu", x), i64(0), i64(7), i64(1)))
    onnx.save(model, "model.onnx")
    shown = cli("accuracy", "model.onnx", *BUILD_FLAGS)
    assert (shown.exit_code, "would FAIL" in shown.stdout.splitlines()[0]) == (1, True)
    assert np.abs(run(model, np.ones((1, 3, 16, 16), np.float32))[0]).max() < 5000 / 255


@pytest.mark.parametrize("ending", ["ArgMax", "TopK"])
def test_a_classifier_that_gives_only_its_best_classes(build, ending):
    net, x = detectors.trunk()
    scores = net.op("Gemm", net.op("Flatten", net.op("GlobalAveragePool", x)), net.random(8, 6), f32(0, 0, 9, 0, 0, 0))
    outputs = ["scores", "classes"]
    if ending == "TopK":
        net.nodes.append(onnx.helper.make_node("TopK", [scores, net.constant(i64(3))], outputs))
    else:
        outputs = [net.op("ArgMax", scores, axis=1)]
    save_picture("new.png", 64, 64, 9)
    Path("labels.txt").write_text("new.png 2")
    judged = build(net.model(*outputs), "exact", "--images", "new.png", "--labels", "labels.txt")["verdict"]["outputs"]
    assert {(each["task"], each["value"], each["labels"][0]["chip"]) for each in judged} == {("classify", 1, 1)}


def test_a_fixed_batch_is_judged_a_picture_at_a_time(build):
    net, x = detectors.trunk(batch=2)
    model = net.model(net.op("Softmax", net.conv(x, 8, 5), axis=1))
    assert build(model, "exact")["verdict"]["outputs"][0]["task"] == "segment"


def test_a_nan_fails_though_the_float_model_has_it_too(build):
    assert "NaN" in build(features("Neg", "Sqrt"), "", "--min-agreement", "0")["problem"]


def test_a_rising_error_rate_is_a_regression():
    def report(rate):
        output = {"name": "y", "value": 1, "labels": [{"metric": "CER", "chip": rate}]}
        target = {"name": "rk3588", "compiler": {"estimates": {}}}
        return {"targets": [target], "verdict": {"outputs": [output]}, "accuracy": {"outputs": []}, "cpu_layers": []}

    builds = [SimpleNamespace(to_json=partial(report, rate)) for rate in (0, 0.5)]
    assert [len(list(Baseline.of(report(0.2)).regressions(each))) for each in builds] == [0, 1]
