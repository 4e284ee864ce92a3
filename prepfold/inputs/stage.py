"""The vendor's input stage: how much of the preprocessing it gets, its settings, and what it computes."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import PurePath

import numpy as np

from prepfold.errors import InputError, Refusal, VerificationError
from prepfold.graph import Array, Graph
from prepfold.graph.ir import tensor_type
from prepfold.graph.patterns import is_quantized
from prepfold.graph.sizes import sizes_of
from prepfold.inputs.of_model import ports_of
from prepfold.options.choices import CHANNELS
from prepfold.options.vocabulary import parse_preprocessing
from prepfold.preprocess.description import Description
from prepfold.preprocess.record import Record
from prepfold.preprocess.reference import in_layout, model_input
from prepfold.preprocess.resolve import describe
from prepfold.preprocess.stage_splits import StageSplit, as_floats, bare_splits, stage_splits
from prepfold.quantization.plan import Plan
from prepfold.results import Rounding
from prepfold.targets.files import Chip
from prepfold.targets.target import Target
from prepfold.targets.verdicts import ILLEGAL, Verdict
from prepfold.targets.workarounds import by_option, recorded
from prepfold.vendors.registry import vendor_of
from prepfold.vendors.spec import ModelSpec, Port
from prepfold.vendors.stages import per_channel
from prepfold.verification.compare import compare
from prepfold.verification.probes import Probes

EXACT_LEVELS = 0.01
"""A stage that is off by no more pixel levels than this only rounds floats."""


def split_stages(
    graph: Graph, name: str, d: Description, target: Target, mode: str
) -> tuple[StageSplit | None, str | None]:
    """The split to use, if any; and why the hardware cannot do more."""
    objections = _objections_to_type(graph, name, d.source_dtype, target)
    splits: Iterable[StageSplit] = {"auto": stage_splits(d), "vendor": islice(stage_splits(d), 1)}.get(
        mode, bare_splits(d) if objections else ()
    )
    if refuses_type(graph, name, d.model_dtype, target):
        splits = (each for layout in ("nchw", "nhwc") if (each := as_floats(d, layout)))
    reason = None
    for split in splits if target.vendor else ():
        try:
            vendor_of(target).write(ModelSpec([Port(name, _stage_shape(split.hardware), split.hardware)], target))
            return split, reason and f"The input stage does only a part for {name!r}: {reason}."
        except Refusal as refusal:
            reason = reason or str(refusal)
    if mode == "vendor":
        reason = reason or "no --target with an input stage was given"
        raise InputError(
            f"The vendor cannot do this preprocessing: {reason}. --preprocess auto does the rest in the graph."
        )
    if fatal := next((each for each in objections if each.status in ILLEGAL), None):
        raise InputError(
            f"{target.name} cannot take {d.source_format} frames like these. {fatal.reason} Feed NV12 as one "
            "tensor, or RGB."
        )
    return None, reason and f"The input stage is not used for {name!r}: {reason}."


def refuses_type(graph: Graph, name: str, dtype: str, target: Target) -> bool:
    return bool(target.vendor) and any(
        each.status in ILLEGAL for each in _objections_to_type(graph, name, dtype, target)
    )


def _objections_to_type(graph: Graph, name: str, dtype: str, target: Target) -> list[Verdict]:
    """Beyond those to float32."""
    usual, other = (
        target.judge_input(replace(graph, types={**graph.types, name: tensor_type(each, graph.shape(name))}), name)
        for each in ("float32", dtype)
    )
    return [verdict for verdict in other if verdict.rule not in {each.rule for each in usual}]


def _stage_shape(d: Description) -> tuple[int | str, ...]:
    width, height = d.model_size or ("w", "h")
    dims: dict[str, int | str] = {"n": 1, "c": len(CHANNELS[d.model_color]), "h": height, "w": width}
    return tuple(dims[axis] for axis in d.model_layout)


def spec_for(graph: Graph, chip: Chip | None, model: PurePath, file: PurePath | None = None) -> ModelSpec:
    if not graph.inputs:
        raise InputError("The model has no inputs, so there is nothing for an NPU to do. Export it with its inputs.")
    plan, workarounds = Plan.of(graph), by_option(recorded(graph.metadata))
    wide_nodes = [node.name for node in graph.nodes if node.output in plan.wide]
    spec = ModelSpec(ports_of(graph), chip, model, file, quantized=is_quantized(graph), workarounds=workarounds)
    return replace(spec, plan=plan, wide_nodes=wide_nodes, sizes=sizes_of(graph))


def simulate(frame: Array, d: Description, chip: Chip) -> Array:
    """What the graph is handed, going by the settings as they are written."""
    own = vendor_of(chip).simulate_stage
    if own:
        return own(frame, d, chip).astype(d.model_dtype)
    written = _read_back(d, chip)
    if (d.source_dtype, written.source_dtype) == ("uint8", "int8"):
        frame = frame.astype(np.int16) - 128
    return model_input(frame, replace(written, source_layout=d.source_layout))


@cache
def _read_back(d: Description, chip: Chip) -> Description:
    vendor, shape = vendor_of(chip), _stage_shape(d)
    assert vendor.file_format
    [imported] = vendor.file_format.read(vendor.write(ModelSpec([Port("input", shape, d)], chip)).text)
    return describe(parse_preprocessing(imported.said), "input", shape, d.model_dtype)


def measure_rounding(original: Graph, converted: Graph, probes: Probes, chip: Chip) -> Rounding | None:
    """Hold the simulated stage against the exact one. Passes are verified behind the exact one."""
    hardware, levels = Record.of(converted.metadata).hardware, 0.0
    for probe in probes.series(converted, probes.usual_sizes[0]) if hardware else ():
        frames = probes.frames(probe, converted)
        for name, d in hardware.items():
            errors = np.abs(
                simulate(frames[name], d, chip).astype(np.float32, copy=False) - model_input(frames[name], d)
            )
            worst = in_layout(errors, d.model_layout, "cnhw").max(axis=(1, 2, 3))
            levels = float(np.max([levels, *worst / np.abs(per_channel(d)[1])]))
    half = any(d.model_dtype == "float16" for d in hardware.values())
    if hardware and not levels <= vendor_of(chip).rounding + 0.5 * half:
        raise VerificationError(
            f"The settings for {chip.name} are off by {levels:.3g} pixel levels. Nothing was written."
        )
    if levels <= EXACT_LEVELS:
        return None
    staged = replace(probes, stage=lambda frame, d: simulate(frame, d, chip))
    [check] = compare(original, [converted], staged, inner=False, approximate=True)
    return Rounding(pixel_levels=levels, output_error=check.output_error)
