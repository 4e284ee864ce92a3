"""From results that are made up here, so that every figure on show is known."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import detectors
import onnx
import pytest
from support import save_picture

import prepfold
from prepfold.cli import main
from prepfold.report.accuracy import of_output
from prepfold.results import (
    Accuracy,
    Candidate,
    Forecast,
    Judgement,
    LayerLoss,
    OutputAccuracy,
    OutputJudgement,
    TaskAgreement,
    Weakness,
)

BOXES = TaskAgreement(kind="boxes", kept=27, total=54, invented=3)
OUTPUT = OutputAccuracy(name="output", snr_db=21.04, small_part_snr_db=6.5, task=BOXES)
JUDGED = OutputJudgement(
    name="output",
    task="detect",
    reason="a file says so",
    metric="the objects",
    value=0.8,
    needed=0.7,
    margin=0.05,
    is_finite=True,
    passed=True,
)
VERDICT = Judgement(passed=True, pictures=8, copies=16, judged_on="images", outputs=(JUDGED,))


def layer(name, position, gain_db, share, snr_db, *causes):
    figures = {"position": position, "gain_db": gain_db, "share": share, "snr_db": snr_db}
    why = tuple(Weakness(id="outliers", text=each) for each in causes)
    return LayerLoss(name=name, op="Conv+Relu", tensor=name, causes=why, **figures)


FORECAST = Forecast(
    outputs=(OUTPUT,),
    pictures=8,
    judged_on="images",
    verdict=VERDICT,
    target="rk3588",
    scheme="asymmetric, measured",
    calibration_pictures=12,
    layers=(
        layer("neck", 2, 3.98, 0.6, 10, "A few values stretch its range."),
        layer("stem", 0, 1.55, 0.3, 30),
        layer("head", 3, 0.46, 0.1, None),
        layer("idle", 1, 0, 0, 20),
    ),
    warnings=("The calibration set is too small.",),
)


@pytest.fixture
def accuracy(cli, monkeypatch):
    def shown(result, *flags):
        monkeypatch.setitem(vars(prepfold), "accuracy", lambda model, **given: shown.calls.append(given) or result)
        return cli("accuracy", "my model.onnx", "--calibration", "photos", *flags)

    shown.calls = []
    return shown


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def plot(page):
    return ElementTree.fromstring(re.search(r"(?s)<svg.*</svg>", Path(page).read_text(encoding="utf-8"))[0])


def test_the_terminal_has_the_verdict_first_and_the_worst_layers_with_their_causes(accuracy):
    shown = lines(accuracy(FORECAST, "--target", "rk3588").stdout)
    assert shown[0].endswith("int8: it would pass; 6.5 dB at worst; keeps 27 of 54 detections and invents 3.")
    at = shown.index("+4.0 dB 60% neck (Conv+Relu)")
    assert shown[at + 1 : at + 3] == ["A few values stretch its range.", "+1.6 dB 30% stem (Conv+Relu)"]
    assert {"and 1 more; --report lists all", *FORECAST.warnings, "scheme asymmetric, measured"} <= set(shown)


@pytest.mark.parametrize(("target", "output"), [("rk3588", "my model.rknn"), ("horizon-x5", "my model.bin")])
def test_the_next_step_is_a_build_with_the_same_flags(accuracy, target, output):
    last = accuracy(FORECAST, "--target", target, "--pass", "own.py", "--mean", "1,2,3").stdout.splitlines()[-1]
    [given], (_, _, command, *words) = accuracy.calls, shlex.split(last)
    parsed = main.commands[command].make_context(command, words).params
    assert (parsed["model"], parsed["output"]) == ("my model.onnx", output)
    assert all(parsed[key] == given[key] for key in ("target", "calibration", "passes", "mean"))


def test_there_is_no_next_step_without_a_compiler(accuracy):
    assert "Next" not in accuracy(FORECAST, "--target", "tnn").stdout
    assert "Next" not in accuracy(replace(FORECAST, target="from-a-recipe")).stdout


def test_the_json_report_is_what_is_printed(accuracy):
    printed = json.loads(accuracy(FORECAST, "--json", "--report", "r.json").stdout)
    assert printed == json.loads(Path("r.json").read_text())
    assert printed["outputs"][0]["task"] == {"kind": "boxes", "kept": 27, "total": 54, "invented": 3}


def test_the_plot_can_be_read_off_its_axes(accuracy):
    accuracy(FORECAST, "--report", "r.html")
    svg = plot("r.html")
    labels = [each.text for each in svg.findall("text") if each.get("text-anchor") == "end"]
    level = dict(zip(labels, (float(each.get("y1")) for each in svg.findall("line")), strict=True))
    ticks = {each.text: float(each.get("x")) for each in svg.findall("text")}
    points = [tuple(map(float, each.split(","))) for each in svg.find("polyline").get("points").split()]
    assert points == [(ticks["0"], level["30 dB"]), (ticks["1"], level["20 dB"]), (ticks["2"], level["10 dB"])]
    bars = {each.find("title").text.split()[0]: each.find("rect[@class='bar']") for each in svg.findall("g")}
    tops = [float(bars[name].get("y")) for name in ("neck", "stem", "idle")]
    assert tops == [level["60%"], level["30%"], level["0%"]]


@pytest.mark.parametrize(
    "layers",
    [[layer("a", 0, 0, 0, None)], [layer("a", 5, 150, 1, 150), layer("b", 900, -1, -0.2, -150)]],
    ids=["nothing known", "extremes"],
)
def test_odd_layers_stay_inside_the_plot(accuracy, layers):
    accuracy(replace(FORECAST, layers=tuple(layers)), "--report", "r.html")
    for each in plot("r.html").iter():
        assert 0 <= float(each.get("x", each.get("cx", 0))) <= 1000
        assert 0 <= float(each.get("y", each.get("cy", 0))) <= 420
        assert float(each.get("height", 0)) >= 0


def test_without_layers_there_is_no_plot(accuracy):
    assert "blame" not in accuracy(replace(FORECAST, layers=()), "--report", "r.html").stdout
    assert "<svg" not in Path("r.html").read_text()


def test_names_from_the_model_stay_text(accuracy):
    name = '</title><script>alert(1)</script>"{x}\x1b[2J'
    named = replace(FORECAST, outputs=(replace(OUTPUT, name=name),), layers=(layer(name, 0, 1, 1, 9, name),))
    assert "\x1b" not in accuracy(named, "--report", "r.html").stdout
    page = Path("r.html").read_text()
    assert (page.count("&lt;script&gt;"), "<script" in page, "http:" in page) == (4, False, False)


@pytest.mark.parametrize(
    ("figures", "kind", "kept", "total", "text"),
    [
        ({"snr_db": 20}, "classes", 7, 8, "20.0 dB; the same top class on 7 of 8 pictures"),
        ({"snr_db": 9, "agreement": 0.99999}, "mask", 99999, 100000, "99.9% of the pixels keep their class"),
        ({"snr_db": None}, "boxes", 1, 1, "keeps 1 of 1 detection and invents 0"),
        ({"snr_db": 20}, "boxes", 0, 0, "20.0 dB; the float model detects nothing here, and int8 invents 0"),
    ],
)
def test_agreement_is_in_plain_words(figures, kind, kept, total, text):
    assert of_output(OutputAccuracy(name="y", task=TaskAgreement(kind=kind, kept=kept, total=total), **figures)) == text


def test_a_tuned_build_shows_its_candidates(cli, monkeypatch):
    onnx.save(detectors.joined_output(), "m.onnx")
    save_picture("photo.png", 64, 64)
    plain = Accuracy(outputs=(OUTPUT,), pictures=4, judged_on="held-out", verdict=VERDICT)
    better = replace(plain, outputs=(OutputAccuracy(name="output", snr_db=30, task=replace(BOXES, kept=54)),))
    candidates = (
        Candidate(change="plain", accuracy=plain, traffic_kb=100, cost=1, seconds=20),
        Candidate(change="<b>stem in fp16", accuracy=better, traffic_kb=118, cost=1.18, seconds=31, chosen=True),
        Candidate(change="mmse", accuracy=None, traffic_kb=None, cost=None, seconds=5, refused="it did not build"),
    )
    built = prepfold.build("m.onnx", "m.om", target="ss928-nnn", divisor=1, calibration="photo.png")
    built, calls = replace(built, accuracy=better, candidates=candidates), []
    monkeypatch.setitem(vars(prepfold), "build", lambda *files, **given: calls.append(given) or built)
    shown = lines(cli("build", "m.onnx", "-o", "m.om", "--tune", "--max-cost", "1.2").stdout)
    prepfold.write_report(built, "r.html")
    assert (calls[0]["tune"], calls[0]["max_cost"]) == (True, 1.2)
    at = shown.index("2 1.18x 31 s <b>stem in fp16")
    assert shown[at + 1 : at + 4] == [
        "30.0 dB; keeps 54 of 54 detections and invents 3; chosen",
        "3 5 s mmse",
        "no result; refused: it did not build",
    ]
    page = Path("r.html").read_text()
    assert '<tr class="chosen"><td>&lt;b&gt;stem in fp16' in page
    for text in (page, "\n".join(shown)):
        assert "4 pictures held out" in text
        assert text.count("keeps 54 of 54") == 2
