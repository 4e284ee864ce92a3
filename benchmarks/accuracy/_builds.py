"""Building a subject, and judging the script that the build left on other pictures, with none of prepfold's code."""

import argparse
import hashlib
import io
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import prepfold
from benchmarks.accuracy import _metrics, _subjects
from benchmarks.accuracy._subjects import Subject
from benchmarks.detections import open_session
from prepfold.vendors.registry import model_suffix, read_target

SECONDS = 7200  # BM1684X's simulator takes 25 s for each of 200 pictures.
BUILD = """
import atexit, pathlib, runpy, sys
peak, status = pathlib.Path(sys.argv.pop(1)), pathlib.Path("/proc/self/status")
atexit.register(lambda: peak.write_text(str(int(status.read_text().split("VmHWM:")[1].split()[0]) // 1024)))
runpy.run_module("prepfold", run_name="__main__")
"""
SIMULATE = """
import runpy, sys, numpy as np
script, scratch = sys.argv[1:]
rknn = runpy.run_path(script)["rknn"]
rknn.init_runtime()
for number, frame in enumerate(np.load(f"{scratch}/frames.npy")):
    np.savez(f"{scratch}/{number}.npz", *rknn.inference([frame[None]]))
"""
SIMULATE_OTHERS = """
import json, os, runpy, sys, numpy as np
adapter, job, scratch = runpy.run_path(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3]
os.chdir(scratch)
built = None if job["vendor"] == "nncase" else adapter["build"](job)
simulate = adapter["simulator"](job, built)
for number, frame in enumerate(np.load(f"{scratch}/frames.npy")):
    fed = frame.transpose(2, 0, 1) if job["vendor"] == "nncase" else frame
    np.savez(f"{scratch}/{number}.npz", *simulate([fed[None]]))
"""
"""The vendor's simulator on the file that was built, or on what the script has just built again."""


def digest(parts: Iterable[bytes]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part).digest())
    return total.hexdigest()


def product_digest() -> str:
    files = sorted(Path(prepfold.__file__).parent.rglob("*.*"))
    return digest(file.read_bytes() for file in files if file.is_file() and file.suffix != ".pyc")


def build_digest(folder: Path) -> str:
    """Of all that the script reads. A rejected build differs only in its names."""
    files = [file for file in folder.rglob("*") if file.is_file() and file.suffix not in (".log", ".rknn")]
    return digest(sorted(file.read_bytes().replace(b".rejected", b"") for file in files))


def remembered(file: Path, key: str, compute: Callable[[], dict]) -> dict:
    if file.exists():
        record = json.loads(file.read_text())
        if record["key"] == key:
            return record
    start = time.perf_counter()
    record = compute() | {"key": key, "seconds": time.perf_counter() - start}
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps(record, indent=1))
    draft.replace(file)
    return record


def run(command: list, log: Path) -> subprocess.CompletedProcess:
    with log.open("w") as errors:
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=errors, text=True, timeout=SECONDS, check=False)


def simulated(report: dict, frames: np.ndarray, python: str, log: Path) -> Iterator[list[np.ndarray]]:
    """The original model's outputs for each frame, from the script and the tail that the build left."""
    body, vendor = onnx.load(report["output"]).graph, report["settings"]["vendor"]
    names, script = [each.name for each in body.output], Path(report["settings"]["file"])
    shapes = [[dim.dim_value or -1 for dim in each.type.tensor_type.shape.dim] for each in body.output]
    command = [python, "-c", SIMULATE, script]
    if vendor != "rknn":
        job = {"vendor": vendor, "folder": str(script.parent), "script": script.name, "artifact": report["artifact"]}
        job |= {"inputs": [body.input[0].name], "outputs": names}
        if vendor == "sophgo":
            job["simulating"] = Path(prepfold.__path__[0], "vendors/sophgo/simulating.py").read_text()
        command = [
            python,
            "-c",
            SIMULATE_OTHERS,
            Path(prepfold.__path__[0], "vendors", vendor, "adapter.py"),
            json.dumps(job),
        ]
    tail = report["tail"] and open_session(report["tail"])
    with tempfile.TemporaryDirectory() as scratch:
        np.save(f"{scratch}/frames.npy", frames)
        if run([*command, scratch], log).returncode:
            raise subprocess.SubprocessError(f"the script failed; see {log}")
        for number in range(len(frames)):
            with np.load(f"{scratch}/{number}.npz") as stored:
                outputs = [each.reshape(shape) for each, shape in zip(stored.values(), shapes, strict=True)]
            if tail:
                handed = dict(zip(names, outputs, strict=True))
                outputs = tail.run(None, {each.name: handed[each.name] for each in tail.get_inputs()})
            yield outputs


def judge(subject: Subject, report: dict, python: str, log: Path) -> dict:
    session = open_session(subject.model)
    image = session.get_inputs()[0]
    frames = subject.frames((image.shape[3], image.shape[2]))
    chips = [subject.decode(outputs) for outputs in simulated(report, frames, python, log)]
    floats = [subject.decode(session.run(None, {image.name: subject.tensor(frame)})) for frame in frames]
    labels = [subject.labels.get(path.name) for path in subject.tests]
    with redirect_stdout(io.StringIO()):  # pycocotools prints its progress.
        return asdict(subject.compare(floats, chips, labels))


def built(subject: Subject, flags: list, folder: Path, python: str) -> dict:
    """The exit code, the report, and prepfold's own peak of memory in MB."""
    shutil.rmtree(folder / "build", ignore_errors=True)
    output = folder / "build" / f"model{model_suffix(read_target(str(flags[flags.index('--target') + 1]))[0])}"
    command = [sys.executable, "-c", BUILD, folder / "peak", "build", subject.model, "-o", output, "--json"]
    done = run([*command, "--toolchain", python, *subject.described(), *flags], folder / "build.log")
    if done.returncode not in (0, 1) or not done.stdout:
        raise subprocess.SubprocessError(f"exit code {done.returncode} {done.stdout}; see {folder / 'build.log'}")
    return {"exit_code": done.returncode, "report": json.loads(done.stdout), "mb": int((folder / "peak").read_text())}


def judged(subject: Subject, report: dict, folder: Path, python: str) -> dict:
    if not report.get("settings") or not report.get("artifact"):
        raise subprocess.SubprocessError(f"no script was left: {report.get('problem')}")
    sources = [Path(module.__file__).read_bytes() for module in (_metrics, _subjects)]
    key = digest([*sources, python.encode(), b"%d" % len(subject.tests), build_digest(folder / "build").encode()])
    return remembered(folder / "judge.json", key, partial(judge, subject, report, python, folder / "judge.log"))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("python", help="an interpreter with the vendor's compiler")
    parser.add_argument("work", type=Path, help="keeps the results, until prepfold's source changes")
    parser.add_argument("--corpus", required=True, type=Path, help="a folder with models/ and photos/")
    parser.add_argument("--classifiers", required=True, type=Path, help="has NAME/*.onnx beside its framework's files")
    parser.add_argument("--only", default="", help="a regular expression for the rows' folders")
    parser.add_argument("--jobs", type=int, choices=(1, 2), default=2)
