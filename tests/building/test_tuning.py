"""The search, with a stand-in whose accuracy and traffic are known. test_real_builds.py has the real simulator."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import weak_models
from support import ROOT, save_picture

import prepfold
from prepfold.building.goal import Goal
from prepfold.building.pictures import Pictures
from prepfold.io.picture_sets import PictureSet


def stubborn():
    """No exact rewrite passes through its activation."""
    return weak_models.unequal_channels("Elu")


def chosen(result):
    [winner] = [each for each in result["candidates"] if each["chosen"]]
    return winner


def test_the_winning_choices_are_in_the_script(build, monkeypatch):
    result = build(stubborn(), "", "--min-snr", "45")
    plain, winner = result["candidates"][0], chosen(result)
    assert (result["code"], plain["change"], plain["cost"]) == (0, "plain", 1)
    assert (1 < winner["cost"] <= 1.3, "16 bits" in result["steps"][-1]["change"]) == (True, True)
    assert result["accuracy"]["outputs"][0]["snr_db"] > 45 > 40.1 > plain["accuracy"]["outputs"][0]["snr_db"]
    assert [each["chosen"] for each in result["attempts"]] == [False, True]
    monkeypatch.syspath_prepend(ROOT / "tests" / "fake_toolkit")
    Path("out.rknn").unlink()
    script = runpy.run_path("out.rknn.py")
    assert "weak" in set(script["rknn"].marked) & set(script["RANGES"])
    assert Path("out.rknn").exists()


@pytest.mark.slow
def test_a_first_layer_in_16_bits_takes_its_pass_through_buffer_in_fp16(build):
    model = weak_models.weak_first_layer()
    assert "16 bits" in chosen(build(model, "", "--min-snr", "45", "--max-cost", "2", "--runner", "c"))["change"]
    assert prepfold.pack("out.npu.onnx", "photos/0.png", native=True).dtype == "float16"
    build(model)
    assert prepfold.pack("out.npu.onnx", "photos/0.png", native=True).dtype == "int8"


@pytest.mark.slow
def test_nothing_worse_than_the_plain_build_wins_and_of_like_builds_the_cheapest(build):
    result = build(stubborn(), "harmful", "--min-snr", "45")
    assert {"optimized, with 16 bits", "calibrator kl_divergence"} <= {each["change"] for each in result["candidates"]}
    assert (chosen(result)["change"], result["steps"], result["adjusted"]) == ("plain", [], None)
    assert "hybrid" not in Path("out.rejected.rknn.py").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("limit", [1, 1.1])
def test_the_cost_is_kept_to(build, limit):
    result = build(stubborn(), "", "--min-snr", "45", "--max-cost", str(limit))
    assert result["targets"][0]["compiler"]["estimates"]["traffic_kb"] <= limit * result["candidates"][0]["traffic_kb"]


def test_a_plain_build_that_has_what_is_asked_is_not_tuned(build):
    assert build(stubborn(), "", "--tune", "--min-snr", "39")["candidates"] == []


@pytest.mark.slow
def test_an_adjusted_body_is_a_file_of_its_own_and_the_other_stays_exact(build, cli, monkeypatch):
    monkeypatch.setattr(Goal, "prefers", lambda self, new, old: new.change == "optimized and adjusted")
    result = build(weak_models.weak_weights(), "", "--tune", "--runner", "python", "--min-agreement", "0")
    assert (result["adjusted"], result["steps"][-1]["exact"]) == ("out.npu.adjusted.onnx", False)
    assert "load_onnx(model='out.npu.adjusted.onnx')" in Path("out.rknn.py").read_text()
    assert [cli("verify", "model.onnx", result[key]).exit_code for key in ("output", "adjusted")] == [0, 1]
    subprocess.run([sys.executable, "out_runner.py", "photos/0.png"], check=True, capture_output=True)
    build(weak_models.weak_weights(), "", "--no-tune")
    assert not Path("out.npu.adjusted.onnx").exists()


@pytest.mark.parametrize("count", [1, 12, 200])
def test_each_picture_serves_one_purpose_and_their_number_is_bounded(tmp_path, count):
    for seed in range(count):
        save_picture(tmp_path / f"{seed}.png", 16, 16, seed)
    pictures = Pictures.of(PictureSet.of([tmp_path]), PictureSet(), tmp_path)
    fitting, held_out = pictures.for_tuning(tmp_path)
    every = [*fitting, *held_out.samples, *pictures.tests.filled(48, tmp_path).samples]
    assert (len(set(every)), len(fitting) <= 32, 0 < len(held_out.samples) <= 16) == (len(every), True, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-cost", "2", "--no-tune"], "Leave out --no-tune"),
        (["--tune", "--max-cost", "0.3"], "multiple of the plain build's traffic"),
        (["--tune", "--precision", "fp16"], "this build is fp16"),
    ],
)
def test_flags_that_cannot_hold(build, flags, message):
    result = build(stubborn(), "", *flags)
    assert (result["code"], message in result["error"]) == (2, True)
