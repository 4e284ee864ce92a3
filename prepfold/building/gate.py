"""Why a build does not pass: what was lost, where, and what to try."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from prepfold.building.baseline import Baseline
from prepfold.building.forecasting import worst_layers
from prepfold.building.pictures import Pictures
from prepfold.conversion.lowered import LoweredModel
from prepfold.graph.patterns import is_quantized
from prepfold.graph.runtime import RunError
from prepfold.io.picture_sets import Sample
from prepfold.quantization.overflow import FLOAT16_MAX
from prepfold.quantization.statistics import Collector
from prepfold.results import Accuracy, Build, Judgement

_PICTURES_TO_SEARCH = 4


@dataclass(frozen=True)
class Gate:
    """What the user asks for besides the verdict."""

    strict: bool = False
    min_snr: float | None = None
    baseline: Baseline | None = None

    def problems(self, result: Build) -> Iterator[str]:
        if self.strict and result.cpu_layers:
            yield f"--strict allows no layer on the CPU, and there are {len(result.cpu_layers)}"
        if self.strict and result.accuracy and result.cpu_layers is None:
            yield "--strict allows no layer on the CPU, and the compiler's log does not show where they are"
        if (result.fail_on or (self.strict and not result.accuracy)) and not result.targets[0].passed:
            yield "findings are left"
        for each in result.findings:
            if each.status == "wrong" and not (each.accepted or result.fail_on):
                yield f"its results are wrong: {each.reason.rstrip('.')}"
        if problem := self.short_of_snr(result.accuracy):
            yield problem
        if self.baseline and (worse := list(self.baseline.regressions(result))):
            yield f"it is worse than the baseline: {'; '.join(worse)}"

    def short_of_snr(self, accuracy: Accuracy | None) -> str | None:
        if self.min_snr is None:
            return None
        if accuracy is None:
            return "nothing was simulated, so --min-snr is not shown to hold"
        for each in accuracy.outputs:
            worst = min((db for db in (each.snr_db, each.small_part_snr_db) if db is not None), default=self.min_snr)
            if each.agreement is None and worst < self.min_snr:
                return f"{each.name!r} has {worst:.1f} dB, and --min-snr asks for {self.min_snr:g}"
        return None


def what_was_lost(verdict: Judgement, model: LoweredModel, pictures: Pictures, was_tuned: bool) -> str:
    target, failed = model.job.target, [each for each in verdict.outputs if not each.passed]
    first = min(failed, key=lambda each: (each.is_finite, (each.value or 0) - each.needed))
    if first.is_finite and first.value is None:
        return (
            f"nothing shows that {first.name!r} works, since the float model finds nothing on these pictures. "
            "Give --images on which it does"
        )
    if first.is_finite:
        figures = f"{first.value:.1%} of {first.metric}, where {first.needed:.0%} is needed"
        lost = f"{first.name!r} keeps only {figures}"
    else:
        lost = f"{first.name!r} has NaN or infinity"
    has_halves = target.precision == "fp16" or not first.is_finite
    if has_halves and (overflow := _first_overflow(model, pictures.tests.originals)):
        return f"{lost}. {overflow}. Scale the model's activations down, or build it in int8"
    if target.precision != "int8" or is_quantized(model.graph) or not first.is_finite:
        return f"{lost}. Check that the description is the one that it was trained with"
    cures = ["more calibration pictures that are like the real ones"]
    if not was_tuned:
        cures.insert(0, "--tune")
    elif target.scheme.wide != "none":
        cures.append("a higher --max-cost")
    if "fp16" in target.precisions:
        cures.append("--precision fp16")
    try:
        layers = [f"{each.name!r} ({each.op})" for each in worst_layers(model, pictures.calibration)[:3]]
    except RunError:
        layers = []
    where = f" Most of the noise comes from {', '.join(layers)}." if layers else ""
    return f"{lost}.{where} Try {', or '.join(cures)}"


def _first_overflow(model: LoweredModel, samples: Sequence[Sample]) -> str | None:
    graph = model.graph
    tensors = [node.output for node in graph.body.nodes if graph.is_float(node.output)]
    ranges = Collector(graph, tensors).ranges(model.feeds(samples[:_PICTURES_TO_SEARCH]))
    for name, peak in zip(tensors, np.abs(ranges).max(axis=(0, 2)), strict=True):
        if peak > FLOAT16_MAX:
            where = graph.producers[name]
            return f"The first tensor beyond fp16's 65504 is {name!r}, of {where.op} {where.label!r}, at {peak:.3g}"
    return None
