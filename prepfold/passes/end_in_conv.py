"""A node that an NPU runs anywhere but last gets a Conv after it, which changes nothing."""

from dataclasses import replace

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.ir import Block
from prepfold.graph.ops import BLOCK_MOVES, RESIZE_OPS
from prepfold.passes.base import Outcome, rewrite_each
from prepfold.passes.driver import legalize
from prepfold.passes.job import Job
from prepfold.passes.rewrites.lower_resize import LowerResize
from prepfold.resize.lowerings.common import channels, conv, for_each_channel
from prepfold.results import Change
from prepfold.targets.traits import is_last

_OPS = (*RESIZE_OPS, *BLOCK_MOVES, "Pad", "Slice", "MaxPool", "Mul")


def end_in_conv(graph: Graph, job: Job) -> Outcome:
    """Ahead of the lowering of Resize, which may then end in any op."""

    def rewrite(b: Builder, node: Node) -> Change | None:
        is_image = len(graph.shape(node.output) or ()) == 4
        if not (is_image and is_last(graph, node) and (verdict := job.target.judge(graph, node))):
            return None
        if node.op == "Transpose" and verdict.status != "wrong":  # On the CPU it is only the output's layout.
            return None
        if any(reader.kind in _OPS for reader in graph.consumers[node.output]) or len(node.outputs) > 1:
            return None
        try:
            y = b.copy(node)
            b.bind(conv(b, y, for_each_channel(b, y, np.ones((1, 1, 1))), group=channels(b, y)), node.output)
        except Refusal:
            return None
        inner = b.in_context(node)
        if job.target.judge(inner, b.nodes[0]) == verdict or _severity(inner, b, job) > verdict.severity:
            return None
        return Change(node=node.label, summary="a Conv that changes nothing now follows it")

    return rewrite_each(graph, job, (*_OPS, "Transpose"), rewrite)


def _severity(inner: Graph, b: Builder, job: Job) -> int:
    """Of the draft once it is lowered. A node that is right on the CPU may be wrong on the NPU."""
    node = b.nodes[0]
    if node.kind in RESIZE_OPS and not LowerResize(job).doubt(b.base, node):
        alone = replace(inner, body=Block(tuple(b.nodes), node.inputs[:1], (b.nodes[-1].output,)))
        lowered = legalize(alone, job, LowerResize, [LowerResize]).graph
        return job.target.price(lowered, lowered.nodes).severity
    return job.target.price(inner, b.nodes).severity
