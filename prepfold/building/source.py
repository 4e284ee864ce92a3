"""What `build` and `accuracy` both begin with: a model, a job for static shapes, and the user's pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from prepfold.building.judging import Judge
from prepfold.building.pictures import Pictures, TestSet, synthetic_sample
from prepfold.building.states import States
from prepfold.caching.store import Cache
from prepfold.conversion.compiling import wants_qdq
from prepfold.conversion.lowered import LoweredModel
from prepfold.errors import InputError
from prepfold.graph import Graph, is_static
from prepfold.graph.halves import joined
from prepfold.graph.patterns import is_quantized
from prepfold.graph.runtime import RunError
from prepfold.graph.sizes import largest_size, shape_at, with_input_shapes
from prepfold.graph.storage import ModelLike, tail_beside
from prepfold.inputs.feeding import fed_from_arrays
from prepfold.inputs.of_model import check_described, inputs_of, pinned_shapes
from prepfold.io.picture_sets import PictureSet, Sample
from prepfold.options.keywords import Progress
from prepfold.options.request import Request
from prepfold.passes.approximate_weights import approximate_weights
from prepfold.passes.base import Pass
from prepfold.passes.job import Job, make_job
from prepfold.passes.user import UserPass, user_passes
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.marking import with_all_extremes, with_extremes
from prepfold.quantization.plan import Plan
from prepfold.quantization.scores import score_ranges
from prepfold.results import TuningStep
from prepfold.verification.compare import compare

_PROBED_PICTURES = 2
"""Verification has probes of its own; the rest of the pictures are for the simulator."""
NO_CALIBRATION = (
    "An int8 build needs pictures to calibrate on. Add --calibration with a folder of some dozens that are like "
    "those the model will see"
)


@dataclass(frozen=True)
class SourceModel:
    original: Graph
    tail: Graph | None
    job: Job
    own: Mapping[str, Pass]
    pictures: Pictures
    scratch: Path
    """For the copies of pictures."""
    notes: Sequence[str]
    progress: Progress
    cache: Cache

    @staticmethod
    def of(
        model: ModelLike,
        original: Graph,
        request: Request,
        calibration: PictureSet,
        images: PictureSet,
        passes: Sequence[UserPass],
        progress: Progress,
        scratch: Path,
        cache: Cache,
    ) -> "SourceModel":
        probed = [file for file in (images.files or calibration.files) if file.suffix != ".npy"][:_PROBED_PICTURES]
        tail = tail_beside(original, model)
        job = make_job(original, request, probed, has_tail=tail is not None)
        tensors = fed_from_arrays(original.inputs, (*calibration.samples, *images.samples))
        check_described(original, request, job.record.inputs, tensors)
        notes, pinned = calibration.notes + images.without(calibration).notes, with_input_shapes(original, job.shapes)
        if {len(each) for each in (*calibration.samples, *images.samples)} == {1} and (
            states := States.of(pinned, job)
        ):
            calibration, images = states.added_to(calibration, scratch / "c"), states.added_to(images, scratch / "i")
            notes.append(states.note)
        takers = {*job.described, *(name for name, each in inputs_of(pinned, {}).items() if each.is_picture)}
        pictures = Pictures.of(calibration, images, partial(synthetic_sample, pinned, takers, job.probes, scratch))
        own = user_passes(passes, job.probes)
        return SourceModel(original, tail, job, own, pictures, scratch, notes, progress, cache)

    def lowered(self, job: Job | None = None) -> LoweredModel:
        """With ranges that do not cap its scores, where the vendor takes ranges."""
        model = LoweredModel.of(self.original, job or self.job, self.own, self.tail, self.progress, self.cache)
        body, target, samples = model.graph, model.job.target, self.pictures.calibration
        if is_quantized(body):
            return _with_all_weights_quantized(model)
        if target.precision != "int8" or not model.takes_ranges or not samples:
            return model
        if Plan.of(body).calibrator:  # It chooses every range.
            return model
        dependencies = ("scores", model.as_computed, model.tail, samples, Plan.of(body), wants_qdq(body, target))
        plan = self.cache.remembered("statistics", dependencies, partial(_with_room_for_scores, model, samples))
        return model if plan == Plan.of(body) else replace(model, plan=plan)

    @cached_property
    def for_tuning(self) -> tuple[list[Sample], TestSet]:
        return self.pictures.for_tuning(self.scratch)

    def judge(self, model: LoweredModel) -> tuple[Judge, TestSet]:
        """With as many pictures as its tasks want."""
        run = self.job.request.run
        try:
            judge = Judge.of(model, self.pictures.tests, run.min_agreement, Path(run.labels) if run.labels else None)
        except RunError as error:
            raise InputError(
                f"The result is judged against the float model, which onnxruntime cannot run: {error}."
            ) from error
        return judge, self.pictures.tests.filled(judge.pictures, self.scratch)


def _with_room_for_scores(model: LoweredModel, samples: Sequence[Sample]) -> Plan:
    body, plan = model.graph, Plan.of(model.graph)
    quantized = QuantizedGraph(body, model.job.target.scheme)
    try:
        vivid = replace(model.job.probes, images=()).typical(body)[-1][0]
        ranges = score_ranges(quantized, joined(body, model.tail), model.feeds(samples), vivid)
    except RunError:
        return plan
    if not (ranges or wants_qdq(body, model.job.target)):
        return plan
    return marked(replace(plan, ranges={**ranges, **plan.ranges}), quantized, model, samples)


def marked(plan: Plan, quantized: QuantizedGraph, model: LoweredModel, samples: Sequence[Sample]) -> Plan:
    """With what the vendor must know of the tensors on the calibration pictures."""
    if wants_qdq(quantized.graph, model.job.target):
        return with_all_extremes(plan, quantized.graph, model.feeds(samples))
    return with_extremes(plan, quantized, model.feeds(samples))


def _with_all_weights_quantized(model: LoweredModel) -> LoweredModel:
    job = model.job
    outcome = approximate_weights(model.graph, replace(job, request=replace(job.request, allow_approximate=True)))
    if not outcome.changes:
        return model
    [check] = compare(model.graph, [outcome.graph], job.probes, approximate=True)
    layers = ", ".join(each.node for each in outcome.changes)
    change = (
        f"the float weights of {layers} quantized, which moves the outputs by {check.output_error or 0:.1e} at most"
    )
    return replace(
        model, adjusted=outcome.graph, steps=(TuningStep(change=change, exact=False, gain_db=0, extra_traffic=0),)
    )


def with_static_shapes(graph: Graph, request: Request) -> Request:
    """Compilers need them. A dynamic batch is 1."""
    shapes = dict(pinned_shapes(graph, request))
    for name in graph.inputs:
        shape = shapes.get(name, shape_at(graph.shape(name), largest_size(graph)))
        if shape is None or not is_static(shape[1:]):
            raise InputError(f"The compiler needs the size of {name!r}. Pin it, as in --input-shape 1,3,640,640.")
        if not is_static(shape):
            shapes[name] = (1, *map(int, shape[1:]))
    return replace(request, input_shape=shapes)
