"""Giving ranges to a converter that takes none: it fuses a Clip with the layer in front, and sees no more than that."""

from dataclasses import replace

from prepfold.graph import Builder
from prepfold.graph.build import apply_edits
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.optimizer.versions import Version, after
from prepfold.quantization.plan import Plan

_CUTS = 0.85
"""Of a tensor's largest magnitude. A range that keeps more is left to the calibrator."""


def with_clips(version: Version) -> Version:
    """Its plan then holds no ranges."""
    graph, scheme, edits = version.model.graph, version.model.scheme, {}
    for name, (low, high) in version.plan.ranges.items():
        node, seen, limit = graph.made_by(name, "Conv", "Add", "Relu"), version.surveyed.get(name), max(-low, high)
        if not node or not seen or name in version.plan.wide or limit > _CUTS * max(-seen.low.min(), seen.high.max()):
            continue
        b = edits[node] = Builder(graph, name)
        if node.kind == "Relu":
            b.bind(b.op("Clip", node.inputs[0], min=0.0, max=high), name)
        else:
            b.bind(b.op("Clip", b.copy(node), min=-limit, max=limit), name)
    plain = replace(version, plan=Plan(scheme.by_extremes, version.plan.wide))
    if not edits:
        return plain
    clipped = replace(plain, model=QuantizedGraph(apply_edits(graph, edits), scheme))
    return after(version, clipped, f"ranges written into the model as Clips: {len(edits)}", is_exact=False)
