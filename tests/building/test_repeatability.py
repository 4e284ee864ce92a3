"""A compilation is a function of values, however its toolchain is started and however busy the machine is."""

import itertools
import os
import pickle
import shlex
import sys
from pathlib import Path

import pytest
import weak_models

import prepfold
from prepfold.graph.storage import load_graph
from prepfold.options.request import read_options
from prepfold.passes.job import make_job
from prepfold.vendors.registry import builtin_names
from prepfold.vendors.toolchain import Toolchain

OPTIONS = {"target": "rk3588", "preset": "unit", "calibration": "photos"}


@pytest.mark.parametrize("target", builtin_names())
def test_a_job_and_its_target_are_values(target):
    graph = load_graph(weak_models.unequal_channels("Elu"))
    job, same, other = (make_job(graph, read_options({"target": target, "mean": mean})) for mean in (9, 9, 8))
    job.target.judge(graph, graph.nodes[0])  # Which fills a cache.
    copy = pickle.loads(pickle.dumps(job))
    assert len({job, same, copy, other}) == 2
    assert [copy.target.judge(graph, node) for node in graph.nodes] == [job.target.judge(graph, n) for n in graph.nodes]


@pytest.mark.slow
def test_equal_builds_give_equal_jobs(build, monkeypatch):
    jobs, run = [], Toolchain.run
    monkeypatch.setattr(Toolchain, "run", lambda self, job, *rest: jobs.append(job) or run(self, job, *rest))
    for output, pictures in (("a/m.rknn", "photos"), ("b/m.rknn", "photos"), ("c/m.rknn", "photos/0.png")):
        prepfold.build(weak_models.unequal_channels("Elu"), output, **OPTIONS | {"calibration": pictures})
    first, second, third = pickle.loads(pickle.dumps(jobs))
    assert (first == second != third, len({first, second, third})) == (True, 2)


@pytest.mark.slow
def test_tuning_does_not_look_at_the_clock(build, monkeypatch):
    def tuned():
        result = prepfold.build(weak_models.unequal_channels("Elu"), "m.rknn", tune=True, **OPTIONS)
        return [(each.change, each.chosen) for each in result.candidates], Path("m.rknn.py").read_text()

    idle, ticks = tuned(), itertools.count()
    monkeypatch.setattr("prepfold.building.compiler.time", type("Slow", (), {"monotonic": lambda: 10.0 ** next(ticks)}))
    assert tuned() == idle


# As much of `docker run` as prepfold leans on: only standard streams pass, and only the mounted folder is there.
DOCKER = f"""#!{sys.executable}
import os, subprocess, sys
words = sys.argv[1:]
image = words.index("vendor/image")
assert words[:3] == ["run", "--rm", "--interactive"] and words[image + 1] == "python3"
mounted = words[words.index("--volume") + 1].partition(":")[0]
assert all(each.startswith(mounted) for each in words[image + 2 :])
print("Welcome to this image", flush=True)
sys.exit(subprocess.call([sys.executable, *words[image + 2 :]], cwd="/", close_fds=True))
"""


@pytest.mark.parametrize("toolchain", ["docker:vendor/image", f"env A={{scratch}} {shlex.quote(sys.executable)} -B"])
def test_a_toolchain_may_be_an_image_or_a_command(build, monkeypatch, toolchain):
    Path("docker").write_text(DOCKER)
    Path("docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    result = prepfold.build(weak_models.unequal_channels("Elu"), "m.rknn", toolchain=toolchain, **OPTIONS)
    assert result.accuracy.outputs[0].snr_db == pytest.approx(40, abs=0.01)
