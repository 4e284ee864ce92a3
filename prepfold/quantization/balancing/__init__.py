"""Exact rewrites that help int8: values that share a tensor's scale are brought to like ranges.

`tracing` finds the groups of values that must be scaled alike, `ranges` measures them, `choosing` picks the
scales of each region, and `scaling` writes them into the weights.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from prepfold.graph import Array, Graph
from prepfold.quantization.balancing.choosing import Choice, choose
from prepfold.quantization.balancing.groups import Groups, Reader
from prepfold.quantization.balancing.ranges import Ranges, measure, with_sensitivity
from prepfold.quantization.balancing.scaling import scaled
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.sensitivity import Sensitivity
from prepfold.quantization.statistics import Tensors


@dataclass(frozen=True)
class Balanced:
    graph: Graph
    choices: Mapping[str, Choice]
    regions: Mapping[str, list[str]]
    """Both go by a region's first tensor."""
    outputs: Mapping[str, Array]
    """The scales of those that have one."""


def balance(
    model: QuantizedGraph,
    groups: Groups,
    pictures: Iterable[Tensors],
    bounds: tuple[float, float],
    barred: Collection[str] = (),
    floors: Mapping[str, float] | None = None,
    surveyed: Mapping[str, Sensitivity] | None = None,
) -> Balanced:
    """`bounds` are the least scale that is worth it, and the most. Values below a tensor's floor do not matter.

    Without `surveyed`, all outputs of the layers that read a tensor matter alike.
    """
    graph, group = model.graph, groups.resolved()
    regions = {each[0]: each for each in groups.regions(group) if any(np.ptp(group[groups.ids[n]]) for n in each)}
    regions = {key: each for key, each in regions.items() if key not in barred}
    rounded = {n: group[groups.ids[n]] for region in regions.values() for n in region if n in model.in_int8}
    ranges = measure(graph, rounded, pictures, floors or {}) if rounded else {}
    readers = [each for each in groups.readers if each.tensor in ranges]
    if surveyed:
        ranges |= {n: with_sensitivity(ranges[n], rounded[n], surveyed[n]) for n in ranges if n in surveyed}
        results = {node.output: step.outputs[0] for step in model.steps for node in step.work}
        readers = [_weighed(each, surveyed.get(results.get(each.result, ""))) for each in readers]
    else:
        ranges = {name: _by_readers(each, readers, name, group, name in graph.outputs) for name, each in ranges.items()}
    choices, scales = dict[str, Choice](), np.ones(groups.count)
    for key, region in regions.items():
        own = {n: ranges[n] for n in region if n in ranges}
        if own and (choice := choose(own, [each for each in readers if each.tensor in own], group, *bounds)):
            choices[key], scales[choice.groups] = choice, choice.scales
    if not choices:
        return Balanced(graph, {}, {}, {})
    result, names = scaled(graph, groups, scales[group])
    outputs = {n: scales[group[groups.ids[n]]] for n in graph.outputs if n in names}
    return Balanced(result, choices, {key: regions[key] for key in choices}, outputs)


def _weighed(reader: Reader, result: Sensitivity | None) -> Reader:
    if result is None:
        return replace(reader, importance=0.0)
    if len(result.energy) != len(reader.peaks):
        return replace(reader, importance=result.energy.sum() / len(reader.peaks))
    return replace(reader, importance=result.energy)


def _by_readers(ranges: Ranges, readers: Iterable[Reader], name: str, group: Array, is_output: bool) -> Ranges:
    """An error counts as much as the layers make of it; in an output, beside its own group's size."""
    energy = np.zeros(len(ranges.groups))
    for each in (each for each in readers if each.tensor == name):
        place = np.searchsorted(ranges.groups, group[each.ids])
        np.add.at(energy, np.broadcast_to(place, each.energies.shape), each.energies)
    if is_output:
        energy += 1 / np.maximum(ranges.power, 1e-12)
    return replace(ranges, energy=energy)
