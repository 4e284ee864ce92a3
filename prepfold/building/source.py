"""What `build` and `accuracy` both begin with: a model, a job for static shapes, and the user's pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from prepfold.building.pictures import Pictures
from prepfold.conversion.lowered import LoweredModel
from prepfold.errors import InputError
from prepfold.graph import Graph, is_static
from prepfold.graph.storage import ModelLike, tail_beside
from prepfold.inputs.feeding import fed_from_arrays
from prepfold.inputs.of_model import check_described, pinned_shapes
from prepfold.io.picture_sets import PictureSet
from prepfold.options.keywords import Progress
from prepfold.options.request import Request
from prepfold.passes.base import Pass
from prepfold.passes.job import Job, make_job
from prepfold.passes.user import UserPass, user_passes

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
    notes: Sequence[str]
    progress: Progress

    @staticmethod
    def of(
        model: ModelLike,
        original: Graph,
        request: Request,
        calibration: PictureSet,
        images: PictureSet,
        passes: Sequence[UserPass],
        progress: Progress,
    ) -> "SourceModel":
        probed = [file for file in (images.files or calibration.files) if file.suffix != ".npy"][:_PROBED_PICTURES]
        tail = tail_beside(original, model)
        job = make_job(original, request, probed, has_tail=tail is not None)
        tensors = fed_from_arrays(original.inputs, (*calibration.samples, *images.samples))
        check_described(original, request, job.record.inputs, tensors)
        pictures = Pictures.of(calibration, images)
        notes = calibration.notes + (images.without(calibration) if pictures.source == "images" else images).notes
        return SourceModel(original, tail, job, user_passes(passes, job.probes), pictures, notes, progress)

    def lowered(self, job: Job | None = None) -> LoweredModel:
        return LoweredModel.of(self.original, job or self.job, self.own, self.tail, self.progress)


def with_static_shapes(graph: Graph, request: Request) -> Request:
    """Compilers need them. A dynamic batch is 1."""
    shapes = dict(pinned_shapes(graph, request))
    for name in graph.inputs:
        shape = shapes.get(name, graph.shape(name))
        if shape is None or not is_static(shape[1:]):
            raise InputError(f"The compiler needs the size of {name!r}. Pin it, as in --input-shape 1,3,640,640.")
        if not is_static(shape):
            shapes[name] = (1, *map(int, shape[1:]))
    return replace(request, input_shape=shapes)
