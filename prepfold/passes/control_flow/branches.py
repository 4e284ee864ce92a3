"""An If as both of its branches and a Where, which lets nothing through from the one that is not taken.

That never costs more than twice what the dearer branch does.
"""

from prepfold.errors import Refusal
from prepfold.graph import Block, Builder, Graph, Node, is_static
from prepfold.graph.ops import SCATTERS

_INDEXED = ("Gather", "GatherND", "GatherElements", *SCATTERS)


def select(b: Builder, node: Node, added: int) -> str:
    branches: list[Block] = [node.attrs["then_branch"], node.attrs["else_branch"]]
    for branch in branches:
        for inner in branch.walk():
            _check_is_safe(b.graph, inner)
        b.nodes += branch.nodes
    condition = node.inputs[0]
    for name, first, second in zip(node.outputs, *(each.outputs for each in branches), strict=True):
        if b.shape(first) != b.shape(second) or not is_static(b.shape(first)):
            raise Refusal("its branches give results of different shapes")
        if len(b.shape(condition)) > len(b.shape(first)):
            condition = b.reshape(condition, [])
        if name:
            b.op("Where", condition, first, second, outputs=[name])
    return "If became both of its branches, and Where"


def _check_is_safe(graph: Graph, node: Node) -> None:
    """A branch may rely on its condition for an index or a divisor."""
    may_fail = node.kind in _INDEXED or (node.kind in ("Div", "Mod") and not graph.is_float(node.output))
    is_known = all(is_static(graph.shape(name)) for name in node.outputs if name)
    if (may_fail and not graph.is_constant(node.inputs[1])) or not is_known or node.kind == "Loop" or node.domain:
        raise Refusal(f"{node.op} {node.label!r} in a branch might fail, or never end, where that is not taken")
