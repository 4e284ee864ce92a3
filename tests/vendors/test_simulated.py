"""The rules against what the vendors' simulators computed. `python -m benchmarks simulated` keeps the records."""

import pytest

from benchmarks.verdicts import simulated
from benchmarks.verdicts.operators import records
from prepfold.vendors.catalog import load_target

pytestmark = pytest.mark.slow
CHIPS = ["cv181x", "bm1684x", "sm8650", "qcs6490", "k230"]


@pytest.mark.parametrize("chip", CHIPS)
def test_the_audit_foresees_every_common_op_and_nearly_every_resize(chip):
    target, record = load_target(chip), records.read(f"{chip}.simulated")
    said = {name: simulated.foreseen(simulated.model_for(name, chip), target) for name in record}
    missed = [name for name in record if not simulated.agrees(said[name], record[name], target)]
    assert [name for name in missed if name in simulated.NAMED] == []
    assert len(missed) <= 0.05 * sum(name.startswith("resize ") for name in record)


@pytest.mark.parametrize("chip", ["rk3588", "rk3568", "rv1106", "horizon-x5", "horizon-x3"])
def test_the_audit_foresees_wrong_values_where_other_tests_hold_the_placement(chip):
    target, record = load_target(chip), records.read(f"{chip}.simulated")
    said = [name for name in record if simulated.foreseen(simulated.model_for(name, chip), target) == "wrong"]
    assert said == [name for name in record if record[name].startswith("wrong")]
