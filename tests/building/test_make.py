"""`make` and the cache, with a stand-in for the compiler that notes each compilation."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
import weak_models
from support import ROOT, save_picture

import prepfold
from prepfold.building.processes import Work, side_by_side

pytestmark = pytest.mark.slow
PROJECT = """
[defaults]
target = ["rk3588", "rv1106"]
calibration = "photos"
preset = "unit"

[models.a]
model = "a.onnx"

[models.b]
model = "b.onnx"
target = "rk3588"
calibration = "others"
"""
ALL = {"a:rk3588", "a:rv1106", "b:rk3588"}


@pytest.fixture
def project(build, monkeypatch):
    shutil.copytree(ROOT / "tests" / "fake_toolkit", "toolkit")
    monkeypatch.setenv("PYTHONPATH", str(Path("toolkit").absolute()))
    monkeypatch.setenv("PREPFOLD_CACHE", str(Path("cache").absolute()))
    monkeypatch.setenv("FAKE_RKNN_CALLS", str(Path("calls").absolute()))
    Path("calls").touch()
    Path("others").mkdir()
    save_picture("others/0.png", 64, 64, 9)
    onnx.save(weak_models.unequal_channels("Elu"), "a.onnx")
    onnx.save(weak_models.unequal_channels("Relu"), "b.onnx", save_as_external_data=True, location="b.data")
    Path("prepfold.toml").write_text(PROJECT)


def calls(kind):
    return Path("calls").read_text().split().count(kind)


def remade(**options):
    """The builds that were not cached, and the compilations that they took."""
    before, result = calls("compile"), prepfold.make(**options)
    assert result.passed, [each.problem for each in result.builds]
    return {f"{each.name}:{each.target}" for each in result.builds if not each.cached}, calls("compile") - before


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_change_rebuilds_exactly_what_depends_on_it(project):
    assert remade() == (ALL, 3)
    imports, stamp = calls("import"), Path("build/rk3588/a.rknn").stat().st_mtime_ns
    Path("a.onnx").touch()
    edit("prepfold.toml", 'preset = "unit"', '# Said otherwise.\npreset = "UNIT"')
    assert remade() == (set(), 0)
    assert (calls("import"), Path("build/rk3588/a.rknn").stat().st_mtime_ns) == (imports, stamp)

    Path("b.data").write_bytes((np.fromfile("b.data", np.float32) * 2).tobytes())
    assert remade() == ({"b:rk3588"}, 1)
    save_picture("others/0.png", 64, 64, 10)
    assert remade() == ({"b:rk3588"}, 1)
    edit("prepfold.toml", "[models.b]", "[models.a.targets.rv1106]\nmean = 0.5\n[models.b]")
    assert remade() == ({"a:rv1106"}, 1)
    edit("prepfold.toml", "[models.b]", "[models.b]\nmin-agreement = 0.5")
    assert remade() == ({"b:rk3588"}, 0)
    edit("toolkit/rknn/api.py", "version: 0.0", "version: 0.1")
    assert remade(names=":rk3588") == ({"a:rk3588", "b:rk3588"}, 2)


def test_another_checkout_gets_the_same_files_and_report_from_a_shared_cache(project):
    edit("prepfold.toml", "[models.b]", 'runner = "python"\n[models.b]')
    first = prepfold.make("a:rk3588").builds[0].build
    shutil.copytree(".", "../elsewhere", ignore=shutil.ignore_patterns("build", "cache"), dirs_exist_ok=True)
    second = prepfold.make("a:rk3588", file="../elsewhere/prepfold.toml").builds[0].build
    assert (first.cached, second.cached, calls("compile")) == (False, True, 1)
    assert files("../elsewhere/build") == files("build")
    moved = json.dumps(first.to_json() | {"cached": True}).replace('"build/', '"../elsewhere/build/')
    assert second.to_json() == json.loads(moved)
    assert second.model == onnx.load("build/rk3588/a.npu.onnx")
    recorded = json.loads(Path("build/rk3588/.a.rknn.prepfold").read_text())["provenance"]
    assert recorded["model"] == {"a.onnx": subprocess.check_output(["sha256sum", "a.onnx"], text=True).split()[0]}
    assert recorded["versions"]["onnx"] == onnx.__version__


def test_a_tuned_build_from_the_caches_parts_is_the_one_without_a_cache(project, monkeypatch):
    options = {"target": "rk3588", "preset": "unit", "calibration": "photos", "tune": True}
    prepfold.build("b.onnx", "cold/m.rknn", cache="none", **options)
    prepfold.build("b.onnx", "first/m.rknn", min_agreement=0.6, **options)
    before = calls("compile")
    for costly in (
        "conversion.lowered.run_verified",
        "building.optimizing.Search.best",
        "building.forecasting._survey",
    ):
        monkeypatch.setattr(f"prepfold.{costly}", None)
    result = prepfold.build("b.onnx", "warm/m.rknn", **options)
    assert (result.cached, len(result.candidates) > 1, calls("compile")) == (False, True, before)
    assert files("warm") == files("cold")


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-900] + bytes(900)])
def test_damaged_entries_are_made_again(project, damage):
    options = {"target": "rk3588", "preset": "unit", "calibration": "photos"}
    prepfold.build("a.onnx", "first/m.rknn", **options)
    for entry in Path("cache").glob("*/*.entry"):
        entry.write_bytes(damage(entry.read_bytes()))
    assert not prepfold.build("a.onnx", "second/m.rknn", **options).cached
    assert prepfold.build("a.onnx", "third/m.rknn", **options).cached
    assert files("first") == files("second") == files("third")


def test_a_build_that_lacked_time_is_not_kept(project, monkeypatch):
    options = {"target": "rk3588", "preset": "unit", "calibration": "photos", "timeout": 1}
    monkeypatch.setenv("FAKE_RKNN", "hang:Elu")
    prepfold.build("a.onnx", "m.rknn", **options)
    monkeypatch.setenv("FAKE_RKNN", "")
    result = prepfold.build("a.onnx", "m.rknn", **options)
    assert (result.passed, result.cached, len(result.attempts)) == (True, False, 1)


def test_one_failure_stops_no_other_and_every_report_tells_of_it(project, cli):
    Path("<b>@x|.onnx").write_text("no model")
    more = (
        '[models.c]\nmodel = "<b>@x|.onnx"\ntarget = "rk3588"\n[models.a.targets.rv1106]\nmin-snr = 90\ntune = false\n'
    )
    edit("prepfold.toml", "[models.b]", f'{more}[models.b]\nreport = "reports/{{name}}.json"')
    reports = [word for kind in ("html", "md", "xml") for word in ("--report", f"all.{kind}")]
    shown = cli("make", "--json", *reports)
    builds = {f"{each['name']}:{each['target']}": each for each in json.loads(shown.stdout)["builds"]}
    assert (shown.exit_code, {name for name in builds if builds[name]["passed"]}) == (1, {"a:rk3588", "b:rk3588"})
    assert builds["a:rv1106"]["artifact"] == "build/rv1106/a.rejected.rknn"
    assert json.loads(Path("reports/b.json").read_text())["verdict"] == builds["b:rk3588"]["verdict"]
    suite = ElementTree.parse("all.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "1"]
    assert "<b>@x|.onnx is not an ONNX model" in suite.find("testcase/error").get("message")
    assert "&lt;b&gt;@x|.onnx" in Path("all.html").read_text()
    assert "\\<b\\>@\N{WORD JOINER}x\\|.onnx" in Path("all.md").read_text()
    before, again = calls("compile"), cli("make")
    assert (again.exit_code, calls("compile")) == (1, before)
    assert "4 builds: 2 passed, 2 failed. 3 cached." in again.stdout


def test_a_baseline_for_the_project_turns_a_regression_into_a_failure(project, monkeypatch):
    prepfold.make("a", report="baseline.json")
    result = prepfold.make(baseline="baseline.json")
    assert [(each.passed, each.cached) for each in result.builds] == [(True, True), (True, True), (True, False)]
    assert "no figures for this build" in result.builds[2].build.warnings[0]
    report = json.loads(Path("baseline.json").read_text())
    report["builds"][1]["targets"][0]["compiler"]["estimates"]["traffic_kb"] /= 2
    Path("better.json").write_text(json.dumps(report))
    edit("prepfold.toml", "[defaults]", '[defaults]\nbaseline = "better.json"')
    result = prepfold.make("a")
    assert [each.passed for each in result.builds] == [True, False]
    assert "traffic_kb grew" in result.builds[1].problem


def test_a_killed_make_goes_on_and_two_at_once_share_the_work(project):
    command = [sys.executable, "-m", "prepfold", "make", "--jobs", "1", "--json", "--report", "all.json"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as killed:
        next(line for line in killed.stderr if line.startswith("[a:rv1106]   built"))
        os.killpg(killed.pid, signal.SIGKILL)
    both = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    results = [json.loads(each.communicate()[0]) for each in both]
    assert [(each["passed"], each["builds"][0]["cached"]) for each in results] == [(True, True)] * 2
    assert calls("compile") == 3
    assert remade() == (set(), 0)


def test_each_vendor_takes_the_toolchain_that_has_it(project, monkeypatch):
    toolkit = f"env PYTHONPATH={Path('toolkit').absolute()} {sys.executable}"
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.delenv("PREPFOLD_RKNN_PYTHON")
    edit("prepfold.toml", 'target = "rk3588"', 'target = ["rk3588", "horizon-x5", "ascend310"]')
    rockchip, horizon, ascend = prepfold.make("b", toolchain=[sys.executable, toolkit]).builds
    assert (rockchip.passed, horizon.passed, ascend.outcome) == (True, False, "NOT compiled")
    assert "cannot load hb_mapper" in horizon.error
    assert prepfold.make("b:ascend310").builds[0].cached


def span(say):
    start = time.time()
    time.sleep(1)
    return start, time.time()


def dying(say):
    say("last words")
    os.kill(os.getpid(), signal.SIGKILL)


def test_work_that_would_not_fit_in_memory_together_takes_turns(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    from test_make import dying, span  # Under a name that the processes can import.

    said = []
    works = [Work(span, 6, print), Work(span, 20, print), Work(dying, 1, said.append)]
    endings = {each.work: each for each in side_by_side(works, 3, 10)}
    assert endings[works[0]].result[1] <= endings[works[1]].result[0]
    assert (said, "was killed" in endings[works[2]].error) == (["last words"], True)
