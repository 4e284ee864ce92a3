"""The search, with a stand-in whose accuracy and traffic are known. test_real_builds.py has the real simulator."""

import runpy
from pathlib import Path

import pytest
import weak_models
from support import ROOT

import prepfold


def stubborn():
    """No exact rewrite passes through its activation."""
    return weak_models.unequal_channels("Elu")


def chosen(result):
    [winner] = [each for each in result["candidates"] if each["chosen"]]
    return winner


def test_the_winning_choices_are_in_the_script(build, monkeypatch):
    result = build(stubborn(), "", "--tune", "--images", "photos/0.png", "--timeout", "60")
    plain, winner = result["candidates"][0], chosen(result)
    assert (result["code"], plain["change"], plain["cost"]) == (0, "plain", 1)
    assert 1 < winner["cost"] <= 1.3
    assert result["accuracy"]["outputs"][0]["snr_db"] > 46 > 40.1 > plain["accuracy"]["outputs"][0]["snr_db"]
    assert [each["chosen"] for each in result["attempts"]] == [False, True]
    monkeypatch.syspath_prepend(ROOT / "tests" / "fake_toolkit")
    Path("out.rknn").unlink()
    assert {"weak", "reader"} <= set(runpy.run_path("out.rknn.py")["rknn"].marked)
    assert "quantized_algorithm='mmse'" in Path("out.rknn.py").read_text()
    assert Path("out.rknn").exists()


def test_a_first_layer_in_16_bits_takes_its_pass_through_buffer_in_fp16(build):
    model = weak_models.weak_first_layer()
    assert "16 bits" in chosen(build(model, "", "--tune", "--max-cost", "2", "--runner", "c"))["change"]
    assert prepfold.pack("out.npu.onnx", "photos/0.png", native=True).dtype == "float16"
    build(model)
    assert prepfold.pack("out.npu.onnx", "photos/0.png", native=True).dtype == "int8"


def test_nothing_worse_than_the_plain_build_wins(build):
    result = build(stubborn(), "harmful", "--tune")
    wide = [each for each in result["candidates"] if "16 bits" in each["change"]]
    assert wide
    assert "16 bits" not in chosen(result)["change"]
    assert "hybrid" not in Path("out.rknn.py").read_text()


@pytest.mark.parametrize("limit", [1, 1.03, 1.15])
def test_the_cost_is_kept_to(build, limit):
    result = build(stubborn(), "", "--tune", "--max-cost", str(limit))
    assert result["targets"][0]["compiler"]["estimates"]["traffic_kb"] <= limit * result["candidates"][0]["traffic_kb"]


@pytest.mark.parametrize(("least", "tried"), [(39, 1), (45, 2)])
def test_it_stops_at_what_is_asked(build, least, tried):
    result = build(stubborn(), "", "--tune", "--min-snr", str(least), "--images", "photos/0.png")
    assert (result["code"], result["candidates"][-1]["chosen"]) == (0, True)
    assert sum(not each["change"].endswith(("equalize", "scale-parts")) for each in result["candidates"]) == tried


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
