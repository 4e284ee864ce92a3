"""The CPU layers of whole models, as they come and after `convert --cut auto`.

It also holds the rules' verdict on each model (does it build? is anything on the CPU?) against the compiler's.
"""

import argparse
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

import prepfold
from benchmarks.corpus import SHAPES
from benchmarks.verdicts.batches import BatchCompiler, Measured
from benchmarks.verdicts.operators.records import foreseen
from prepfold.graph.inference import infer
from prepfold.graph.proto import to_proto
from prepfold.graph.storage import load_graph
from prepfold.options.request import read_options
from prepfold.passes import prepare
from prepfold.passes.job import make_job
from prepfold.passes.manager import run_passes


@dataclass(frozen=True)
class Trial:
    foreseen: str
    measured: Measured

    @property
    def agrees(self) -> bool:
        return self.foreseen == self.measured.verdict

    def __str__(self) -> str:
        layers = _counted(self.measured)
        return layers if self.agrees else f"{layers} (the audit says {self.foreseen})"


@dataclass(frozen=True)
class Row:
    original: Trial
    buildable: Measured
    """The original, or if that fails, with only what the rules call unsupported put right."""
    converted: Trial | None

    @property
    def counts(self) -> tuple[int, int] | None:
        if self.converted and self.buildable.compilation.layers and self.converted.measured.compilation.built:
            return len(self.buildable.on_cpu), len(self.converted.measured.on_cpu)
        return None


def measure(path: Path, compiler: BatchCompiler, cut: str | None) -> Row:
    """Without a `cut`, nothing is converted."""
    chip, graph = compiler.target.name, load_graph(path)
    options = {"target": chip, "input_shape": SHAPES.get(path.stem)}
    job = make_job(graph, read_options(options))
    for step in (prepare.inline_functions, prepare.pin_shapes, prepare.fold_constants):
        graph = step(graph, job).graph

    def compiled(model: onnx.ModelProto) -> Measured:
        return compiler.measure({"": model})[""]

    original = Trial(foreseen(graph, job.target), compiled(to_proto(graph)))
    buildable = original.measured
    if not buildable.compilation.built:
        fatal = tuple(
            rule if rule.verdict.status == "unsupported" else replace(rule, verdict=replace(rule.verdict, status="ok"))
            for rule in job.target.rules
        )
        unlisted = each if (each := job.target.unlisted) and each.status == "unsupported" else None
        lenient = replace(job, target=replace(job.target, rules=fatal, unlisted=unlisted))
        helped = compiled(to_proto(run_passes(graph, lenient).graph))
        # A model that overflows a register still gets its table of layers.
        buildable = helped if helped.compilation.built else buildable
    if not cut:
        return Row(original, buildable, None)
    model = prepfold.convert(path, target=chip, input_shape=SHAPES.get(path.stem), cut=cut).model
    return Row(original, buildable, Trial(foreseen(infer(load_graph(model)), job.target), compiled(model)))


def _counted(result: Measured) -> str:
    counts = sorted(Counter(each.op_type for each in result.on_cpu).items())
    return ", ".join(f"{count} {op}" for op, count in counts) if result.verdict == "cpu" else result.verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter with the vendor's compiler")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--targets", nargs="+", required=True)
    parser.add_argument("--cut", default="auto")
    parser.add_argument("--audit-only", action="store_true", help="convert nothing")
    parser.add_argument("--timeout", type=float, default=300, help="the limit for one model")
    args = parser.parse_args()
    for chip in args.targets:
        rows = []
        with BatchCompiler(args.python, chip, args.timeout) as compiler:
            for path in args.models:
                rows.append(row := measure(path, compiler, None if args.audit_only else args.cut))
                original = str(row.original)
                if row.buildable is not row.original.measured:
                    original += f"; made to build: {_counted(row.buildable)}"
                print(f"{chip} | {path.stem} | {original} | {row.converted or ''}", flush=True)
        print(f"{chip}: the audit is right on {sum(row.original.agrees for row in rows)} of {len(rows)} as they come")
        if not args.audit_only:
            counts = [row.counts for row in rows if row.counts]
            print(
                f"{chip}: and on {sum(row.converted.agrees for row in rows if row.converted)} after converting.",
                f"In {len(counts)} models, {sum(old for old, _ in counts)} layers on the CPU",
                f"became {sum(new for _, new in counts)}. Models that gained any: {sum(a < b for a, b in counts)}",
            )
