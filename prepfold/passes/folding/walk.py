"""Carrying one input's pending work through the graph until layers absorb it or nodes must do it.

Every tensor on the way gets explicit nodes as a fallback. Those that no one reads in the end are pruned.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from prepfold.errors import InputError, Refusal
from prepfold.graph import Graph, Node
from prepfold.graph.build import absorb, inheriting, renamed
from prepfold.graph.ops import QUANTIZERS
from prepfold.passes.base import Outcome
from prepfold.passes.folding import quantized
from prepfold.passes.folding.frames import frame_types, pending_input
from prepfold.passes.folding.layers import BORDERS, Folded, FoldRule, fold_into_conv, fold_into_gemm
from prepfold.passes.folding.pending import Pending, StemBuilder
from prepfold.passes.folding.steps import STEPS
from prepfold.passes.job import Job
from prepfold.preprocess.affine import color_map
from prepfold.preprocess.description import Description
from prepfold.results import Change, Placement

_FOLD_RULES: dict[str, FoldRule] = {
    "Conv": fold_into_conv,
    "com.microsoft.FusedConv": fold_into_conv,
    "Gemm": fold_into_gemm,
    "MatMul": fold_into_gemm,
    "com.microsoft.FusedGemm": fold_into_gemm,
    "QLinearConv": quantized.fold_into_qlinear_conv,
}
_CONDUITS = ("Flatten", "Reshape", *QUANTIZERS, "Gather")
"""Ops that the rule for a later node looks back through."""


def rebuild_stem(graph: Graph, name: str, description: Description, job: Job) -> Outcome:
    if name in graph.outputs:
        raise InputError(f"Input {name!r} is also an output, so its type cannot change. Put an Identity between them.")
    walk = _Walk(graph, name, description, job)
    result = walk.run()
    if not description.steps() and not walk.has_gained:
        return Outcome(graph)
    return Outcome(
        result,
        changes=tuple(walk.changes(result)),
        warnings=tuple(warning for folded in walk.folded.values() for warning in folded.warnings),
        placements=tuple(walk.placements(result)),
    )


@dataclass
class _Walk:
    original: Graph
    name: str
    description: Description
    job: Job
    folded: dict[Node, Folded] = field(default_factory=dict)
    refusals: dict[Node, str] = field(default_factory=dict)

    def run(self) -> Graph:
        b = self.b = self.begin()
        reached = set(b.pending)
        for node in b.base.body.nodes:
            if self.job.request.preprocess == "insert" or reached.isdisjoint(node.inputs):
                b.nodes.append(node)
                continue
            try:
                drafted = len(b.nodes)
                self.visit(node)
                b.nodes[drafted:] = inheriting(b.nodes[drafted:], node)
            except Refusal as refusal:
                self.refusals[node] = str(refusal)
                b.nodes.append(node)
            reached.update(name for name in node.outputs if name in b.pending or node.kind in _CONDUITS)
        return absorb(replace(b.base, body=replace(b.base.body, nodes=tuple(b.nodes))), [b])

    @property
    def drops_clip(self) -> bool:
        """Without the clip, the colour matrix can be folded too."""
        request = self.job.request
        return bool(self.description.yuv) and request.allow_approximate and request.preprocess != "insert"

    def begin(self) -> StemBuilder:
        """Give the input's name to the frame, and another to what the model has read so far."""
        graph, d = self.original, self.description
        expected = StemBuilder(graph, self.name).fresh("preprocessed")
        frames = frame_types(self.name, d, graph.shape(self.name) or ())
        inputs = tuple(new for old in graph.inputs for new in (frames if old == self.name else [old]))
        body = graph.body.substituted(lambda node: [renamed(node, {self.name: expected})])
        types = {**graph.types, expected: graph.types[self.name], **frames}
        b = StemBuilder(replace(graph, body=replace(body, inputs=inputs), types=types), self.name)
        p = b.pending[expected] = pending_input(b, self.name, d, self.job.target, clips=not self.drops_clip)
        quantizers = [node for node in b.base.consumers[expected] if node.kind == "QuantizeLinear"]
        delicate = p.raw == self.name and any(quantized.rounds_at_ties(b, p, node) for node in quantizers)
        if delicate:
            b.alias(_to_the_letter(b, p, d), expected)
        else:
            b.alias(b.explicit(p), expected)
        return b

    def visit(self, node: Node) -> None:
        b = self.b
        self.check_kept(node)
        if node.kind in STEPS:
            for name, p in zip(node.outputs, STEPS[node.kind](b, node), strict=True):
                b.pending[name] = p
                b.alias(b.explicit(p), name)
        elif node.kind in _FOLD_RULES:
            dequantized = node.kind == "Conv" and b.base.made_by(node.inputs[0], "DequantizeLinear")
            layer = quantized.fold_into_qdq_conv if dequantized else _FOLD_RULES[node.kind]
            self.folded[node] = layer(b, node, self.job)
            b.bind(self.folded[node].result, node.output)
        else:
            raise Refusal("it has no weights to take them")

    def check_kept(self, node: Node) -> None:
        """A rule replaces its node, and the conduits that it looks back through."""
        if node.label in self.job.request.keep:
            raise Refusal(f"--keep asks to leave {node.label}")
        for name in node.inputs:
            if name not in self.b.pending and (conduit := self.b.base.made_by(name, *_CONDUITS)):
                self.check_kept(conduit)

    @property
    def has_gained(self) -> bool:
        """Whether a layer took over something that the model did in nodes."""
        return any(not folded.affine.is_identity and folded.exact for folded in self.folded.values())

    def obstacles(self, result: Graph) -> list[str]:
        """Why nodes must do the arithmetic for some of the image's readers."""
        graph = self.b.base
        found: dict[str, None] = {}
        for name, p in self.b.pending.items():
            if p.affine.is_identity:
                continue
            if name in graph.results:
                found[f"{name!r} is an output"] = None
            for node in graph.consumers[name]:
                if node.output in result.producers and node not in self.folded and node.output not in self.b.pending:
                    while node.kind in _CONDUITS and (following := graph.sole_consumer(node.output)) in self.refusals:
                        node = following
                    reason = self.refusals.get(node, "--preprocess insert asks for nodes")
                    found[f"{node.op} {node.label!r}: {reason}"] = None
        return list(found)

    def changes(self, result: Graph) -> list[Change]:
        changes = [
            Change(node=node.label, summary=f"took over the preprocessing of {self.name!r}", exact=folded.exact)
            for node, folded in self.folded.items()
        ]
        if self.drops_clip:
            changes.append(
                Change(node=self.name, summary="dropped the clip to 0..255 after the colour matrix", exact=False)
            )
        if (added := self.added_ops(result)) or not changes:
            changes.append(Change(node=self.name, summary=f"inserted {', '.join(added) or 'nothing'}"))
        return changes

    def added_ops(self, result: Graph) -> list[str]:
        old = {node.name for node in self.original.nodes}
        return [node.op for node in result.body.nodes if node.name and node.name not in old]

    def placements(self, result: Graph) -> list[Placement]:
        layers = ", ".join(f"{node.op} {node.label!r}" for node in self.folded)
        borders = "".join(f"; {BORDERS[key]}" for key in BORDERS if key in {f.border for f in self.folded.values()})
        obstacles = self.obstacles(result)
        if self.job.request.preprocess == "insert":
            arithmetic = "nodes", "as --preprocess insert asks"
        elif obstacles and layers:
            arithmetic = "nodes", f"not folded into {'; '.join(obstacles)} (folded into {layers})"
        elif obstacles:
            arithmetic = "nodes", f"not folded into {'; '.join(obstacles)}"
        elif layers:
            arithmetic = "weights", layers
        else:
            arithmetic = "nowhere", "it cancels against the model's own"
        added = self.added_ops(result)
        found = []
        for step, what in self.description.steps().items():
            where, detail = arithmetic
            if op := {"type": "Cast", "layout": "Transpose"}.get(step):
                where, detail = ("nodes", op) if op in added else ("nowhere", "the model's stem takes it as it is")
            elif step == "geometry":
                where, detail = "nodes", self.description.filtering
            elif step in ("colour", "dequantization") and self.description.yuv and not self.drops_clip:
                where, detail = "nodes", "the clip to 0..255 keeps it from the weights; --allow-approximate drops that"
            elif step != "colour" and where == "weights":
                detail += borders
            found.append(Placement(input=self.name, step=step, what=what, where=where, detail=detail))
        return found


def _to_the_letter(b: StemBuilder, p: Pending, d: Description) -> str:
    """The description's own order of operations: a shorter form would break a quantizer's ties another way."""
    scale, zero = d.dequantization
    x = b.explicit(p.mapped(color_map(d.source_format, d.model_color)))
    laid_out = replace(p, raw=x, raw_axis=p.axis)
    steps = [("Sub", zero), ("Mul", scale), ("Div", d.divisor), ("Sub", d.mean), ("Div", d.std)]
    for op, values in steps:
        neutral = 0 if op == "Sub" else 1
        if (np.array(values) != neutral).any():
            x = b.op(op, x, b.per_channel(laid_out, np.array(values)))
    return x
