"""A vendor is one folder."""

import json
import re
from pathlib import Path

import onnx
import pytest
import weak_models
from support import ROOT, ops, save_picture

import prepfold
import prepfold.vendors
from models.networks import segmenter
from prepfold.vendors.registry import packages


@pytest.fixture(autouse=True)
def toy(cli, monkeypatch):
    monkeypatch.setattr(prepfold.vendors, "__path__", [*prepfold.vendors.__path__, str(ROOT / "tests" / "toy_vendors")])
    packages.cache_clear()
    Path("photos").mkdir()
    for seed in range(4):
        save_picture(f"photos/{seed}.png", 32, 32, seed)
    yield
    packages.cache_clear()


def test_audit_and_convert_know_its_target():
    assert [(each.op_type, each.fixable) for each in prepfold.audit(segmenter(), target="toy1").findings] == [
        ("Resize", True)
    ] * ops(segmenter()).count("Resize")
    prepfold.convert(segmenter(), "m.onnx", target="toy1", preset="unit")
    assert "Resize" not in ops(onnx.load("m.onnx"))
    assert json.loads(Path("m.toy.json").read_text())["model"] == "m.onnx"


def test_it_builds_and_tunes_with_no_figure_for_cost():
    options = {"target": "toy1", "preset": "unit", "calibration": "photos"}
    result = prepfold.build(weak_models.unequal_channels("Elu"), "m.toy", tune=True, min_snr=44, **options)
    plain, *_, winner = result.candidates
    assert [round(each.accuracy.outputs[0].snr_db) for each in (plain, winner)] == [20, 46]
    assert (result.passed, result.cpu_layers, winner.chosen, 1 < winner.cost <= 1.3) == (True, (), True, True)
    built = json.loads(Path("m.toy").read_bytes().removesuffix(b"END"))
    assert (built["calibrator"], "weak" in built["wide"]) == ("careful", True)


def test_no_vendor_is_named_outside_its_folder():
    names = re.compile(
        r"rknn|rockchip|horizon\b|hb_mapper|aipp|ascend\b|\batc|\bsvp|ss928|\btnn|\.om\b|bpu"
        r"|sophgo|tpu.mlir|qualcomm|hexagon|\bqnn|nncase|k230",
        re.I,
    )
    package = ROOT / "prepfold"
    files = (each for each in package.rglob("*.*") if not {"vendors", "__pycache__"} & set(each.parts))
    lines = (line for each in files for line in each.read_text(encoding="utf-8").splitlines())
    assert [line for line in lines if names.search(line) and "such as" not in line] == []
