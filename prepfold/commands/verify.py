"""`prepfold verify`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from prepfold.commands.jobs import describe_inputs, pinned_shapes
from prepfold.errors import InputError
from prepfold.files import PathLike
from prepfold.graph.storage import ModelLike, load_graph
from prepfold.images import picture_files
from prepfold.options import Options, read_options
from prepfold.passes.base import Job
from prepfold.passes.prepare import pin_shapes
from prepfold.preprocess.description import METADATA_KEY, from_metadata, to_metadata
from prepfold.results import Check
from prepfold.verification.compare import compare
from prepfold.verification.probes import Probes

if TYPE_CHECKING:
    from typing_extensions import Unpack


def verify(
    original: ModelLike,
    converted: ModelLike,
    *,
    images: Sequence[PathLike] = (),
    outputs_only: bool = False,
    **options: Unpack[Options],
) -> Check:
    """Compare two models, feeding each what it expects.

    The description stored in `converted` says what that is; options that describe an input replace it.
    `outputs_only` is for models from other tools, whose inner tensors may share a name but not a meaning.
    """
    request = read_options(options)
    reference, candidate = load_graph(original), load_graph(converted)
    for kind, ours, theirs in (
        ("inputs", reference.inputs, candidate.inputs),
        ("outputs", reference.outputs, candidate.outputs),
    ):
        if set(ours) != set(theirs):
            raise InputError(
                f"The models have different {kind}: {list(ours)} and {list(theirs)}. "
                "Give the original first, then the model that was converted from it."
            )
    shapes = pinned_shapes(reference, request)
    descriptions = {**from_metadata(candidate.metadata), **describe_inputs(reference, request, shapes)}
    if set(from_metadata(reference.metadata)) - set(descriptions):
        raise InputError("The first model is the converted one. Give the original first.")
    candidate = candidate.with_metadata(METADATA_KEY, to_metadata(descriptions))
    in_source_layout = {
        name: descriptions[name].frame_shape(shape) if name in descriptions else shape for name, shape in shapes.items()
    }
    candidate = pin_shapes(candidate, Job(shapes=in_source_layout)).graph
    return compare(reference, [candidate], Probes(descriptions, picture_files(images)), inner=not outputs_only)[0]
