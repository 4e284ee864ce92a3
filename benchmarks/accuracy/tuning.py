"""A default `build` beside the vendor's own ways to quantize, and beside NNCF: accuracy, traffic and time.

Each row is MODEL:CHIP:WAY. A way is `prepfold`; `normal`, `kl_divergence`, `mmse` or `auto_hybrid` of RKNN; or `nncf`,
which needs that package and runs in onnxruntime, with a scheme that is kinder than any chip's. `prepfold-12` and
`normal-12` calibrate on the 12 COCO pictures alone. For Sophgo, Qualcomm and Canaan, `vendor` is the uncut model with
the calibrator that the vendor's own instructions use.
"""

import argparse
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import onnx

from benchmarks.accuracy._builds import add_arguments, built, judged, product_digest, remembered
from benchmarks.accuracy._subjects import Subject, subject_of
from benchmarks.detections import open_session
from prepfold.vendors.registry import read_target

USUAL = {"sophgo": "kl", "qnn": "onnxruntime", "nncase": "Kld"}
CALIBRATOR = """
extends = "{chip}"

[rules.calibrator]
ops = "Conv"
status = "wrong"
reason = "This benchmark asks for another calibrator."
workaround = "calibrator={way}"
"""


def with_nncf(subject: Subject, folder: Path) -> dict:
    import nncf

    model = onnx.load(subject.model)
    image = open_session(subject.model).get_inputs()[0]
    size = image.shape[3], image.shape[2]
    calibration = [
        {image.name: subject.tensor(each)} for each in replace(subject, tests=subject.calibration).frames(size)
    ]
    is_transformer = any(node.op_type == "LayerNormalization" for node in model.graph.node)
    kind = nncf.ModelType.TRANSFORMER if is_transformer else None
    quantized = nncf.quantize(model, nncf.Dataset(calibration), subset_size=len(calibration), model_type=kind)
    onnx.save(quantized, folder / "nncf.onnx")
    return {}


def judged_in_onnxruntime(subject: Subject, folder: Path) -> dict:
    sessions = [open_session(each) for each in (subject.model, folder / "nncf.onnx")]
    image = sessions[0].get_inputs()[0]
    tensors = list(map(subject.tensor, subject.frames((image.shape[3], image.shape[2]))))
    answers = [[subject.decode(each.run(None, {image.name: x})) for x in tensors] for each in sessions]
    return asdict(subject.compare(*answers, [subject.labels.get(path.name) for path in subject.tests]))


def measured(args: argparse.Namespace, product: str, row: str) -> list[str]:
    name, chip, way = row.split(":")
    subject, folder = subject_of(name, args.corpus, args.classifiers), args.work.resolve() / row.replace(":", "-")
    folder.mkdir(parents=True, exist_ok=True)
    subject = replace(subject, tests=subject.tests[: args.pictures])
    if way == "nncf":
        result = remembered(folder / "build.json", "", partial(with_nncf, subject, folder))
        loss = judged_in_onnxruntime(subject, folder)
        return [name, "", way, f"{loss['points']:.1f}", loss["detail"], "", f"{result['seconds']:.0f}", "", "", ""]
    pictures = subject.calibration[:64]
    if way.endswith("-12"):
        pictures = sorted((args.corpus / "photos/calibration").iterdir())
    (folder / "dataset.txt").write_text("".join(f"{each.resolve()}\n" for each in pictures))
    target, flags = chip, [] if way.startswith("prepfold") else ["--no-tune", "--timeout", "3000"]
    if way == "vendor":
        flags += ["--cut", "none", "--min-agreement", "0"]
    if not way.startswith(("prepfold", "normal")):
        calibrator = USUAL[read_target(chip)[0].vendor] if way == "vendor" else way
        (target := folder / "chip.toml").write_text(CALIBRATOR.format(chip=chip, way=calibrator))
    flags += ["--target", target, "--calibration", folder / "dataset.txt"]
    try:
        result = remembered(folder / "build.json", product, partial(built, subject, flags, folder, args.python))
        report = result["report"]
        loss = judged(subject, report, folder, args.python)
    except subprocess.SubprocessError as error:
        print(f"{row}: {error}", file=sys.stderr)
        return [name, chip, way, *[""] * 7]
    chosen = next((each for each in report["candidates"] if each["chosen"]), {"cost": 1})
    traffic = f"{report['targets'][0]['compiler']['estimates'].get('traffic_kb', 0) / 1024:.1f} MB"
    if way.startswith("prepfold"):
        traffic += f", {chosen['cost']:.2f}x"
    figures = [traffic, f"{result['seconds']:.0f}", f"{report['attempts'][0]['seconds']:.0f}", str(result["mb"])]
    return [name, chip, way, f"{loss['points']:.1f}", loss["detail"], *figures, str(result["exit_code"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--pictures", type=int, help="judge on no more, for a slow simulator")
    parser.add_argument("rows", nargs="+", metavar="MODEL:CHIP:WAY")
    args = parser.parse_args()
    print("| Model | Chip | Way | Points lost | Metric | Traffic | Seconds | Of the first compile | MB | Exit code |")
    print("|---" * 10 + "|", flush=True)
    rows = [row for row in args.rows if re.search(args.only, row.replace(":", "-"))]
    with ProcessPoolExecutor(args.jobs) as pool:
        for cells in pool.map(partial(measured, args, product_digest()), rows):
            print(f"| {' | '.join(cells)} |", flush=True)
