"""The manual's commands must work as they are printed."""

import re
import shlex
import shutil
from pathlib import Path

import onnx
import pytest
from support import ROOT, add_pass, f32, ops, save_picture

import prepfold
from models import EXAMPLES
from models.net import Net
from prepfold.diagnosis.catalogue import MISTAKES
from prepfold.passes.pipeline import pipeline
from prepfold.resize.lowerings import LOWERINGS
from prepfold.targets.traits import TRAITS


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["commands", "cases", "pipelines", "own-passes", "cutting", "diagnosing"])
def test_every_command_runs(cli, name):
    for model, build in EXAMPLES.items():
        onnx.save(build(), f"{model}.onnx")
    shutil.copytree(ROOT / "passes", "passes")
    Path("photos").mkdir()
    for path in ("photo.png", "photos/0.png"):
        save_picture(path, 200, 150)
    commands = re.findall(r"(?m)^\$ prepfold (.*)", page(name))
    assert commands
    for command in commands:
        result = cli(*shlex.split(command))
        assert result.exit_code == 0, (command, result.output)
    for code in re.findall(r"(?s)```python\n(.*?)```", page(name)):
        exec(code, {})


def test_the_example_pass_works(cli, monkeypatch):
    exec(re.findall(r"(?s)```python\n(.*?)```", page("architecture"))[0], names := {})
    add_pass(monkeypatch, "squares", names["SquareAsMul"])
    Path("chip.toml").write_text('[rules.pow]\nops = "Pow"\nstatus = "cpu"\nreason = "Slow."')
    net = Net()
    model = net.model(net.op("Pow", net.input([1, 3, 4, 4]), f32(2)))
    assert ops(prepfold.convert(model, target="chip.toml").model) == ["Mul"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("rewrites", [*(step.name for step in pipeline({})), *LOWERINGS]),
        ("targets", TRAITS),
        ("diagnosing", [each.id for each in MISTAKES]),
    ],
)
def test_nothing_is_left_out(name, words):
    assert [word for word in words if not re.search(rf"[` ]{word}[` (]", page(name))] == []
