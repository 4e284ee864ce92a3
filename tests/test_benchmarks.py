"""The one command for the benchmarks."""

import shutil
import subprocess
import sys

import pytest
from support import ROOT

from benchmarks.__main__ import find, main

OPTIONAL = ("onnxruntime_extensions", "onnxslim", "skimage", "timm", "torch")


@pytest.mark.parametrize("name", [each.name for each in find()])
@pytest.mark.slow
def test_each_one_starts(name, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [])
    with pytest.raises(SystemExit) as stop:
        main([name, "--help"])
    if str(stop.value).startswith(tuple(f"{name} needs {library}," for library in OPTIONAL)):
        pytest.skip(str(stop.value))
    assert stop.value.code == 0
    assert capsys.readouterr().out.startswith("usage: ")


def test_no_name_hides_another():
    names = [each.name for each in find()]
    assert len(names) == len(set(names))


def test_an_unknown_name_is_refused():
    with pytest.raises(SystemExit, match="no benchmark 'corpus'"):
        main(["corpus"])


def test_a_new_module_is_listed_and_run(tmp_path):
    shutil.copytree(ROOT / "benchmarks", tmp_path / "benchmarks", ignore=shutil.ignore_patterns("__pycache__"))
    source = '"""Says it back."""\nimport sys\ndef main():\n    print(sys.argv[1:])\n'
    (tmp_path / "benchmarks" / "speed" / "echo.py").write_text(source)

    def printed(*words):
        return subprocess.check_output([sys.executable, "-m", "benchmarks", *words], cwd=tmp_path, text=True)

    assert "echo Says it back." in " ".join(printed().split())
    assert printed("echo", "a", "--b") == "['a', '--b']\n"
