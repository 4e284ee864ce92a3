"""What `build` and `accuracy` both begin with: a job for static shapes, and the user's pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from prepfold.building.samples import Pictures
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
class Start:
    job: Job
    own: Mapping[str, Pass]
    pictures: Pictures
    notes: Sequence[str]
    tail: Graph | None


def start(
    model: ModelLike,
    original: Graph,
    request: Request,
    sets: tuple[PictureSet, PictureSet],
    passes: Sequence[UserPass],
    progress: Progress,
) -> Start:
    calibrating, testing = sets
    unseen = testing.without(calibrating)
    testing = unseen if unseen.samples else testing
    probed = [file for file in (testing.files or calibrating.files) if file.suffix != ".npy"][:_PROBED_PICTURES]
    tail = tail_beside(original, model)
    job = make_job(original, request, probed, has_tail=tail is not None)
    tensors = fed_from_arrays(original.inputs, (*calibrating.samples, *testing.samples))
    check_described(original, request, job.record.inputs, tensors)
    notes = [*calibrating.notes, *testing.notes]
    pictures = Pictures(calibrating.samples, testing.samples, "images" if unseen.samples else "calibration")
    return Start(job, user_passes(passes, job.probes), pictures, notes, tail)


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
