"""The Horizon rules, against the verdicts of hb_mapper that the `horizon_rules` benchmark recorded."""

import json

import pytest

from benchmarks.verdicts.horizon_cases import draw
from benchmarks.verdicts.horizon_rules import LETTERS, RECORD, predict
from benchmarks.verdicts.operators import records
from prepfold.targets.findings import Judged
from prepfold.vendors.catalog import load_target

RECORDED = json.loads(RECORD.read_text())


@pytest.mark.parametrize("key", RECORDED)
def test_the_rules_agree_with_hb_mapper(key):
    (chip, kind, seed), real = key.split(), RECORDED[key]
    cases, target = draw(kind, len(real), int(seed)), load_target(chip)
    misses = [str(case) for case, letter in zip(cases, real, strict=True) if LETTERS[predict(case, target)] != letter]
    assert len(misses) <= 0.03 * len(cases), misses


@pytest.fixture(scope="module")
def graphs():
    return {name: records.graph_for(name, "horizon-x5") for name in records.CASES if name not in records.RARE}


# hb_mapper's table leaves these layers out, but they part the model into two subgraphs.
UNLISTED = {
    "horizon-x5": ("Cast int32",),
    "horizon-x3": ("Cast int32", "Transpose ", "MatMul by constant"),
}
FALSE_ALARMS = {"horizon-x5": [], "horizon-x3": ["linear on tokens", "linear channels last"]}


@pytest.mark.parametrize("chip", UNLISTED)
def test_the_rules_foresee_the_sweep(chip, graphs):
    target, record = load_target(chip), records.read(chip)
    real = {name: "cpu" if name.startswith(UNLISTED[chip]) else record[name].split()[0] for name in graphs}
    assert [name for name in graphs if records.foreseen(graphs[name], target) != real[name]] == FALSE_ALARMS[chip]


@pytest.mark.parametrize("chip", ["horizon-x3", "horizon-j5", "horizon-x5"])
def test_no_ordinary_op_is_unknown(chip, graphs):
    target = load_target(chip)
    findings = {name: Judged(graph, target).node_findings().values() for name, graph in graphs.items()}
    assert [name for name, found in findings.items() if any(each.status == "unknown" for each in found)] == []


def test_nothing_is_claimed_to_be_measured_on_the_s100():
    assert "measured" not in {rule.verdict.source.kind for rule in load_target("horizon-s100").rules}
