"""prepfold replaces or deletes only what prepfold wrote, and a run's files change together."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from processes import tree
from support import ROOT, save_picture

import prepfold
from models.networks import classifier

UNIT = "--target rk3588 --preset unit"


@pytest.fixture
def model(cli):
    onnx.save(classifier(16), "model.onnx")
    Path("photos").mkdir()
    for seed in range(2):
        save_picture(f"photos/{seed}.png", 16, 16, seed)
    np.zeros(16, np.int8).tofile("dump.bin")


@pytest.mark.parametrize(
    ("command", "file"),
    [
        (f"convert model.onnx -o m.onnx {UNIT}", "m.onnx"),
        (f"convert model.onnx -o m.onnx {UNIT}", "m.rknn.py"),
        (f"convert model.onnx -o m.onnx {UNIT}", "m.tail.onnx"),
        (f"convert model.onnx -o m.onnx {UNIT} --runner c", "m.h"),
        (f"convert model.onnx -o m.onnx {UNIT} --runner python", "m_runner.py"),
        (f"audit model.onnx {UNIT} --report config.json", "config.json"),
        (f"settings model.onnx {UNIT} -o script.py", "script.py"),
        (f"pack model.onnx photos/0.png {UNIT} -o frame.bin", "frame.bin"),
        (f"pack model.onnx photos {UNIT} -o set", "set/dataset.txt"),
        (f"pack model.onnx photos {UNIT} -o set", "set/0007.npy"),
        ("unpack dump.bin -o u.png --shape 1,1,4,4 --layout nchw --dtype int8", "u.png"),
    ],
)
def test_a_users_file_is_refused_by_name_and_prepfolds_own_is_replaced(cli, model, command, file):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("mine")
    before = tree()
    shown = cli(*command.split())
    assert (shown.exit_code, file in shown.stderr, tree()) == (2, True, before)
    Path(file).unlink()
    assert [cli(*command.split()).exit_code for _ in range(2)] == [0, 0]


def test_the_list_that_is_being_read_stays(cli, model):
    Path("set").mkdir()
    Path("set/dataset.txt").write_text("../photos/0.png\n")
    assert cli(*f"pack model.onnx set/dataset.txt -o set {UNIT}".split()).exit_code == 2
    assert Path("set/dataset.txt").read_text() == "../photos/0.png\n"


@pytest.mark.parametrize("flags", ["--runner c", ""])
def test_an_edited_file_is_neither_replaced_nor_left_beside_another_model(cli, model, flags):
    cli(*f"convert model.onnx -o m.onnx {UNIT} --runner c".split())
    Path("m.h").write_text(Path("m.h").read_text() + "/* mine */")
    before = tree()
    shown = cli(*f"convert model.onnx -o m.onnx {UNIT} --model-color bgr {flags}".split())
    assert (shown.exit_code, "m.h" in shown.stderr, tree()) == (2, True, before)


def test_a_smaller_set_leaves_nothing_of_a_larger_one(model):
    for pictures in ("photos", "one.txt"):
        Path("one.txt").write_text("photos/1.png")
        prepfold.pack("model.onnx", pictures, "set", target="rk3588", preset="unit")
    assert sorted(path.name for path in Path("set").iterdir()) == ["0000.npy", "dataset.txt"]


def test_an_empty_placeholder_is_replaced(model):
    Path("m.onnx").touch()
    assert prepfold.convert("model.onnx", "m.onnx").model == onnx.load("m.onnx")


def test_a_manifest_reaches_nothing_outside_its_folder(model):
    prepfold.convert("model.onnx", "out/m.onnx")
    manifest = json.loads(Path("out/.m.onnx.prepfold").read_text())
    Path("copy.onnx").write_bytes(Path("out/m.onnx").read_bytes())
    manifest["sha256"]["../copy.onnx"] = manifest["sha256"]["m.onnx"]
    Path("out/.m.onnx.prepfold").write_text(json.dumps(manifest))
    prepfold.convert("model.onnx", "out/m.onnx")
    assert Path("copy.onnx").exists()


# A build's files, delivered by a process that is stopped before the step that its arguments name.
DELIVERY = """
import os, sys
from pathlib import Path
from prepfold.io.outputs import Outputs

version, step, how = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
names = {"old": ["m.rknn", "m.h", "m.tail.c", "a/0.npy"], "new": ["m.rknn", "m.h", "m_runner.py", "b/0.npy"]}[version]

def count(event, arguments):
    global step
    if event == "os.rename" or (event == "open" and ".prepfold-" in str(arguments[0])):
        step -= 1
        if step == 0 and how:
            os.kill(os.getpid(), how)
        elif step == 0:
            raise OSError(28, "No space left on device")

outputs = Outputs("m.rknn", is_build=True)
sys.addaudithook(count)
outputs.write({Path(name): [version.encode()] for name in names})
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "how", [signal.SIGKILL, *(pytest.param(each, marks=pytest.mark.slow) for each in (signal.SIGINT, 0))]
)
def test_a_delivery_that_is_stopped_at_any_step_leaves_all_of_the_old_files(cli, monkeypatch, how):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def deliver(version, step):
        # The guard holds the pipes, so this waits for it too.
        words = [sys.executable, "-c", DELIVERY, version, str(step), str(int(how))]
        return subprocess.run(words, capture_output=True, check=False).returncode

    assert deliver("old", 0) == 0
    old, step = tree(), 1
    while deliver("new", step) and step < 100:
        assert tree() == old, step
        step += 1
    assert step == 5 + 5 + 5 + 1  # The drafts, the old files that leave, and the new ones that arrive.
    new = {"m.rknn": b"new", "m.h": b"new", "m_runner.py": b"new", "b": None, "b/0.npy": b"new"}
    assert {name: data for name, data in tree().items() if name != ".m.rknn.prepfold"} == new
