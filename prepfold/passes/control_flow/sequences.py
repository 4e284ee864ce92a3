"""Reading a sequence of tensors whose members are known, as a Python list is once its loop is unrolled."""

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Node
from prepfold.graph.parameters import required_value
from prepfold.passes.control_flow.loops import element, stacked
from prepfold.passes.rewrites.cure import dims


def pick_from_sequence(b: Builder, node: Node, added: int) -> str:
    members, place = _members(b, node.inputs[0]), _place(b, node.inputs[1])
    if not -len(members) <= place < len(members):
        raise Refusal("its place lies outside the sequence")
    b.op("Identity", members[place], outputs=[node.output])
    return "SequenceAt became the tensor that it picks"


def join_sequence(b: Builder, node: Node, added: int) -> str:
    if not (members := _members(b, node.inputs[0])):
        raise Refusal("its sequence is empty")
    join = stacked if node.attrs.get("new_axis") else Builder.concat
    b.op("Identity", join(b, members, node.attrs["axis"]), outputs=[node.output])
    return "ConcatFromSequence became Concat"


def _place(b: Builder, name: str) -> int:
    return int(required_value(b.graph, name, "its place in the sequence is computed at run time").item())


def _members(b: Builder, name: str) -> list[str]:
    insertions = []
    while node := b.base.made_by(name, "SequenceInsert", "Identity"):
        insertions.append(node)
        name = node.inputs[0]
    first = b.base.made_by(name, "SequenceEmpty", "SequenceConstruct", "SplitToSequence")
    if first is None:
        raise Refusal("the members of its sequence are not known ahead")
    members = _parts(b, first) if first.kind == "SplitToSequence" else list(first.inputs)
    for each in reversed(insertions):
        if each.kind == "SequenceInsert":
            members.insert(_place(b, each.input(2)) if each.input(2) else len(members), each.inputs[1])
    return members


def _parts(b: Builder, split: Node) -> list[str]:
    x = split.inputs[0]
    axis = split.attrs.get("axis", 0) % len(b.shape(x))
    length = dims(b.graph, x)[axis]
    if not split.input(1) and not split.attrs.get("keepdims", 1):
        return [element(b, x, axis, place) for place in range(length)]
    sizes = required_value(b.graph, split.inputs[1], "its parts vary") if split.input(1) else np.array(1)
    starts = (np.cumsum(sizes) - sizes).tolist() if sizes.ndim else list(range(0, length, int(sizes)))
    return [b.slice(x, {axis: range(*each)}) for each in zip(starts, [*starts[1:], length], strict=True)]
