"""`build`'s verdict on good and ruined builds, beside what each really loses on other pictures.

A build that loses over 10 points of its task's metric must fail, and one that loses under 2 must pass.
The work folder keeps the results. A build is repeated if prepfold's source changed, and a judgment if the build's
files or the judge did. It needs `pycocotools`.
"""

import argparse
import hashlib
import io
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
from PIL import Image, ImageEnhance

import prepfold
from benchmarks.accuracy import _metrics, _subjects
from benchmarks.accuracy._subjects import Subject, subject_of
from benchmarks.detections import open_session

MUST_PASS, MUST_FAIL = 2, 10
SECONDS = 3600
OWN_TARGET = """
extends = "rk3588"

[rules.calibrator]
ops = "Conv"
status = "wrong"
reason = "Ranges from the extremes are too wide for our models."
workaround = "calibrator=kl_divergence"
"""
SIMULATE = """
import runpy, sys, numpy as np
script, scratch = sys.argv[1:]
rknn = runpy.run_path(script)["rknn"]
rknn.init_runtime()
for number, frame in enumerate(np.load(f"{scratch}/frames.npy")):
    np.savez(f"{scratch}/{number}.npz", *rknn.inference([frame[None]]))
"""


@dataclass(frozen=True)
class Configuration:
    model: str
    chip: str
    """`own` stands for OWN_TARGET."""
    flags: str = ""
    brightness: float = 1
    """Of the calibration pictures."""

    @property
    def remarks(self) -> str:
        if self.brightness == 1:
            return self.flags
        return f"{self.flags} darkened to {self.brightness:g}".strip()

    def name(self, pictures: int) -> str:
        return re.sub(r"[ -]+", "-", f"{self.model} {self.chip} {self.remarks} {pictures}")


CONFIGURATIONS = (
    Configuration("resnet18", "rk3588"),
    Configuration("resnet18", "rv1106", brightness=0.1),
    Configuration("mobilenetv3_large", "rv1106"),
    Configuration("mobilenetv3_small", "rk3588"),
    Configuration("mobilenetv3_small", "rk3588", "--precision fp16"),
    Configuration("mobilenetv3_small", "rk3588", "--tune"),
    Configuration("efficientnet_b0", "rk3588"),
    Configuration("efficientnet_b0", "own"),
    Configuration("vit_tiny", "rk3588"),
    Configuration("vit_small", "rk3588"),
    Configuration("yolox_nano_decoded", "rk3588"),
    Configuration("yolox_nano_decoded", "rk3588", "--cut none"),
    Configuration("yolox_nano_decoded", "rk3588", "--precision fp16"),
    Configuration("yolox_nano", "rv1106"),
    Configuration("nanodet_m_320", "rk3588"),
    Configuration("ultraface_rfb_320", "rv1106"),
    Configuration("ultraface_rfb_320", "rk3588", brightness=0.1),
    Configuration("yunet_s_320_320", "rk3588"),
    Configuration("segmenter", "rv1106"),
    Configuration("segmenter", "rk3588", brightness=0.1),
    Configuration("segmenter", "rk3588", "--precision fp16"),
    Configuration("recognizer", "rk3588"),
    Configuration("recognizer", "rk3588", "--precision fp16"),
)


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


