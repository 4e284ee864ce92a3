"""What the rules foresee without a toolchain. tests/vendors/test_rknn_crashes.py asks the compiler about the same."""

import pytest
from crashes import FAILING, FIRST_FUSION, SOUND
from support import ops

import prepfold
from prepfold.vendors.catalog import load_target


def fatal(model, target="rk3588"):
    return [each for each in prepfold.audit(model, target=target).findings if each.status == "unsupported"]


@pytest.mark.parametrize("name", FAILING)
def test_a_crash_is_foreseen_and_cured(name):
    model, rules = FAILING[name]
    assert {each.fixable for each in fatal(model)} == {True}
    result = prepfold.convert(model, target="rk3588")
    assert fatal(result.model) == []
    assert sorted(result.settings.fields.get("disable_rules", [])) == sorted(rules)


@pytest.mark.parametrize("name", SOUND)
def test_a_near_relative_raises_no_alarm(name):
    assert fatal(SOUND[name]) == []


def test_a_chip_without_fused_attention_is_left_alone():
    model, _ = FAILING["identity"]
    assert fatal(model, "rk3568") == fatal(FAILING["constant queries"][0], "rk3568") == []
    assert "Identity" in ops(prepfold.convert(model, target="rk3568").model)


def test_the_logs_advice_comes_before_the_traceback():
    log = f"""W You can add disable_rules=['{FIRST_FUSION}'] in rknn.config() to temporarily disable the error rule!
    File "rknn/api/rules/matmul.py", in rknn.api.rules.matmul._p_fuse_matmul_add_mul_softmax_matmul_to_sdpa"""
    readings = filter(None, (rule.read(log) for rule in load_target("rk3588").log_rules))
    assert next(readings)[1] == f"disable_rules={FIRST_FUSION}"
