"""Exact rewrites that help int8: values that share a tensor's scale are brought to like ranges.

`tracing` finds the groups of values that must be scaled alike, `ranges` measures them, `choosing` picks the
scales of each region, and `scaling` writes them into the weights. The two passes differ in their groups alone.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from prepfold.graph import Graph
from prepfold.graph.patterns import is_quantized
from prepfold.graph.runtime import RunError
from prepfold.inputs.feeds import Feeds, calibration_set
from prepfold.passes.balancing.choosing import Choice, choose
from prepfold.passes.balancing.groups import Groups, Reader
from prepfold.passes.balancing.ranges import measure
from prepfold.passes.balancing.scaling import scaled, with_tail
from prepfold.passes.balancing.tracing import trace
from prepfold.passes.base import Outcome
from prepfold.passes.job import Job
from prepfold.quantization.layers import QuantizedGraph
from prepfold.results import Change, Skipped

EQUALIZE, SCALE_PARTS = "equalize", "scale-parts"

_CHANNEL_SCALES = (1.0, 16.0)
_PART_SCALES = (2.0, 256.0)
"""The least and the most. Parts that differ by less are alike; boxes and scores differ by hundreds."""


def equalize(graph: Graph, job: Job) -> Outcome:
    return _balance(graph, job, EQUALIZE, lambda: trace(graph, job.request.keep, False), _CHANNEL_SCALES)


def scale_parts(graph: Graph, job: Job) -> Outcome:
    """It cuts if it scales an output. Its tail then goes in front of any that there is."""
    return _balance(graph, job, SCALE_PARTS, lambda: _parts(graph, job), _PART_SCALES)


def _parts(graph: Graph, job: Job) -> Groups:
    """A layer's result is one part, unless it ends in an output: a tail takes any scale at no cost."""
    groups = trace(graph, job.request.keep, free_outputs=bool(job.request.cut) and not job.has_tail)
    regions = groups.regions(groups.resolved())
    ending = {name for region in regions if not set(region).isdisjoint(graph.outputs) for name in region}
    for name in groups.sources:
        if name not in ending:
            groups.tied_along(groups.ids[name], range(groups.ids[name].ndim))
    for name in graph.outputs:
        if name in ending:
            ids = groups.ids[name].reshape(-1, 1)
            groups.readers.append(Reader(name, ids, np.zeros(ids.shape), np.ones(ids.shape), taps=1))
    return groups


def _balance(graph: Graph, job: Job, name: str, find: Callable[[], Groups], bounds: tuple[float, float]) -> Outcome:
    def refused(reason: str) -> Outcome:
        return Outcome(graph, skipped=(Skipped(node=graph.body.name, reason=reason),))

    if name not in job.balancing:
        return Outcome(graph)
    if is_quantized(graph):
        return refused("the model is quantized already")
    groups = find()
    group = groups.resolved()
    regions = {each[0]: each for each in groups.regions(group) if any(np.ptp(group[groups.ids[n]]) for n in each)}
    left = {graph.producers[key].label: why for key, why in job.undone.items() if key in regions}
    left |= {node.label: "--keep asks for that" for node in graph.nodes if node.label in job.request.keep}
    skipped = tuple(Skipped(node=label, reason=why) for label, why in left.items())
    regions = {key: each for key, each in regions.items() if key not in job.undone}
    if not regions:
        return Outcome(graph, skipped=skipped)
    if not job.calibration:
        return refused("there are no pictures to measure ranges on")
    pictures = Feeds(calibration_set(graph, job.target, job.calibration), job.probes, graph)
    in_int8 = QuantizedGraph(graph, job.target.scheme).in_int8
    rounded = {n: group[groups.ids[n]] for region in regions.values() for n in region if n in in_int8}
    try:
        ranges = measure(graph, rounded, pictures)
    except RunError as error:
        return refused(f"onnxruntime cannot run the model to measure its ranges: {error}")

    chosen: dict[str, Choice] = {}
    scales = np.ones(groups.count)
    for key, region in regions.items():
        own = {n: ranges[n] for n in region if n in ranges}
        readers = [each for each in groups.readers if each.tensor in own]
        if readers and (choice := choose(own, readers, group, *bounds)):
            chosen[key], scales[choice.groups] = choice, choice.scales
    if not chosen:
        return Outcome(graph, skipped=skipped)
    result, names = scaled(graph, groups, scales[group])
    outputs = {n: scales[group[groups.ids[n]]] for n in graph.outputs if n in names}
    # Verification sees a difference where the scales end: in a reader's result, or in an output.
    ends = {n: key for key in chosen for n in regions[key] if n in outputs}
    ends |= {node.output: key for key in chosen for n in regions[key] for node in graph.consumers[n]}
    outcome = Outcome(result)
    if outputs:
        outcome = with_tail(result, graph.outputs, outputs)
    return replace(
        outcome,
        changes=tuple(Change(node=graph.producers[key].label, summary=_summary(each)) for key, each in chosen.items()),
        skipped=skipped,
        separable=ends,
    )


def _summary(choice: Choice) -> str:
    changed = choice.scales[choice.scales != 1]
    return (
        f"{len(changed)} of {len(choice.scales)} scales became {changed.min():.3g} to {changed.max():.3g}, "
        f"for an estimated {choice.gain_db:.1f} dB less noise in what reads them"
    )
