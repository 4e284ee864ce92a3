import json
from pathlib import Path

import pytest

import prepfold
from models.networks import classifier, segmenter

TARGETS = [
    *("rk3562", "rk3566", "rk3568", "rk3576", "rk3588", "rv1103", "rv1106", "rv1126b"),
    *("horizon-x3", "horizon-j5", "horizon-x5", "horizon-s100"),
    *("ascend310", "ascend310b", "ascend310p", "ss928-nnn", "ss928-svp", "tnn", "no-resize"),
    *("cv181x", "bm1684x", "sm8650", "qcs6490", "k230", "qdq"),
]


def rules(model, **options):
    return {each.rule: each for each in prepfold.audit(model, **options).findings}


def test_every_rule_of_every_target_has_its_evidence(cli):
    assert sorted(each["name"] for each in json.loads(cli("targets", "--json").stdout)["targets"]) == sorted(TARGETS)
    for name in TARGETS:
        for rule in prepfold.list_targets(name).targets[0].rules:
            assert not rule.source.endswith(".toml"), (name, rule.rule)
        assert "Rules" in cli("targets", name).stdout


def test_a_users_target_extends_a_built_in_one(tmp_path):
    path = tmp_path / "our-board.toml"
    path.write_text("""
        extends = "rk3588"
        [rules.resize-fractional]
        status = "ok"
        [rules.big-kernel]
        ops = "Conv"
        when = "kernel >= 3 and strides in (2, 4)"
        status = "cpu"
        reason = "A {kernel} kernel was slow on our board."
    """)
    found = rules(segmenter(), target=path)
    assert list(found) == ["big-kernel"]
    assert (found["big-kernel"].reason, found["big-kernel"].target) == (
        "A 3x3 kernel was slow on our board.",
        "our-board",
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('extend = "rk3588"', "'extend'. Did you mean 'extends'"),
        ('extends = "rk3588"\n[rules.conv]\nstatsu = "cpu"', r"\[rules.conv\]: 'statsu'. Did you mean 'status'"),
        ('extends = "rk3588"\n[rules.conv]\nstatus = "gpu"', "'gpu'"),
        ('extends = "rk3588"\n[rules.conv]\nwhen = "kernal > 3"', "Did you mean 'kernel'"),
        ('extends = "rk3588"\n[rules.conv]\nwhen = "rank.__class__"', "may use only"),
        ('extends = "rk3588"\n[rules.conv]\nwhen = "kernel > "', "malformed"),
        ('extends = "rk3588"\n[rules.conv]\nwhen = "kernel > (1, 2, 3)"', "cannot be worked out"),
        ('extends = "rk3588"\n[rules.cnov]\nstatus = "ok"', "'cnov' needs `ops`"),
        ('extends = "mine.toml"', "extends itself"),
        ("format = 2", "Upgrade prepfold"),
    ],
)
def test_a_bad_target_file_names_its_fault(tmp_path, text, expected):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(prepfold.InputError, match=expected):
        prepfold.audit(classifier(8), target=tmp_path / "mine.toml")


def test_a_target_in_any_letter_case_with_spaces_from_a_web_page(cli):
    text = '\ufeff[rules.ours]\r\nops\u00a0= "conv, RELU"\r\nstatus = "CPU"\r\nreason = "Slow."'
    Path("chip.toml").write_bytes(text.encode())
    found = prepfold.audit(classifier(16), target="chip.toml").findings
    assert {(each.op_type, each.status) for each in found} == {("Conv", "cpu"), ("Relu", "cpu")}
