"""`prepfold verify`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from prepfold.errors import InputError
from prepfold.graph import is_static
from prepfold.graph.halves import METADATA_KEY as TAIL_KEY
from prepfold.graph.halves import joined
from prepfold.graph.sizes import sizes_of
from prepfold.graph.storage import ModelLike, load_graph, load_tail
from prepfold.inputs.of_model import describe_model, pinned_shapes
from prepfold.inputs.opening import opened
from prepfold.io.picture_sets import PictureSet
from prepfold.io.reading import PathLike
from prepfold.options.keywords import Options, Progress
from prepfold.options.request import read_options
from prepfold.passes.job import Job
from prepfold.passes.prepare import pin_shapes
from prepfold.preprocess.description import chroma_input
from prepfold.preprocess.record import METADATA_KEY, Record
from prepfold.results import Check
from prepfold.verification.compare import compare
from prepfold.verification.probes import Probes
from prepfold.verification.statistics import NO_RESPONSE

if TYPE_CHECKING:
    from typing_extensions import Unpack


def verify(
    original: ModelLike,
    converted: ModelLike,
    *,
    images: Sequence[PathLike] = (),
    outputs_only: bool = False,
    tail: ModelLike | None = None,
    progress: Progress = iter,
    **options: Unpack[Options],
) -> Check:
    """Compare two models, feeding each what it expects.

    The description stored in `converted` says what that is; options that describe an input replace it.
    `outputs_only` is for models from other tools, whose inner tensors may share a name but not a meaning.
    A model that was cut is run with its `tail`, which by default is the one beside its file.
    """
    candidate = load_graph(converted)
    reference, request = opened(original, read_options(options), described=Record.of(candidate.metadata).inputs)
    if tail is not None or candidate.metadata.get(TAIL_KEY) != reference.metadata.get(TAIL_KEY):
        found = load_tail(candidate, converted, tail)
        candidate = joined(candidate, found) if found else candidate
    shapes, stored = pinned_shapes(reference, request), Record.of(candidate.metadata)
    given = describe_model(reference, request, shapes)
    hardware = {name: d for name, d in stored.hardware.items() if name not in given}
    record = replace(stored, inputs={**stored.inputs, **given}, hardware=hardware)
    planes = {chroma_input(name) for name, d in record.inputs.items() if d.source_planes == 2}
    ends = [(reference.inputs, candidate.inputs), (reference.outputs, candidate.outputs)]
    if any(set(ours) - planes != set(theirs) - planes for ours, theirs in ends) or set(
        Record.of(reference.metadata).inputs
    ) - set(record.inputs):
        raise InputError(
            "The second model was not converted from the first: their inputs, outputs or preprocessing differ. "
            "Give the original first, with the --set-input that it was converted with"
            + (", and the tail that was written with the body." if candidate.tail_nodes else ".")
        )
    candidate = candidate.with_metadata(METADATA_KEY, record.to_text())
    if sizes_of(candidate) and not sizes_of(reference):
        raise InputError("The second model takes several shapes. Give each --input-shape that it was converted with.")
    pinned = {
        name: _as_converted(shape, name, record)
        for name, shape in shapes.items()
        if not is_static(candidate.shape(name))
    }
    candidate = pin_shapes(candidate, Job(shapes=pinned)).graph
    probes = Probes(record.inputs, PictureSet.of(images).files, progress=progress, sizes=sizes_of(candidate))
    [check] = compare(reference, [candidate], probes, inner=not outputs_only, foreign=True)
    if check.passed and NO_RESPONSE in check.unverified:
        return replace(check, passed=False, problem=NO_RESPONSE)
    if check.passed or outputs_only:
        return check
    # Behind a quantizer or an ArgMax, that comparison goes on with the original's values.
    [whole] = compare(reference, [candidate], probes, inner=False)
    return replace(check, output_error=whole.output_error, cosine=whole.cosine)


def _as_converted(shape: tuple[int, ...], name: str, record: Record) -> tuple[int, ...]:
    keeps_shape = name in record.hardware or name not in record.inputs
    return shape if keeps_shape else tuple(map(int, record.inputs[name].frame_shape(shape)))
