"""`build`'s verdict on good and ruined builds, beside what each really loses on other pictures.

A build that loses over 10 points of its task's metric must fail, and one that loses under 2 must pass.
The work folder keeps the results. A build is repeated if prepfold's source changed, and a judgment if the build's
files or the judge did.
"""

import argparse
import re
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from PIL import Image, ImageEnhance

from benchmarks.accuracy._builds import add_arguments, built, digest, judged, product_digest, remembered
from benchmarks.accuracy._subjects import Subject, subject_of

MUST_PASS, MUST_FAIL = 2, 10
OWN_TARGET = """
extends = "rk3588"

[rules.calibrator]
ops = "Conv"
status = "wrong"
reason = "Ranges from the extremes are too wide for our models."
workaround = "calibrator=kl_divergence"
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
    flags.append("--no-tune")
    return built(subject, ["--target", target, "--calibration", calibration, *flags], folder, python)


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
        result = remembered(folder / "build.json", key, building)
        report, exit_code = result["report"], result["exit_code"]
        loss = judged(subject, report, folder, args.python)
    except subprocess.SubprocessError as error:
        print(f"{folder.name}: {error}", file=sys.stderr)
        return [*cells, "", "", "", "", "", "unjudged"]
    cells += [f"{loss['points']:.1f}", loss["detail"], verdict_cell(report), str(exit_code)]
    return [*cells, f"{result['seconds']:.0f} + {loss['seconds']:.0f}", ruling(loss["points"], exit_code)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--ocr", required=True, type=Path, help="from `python -m benchmarks ocr`")
    args = parser.parse_args()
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
