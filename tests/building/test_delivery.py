"""A build costs no file of the user's, and delivers only a whole model. The compiler is a stand-in."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from processes import start, tree
from support import BUILD_FLAGS, save_picture

import prepfold
from models.net import Net


def small(*kinds):
    net = Net()
    x = net.conv(net.input([1, 3, 16, 16]), 3, 4)
    for kind in kinds:
        x = net.conv(net.op(kind, x), 4, 4)
    return net.model(x)


def delivered():
    return {name: data for name, data in tree().items() if "out" in name and "failed" not in name and name[0] != "."}


@pytest.mark.parametrize(
    "file", ["out.rknn", "out.h", "out_runner.py", "out.rknn.py", "out.npu.onnx", "out.log", "out.calibration/0000.png"]
)
def test_a_users_file_is_refused_before_compiling(build, file):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("mine")
    result = build(small(), "", "--runner", "c", "--runner", "python")
    assert (result["code"], file in result["error"], "compiling" in result["progress"]) == (2, True, False)
    assert Path(file).read_text() == "mine"


def test_pictures_in_the_calibration_sets_place_stay(build):
    shutil.copytree("photos", "out.calibration")
    assert build(small(), "", "--calibration", "out.calibration")["code"] == 2
    assert sorted(os.listdir("out.calibration")) == sorted(os.listdir("photos"))  # noqa: PTH208


@pytest.mark.parametrize("output", ["photos/0.png/out.rknn", "/proc/out.rknn"])
def test_a_folder_that_cannot_be_written_is_refused_before_compiling(build, output):
    result = build(small(), "", "-o", output)
    assert (result["code"], f"Cannot write {output}" in result["error"]) == (2, True)
    assert "compiling" not in result["progress"]


def test_names_that_differ_in_a_space_keep_their_own_sets(build):
    sets = [build(small(), "", "-o", name)["calibration"] for name in ("a b.rknn", "a_b.rknn", "a%20b.rknn")]
    assert len(set(sets)) == 3
    assert not any(" " in each for each in sets)


def test_a_builds_files_are_not_taken_by_another_output(build, cli):
    build(small())
    before = delivered()
    shown = cli("convert", "model.onnx", "-o", "out.onnx", "--target", "rk3588", "--preset", "unit")
    assert (shown.exit_code, "belongs to the build out.rknn" in shown.stderr, delivered()) == (2, True, before)


def test_a_build_takes_over_from_convert_and_from_its_own_script(build):
    prepfold.convert(small(), "out.onnx", target="rk3588", preset="unit", model_color="bgr", runner="c")
    assert (build(small())["code"], Path("out.h").exists(), Path("out.onnx").exists()) == (0, False, True)
    Path("out.rknn").write_bytes(b"as the script makes it again")
    assert build(small())["code"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        *((f"cut:{size}", "incomplete model") for size in (0, 3, 64, 200, -10, -1)),
        ("export", "The export failed"),
        ("module:Conv", "is incomplete (ModuleNotFoundError"),
        ("simulator", "the simulator fails"),
    ],
)
def test_only_a_whole_model_that_was_simulated_replaces_a_good_one(build, fault, cause):
    build(small())
    before = delivered()
    result = build(small(), fault, "--model-color", "bgr")
    assert result["code"] != 0
    assert cause in result.get("error", result.get("problem"))
    assert delivered() == before


@pytest.mark.parametrize("op", ["Tanh", "Conv"])
@pytest.mark.slow
def test_a_log_that_cannot_be_read_means_unknown(build, cli, op):
    result = build(small("Tanh"), f"garble:{op}")
    assert (result["code"], result["cpu_layers"]) == (0, None)
    shown = cli("build", "model.onnx", "-o", "out.rknn", *BUILD_FLAGS, "--strict")
    assert (shown.exit_code, "all on the NPU" in shown.stdout, "does not show where" in shown.stdout) == (
        1,
        False,
        True,
    )


@pytest.mark.slow
def test_a_toolchain_that_hangs_on_import_is_stopped(build):
    result = build(small(), "slow-import", "--timeout", "1")
    assert (result["code"], "did not load rknn-toolkit2 within" in result["error"]) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("size", [100, 700, 2000, 5000])
def test_temporary_files_that_do_not_fit_give_an_error_or_a_whole_build(build, size):
    build(small())
    whole = delivered()
    words = ["build", "model.onnx", "-o", "out.rknn", *BUILD_FLAGS]
    process = start(*words, limit=(resource.RLIMIT_FSIZE, size), PYTHONPATH=os.environ["PYTHONPATH"])
    said = process.communicate()[1]
    assert "Traceback" not in said
    assert (process.returncode, "set TMPDIR" in said) in ((0, False), (2, True))
    assert delivered() == whole


# The real program, killed before its Nth rename.
KILLED = """
import os, sys, prepfold.__main__
left = int(os.environ["STEP"])

