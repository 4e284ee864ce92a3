import pytest
from support import legalized, noise, ops

import prepfold
from benchmarks.verdicts.operators.records import model_for


def findings(case, target):
    return [
        each for each in prepfold.audit(model_for(case, "rk3588"), target=target).findings if each.op_type != "Input"
    ]


@pytest.mark.parametrize("case", ["L2 norm", "LayerNorm of tokens spelt out", "Swin merging", "linear channels last"])
@pytest.mark.parametrize("chip", ["rk3588", "rk3568"])
def test_what_the_compiler_fuses_is_left_alone(case, chip):
    model = model_for(case, chip)
    assert ops(prepfold.convert(model, target=chip).model) == ops(model)


def test_a_norm_that_the_compiler_would_miss_gets_the_form_that_it_fuses():
    assert {each.op_type for each in findings("L2 norm unexpanded", "rk3588")} == {"ReduceL2", "Div"}
    converted = legalized(model_for("L2 norm unexpanded", "rk3588"), noise(1, 8, 16, 24), target="rk3588").model
    assert ops(converted) == ops(model_for("L2 norm", "rk3588"))


@pytest.mark.parametrize("chip", ["rv1103", "rv1106"])
def test_a_layer_on_the_cpu_is_unsupported_where_the_runtime_refuses_it(chip):
    [found] = findings("LayerNorm of tokens", chip)
    assert (found.status, found.evidence, found.rule) == ("unsupported", "reported", "norms")


def test_a_target_of_ones_own_can_allow_the_cpu_again(tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "rv1106"\non_cpu = { status = "cpu" }\n')
    assert [each.status for each in findings("LayerNorm of tokens", str(tmp_path / "mine.toml"))] == ["cpu"]
