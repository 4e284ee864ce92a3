"""Unrolling a Loop or a Scan whose trips can be counted ahead."""

import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Block, Builder, Node
from prepfold.graph.build import renamed_block
from prepfold.graph.inference import infer
from prepfold.graph.limits import check_unrolled
from prepfold.graph.parameters import required_value
from prepfold.passes.rewrites.cure import dims

_ON_DATA = "its number of trips depends on the data"


def unroll_loop(b: Builder, node: Node, added: int) -> str:
    """Trip by trip, so that a counter of the loop's own may end it too. `added` are the nodes of other loops."""
    body: Block = node.attrs["body"]
    most = int(required_value(b.graph, node.input(0), _ON_DATA).item()) if node.input(0) else sys.maxsize
    going, states = node.input(1) or b.operand(np.array(True)), list(node.inputs[2:])
    if not node.input(1) or _hands_on_condition(b, body):
        check_unrolled(added + most * len(body.nodes))
    collected: list[Sequence[str]] = []
    while len(collected) < most and required_value(b.graph, going, _ON_DATA).all():
        check_unrolled(added + len(b.nodes) + max(len(body.nodes), len(collected)))
        going, *results = _trip(b, body, [b.operand(np.array(len(collected), np.int64)), going, *states])
        if not node.input(1) and not required_value(b.graph, going, _ON_DATA).all():
            raise Refusal("its body ends it although it has no condition, on which runtimes disagree")
        states = results[: len(states)]
        collected.append(results[len(states) :])
    return _finish(b, node, states, collected)


def unroll_scan(b: Builder, node: Node, added: int) -> str:
    body: Block = node.attrs["body"]
    count = node.attrs["num_scan_inputs"]
    states, scanned = list(node.inputs[:-count]), node.inputs[-count:]
    axes, backwards = (node.attrs.get(f"scan_input_{key}", [0] * count) for key in ("axes", "directions"))
    trips = dims(b.graph, scanned[0])[axes[0]]
    check_unrolled(added + trips * (len(body.nodes) + 2 * count))
    collected = []
    for trip in range(trips):
        places = (trips - 1 - trip if each else trip for each in backwards)
        results = _trip(b, body, [*states, *(element(b, *each) for each in zip(scanned, axes, places, strict=True))])
        states = results[: len(states)]
        collected.append(results[len(states) :])
    return _finish(b, node, states, collected)


def element(b: Builder, x: str, axis: int, place: int) -> str:
    """Without that axis."""
    axis %= len(b.shape(x))
    return b.op("Squeeze", b.slice(x, {axis: range(place, place + 1)}), axes=[axis])


def stacked(b: Builder, parts: Sequence[str], axis: int) -> str:
    return b.concat([b.op("Unsqueeze", each, axes=[axis]) for each in parts], axis)


def _hands_on_condition(b: Builder, body: Block) -> bool:
    name = body.outputs[0]
    while copy := b.graph.made_by(name, "Identity"):
        name = copy.inputs[0]
    return name == body.inputs[1] or bool(np.all(b.graph.value(name)))


def _trip(b: Builder, body: Block, inputs: Sequence[str]) -> list[str]:
    """Adds one copy of the body, and gives its results: as constants where they are known."""
    inner = [name for block in body.wiring.inner_blocks for name in block.inputs]
    trip = b.fresh("trip")
    names = {name: f"{trip}/{name}" for name in (*body.wiring.producers, *inner)}
    b.types.update({names[name]: b.graph.types[name] for name in inner if name in b.graph.types})
    copy = renamed_block(body, names | dict(zip(body.inputs, inputs, strict=True)))
    copy = copy.substituted(lambda node: [replace(node, name=node.name and f"{trip}/{node.name}")])
    read = {name: None for node in copy.nodes for name in node.reads if name not in copy.wiring.producers}
    known = infer(replace(b.graph, body=replace(copy, inputs=tuple(n for n in read if n not in b.graph.constants))))
    b.nodes += copy.nodes
    b.types.update({name: known.types[name] for name in names.values() if name in known.types})
    return [b.operand(known.derived.get(name, name)) for name in copy.outputs]


def _finish(b: Builder, node: Node, states: Sequence[str], collected: Sequence[Sequence[str]]) -> str:
    count = len(node.outputs) - len(states)
    if count and not collected:
        raise Refusal("it makes no trip, and so gives empty results")
    axes, backwards = (node.attrs.get(f"scan_output_{key}", [0] * count) for key in ("axes", "directions"))
    columns = zip(zip(*collected, strict=True), axes, backwards, strict=False)
    results = [*states, *(stacked(b, parts[::-1] if is_back else parts, axis) for parts, axis, is_back in columns)]
    for result, name in zip(results, node.outputs, strict=True):
        if name:
            b.op("Identity", result, outputs=[name])
    return f"{node.op} unrolled: {len(collected)} trips"
