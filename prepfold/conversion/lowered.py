"""A model that has been through the passes, and what is said and written about it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from prepfold.conversion.compiling import wants_qdq
from prepfold.conversion.overhead import overhead_warnings
from prepfold.conversion.summary import assess
from prepfold.errors import InputError, Refusal
from prepfold.graph import Graph
from prepfold.graph.halves import METADATA_KEY as TAIL_KEY
from prepfold.graph.halves import joined
from prepfold.graph.inference import infer
from prepfold.graph.proto import to_proto
from prepfold.graph.shapes import shape_text
from prepfold.graph.sizes import Lengths, at_size
from prepfold.graph.storage import model_files, tail_path
from prepfold.inputs.calibration_set import CalibrationSet
from prepfold.inputs.feeds import Feeds, calibration_set
from prepfold.inputs.file_reading import doubts_about_file
from prepfold.inputs.stage import measure_rounding, spec_for
from prepfold.io.picture_sets import Sample
from prepfold.io.writing import Content
from prepfold.options.keywords import Progress
from prepfold.passes.base import Pass
from prepfold.passes.cut import Cut
from prepfold.passes.job import Job
from prepfold.passes.manager import PassRun, run_verified
from prepfold.passes.pipeline import pipeline
from prepfold.preprocess.description import Description
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.plan import Plan
from prepfold.quantization.qdq import as_qdq
from prepfold.results import BoxMapping, CompilerReport, Conversion, PassReport, Rounding, Settings, TuningStep
from prepfold.targets.findings import Judged
from prepfold.vendors.registry import vendor_of
from prepfold.vendors.spec import UNNAMED_MODEL, ModelSpec

if TYPE_CHECKING:
    from prepfold.caching.store import Cache

ADJUSTED = ".adjusted"


@dataclass(frozen=True)
class LoweredModel:
    original: Graph
    job: Job
    run: PassRun
    rounding: Rounding | None
    given_tail: Graph | None = None
    """If the original was a body already."""
    plan: Plan | None = None
    """How to quantize it, if not as the model says. That changes no value, so the checks still hold."""
    adjusted: Graph | None = None
    """The body with weights that suit int8 better, and so with other float results. It has its own plan."""
    steps: tuple[TuningStep, ...] = ()
    size: Lengths | None = None
    """Of several, the one at which it is fed, if not the largest."""

    @staticmethod
    def of(
        original: Graph,
        job: Job,
        own: Mapping[str, Pass],
        given_tail: Graph | None = None,
        progress: Progress = iter,
        cache: "Cache | None" = None,
    ) -> "LoweredModel":
        def converted() -> tuple[PassRun, Rounding | None]:
            run = run_verified(original, job, own, progress)
            whole = joined(run.graph, run.cut.tail)
            rounding = measure_rounding(original, whole, job.probes, job.target) if job.record.hardware else None
            return replace(run, steps={}), rounding

        # Nobody can know what a user's pass depends on.
        run, rounding = (
            cache.remembered("conversions", (original, job), converted) if cache and not own else converted()
        )
        steps = {step.name: step for step in pipeline(own)}
        return LoweredModel(original, job, replace(run, steps=steps), rounding, given_tail)

    @cached_property
    def graph(self) -> Graph:
        return self.plan.stored_in(self.run.graph) if self.plan else self.run.graph

    @property
    def compiled(self) -> Graph:
        """What the vendor's compiler gets, or what its QDQ model is made of."""
        return self.adjusted or self.graph

    @cached_property
    def quantized(self) -> Graph | None:
        """For a vendor that reads QDQ models, once the pictures have given the ranges."""
        plan = Plan.of(self.compiled)
        if not (plan.extremes and wants_qdq(self.compiled, self.job.target)):
            return None
        return Plan().stored_in(as_qdq(self.compiled, self.job.target.scheme, plan))

    def with_plan(self, plan: Plan) -> "LoweredModel":
        if self.adjusted:
            return replace(self, adjusted=plan.stored_in(self.adjusted))
        return replace(self, plan=plan)

    @property
    def prepared(self) -> Graph:
        """The whole model, with its own inputs."""
        if not self.job.sizes:
            return self.run.prepared
        return infer(at_size(self.run.prepared, self.size or self.job.sizes[0]))

    @property
    def at_each_size(self) -> list["LoweredModel"]:
        return [replace(self, size=each) for each in self.job.sizes] or [self]

    @property
    def takes_ranges(self) -> bool:
        vendor = vendor_of(self.job.target)
        return (vendor.takes_ranges or vendor.reads_qdq) and not self.job.sizes

    @property
    def takes_wide(self) -> bool:
        target = self.job.target
        return target.scheme.wide != "none" and vendor_of(target).takes_wide and not self.job.sizes

    @property
    def cut(self) -> Cut:
        return self.run.cut

    @property
    def tail(self) -> Graph | None:
        return self.cut.tail or self.given_tail

    @property
    def as_computed(self) -> tuple[object, ...]:
        """All that the statistics of its tensors depend on, but for the pictures. Two chips often share it."""
        graph, job, rounded = self.graph, self.job, QuantizedGraph(self.graph, self.job.target.scheme)
        feeding = (
            job.described,
            job.record.hardware,
            vendor_of(job.target).calibration(job.target),
            job.sizes,
            self.size,
        )
        shapes = [graph.type(name) for name in graph.inputs]
        return graph.body, graph.constants, graph.opsets, shapes, feeding, rounded.tensors, set(rounded.in_int8)

    def feeds(self, samples: Sequence[Sample], graph: Graph | None = None) -> Feeds:
        """For the body, or for another version of the model."""
        return Feeds(self.calibration_set(samples), self.job.probes, graph or self.graph)

    def calibration_set(self, samples: Sequence[Sample]) -> CalibrationSet:
        return calibration_set(self.graph, self.job.target, samples, self.size)

    def spec(self, output: Path | None) -> ModelSpec:
        file = output.with_suffix(vendor_of(self.job.target).suffix) if output else None
        model = adjusted_path(output) if output and self.adjusted else output
        if output and self.quantized:
            model = qdq_path(output)
        return spec_for(self.quantized or self.compiled, self.job.target, model or UNNAMED_MODEL, file)

    def settings(self, spec: ModelSpec) -> Settings | None:
        if self.job.target.vendor is None:
            return None
        try:
            written = vendor_of(self.job.target).settings(spec)
        except Refusal as refusal:
            raise InputError(
                f"No settings can be written for {self.job.target.name}: {refusal}. Convert the original model."
            ) from None
        file = str(spec.file) if spec.file and written.text else None
        return replace(written, notes=(*self.job.notes, *written.notes), file=file)

    def files(self, output: Path, settings: Settings | None) -> dict[Path, Content]:
        files = model_files(self.graph, output)
        if self.adjusted:
            files |= model_files(self.adjusted, adjusted_path(output))
        if self.quantized and settings and settings.file:
            files |= model_files(self.quantized, qdq_path(output))
        if self.tail:
            files |= model_files(self.tail, tail_path(output))
        if settings and settings.file:
            files[Path(settings.file)] = [settings.text.encode()]
        return files

    def warnings(self) -> Iterator[str]:
        request = self.job.request
        if request.from_file and not self.job.record.inputs:
            yield f"{request.from_file} holds no preprocessing"
        if TAIL_KEY in self.graph.metadata and not self.tail:
            yield "The model is a body, and its tail was not found."
        yield from doubts_about_file(request, self.original.inputs)
        for outcome in self.run.outcomes.values():
            yield from outcome.warnings

    def report(
        self, output: Path | None, settings: Settings | None, compilation: CompilerReport | None, notes: Sequence[str]
    ) -> Conversion:
        job, request, graph, cut, outcomes = self.job, self.job.request, self.graph, self.cut, self.run.outcomes
        before, after = (
            Judged(each, replace(job.target, observed={}), cut.ruin) for each in (self.run.prepared, self.compiled)
        )
        assessment, findings = assess(request, before, after, after.findings(), compilation, graph)
        return Conversion(
            output=str(output) if output else None,
            tail=str(tail_path(output)) if self.tail and output else None,
            body_outputs=cut.outputs,
            targets=(replace(assessment, cut_would_help=cut.would_help),) if request.target else (),
            passes=tuple(
                PassReport(name=name, changes=outcome.changes, skipped=outcome.skipped, check=self.run.checks.get(name))
                for name, outcome in outcomes.items()
                if outcome.changes or outcome.skipped
            ),
            placements=tuple(placement for outcome in outcomes.values() for placement in outcome.placements),
            inputs={name: f"{graph.dtype(name)} {shape_text(graph.shape(name))}" for name in graph.inputs},
            findings=findings,
            fail_on=request.fail_on,
            warnings=(*notes, *self.warnings(), *overhead_warnings(self.run, job)),
            settings=settings,
            vendor_rounding=self.rounding,
            box_mappings={name: mapping for name, d in job.record.inputs.items() if (mapping := _box_mapping(d))},
            _to_proto=partial(to_proto, graph),
            _tail_to_proto=partial(to_proto, self.tail) if self.tail else None,
        )


def adjusted_path(body: Path) -> Path:
    return body.with_suffix(f"{ADJUSTED}.onnx")


def qdq_path(body: Path) -> Path:
    return body.with_suffix(".qdq.onnx")


def _box_mapping(d: Description) -> BoxMapping | None:
    if (geometry := d.geometry) is None:
        return None
    (width, height), (new_width, new_height) = geometry.source, geometry.scaled
    return BoxMapping(scale=(new_width / width, new_height / height), offset=geometry.offset)
