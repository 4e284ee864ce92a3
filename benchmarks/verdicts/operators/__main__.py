"""Record a compiler's verdict on each op and pattern, and show what changed.

Run it after a toolkit upgrade: each disagreement with the rules that it prints is a rule to revise.
"""

import argparse
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np
import onnx
import onnxruntime

import prepfold
from benchmarks.verdicts.batches import BatchCompiler, Measured, noise, workarounds
from benchmarks.verdicts.operators import records


def sweep(compiler: BatchCompiler, names: Sequence[str], batch: int) -> dict[str, Measured]:
    chip = compiler.target.name
    models, known = {name: records.model_for(name, chip) for name in names}, records.read(chip)
    failing = {
        name: model for name, model in models.items() if known.get(name) == "fails" or _is_doomed(name, compiler)
    }
    return compiler.measure(failing) | compiler.measure(models, batch)


def _is_doomed(name: str, compiler: BatchCompiler) -> bool:
    return records.foreseen(records.graph_for(name, compiler.target.name), compiler.target) == "fails"


def placements(compiler: BatchCompiler, names: Sequence[str], batch: int) -> dict[str, str]:
    chip, results = compiler.target.name, sweep(compiler, names, batch)
    for name, result in results.items():
        if (foreseen := records.foreseen(records.graph_for(name, chip), compiler.target)) != result.verdict:
            print(f"{chip}: {name}: the rules say {foreseen}, the compiler {result} {result.compilation.error or ''}")
    return {name: str(result) for name, result in results.items()} | _version(results)


def cures(compiler: BatchCompiler, names: Sequence[str], batch: int) -> dict[str, str]:
    """For each case that `convert` changes: its placement, its traffic and its signal to noise, before and after."""
    chip = compiler.target.name
    models = {name: records.model_for(name, chip) for name in names}
    converted = {name: prepfold.convert(model, target=chip).model for name, model in models.items()}
    changed = {name: model for name, model in converted.items() if _ops(model) != _ops(models[name])}
    before, after = sweep(compiler, list(changed), batch), compiler.measure(changed, batch)
    lines = {}
    for name in changed:
        old, new = (sum(each.traffic_kb for each in side[name].compilation.layers) for side in (before, after))
        decibels = " -> ".join(_decibels(models[name], side[name]) for side in (before, after))
        lines[name] = f"{before[name]} -> {after[name]}; {old} -> {new} KB; {decibels} dB"
    return lines | _version(after)


def _ops(model: onnx.ModelProto) -> list[str]:
    return [*(node.op_type for node in model.graph.node), *workarounds(model)]


def _decibels(model: onnx.ModelProto, result: Measured) -> str:
    if not result.outputs:
        return "?"
    [right] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, noise(model))
    [simulated] = result.outputs.values()
    return f"{10 * np.log10(np.sum(right**2) / np.sum((simulated.reshape(right.shape) - right) ** 2)):.0f}"


def _version(results: dict[str, Measured]) -> dict[str, str]:
    known = [each.compilation for each in results.values() if each.compilation.version]
    return {"compiler": f"{known[0].tool} {known[0].version}"} if known else {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter with the vendor's compiler")
    parser.add_argument("--targets", nargs="+", required=True)
    parser.add_argument("--cures", action="store_true", help="convert each case first, and simulate it")
    parser.add_argument("--cases", nargs="+", default=["*"], help="names, which may use *")
    parser.add_argument("--batch", type=int, default=16, help="how many cases go into one model")
    parser.add_argument("--timeout", type=float, default=120, help="the limit for one model")
    args = parser.parse_args()
    names = [name for name in records.CASES if any(fnmatchcase(name, pattern) for pattern in args.cases)]
    for chip in args.targets:
        with BatchCompiler(args.python, chip, args.timeout, simulating=args.cures) as compiler:
            found = (cures if args.cures else placements)(compiler, names, args.batch)
        stem = f"{chip}.cures" if args.cures else chip
        known = records.read(stem)
        for name in ("compiler", *names):
            if name in known and known[name] != found.get(name):
                print(f"{chip}: {name}: was {known[name]}, is {found.get(name, 'not recorded')}")
        records.write(stem, {name: line for name, line in known.items() if name not in names} | found)
