"""Replacing each Resize that the target objects to with the cheapest exact plan that it accepts."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.ops import RESIZE_OPS
from prepfold.passes.driver import Draft, Rewrite
from prepfold.passes.job import Job
from prepfold.passes.rewrites.conditions import non_finite
from prepfold.resize.lowerings import LOWERINGS
from prepfold.resize.neighbours import is_pointwise, merge_into_last, plain_conv_after
from prepfold.resize.planner import Planner
from prepfold.resize.views import fill_outside
from prepfold.sampling.matrices import SAME, Axis
from prepfold.sampling.resize_node import read_resize
from prepfold.targets.verdicts import Price


class LowerResize(Rewrite):
    ops = RESIZE_OPS

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._planners: dict[tuple[str | None, bool], Planner] = {}

    def forced(self, node: Node) -> str | None:
        return self.job.request.lowering.get(node.label, self.job.request.lowering.get(""))

    def planner(self, graph: Graph, forced: str | None = None, finite: bool = True) -> Planner:
        lowerings = {forced: LOWERINGS[forced]} if forced else LOWERINGS
        return self._planners.setdefault((forced, finite), Planner(graph, lowerings, self.job.target.price, finite))

    def doubt(self, graph: Graph, node: Node) -> str | None:
        """Why the node's input cannot be taken for finite."""
        if self.job.request.allow_approximate:
            return None
        return non_finite(graph, node.inputs[0])

    def is_called_for(self, graph: Graph, node: Node) -> bool:
        verdict = self.job.target.judge(graph, node)
        return bool(self.forced(node) or (verdict and verdict.is_finding))

    def is_worthwhile(self, node: Node, before: Price, after: Price) -> bool:
        """A plan can cost many times the Resize, which half a cure is not worth, nor a mere doubt at any price."""
        if before.legal and not self.forced(node):
            return after.score <= before.score and not any(verdict.is_finding for verdict in after.objections)
        return after.legal or bool(self.forced(node))

    def drafts(self, graph: Graph, node: Node) -> Iterator[Draft]:
        resize = read_resize(graph, node)
        if resize.method.mode != "nearest" and resize.axes and not graph.is_float(node.output):
            raise Refusal(f"it interpolates {graph.dtype(node.output)}, which no other op rounds the same way")
        doubt = self.doubt(graph, node)
        if doubt and resize.method.mode != "nearest" and resize.axes:
            raise Refusal(f"{doubt}, which other ops would spread differently; --allow-approximate accepts that")
        yield partial(self.alone, chain=(node,), axes=resize.axes, fill=resize.fill)
        if self.forced(node) or resize.fill or doubt:
            return
        conv = plain_conv_after(graph, node.output)
        for chain, axes in self.chains(graph, node, resize.axes):
            if len(chain) > 1:
                yield partial(self.alone, chain=chain, axes=axes)
            if conv and axes and set(axes) <= {2, 3}:
                yield partial(self.absorbed, chain=chain, axes=axes, conv=conv)
                keeps_flat = all(np.abs(axis.weights.sum(axis=1) - 1).max() <= SAME for axis in axes.values())
                if keeps_flat and is_pointwise(graph, conv):
                    yield partial(self.commuted, chain=chain, axes=axes, conv=conv)

    def chains(
        self, graph: Graph, node: Node, axes: Mapping[int, Axis]
    ) -> Iterator[tuple[tuple[Node, ...], Mapping[int, Axis]]]:
        """The node, then the node with each further Resize in front of it, and their matrices' product."""
        chain: tuple[Node, ...] = (node,)
        while True:
            yield chain, axes
            source = chain[0].inputs[0]
            earlier = graph.made_by(source, *RESIZE_OPS)
            if not earlier or not graph.sole_consumer(source) or not graph.is_float(source):
                return
            try:
                resize = read_resize(graph, earlier)
                dynamic = any(axis.dynamic for axis in (*axes.values(), *resize.axes.values()))
            except Refusal:
                return
            if dynamic or resize.fill or self.forced(earlier):
                return
            products = {i: axis.then(axes[i]) if i in axes else axis for i, axis in resize.axes.items()}
            chain, axes = (earlier, *chain), {i: a for i, a in {**axes, **products}.items() if not a.is_identity}

    def lowered(self, b: Builder, x: str, chain: tuple[Node, ...], axes: Mapping[int, Axis]) -> tuple[str, str]:
        b.bypassed += chain[:-1]
        doubt = self.doubt(b.base, chain[-1])
        try:
            y, steps = self.planner(b.base, self.forced(chain[-1]), finite=not doubt).resample(b, x, axes)
        except Refusal as refusal:
            raise Refusal(f"{doubt}, and {refusal}" if doubt else str(refusal)) from None
        summary = ", then ".join(steps) or "removed, since it changes nothing"
        if len(chain) > 1:
            summary = f"merged with {', '.join(each.label for each in chain[:-1])}; {summary}"
        return y, summary

    def alone(self, b: Builder, chain: tuple[Node, ...], axes: Mapping[int, Axis], fill: float = 0.0) -> str:
        y, summary = self.lowered(b, chain[0].inputs[0], chain, axes)
        b.bind(fill_outside(b, y, axes, fill), chain[-1].output)
        return summary

    def absorbed(self, b: Builder, chain: tuple[Node, ...], axes: Mapping[int, Axis], conv: Node) -> str:
        _, summary = self.lowered(b, chain[0].inputs[0], chain, axes)
        b.supersede(conv, merge_into_last(b, conv))
        return f"{summary}, absorbing {conv.label}"

    def commuted(self, b: Builder, chain: tuple[Node, ...], axes: Mapping[int, Axis], conv: Node) -> str:
        y, summary = self.lowered(b, b.copy(conv, chain[0].inputs[0]), chain, axes)
        b.supersede(conv, y)
        return f"{summary}, with {conv.label} moved in front"
