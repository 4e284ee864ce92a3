"""The rules against what the real compilers did with each op and pattern, as the `operators` benchmark recorded."""

import pytest

from benchmarks.verdicts.operators import records
from prepfold.targets.findings import Judged
from prepfold.vendors.catalog import load_target

ROCKCHIP = ("rk3588", "rk3568", "rk3576", "rv1106")


@pytest.fixture(scope="module")
def graphs():
    return {name: records.graph_for(name, ROCKCHIP[0]) for name in records.CASES}


@pytest.mark.parametrize("chip", ROCKCHIP)
def test_the_rules_foresee_every_recorded_verdict(chip, graphs):
    target, record = load_target(chip), records.read(chip)
    foreseen = {name: records.foreseen(graph, target) for name, graph in graphs.items()}
    assert foreseen == {name: record[name].split()[0] for name in graphs}


@pytest.mark.parametrize("chip", ROCKCHIP)
def test_no_ordinary_op_is_unknown(chip, graphs):
    target = load_target(chip)
    findings = {name: Judged(graph, target).node_findings().values() for name, graph in graphs.items()}
    # An older onnx infers no shape behind some of the ops that the compiler refuses anyway.
    statuses = {name: {each.status for each in found} for name, found in findings.items()}
    assert [name for name, some in statuses.items() if "unknown" in some and "unsupported" not in some] == []
