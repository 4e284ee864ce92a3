"""How often `diagnose` names the true mistake first. It prints each miss, and then a table."""

import argparse
import logging
import os
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import prepfold
from benchmarks.accuracy.diagnosis.boards import on_onnxruntime, on_rknn
from benchmarks.accuracy.diagnosis.trials import PHOTOGRAPHS, Trial, calibration_set, photograph, trials
from benchmarks.corpus import TRAINED

COLUMNS = ("true cause first", "first, or named as in doubt", "first, if it doubles the error", "correct, but blamed")


def diagnosed(path: Path, group: Sequence[Trial], pairs: bool, calibration: Sequence[str]) -> prepfold.Diagnosis:
    pictures, outputs = [f"{each.photograph}.png" for each in group], [out for each in group for out in each.outputs]
    calibrated_on = [f"{name}.png" for name in calibration]
    return prepfold.diagnose(path, pictures, outputs, pairs=pairs, calibration=calibrated_on, **group[0].options)


def scores(group: Sequence[Trial], found: prepfold.Diagnosis) -> dict[str, bool]:
    truth, first = set(group[0].truth.split("+")), found.causes[0]
    if truth == {"none"}:
        return {
            COLUMNS[3]: first.id not in ("none", "unexplained"),
            "correct, but unexplained": first.id == "unexplained",
        }
    if truth == {"unexplained"}:
        return {"upside down, called unexplained": first.id == "unexplained"}
    if len(truth) > 1:
        return {"both of two mistakes first": truth == {first.id, *first.also}}
    named = {first.id} == truth
    result = {COLUMNS[0]: named, COLUMNS[1]: named or any(group[0].truth in note for note in found.notes)}
    return result | ({COLUMNS[2]: named} if np.mean([each.error_ratio for each in group]) >= 2 else {})


def grouped(found: Iterable[Trial], together: bool) -> Iterable[list[Trial]]:
    groups = defaultdict(list)
    for each in found:
        groups[each.case, together or each.photograph].append(each)
    return sorted(groups.values(), key=lambda group: (group[0].photograph, str(group[0].options), len(group)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=lambda text: Path(text).resolve())
    parser.add_argument("--toolchain", help="take the outputs from RKNN's simulator, in this interpreter")
    parser.add_argument("--per-tensor", action="store_true", help="one scale for all of a layer's weights")
    parser.add_argument("--percentile", action="store_true", help="calibrate so that the rarest values saturate")
    parser.add_argument("--photographs", choices=PHOTOGRAPHS, default="held-out")
    parser.add_argument("--together", action="store_true", help="give each diagnosis all three photographs")
    parser.add_argument("--calibration", action="store_true", help="give it the calibration photographs too")
    parser.add_argument("--no-pairs", action="store_true")
    parser.add_argument("--first", type=int, default=3, help="diagnose only so many of the photographs")
    args = parser.parse_args()
    board = partial(on_onnxruntime, per_channel=not args.per_tensor, percentile=args.percentile)
    if args.toolchain:
        board = partial(on_rknn, python=args.toolchain)
    photographs = PHOTOGRAPHS[args.photographs]
    calibration = calibration_set(photographs) if args.calibration else []
    logging.disable(logging.WARNING)
    hits, counts = Counter(), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name in (*photographs, *calibration_set(photographs)):
            Image.fromarray(photograph(name)).save(f"{name}.png")
        for path in (each for each in args.models if each.stem in TRAINED):
            slowest = 0.0
            for group in grouped(trials(path, board, photographs), args.together):
                if group[0].photograph not in photographs[: args.first]:
                    continue
                start = time.perf_counter()
                found = diagnosed(path, group, not args.no_pairs, calibration)
                slowest = max(slowest, time.perf_counter() - start)
                for column, hit in scores(group, found).items():
                    hits.update(dict.fromkeys([(path.stem, column), ("all", column)], hit))
                    counts.update([(path.stem, column), ("all", column)])
                if (answer := {found.causes[0].id, *found.causes[0].also}) != set(group[0].truth.split("+")):
                    print(f"  {path.stem}, {group[0].photograph}: {group[0].truth} is called {sorted(answer)}")
            print(f"{path.stem}: a diagnosis took at most {slowest:.1f} s", flush=True)
    for (model, column), count in sorted(counts.items()):
        print(f"{model:24} {column:32} {hits[model, column]:3} of {count:3}  {hits[model, column] / count:.1%}")
