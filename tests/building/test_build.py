"""With a stand-in for the compiler. tests/building/test_real_builds.py has the real one."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import detectors
import onnx
import pytest
from support import BUILD_FLAGS, assert_close, noise, ops, run, save_picture

import prepfold


def chain(*kinds, batch=1):
    net, x = detectors.trunk(batch=batch)
    for kind in kinds:
        x = net.conv(net.op(kind, x, name=kind.lower()), 8, 8, 1)
    return net.model(net.conv(x, 8, 4, name="y"))


def test_a_build_leaves_what_makes_it_again(build):
    result = build(chain(batch="n"))
    assert (result["code"], result["artifact"], result["output"], result["tail"]) == (
        0,
        "out.rknn",
        "out.npu.onnx",
        None,
    )
    assert (result["cpu_layers"], len(result["attempts"])) == ([], 1)
    assert result["accuracy"]["judged_on"] == "altered"
    assert [(each["name"], each["snr_db"]) for each in result["accuracy"]["outputs"]] == [
        ("y", pytest.approx(40, 1e-3))
    ]
    assert result["targets"][0]["compiler"]["estimates"] == {"cycles": 500, "traffic_kb": 35}
    assert "compiling" in result["progress"]
    first = Path("out.rknn").read_bytes()
    Path("out.rknn").unlink()
    subprocess.run([sys.executable, result["settings"]["file"]], check=True, capture_output=True)
    assert Path("out.rknn").read_bytes() == first


def test_accuracy_is_of_the_originals_outputs_behind_the_tail(build, cli):
    save_picture("other.png", 64, 64, 9)
    result = build(detectors.joined_output(), "", "--images", "other.png", "--report", "r.html")
    [output] = result["accuracy"]["outputs"]
    assert (result["tail"], output["name"], result["accuracy"]["pictures"]) == ("out.npu.tail.onnx", "output", 1)
    assert 41 < output["small_part_snr_db"] < 70  # A sigmoid flattens the 1%.
    assert cli("verify", "model.onnx", "out.npu.onnx").exit_code == 0
    assert f"{output['snr_db']:.1f} dB" in Path("r.html").read_text()
    assert "Built out.rknn" in cli("build", "model.onnx", "-o", "out.rknn", *BUILD_FLAGS).stdout.splitlines()[-1]


def test_the_rule_that_a_traceback_names_is_switched_off(build):
    result = build(chain("Tanh"), "rule:Tanh")
    assert [(each["built"], each["chosen"]) for each in result["attempts"]] == [(False, False), (True, True)]
    assert "fragile" in result["attempts"][0]["error"]
    assert "disable_rules=['fragile']" in Path("out.rknn.py").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["cpu", "crash"])
def test_what_the_compiler_refuses_is_rewritten(build, fault):
    net, x = detectors.trunk()
    model = net.model(net.conv(net.resize(x, 2), 8, 4))
    result = build(model, f"{fault}:Resize")
    assert (result["code"], result["cpu_layers"], len(result["attempts"]) in (2, 3)) == (0, [], True)
    built, x = onnx.load_from_string(Path("out.rknn").read_bytes()[64:-10]), noise(1, 3, 64, 64)
    assert "Resize" not in ops(built)
    assert_close(run(model, x), run(built, x))


@pytest.mark.parametrize("fault", ["cpu", "crash"])
def test_or_else_it_is_cut_off(build, fault):
    net, x = detectors.trunk()
    result = build(net.model(net.op("Tanh", x)), f"{fault}:Tanh")
    assert (result["code"], result["cpu_layers"], ops(onnx.load(result["tail"]))) == (0, [], ["Tanh"])


def test_a_layer_on_the_cpu_fails_only_with_strict(build):
    assert build(chain("Tanh"), "cpu:Tanh")["code"] == 0
    result = build(chain("Tanh"), "cpu:Tanh", "--strict")
    assert (result["code"], result["artifact"], len(result["attempts"])) == (1, "out.rejected.rknn", 1)
    assert [each["node"] for each in result["cpu_layers"]] == ["tanh"]


def test_ranges_in_the_plan_do_not_make_the_same_graph_worth_another_attempt(build):
    net, x = detectors.trunk()
    model = net.model(*detectors.boxes_and_scores(net, net.op("Tanh", x)))
    assert len(build(model, "cpu:Tanh")["attempts"]) == 1


def test_min_snr_is_held(build):
    assert [build(chain(), "", "--min-snr", db)["code"] for db in (39, 41)] == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [("crash", "KeyError"), ("abort", "SIGABRT"), ("overflow", "REGTASK"), ("memory", "out of memory")],
)
def test_if_nothing_builds_a_small_piece_is_saved(build, fault, cause):
    result = build(chain("Sigmoid", "Tanh", "Abs"), f"{fault}:Tanh", "--cut", "none")
    assert (result["code"], result["artifact"], Path("out.rknn").exists()) == (1, None, False)
    assert cause in result["problem"]
    assert result["reproducer"]["nodes"] == ["tanh"]
    onnx.checker.check_model(piece := onnx.load(result["reproducer"]["file"]), full_check=True)
    assert ops(piece) == ["Tanh"]


@pytest.mark.slow
def test_the_body_ends_before_a_node_on_which_the_compiler_crashes(build):
    result = build(chain("Sigmoid", "Tanh", "Abs"), "crash:Tanh")
    assert result["code"] == 0 and "Tanh" in ops(onnx.load(result["tail"]))
    assert any("ends early" in each for each in result["warnings"])


def outputs():
    return {
        path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.parts[0].startswith("out.")
    }


def test_a_failure_leaves_an_earlier_build_whole_and_a_success_leaves_nothing_of_it(build):
    build(chain())
    earlier = outputs()
    assert build(chain("Tanh"), "crash:Conv")["code"] == 1
    assert earlier.items() <= outputs().items()
    Path("photos/2.png").unlink()
    build(chain())
    assert sorted(path.name for path in Path("out.calibration").iterdir()) == ["0000.npy", "0001.npy", "dataset.txt"]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def eventually(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


@pytest.mark.slow
def test_a_hang_is_stopped(build):
    result = build(chain("Tanh"), "hang:Tanh", "--timeout", "1", "--cut", "none")
    assert (result["code"], "did not finish within 1 s" in result["problem"]) == (1, True)
    assert eventually(lambda: not any(map(is_running, Path("pids").read_text().split())))


@pytest.mark.parametrize(
    "how", [signal.SIGKILL, *(pytest.param(each, marks=pytest.mark.slow) for each in (signal.SIGTERM, signal.SIGINT))]
)
def test_a_kill_leaves_the_old_outputs_and_no_process(build, how):
    build(chain("Tanh"))
    earlier, scratch = outputs(), Path("scratch").absolute()
    scratch.mkdir()
    command = [Path(sys.executable).with_name("prepfold"), "build", "model.onnx", "-o", "out.rknn", *BUILD_FLAGS]
    with subprocess.Popen(command, env={**os.environ, "FAKE_RKNN": "hang:Tanh", "TMPDIR": str(scratch)}) as process:
        assert eventually(lambda: Path("pids").exists() and len(Path("pids").read_text().split()) == 3)
        process.send_signal(how)
        assert process.wait(60) == (-how if how == signal.SIGKILL else 128 + how)
    assert eventually(lambda: not any(map(is_running, Path("pids").read_text().split())))
    assert eventually(lambda: not list(scratch.glob("prepfold-*")))
    assert outputs() == earlier


@pytest.mark.parametrize("target", ["ascend310", "ss928-svp", "horizon-s100", "tnn"])
def test_without_a_compiler_to_run_the_files_are_left_ready(build, cli, target):
    onnx.save(chain(), "model.onnx")
    shown = cli("build", "model.onnx", "-o", "out.om", "--target", target, *BUILD_FLAGS[2:])
    assert (shown.exit_code, "NOT compiled" in shown.stdout, Path("out.om").exists()) == (0, True, False)
    named = [word.rpartition("=")[2] for word in shown.stdout.partition("Next:")[2].split() if "out." in word]
    assert any(Path(name).is_file() for name in named)
    assert Path("out.npu.onnx").is_file()
    assert any(Path("out.calibration").iterdir())


@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        (BUILD_FLAGS[:4], "--calibration"),
        (BUILD_FLAGS[2:], "--target"),
        ([*BUILD_FLAGS, "--optimize", "O9"], "Choose from: 0, 1, 2, 3"),
        ([*BUILD_FLAGS, "--toolchain", "nowhere/python"], "pip install rknn-toolkit2"),
        ([*BUILD_FLAGS, "-o", "out.onnx"], "such as out.rknn"),
    ],
)
def test_bad_usage_names_its_cure(build, cli, flags, cure):
    onnx.save(chain(), "model.onnx")
    shown = cli("build", "model.onnx", "-o", "out.rknn", *flags)
    assert (shown.exit_code, cure in shown.stderr, outputs()) == (2, True, {})


def test_without_a_toolchain_the_error_says_how_to_get_one(build, monkeypatch):
    monkeypatch.delenv("PREPFOLD_RKNN_PYTHON")
    with pytest.raises(prepfold.InputError, match="pip install rknn-toolkit2"):
        prepfold.build(chain(), "out.rknn", target="rk3588", calibration="photos")


def test_the_compiler_overrules_the_rules_in_convert_and_audit(build, cli, monkeypatch):
    onnx.save(chain("Atan", "Tanh"), "model.onnx")
    flags = ["model.onnx", "--target", "rk3588", "--toolchain", sys.executable, "--json"]
    assert [each["op_type"] for each in json.loads(cli("audit", *flags[:3], "--json").stdout)["findings"]] == ["Atan"]
    monkeypatch.setenv("FAKE_RKNN", "cpu:Tanh")
    assert [each["op_type"] for each in json.loads(cli("audit", *flags).stdout)["findings"]] == ["Tanh"]
    monkeypatch.setenv("FAKE_RKNN", "rule:Tanh")
    shown = cli("convert", *flags, "-o", "out.onnx")
    assert shown.exit_code == 1
    assert "rule fragile crashes: IndexError" in json.loads(shown.stdout)["findings"][-1]["reason"]


def test_a_body_takes_its_tail_along(build, cli):
    onnx.save(detectors.joined_output(), "whole.onnx")
    prepfold.convert("whole.onnx", "body.onnx", target="rk3588", preset="imagenet", cut="auto")
    result = prepfold.build("body.onnx", "out.rknn", target="rk3588", calibration="photos")
    assert [each.name for each in result.accuracy.outputs] == ["output"]
    assert Path(result.tail).read_bytes() == Path("body.tail.onnx").read_bytes()
    assert cli("verify", "whole.onnx", result.output).exit_code == 0


@pytest.mark.slow
def test_a_build_that_ruins_its_scores_fails(build, cli):
    onnx.save(detectors.joined_output(), "model.onnx")
    words = ["build", "model.onnx", "-o", "out.rknn", *BUILD_FLAGS, "--cut", "none"]
    shown = cli(*words)
    assert (shown.exit_code, "its results are wrong: One int8 scale" in shown.stdout.splitlines()[-1]) == (1, True)
    assert cli(*words, "--accept", "*").exit_code == 0


def test_a_reshape_on_the_cpu_is_cut_off_only_with_strict(build):
    net, x = detectors.trunk()
    model = net.model(detectors.flat(net, x, 4))
    assert [len(build(model, "cpu:Reshape", *flags)["cpu_layers"]) for flags in ([], ["--strict"])] == [1, 0]


@pytest.mark.slow
def test_a_build_writes_its_runners_only_if_it_builds(build):
    flags = ["--runner", "python", "--runner", "c", "--cut", "none"]
    assert build(chain("Tanh"), "crash:Conv", *flags)["runners"] == []
    assert not Path("out_runner.py").exists()
    assert build(chain("Tanh"), "", *flags)["runners"] == ["out_runner.py", "out.h"]
    shown = subprocess.run(
        [sys.executable, "out_runner.py", "photos/0.png"], check=True, capture_output=True, text=True
    )
    assert "'y': float32 [1, 4, 16, 16]" in shown.stdout
    assert build(chain(), "", "--runner", "c", "--cut", "none")["runners"] == ["out.h"]
    assert not Path("out_runner.py").exists()


@pytest.mark.slow
def test_a_tail_that_c_cannot_have_is_refused_before_compiling(build):
    result = build(detectors.suppression_head(), "", "--runner", "c")
    assert (result["code"], "compiling" in result["progress"], list(Path().glob("out*"))) == (2, False, [])


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--calibration", "fotos"], "There is no folder fotos"), (["--toolchain", "photos"], "photos is a folder")],
)
def test_a_slip_in_a_path_is_named(build, flags, message):
    assert message in build(chain(), "", *flags)["error"]


def test_the_compiled_model_is_not_taken_for_a_broken_download(cli):
    Path("out.rknn").write_bytes(b"RKNN" + bytes(60))
    assert "is a compiled model" in cli("audit", "out.rknn", "--target", "rk3588").output