def write_calibration(files: list[Path], brightness: float, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for file in files:
        if brightness == 1:
            shutil.copyfile(file, folder / file.name)
        else:
            darkened = ImageEnhance.Brightness(Image.open(file).convert("RGB")).enhance(brightness)
            darkened.save(folder / f"{file.stem}.png", compress_level=1)


def build(configuration: Configuration, subject: Subject, pictures: int, folder: Path, python: str) -> dict:
    calibration, target, flags = folder / "calibration", configuration.chip, configuration.flags.split()
    write_calibration(subject.calibration[:pictures], configuration.brightness, calibration)
    if target == "own":
        target = folder / "own.toml"
        target.write_text(OWN_TARGET)
    if configuration.brightness != 1:  # Nothing else could show what the real pictures are like.
        write_calibration(subject.calibration[-pictures:], 1, folder / "images")
        flags += ["--images", folder / "images"]
    if "--tune" not in flags:
        flags.append("--no-tune")
    (folder / "build.json").unlink(missing_ok=True)
    shutil.rmtree(folder / "build", ignore_errors=True)
    command = [sys.executable, "-m", "prepfold", "build", subject.model, "-o", folder / "build/model.rknn", "--json"]
    command += ["--target", target, "--toolchain", python, "--calibration", calibration, *subject.described(), *flags]
    done = run(command, folder / "build.log")
    if done.returncode not in (0, 1) or not done.stdout:
        raise subprocess.SubprocessError(f"exit code {done.returncode} {done.stdout}; see {folder / 'build.log'}")
    return {"exit_code": done.returncode, "report": json.loads(done.stdout)}


def simulated(report: dict, frames: np.ndarray, python: str, log: Path) -> Iterator[list[np.ndarray]]:
    """The original model's outputs for each frame, from the script and the tail that the build left."""
    names = [each.name for each in onnx.load(report["output"]).graph.output]
    tail = report["tail"] and open_session(report["tail"])
    with tempfile.TemporaryDirectory() as scratch:
        np.save(f"{scratch}/frames.npy", frames)
        if run([python, "-c", SIMULATE, report["settings"]["file"], scratch], log).returncode:
            raise subprocess.SubprocessError(f"the script failed; see {log}")
        for number in range(len(frames)):
            with np.load(f"{scratch}/{number}.npz") as stored:
                outputs = list(stored.values())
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


def ruling(points: float, exit_code: int) -> str:
    if MUST_PASS <= round(points, 6) <= MUST_FAIL:
        return "either"
    return "right" if (exit_code == 0) == (points < MUST_PASS) else "WRONG"


def verdict_cell(report: dict) -> str:
    """The output that is nearest to failing."""
    outputs = (report.get("verdict") or {}).get("outputs", [])
    measured = [each for each in outputs if each["value"] is not None and each["needed"] is not None]
    if not measured:
        return "none"
    worst = min(measured, key=lambda each: each["value"] - each["needed"])
    return f"{worst['task']} {worst['value']:.3f}, needs {worst['needed']:.3f}"


def trial(args: argparse.Namespace, product: str, row: tuple[Configuration, int]) -> list[str]:
    configuration, pictures = row
    subject = subject_of(configuration.model, args.corpus, args.classifiers, args.ocr)
    folder = args.work.resolve() / configuration.name(pictures)
    folder.mkdir(parents=True, exist_ok=True)
    cells = [configuration.model, configuration.chip, configuration.remarks, str(pictures)]
    try:
        key = digest(each.encode() for each in (product, args.python, OWN_TARGET, *subject.described()))
        building = partial(build, configuration, subject, pictures, folder, args.python)
        built = remembered(folder / "build.json", key, building)
        report, exit_code = built["report"], built["exit_code"]
        if not report.get("settings") or not report.get("output"):
            raise subprocess.SubprocessError(f"no script was left: {report.get('problem')}")
        sources = [Path(module.__file__).read_bytes() for module in (_metrics, _subjects)]
        key = digest([*sources, args.python.encode(), build_digest(folder / "build").encode()])
        judging = partial(judge, subject, report, args.python, folder / "judge.log")
        loss = remembered(folder / "judge.json", key, judging)
    except subprocess.SubprocessError as error:
        print(f"{folder.name}: {error}", file=sys.stderr)
        return [*cells, "", "", "", "", "", "unjudged"]
    cells += [f"{loss['points']:.1f}", loss["detail"], verdict_cell(report), str(exit_code)]
    return [*cells, f"{built['seconds']:.0f} + {loss['seconds']:.0f}", ruling(loss["points"], exit_code)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter with rknn-toolkit2")
    parser.add_argument("work", type=Path)
    parser.add_argument("--corpus", required=True, type=Path, help="a folder with models/ and photos/")
    parser.add_argument("--classifiers", required=True, type=Path, help="has TIMM_NAME/model.onnx and config.json")
    parser.add_argument("--ocr", required=True, type=Path, help="from `python -m benchmarks ocr`")
    parser.add_argument("--only", default="", help="a regular expression for names such as vit_tiny-rk3588-12")
    parser.add_argument("--jobs", type=int, choices=(1, 2), default=2)
    args = parser.parse_args()
    if not find_spec("pycocotools"):
        parser.error("pycocotools is not installed")
    rows = [(each, count) for count in (12, 64) for each in CONFIGURATIONS if re.search(args.only, each.name(count))]
    if not rows:
        parser.error(f"no name matches {args.only}")

    print("| Model | Chip | Flags | Pictures | Points lost | Metric | Verdict | Exit code | Seconds | By the rule |")
    print("|---" * 10 + "|", flush=True)
    rulings = Counter()
    with ProcessPoolExecutor(args.jobs) as pool:
        for cells in pool.map(partial(trial, args, product_digest()), rows):
            print(f"| {' | '.join(cells)} |", flush=True)
            rulings[cells[-1]] += 1
    print("\n" + ", ".join(f"{count} {word}" for word, count in rulings.items()))
    if rulings["WRONG"] or rulings["unjudged"]:
        sys.exit(1)
