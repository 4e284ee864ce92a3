"""What every pass is given: the user's options, held against the model and the target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from prepfold.errors import InputError, unknown_name
from prepfold.frozen import Frozen
from prepfold.graph import Graph
from prepfold.graph.sizes import Lengths, sizes_of
from prepfold.inputs.of_model import describe_model, inputs_of, pinned_shapes
from prepfold.inputs.stage import refuses_type, split_stages
from prepfold.io.picture_sets import Sample
from prepfold.options.request import Request
from prepfold.preprocess.description import Description
from prepfold.preprocess.record import Record
from prepfold.resize.lowerings import LOWERINGS
from prepfold.targets.target import Target
from prepfold.vendors.catalog import load_target
from prepfold.vendors.registry import builtin_for, vendor_of
from prepfold.verification.probes import Probes


@dataclass(frozen=True)
class Job(Frozen):
    request: Request = field(default_factory=Request)
    target: Target = field(default_factory=Target)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    record: Record = field(default_factory=Record)
    in_graph: Mapping[str, Description] = field(default_factory=dict)
    """For each input in `record`, the part of its preprocessing that the graph must do."""
    notes: tuple[str, ...] = ()
    """Why the vendor's input stage does not do more."""
    undone: Mapping[str, str] = field(default_factory=dict)
    """Tensors whose rewrite by this pass failed verification, and how."""
    described: Mapping[str, Description] = field(default_factory=dict)
    """Those of `record`, and those that the model held already."""
    images: Sequence[Path] = ()
    """To verify on, besides the built-in probes."""
    has_tail: bool = False
    """The model is a body already, and its tail goes along unchanged."""
    workarounds: tuple[str, ...] = ()
    """That the compiler's log has called for, as `OPTION=VALUE`."""
    calibration: Sequence[Sample] = ()
    """With these to measure ranges on, the parts of a tensor are scaled alike."""
    sizes: Sequence[Lengths] = ()
    """If one artifact is to take several."""

    @property
    def probes(self) -> Probes:
        return Probes(self.described, self.images, sizes=self.sizes)

    @property
    def quantizes(self) -> bool:
        """A target that is no chip has int8 only if someone says so."""
        is_meant = self.target.vendor or self.request.precision or self.target.precisions == ("int8",)
        return self.target.precision == "int8" and bool(is_meant or self.request.cut)


def make_job(graph: Graph, request: Request, images: Sequence[Path] = (), has_tail: bool = False) -> Job:
    for lowering in request.lowering.values():
        if lowering not in LOWERINGS:
            raise unknown_name("lowering", lowering, LOWERINGS)
    target = load_target(request.only_target, request.precision) if request.only_target else Target()
    shapes = pinned_shapes(graph, request)
    if sizes_of(graph) and not vendor_of(target).takes_sizes:
        raise InputError(
            f"{target.name if request.target else 'A model without a --target'} has no form that takes several shapes. "
            "Give one --input-shape, and make a model for each."
        )
    request = replace(request, descriptions=_with_bytes_described(graph, request, target))
    uses_hardware = request.preprocess in ("auto", "vendor")
    descriptions = describe_model(graph, request, shapes, target.vendor if uses_hardware else None, target)
    if not descriptions and request.preprocess in ("insert", "vendor"):
        raise InputError(
            f"--preprocess {request.preprocess} has nothing to place. "
            "Describe the preprocessing with --preset, --mean, --std or --source-dtype."
        )
    splits = {name: split_stages(graph, name, d, target, request.preprocess) for name, d in descriptions.items()}
    hardware = {name: split.hardware for name, (split, _) in splits.items() if split}
    return Job(
        request,
        target,
        shapes,
        Record(descriptions, hardware, builtin_for(target), target.precision if request.target else None),
        in_graph={name: split.graph if split else descriptions[name] for name, (split, _) in splits.items()},
        notes=tuple(note for _, note in splits.values() if note),
        described={**Record.of(graph.metadata).inputs, **descriptions},
        images=images,
        has_tail=has_tail,
        sizes=sizes_of(graph),
    )


def _with_bytes_described(graph: Graph, request: Request, target: Target) -> Mapping[str, Mapping[str, Any]]:
    """A picture of a type that the compiler refuses goes through the input stage, which takes the same bytes."""
    if request.descriptions or request.from_file or Record.of(graph.metadata).inputs:
        return request.descriptions
    pictures = (name for name, each in inputs_of(graph, {}).items() if each.is_picture and not graph.is_float(name))
    return {name: {"divisor": 1.0} for name in pictures if refuses_type(graph, name, str(graph.dtype(name)), target)}
