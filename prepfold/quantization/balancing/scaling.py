"""Writing scales into a model's weights."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from prepfold.graph import Array, Builder, Graph, Node
from prepfold.graph.build import absorb, renamed
from prepfold.quantization.balancing.groups import Groups


def scaled(graph: Graph, groups: Groups, scales: Array) -> tuple[Graph, dict[str, str]]:
    """`scales` has one for each id. Also returns the new names of the tensors that it changes."""
    drafts: dict[str, Builder] = {}

    def draft(name: str) -> Builder:
        return drafts.get(name) or drafts.setdefault(name, Builder(graph, name))

    names = {name: draft(name).fresh("scaled") for name, ids in groups.ids.items() if (scales[ids] != 1).any()}
    operands: dict[Node, dict[int, str]] = defaultdict(dict)
    for each in groups.weights:
        value, factors = graph.value(each.node.inputs[each.position]), scales[each.times] / scales[each.over]
        if value is not None and (factors != 1).any():
            copy = np.asarray(value * factors, value.dtype)  # Other nodes may read the same weights.
            operands[each.node][each.position] = draft(each.node.output).operand(copy)

    def rewritten(node: Node) -> list[Node]:
        new = renamed(node, names, outputs=True)
        if new is node and node not in operands:
            return [node]
        inputs = tuple(operands[node].get(position, name) for position, name in enumerate(new.inputs))
        return [replace(new, inputs=inputs, replaces=node.origins)]

    body = replace(graph.body.substituted(rewritten), outputs=tuple(names.get(name, name) for name in graph.outputs))
    types = {**graph.types, **{new: graph.types[old] for old, new in names.items()}}
    return absorb(replace(graph, body=body, types=types), drafts.values()), names
