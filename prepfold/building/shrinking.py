"""Shrinking a model on which the compiler fails, to a small piece on which it still does."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from onnx.helper import set_model_props

from prepfold.conversion.compiling import compile_on_noise
from prepfold.graph import Block, Graph, Node, is_static
from prepfold.graph.halves import METADATA_KEY as TAIL_KEY
from prepfold.preprocess.record import METADATA_KEY as RECORD_KEY
from prepfold.targets.target import Target
from prepfold.vendors.backend import ToolchainRun
from prepfold.vendors.toolchain import Toolchain

_MOST_TRIALS, _MOST_TRIALS_OF_A_HANG = 40, 2
_FEW = 16
"""So few nodes are also tried without each in turn."""


def shrunk(graph: Graph, failure: ToolchainRun, toolchain: Toolchain, target: Target) -> Graph:
    """Bisects for the last node that is needed and then for the first. At worst it gives the whole model."""
    trials = iter(range(_MOST_TRIALS_OF_A_HANG if failure.has_timed_out else _MOST_TRIALS))

    def fails(nodes: Sequence[Node]) -> bool:
        part = _piece(graph, nodes)
        is_typed = all(is_static(part.shape(name)) and part.dtype(name) for name in (*part.inputs, *part.outputs))
        if not part.inputs or not is_typed or next(trials, None) is None:
            return False
        return _kind(compile_on_noise(toolchain, part, target).error or "") == _kind(failure.report.error or "")

    nodes = _shortest([node for node in graph.body.nodes if not graph.is_constant(node.output)], fails)
    last = replace(graph.body, outputs=nodes[-1].outputs).pruned().nodes
    if len(upstream := [node for node in nodes if node in last]) < len(nodes) and fails(upstream):
        nodes = upstream
    nodes = _shortest(nodes[::-1], lambda some: fails(some[::-1]))[::-1]
    for node in nodes[1:-1] if len(nodes) <= _FEW else ():
        if fails(rest := [each for each in nodes if each is not node]):
            nodes = rest
    return _piece(graph, nodes)


def _shortest(nodes: list[Node], fails: Callable[[Sequence[Node]], bool]) -> list[Node]:
    """The shortest start of a list that fails."""
    sound, failing = 0, len(nodes)
    while failing - sound > 1:
        middle = (sound + failing) // 2
        sound, failing = (sound, middle) if fails(nodes[:middle]) else (middle, failing)
    return nodes[:failing]


def _piece(graph: Graph, nodes: Sequence[Node]) -> Graph:
    inside = set(nodes)
    made = [name for node in nodes for name in node.outputs if name]
    outer = {*graph.inputs, *(name for node in graph.body.nodes if node not in inside for name in node.outputs)}
    read = dict.fromkeys(name for node in nodes for name in node.reads)
    inputs = tuple(name for name in read if name in outer and not graph.is_constant(name))
    outputs = tuple(name for name in made if name in graph.outputs or not inside.issuperset(graph.consumers[name]))
    kept = tuple(node for node in graph.body.nodes if node in inside or graph.is_constant(node.output))
    metadata = {key: value for key, value in graph.metadata.items() if key not in (RECORD_KEY, TAIL_KEY)}
    part = graph.with_body(Block(kept, inputs, outputs, graph.body.name))
    return part.with_header(lambda header: set_model_props(header, metadata))


def _kind(error: str) -> str:
    """Without the numbers and names that differ from piece to piece."""
    return re.sub(r"'[^']*'|0x\w+|\d+", "", error)
