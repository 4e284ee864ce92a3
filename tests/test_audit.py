import json
import sys
from html.parser import HTMLParser
from pathlib import Path

import onnx
import pytest
from support import f32, i64

import prepfold
from models.net import Net
from models.networks import classifier, segmenter

TARGETS = [
    *("rk3562", "rk3566", "rk3568", "rk3576", "rk3588", "rv1103", "rv1106", "rv1126b"),
    *("horizon-x3", "horizon-j5", "horizon-x5", "horizon-s100"),
    *("ascend310", "ascend310b", "ascend310p", "ss928-nnn", "ss928-svp", "tnn", "no-resize"),
]


def rules(model, **options):
    return {each.rule: each for each in prepfold.audit(model, **options).findings}


def test_every_rule_of_every_target_has_its_evidence(cli):
    assert sorted(each["name"] for each in json.loads(cli("targets", "--json").stdout)["targets"]) == sorted(TARGETS)
    for name in TARGETS:
        for rule in prepfold.list_targets(name).targets[0].rules:
            assert not rule.source.endswith(".toml"), (name, rule.rule)
        assert "Rules" in cli("targets", name).stdout


def test_a_plain_model_raises_no_alarm():
    net = Net(11)
    x = net.op("Relu", net.conv(net.input([1, 3, 32, 32]), 3, 8))
    sizes = net.op("Concat", net.op("Slice", net.op("Shape", x), i64(0), i64(2)), i64(64, 64), axis=0)
    attrs = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    model = net.model(
        net.op("Mul", net.op("Resize", x, f32(), f32(), sizes, **attrs), net.op("Neg", net.op("Erf", f32(1))))
    )
    audit = prepfold.audit(model, target=[name for name in TARGETS if name != "no-resize"])
    assert audit.passed
    assert {each.target for each in audit.findings} == {"horizon-s100", "ss928-nnn"}


def test_the_model_and_its_inputs_are_judged_too():
    net = Net(20)
    x = net.op("Cast", net.input(["n", 3, 127, 127], dtype="uint8"), to=onnx.TensorProto.FLOAT)
    model = net.model(net.op("Conv", net.op("Div", x, f32(255)), net.random(4, 3, 3, 3)))
    model.opset_import.add(domain="ai.onnx.ml", version=2)
    found = rules(model, target="rk3588", precision="fp16")
    assert {rule: each.fixable for rule, each in found.items() if each.op_type in ("Model", "Input")} == {
        "opset": True,
        "dynamic-input": False,
        "input-type": False,
        "row-alignment": False,
        "normalized-in-graph": True,
    }
    assert "padded to 128: at --precision fp16, a frame is 97,536 bytes, not 96,774" in found["row-alignment"].reason
    assert rules(model, target="ascend310")["domains"].fixable
    assert rules(model, target="horizon-x3")["ir-version"].fixable
    assert "dynamic-input" not in rules(model, target="rk3588", input_shape="1,3,127,127")


def test_a_model_that_onnxruntime_cannot_load_is_audited():
    net = Net()
    x = net.op("Mystery", net.resize(net.input([1, 8, 16, 16]), 2, "cubic"), domain="acme")
    assert [(f.op_type, f.status) for f in prepfold.audit(net.model(x), target="rk3588").findings] == [
        ("Resize", "unsupported"),
        ("Mystery", "unknown"),
    ]


def test_partitions_count_what_crosses():
    [target] = prepfold.audit(segmenter(), target="rk3588", precision="fp16").targets
    assert [each.device for each in target.before.partitions] == ["npu", "cpu", "npu"]
    assert (target.before.crossings, target.before.crossing_bytes) == (2, 2 * 16 * (32 * 32 + 64 * 64))
    assert (len(target.after.partitions), target.after.crossings) == (1, 0)


@pytest.fixture
def audit(cli):
    onnx.save(segmenter(), "my model.onnx")
    return lambda *words: cli("audit", "my model.onnx", *words)


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("--target rk3588", 1),
        ("--target rk3588 --fail-on wrong", 0),
        ("--target rk3588 --fail-on never", 0),
        ("--target rk3588 --accept resize-fractional", 0),
        ("--target rk3588 --accept resize-*@decoder_*", 0),
        ("--target rk3588 --accept mask", 1),
        ("--target ss928-nnn --accept Resize", 0),
        ("--target ss928-nnn --accept Resize --fail-on unknown", 1),
        ("--target tnn --target rk3588", 1),
        ("", 2),
    ],
)
def test_exit_codes_for_build_pipelines(audit, words, code):
    assert audit(*words.split()).exit_code == code


def test_the_verdict_is_first_and_the_next_command_is_last(audit):
    first, *_, last = audit("--target", "rk3588", "--preset", "unit").stdout.splitlines()
    assert first == "rk3588 (int8): 1 cpu; convert cures 1."
    assert last == "Next: prepfold convert 'my model.onnx' -o 'my model.rk3588.onnx' --target rk3588 --preset unit"


def test_several_targets_stand_side_by_side(audit):
    lines = [" ".join(line.split()) for line in audit("--target", "rk3588,tnn").stdout.splitlines()]
    assert "rk3588 int8 tnn int8" in lines
    assert "cpu 1 -> 0 0" in lines


def test_json_has_the_promised_keys_and_the_report_is_the_same(audit):
    printed = json.loads(audit("--target", "rk3588", "--json", "--report", "out.json").stdout)
    assert {"node", "op_type", "status", "reason", "source", "fixable"} <= set(printed["findings"][0])
    assert json.loads(Path("out.json").read_text()) == printed
    assert audit("--target", "rk3588", "--report", "out.pdf").exit_code == 2


def test_names_from_the_model_stay_text(cli):
    name = '<script>alert(1)</script>"[red]{x}\x1b[2J'
    net = Net()
    onnx.save(
        net.model(net.resize(net.conv(net.input([1, 3, 8, 8], name), 3, 4, name=name + "c"), 1.5, name=name + "r")),
        "m.onnx",
    )
    for words in (["audit"], ["convert", "-o", "out.onnx", "--divisor", "255"]):
        result = cli(words[0], "m.onnx", *words[1:], "--target", "no-resize", "--report", "page.html")
        assert "[red]{x}\\x1b[2J" in result.stdout
        tags, parser = [], HTMLParser()
        parser.handle_starttag = lambda tag, attrs, tags=tags: tags.append(tag)
        parser.feed(page := Path("page.html").read_text(encoding="utf-8"))
        assert "&lt;script&gt;" in page
        assert not {"script", "link", "img"} & set(tags)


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
        ('extends = "rk3588"\n[rules.conv]\nwhen = "kernel[7] > 1"', "cannot be worked out"),
        ('extends = "rk3588"\n[rules.cnov]\nstatus = "ok"', "'cnov' needs `ops`"),
        ('extends = "mine.toml"', "extends itself"),
        ("format = 2", "Upgrade prepfold"),
    ],
)
def test_a_bad_target_file_names_its_fault(tmp_path, text, expected):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(prepfold.InputError, match=expected):
        prepfold.audit(classifier(8), target=tmp_path / "mine.toml")


@pytest.mark.parametrize("python", [sys.executable, "no-such-python"])
def test_an_interpreter_without_the_toolkit_is_an_error(python):
    with pytest.raises(prepfold.InputError, match="Point --rknn-python at"):
        prepfold.audit(classifier(8), target="rk3588", rknn_python=python)
