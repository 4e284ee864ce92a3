"""Bringing the parts of a Concat, and the channels of an output, to like ranges. A tail restores the outputs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from prepfold.graph import Array, Block, Builder, Graph
from prepfold.graph.build import absorb
from prepfold.graph.halves import as_files
from prepfold.graph.patterns import is_quantized
from prepfold.graph.runtime import RunError
from prepfold.inputs.feeds import Feeds, calibration_set
from prepfold.passes.base import Outcome
from prepfold.passes.cut import PASSES_THROUGH, Cut, body_output
from prepfold.passes.job import Job
from prepfold.quantization.balancing import balance
from prepfold.quantization.balancing.choosing import Choice
from prepfold.quantization.balancing.groups import Groups
from prepfold.quantization.balancing.tracing import trace
from prepfold.quantization.layers import QuantizedGraph
from prepfold.results import Change, Skipped

NAME = "scale-parts"
_SCALES = (2.0, 256.0)
"""The least and the most. Parts that differ by less are alike; boxes and scores differ by hundreds."""
_SCALED = "Its channels are scaled to like ranges, which the tail undoes."


def scale_parts(graph: Graph, job: Job) -> Outcome:
    """It cuts if it scales an output. Its tail then goes in front of any that there is."""
    if not job.calibration or is_quantized(graph):
        return Outcome(graph)
    pictures = Feeds(calibration_set(graph, job.target, job.calibration), job.probes, graph)
    try:
        done = balance(QuantizedGraph(graph, job.target.scheme), _parts(graph, job), pictures, _SCALES, job.undone)
    except RunError as error:
        reason = f"onnxruntime cannot run the model to measure its ranges: {error}"
        return Outcome(graph, skipped=(Skipped(node=graph.body.name, reason=reason),))
    # Verification sees a difference where the scales end: in a reader's result, or in an output.
    ends = {n: key for key, region in done.regions.items() for n in region if n in done.outputs}
    ends |= {node.output: key for key, region in done.regions.items() for n in region for node in graph.consumers[n]}
    return replace(
        _with_tail(done.graph, graph.outputs, done.outputs) if done.outputs else Outcome(done.graph),
        changes=tuple(Change(node=graph.producers[k].label, summary=_summary(v)) for k, v in done.choices.items()),
        skipped=tuple(Skipped(node=graph.producers[key].label, reason=why) for key, why in job.undone.items()),
        separable=ends,
    )


def _parts(graph: Graph, job: Job) -> Groups:
    """A layer's result is one part, unless it ends in an output: a tail takes any scale at no cost."""
    groups = trace(graph, job.request.keep, free_outputs=bool(job.request.cut) and not job.has_tail)
    regions = groups.regions(groups.resolved())
    ending = {name for region in regions if not set(region).isdisjoint(graph.outputs) for name in region}
    for name in groups.sources:
        if name not in ending:
            groups.tied_along(groups.ids[name], range(groups.ids[name].ndim))
    return groups


def _with_tail(body: Graph, outputs: tuple[str, ...], scales: Mapping[str, Array]) -> Outcome:
    """The tail gives `outputs`, of which the body's are those in `scales` times these."""
    b = Builder(body, "unscale")
    for old, new in zip(outputs, body.outputs, strict=True):
        if old in scales:
            b.op("Mul", new, np.asarray(1 / scales[old], np.float32), outputs=[old])
    body, tail = as_files(body, absorb(replace(body, body=Block(tuple(b.nodes), body.outputs, outputs)), [b]))
    reasons = (_SCALED if name in scales else PASSES_THROUGH for name in outputs)
    report = tuple(body_output(body, name, reason) for name, reason in zip(body.outputs, reasons, strict=True))
    return Outcome(body, cut=Cut(tail, report))


def _summary(choice: Choice) -> str:
    changed = choice.scales[choice.scales != 1]
    return (
        f"{len(changed)} of {len(choice.scales)} scales became {changed.min():.3g} to {changed.max():.3g}, "
        f"for an estimated {choice.gain_db:.1f} dB less noise in what reads them"
    )
