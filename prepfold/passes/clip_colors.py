"""YUV can stand for colours outside 0..255. Where a vendor's input stage lets them through, the graph clips them."""

from dataclasses import replace

import numpy as np

from prepfold.graph import Array, Builder, Graph
from prepfold.graph.build import absorb, renamed
from prepfold.passes.base import Outcome
from prepfold.passes.job import Job
from prepfold.preprocess.description import Description
from prepfold.preprocess.record import Record
from prepfold.results import Change
from prepfold.vendors.stages import per_channel


def clip_colors(graph: Graph, job: Job) -> Outcome:
    changes = []
    for name, d in Record.of(graph.metadata).hardware.items():
        if d.yuv and name in graph.inputs and (objections := job.target.judge_input(graph, name)):
            clipped = _clipped(graph, name, d)
            if set(objections) - set(job.target.judge_input(clipped, name)):
                graph = clipped
                changes.append(Change(node=name, summary="clipped to 0..255, which the input stage does not do"))
    return Outcome(graph, tuple(changes))


def _clipped(graph: Graph, name: str, d: Description) -> Graph:
    b = Builder(graph, f"{name}/colors")
    mean, factor = map(np.array, per_channel(Description(divisor=d.divisor, mean=d.mean, std=d.std)))
    middle, reach = (127.5 - mean) * factor, 127.5 * np.abs(factor)
    if np.ptp(middle) == np.ptp(reach) == 0:
        y = b.op("Clip", name, min=middle[0] - reach[0], max=middle[0] + reach[0])
    else:
        # A Clip has one range for all channels. That of -1..1 fills int8.
        planes = b.transpose(name, [d.model_layout.index(axis) for axis in "nchw"])
        unit = b.op("Clip", _scaled(b, planes, 1 / reach, -middle / reach), min=-1, max=1)
        y = b.transpose(_scaled(b, unit, reach, middle), ["nchw".index(axis) for axis in d.model_layout])
    body = graph.body.substituted(lambda node: [renamed(node, {name: y})])
    return absorb(replace(graph, body=replace(body, nodes=(*b.nodes, *body.nodes))), [b])


def _scaled(b: Builder, x: str, factor: Array, offset: Array) -> str:
    kernel = b.like(x, factor.reshape(-1, 1, 1, 1))
    return b.op("Conv", x, kernel, b.like(x, offset), group=len(factor), kernel_shape=[1, 1])
