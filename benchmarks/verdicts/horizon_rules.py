"""The Horizon rules against hb_mapper's placement and values, on random nodes.

Run it after an upgrade of hb_mapper: each disagreement that it prints is a rule to revise.
"""

import argparse
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnxruntime

import prepfold
from benchmarks.toolchains import Compiler
from benchmarks.verdicts.horizon_cases import GENERATORS, Case, draw, model_of, probe
from prepfold.graph.inference import infer
from prepfold.graph.proto import from_proto
from prepfold.targets.target import Target

RECORD = Path(__file__).with_name("horizon_verdicts.json")
LETTERS = {"ok": ".", "cpu": "c", "wrong": "w", "unsupported": "x"}
WRONG = 0.1
"""Of the output's range. int8 alone makes about 0.01."""
_BATCH = 10


def measure(cases: Sequence[Case], compiler: Compiler, converting: bool = False) -> list[str]:
    """One of `LETTERS` for each case. Many go in one model; one that fails is taken apart."""
    risky = [n for n, case in enumerate(cases) if not converting and predict(case, compiler.target) == "unsupported"]
    rest = [n for n in range(len(cases)) if n not in risky]
    batches = [[n] for n in risky] + [rest[start : start + _BATCH] for start in range(0, len(rest), _BATCH)]
    found: dict[int, str] = {}
    while batches:
        batch = batches.pop()
        if verdicts := _verdicts({n: cases[n] for n in batch}, compiler, converting):
            found |= verdicts
        elif len(batch) == 1:
            found[batch[0]] = "unsupported"
        else:
            batches += [batch[::2], batch[1::2]]
    return [found[n] for n in range(len(cases))]


def _verdicts(cases: Mapping[int, Case], compiler: Compiler, converting: bool) -> dict[int, str]:
    model, feed = model_of(cases), {f"case{n}_input": probe(case) for n, case in cases.items()}
    given = prepfold.convert(model, target=compiler.target.name).model if converting else model
    compiled = compiler.simulate(infer(from_proto(given)), [feed], [feed])
    if not compiled.outputs:
        return {}
    found, exact = {}, onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    for n, output, wanted in zip(cases, model.graph.output, exact, strict=True):
        got = compiled.outputs[0][output.name]
        is_wrong = got.shape != wanted.shape or np.abs(got - wanted).max() > WRONG * np.abs(wanted).max()
        # The table omits the CPU's own Transposes, but they part a case into two subgraphs.
        places = set(re.findall(rf"^\S*case{n}_\S* +[BC]PU +(\S+)", compiled.log, re.MULTILINE))
        found[n] = "wrong" if is_wrong else "cpu" if len(places) > 1 else "ok"
    return found


def predict(case: Case, target: Target) -> str:
    graph = infer(from_proto(model_of({0: case})))
    verdict = target.judge(graph, graph.producers["case0_node"])
    return verdict.status if verdict and verdict.status in LETTERS else "ok"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter with hb_mapper")
    parser.add_argument("--chips", nargs="+", default=["horizon-x5", "horizon-x3"])
    parser.add_argument("--kinds", nargs="+", default=["resize"], choices=GENERATORS)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2026)
    parser.add_argument("--converted", action="store_true", help="measure what `convert` makes of the nodes instead")
    parser.add_argument("--record", action="store_true", help=f"keep the verdicts in {RECORD.name}, for the tests")
    args = parser.parse_args()
    for chip in args.chips:
        for kind in args.kinds:
            cases = draw(kind, args.count, args.seed)
            with Compiler(args.python, chip, seconds=120) as compiler:
                found = measure(cases, compiler, args.converted)
            expected = ["ok" if args.converted else predict(case, compiler.target) for case in cases]
            odd = [each for each in zip(found, expected, cases, strict=True) if each[0] != each[1]]
            print(f"{chip} {kind}: {len(cases) - len(odd)} of {len(cases)} as expected; {dict(Counter(found))}")
            print("".join(f"  {real}, not {said}: {case}\n" for real, said, case in odd), end="", flush=True)
            if args.record and not args.converted:
                record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
                record[f"{chip} {kind} {args.seed}"] = "".join(LETTERS[each] for each in found)
                RECORD.write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")
