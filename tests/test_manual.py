"""The manual's commands must work as they are printed."""

import re
import shlex
import shutil

import onnx
import pytest
from support import ROOT, save_picture

from models import EXAMPLES
from prepfold.diagnosis.catalogue import MISTAKES
from prepfold.passes.pipeline import PASSES
from prepfold.resize.lowerings import LOWERINGS
from prepfold.targets.traits import TRAITS


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["commands", "cases"])
def test_every_command_runs(cli, name):
    for model, build in EXAMPLES.items():
        onnx.save(build(), f"{model}.onnx")
    shutil.copytree(ROOT / "passes", "passes")
    save_picture("photo.png", 200, 150)
    commands = re.findall(r"(?m)^\$ prepfold (.*)", page(name))
    assert commands
    for command in commands:
        result = cli(*shlex.split(command))
        assert result.exit_code == 0, (command, result.output)
    for code in re.findall(r"(?s)```python\n(.*?)```", page(name)):
        exec(code, {})


@pytest.mark.parametrize(
    ("name", "words"),
    [("rewrites", [*PASSES, *LOWERINGS]), ("targets", TRAITS), ("commands", [each.id for each in MISTAKES])],
)
def test_nothing_is_left_out(name, words):
    assert [word for word in words if not re.search(rf"[` ]{word}[` (]", page(name))] == []
