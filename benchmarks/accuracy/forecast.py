"""The forecast of `accuracy`, beside the vendor's simulator.

The vendor's figures go into forecast_records.json, against which the tests hold the forecast.
"""

import json
import tempfile
import time
from pathlib import Path

import prepfold
from benchmarks import arguments
from benchmarks.corpus import description

RECORDS = Path(__file__).with_name("forecast_records.json")


def recorded() -> dict[str, dict[str, list[float]]]:
    """Each output's signal to noise, by target and model."""
    return json.loads(RECORDS.read_text())


def forecast(model: Path, target: str, calibration: Path, images: Path) -> list[float]:
    options = {"target": target, "calibration": calibration, "images": images, "cut": "auto", **description(model)}
    return [each.snr_db for each in prepfold.accuracy(model, **options).outputs]


def main() -> None:
    parser = arguments.building(__doc__)
    parser.add_argument("--target", default="rk3588")
    parser.add_argument("--optimize")
    parser.add_argument("--again", action="store_true", help="also build the models that are on record")
    args, records = parser.parse_args(), recorded()
    known = records.setdefault(args.target, {})
    for model in args.models:
        if args.again or model.stem not in known:
            options = {key: getattr(args, key) for key in ("target", "calibration", "images", "optimize")}
            options |= {"toolchain": args.python, **description(model)}
            with tempfile.TemporaryDirectory() as scratch:
                built = prepfold.build(model, Path(scratch, "model.out"), tune=False, **options)
            known[model.stem] = [round(each.snr_db, 1) for each in built.accuracy.outputs]
            RECORDS.write_text(json.dumps(records, indent=1) + "\n")
        start, theirs = time.perf_counter(), known[model.stem]
        ours = forecast(model, args.target, args.calibration, args.images)
        error = max((a - b for a, b in zip(ours, theirs, strict=True)), key=abs)
        print(f"| {model.stem} | {min(theirs):.1f} | {error:+.1f} | {time.perf_counter() - start:.0f} s |", flush=True)
