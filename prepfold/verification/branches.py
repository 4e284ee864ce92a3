"""Which branches and loop bodies the probes reach."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from prepfold.graph import Graph, Node
from prepfold.graph.ops import SHAPE_QUERIES


class Coverage:
    def __init__(self, graph: Graph, has_dynamic_inputs: bool) -> None:
        varying = _varying(graph, has_dynamic_inputs)
        self._nested = [
            node
            for node in graph.nodes
            if node.kind == "If" and node not in graph.body.nodes and node.input(0) in varying
        ]
        self._controls = {
            node: names
            for node in graph.body.nodes
            if node.kind in ("If", "Loop") and (names := [name for name in node.inputs[:2] if name in varying])
        }
        self._taken: set[tuple[Node, bool]] = set()

    @property
    def watched(self) -> list[str]:
        """An If's condition; a Loop's count and first condition."""
        return [name for names in self._controls.values() for name in names]

    def record(self, values: Mapping[str, Any]) -> None:
        for node, names in self._controls.items():
            self._taken.add((node, all(np.all(values[name] > 0) for name in names)))

    def gaps(self) -> Iterator[str]:
        for node in self._controls:
            parts = {True: "then branch", False: "else branch"} if node.kind == "If" else {True: "body"}
            for key, part in parts.items():
                if (node, key) not in self._taken:
                    yield f"the {part} of {node.op} {node.label!r}, which no probe took"
        for node in self._nested:
            yield f"which branches of If {node.label!r} the probes took, since it lies in a subgraph"


def _varying(graph: Graph, shapes_vary: bool) -> set[str]:
    """The tensors that depend on what is fed."""
    if not graph.body.wiring.inner_blocks:
        return set()
    found = {name for block in (graph.body, *graph.body.wiring.inner_blocks) for name in block.inputs}
    for node in graph.nodes:
        if not found.isdisjoint(node.reads) and (shapes_vary or node.kind not in SHAPE_QUERIES):
            found.update(node.outputs)
    return found