def count(event, arguments):
    global left
    if event == "os.rename" and ".prepfold-" in str(arguments):
        left -= 1
        if not left:
            os.kill(os.getpid(), int(os.environ["SIGNAL"]))

sys.addaudithook(count)
prepfold.__main__.run()
"""


@pytest.mark.slow
@pytest.mark.thorough
def test_a_build_that_is_killed_at_any_rename_leaves_all_of_the_old_files_or_all_of_the_new(build):
    for seed in (1, 2):
        Path(f"photos/{seed}.png").unlink()
    build(small(), "", "--runner", "python", "--runner", "c")
    old, step = tree(), 1
    words = [sys.executable, "-c", KILLED, "build", "model.onnx", "-o", "out.rknn", *BUILD_FLAGS]
    words += ["--model-color", "bgr", "--runner", "python"]

    def killed():
        how = signal.SIGKILL if step % 2 else signal.SIGTERM
        environment = {**os.environ, "STEP": str(step), "SIGNAL": str(int(how))}
        return subprocess.run(words, env=environment, capture_output=True, check=False).returncode

    while killed() and step < 40:
        assert tree() == old, step
        step += 1
    assert step == 9 + 8 + 1  # The old files leave, and the new ones arrive.
    assert ("'bgr'" in Path("out.rknn.py").read_text(), Path("out.h").exists()) == (True, False)


def test_svp_calibrates_on_fitted_pictures_and_compiles_to_the_output(cli):
    pixels = save_picture("wide.png", 16, 8)
    options = {"target": "ss928-svp", "preset": "unit", "fit": "letterbox", "pad_value": 7, "calibration": "wide.png"}
    result = prepfold.build(small(), "built/net.om", **options)
    [listed] = Path("built/net.calibration/input_0.txt").read_text().splitlines()
    assert np.array_equal(Image.open(listed), np.pad(pixels, ((4, 4), (0, 0), (0, 0)), constant_values=7))
    assert "--output=built/net" in result.settings.command


def test_a_build_asks_for_the_range_of_float_pictures(build, cli):
    onnx.save(small(), "model.onnx")
    for command in ("build -o out.rknn", "accuracy"):
        for flags in ("", "--source-dtype uint8 --fit letterbox"):
            shown = cli(*f"{command} model.onnx --target rk3588 --calibration photos {flags}".split())
            assert (shown.exit_code, "--divisor 1 says" in shown.stderr) == (2, True)
    assert prepfold.build("model.onnx", "out.rknn", target="rk3588", calibration="photos", divisor=1).passed


@pytest.mark.parametrize("flags", [{}, {"source_format": "rgb"}])
def test_a_build_uses_the_models_own_metadata(build, flags):
    model = small()
    onnx.helper.set_model_props(model, {"author": "Ultralytics", "task": "detect", "imgsz": "[16, 16]"})
    result = prepfold.build(model, "out.rknn", target="rk3588", calibration="photos", **flags)
    assert result.settings.fields["std_values"] == [[255, 255, 255]]
    assert any("read from the Ultralytics metadata" in each for each in result.warnings)


def test_pictures_that_calibrate_are_not_counted_as_others(build):
    save_picture("new.png", 64, 64, seed=9)
    assert build(small(), "", "--images", "photos", "--images", "new.png")["accuracy"]["pictures"] == 1
