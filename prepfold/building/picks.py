"""Judging values that a tail gives for the places that it picks, such as boxes that survive a suppression.

A near tie changes which places those are, and their order, and then no value lines up with the float model's. So the
tail is given the float model's picks, and the scores that it would have picked by are judged as well.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from prepfold.graph import Graph
from prepfold.graph.runtime import Session
from prepfold.quantization.statistics import Tensors
from prepfold.tasks.base import Outputs

_PICKING = ("NonMaxSuppression", "NonZero", "TopK")


class Picks:
    def __init__(self, whole: Graph, tail: Graph, outputs: Collection[str]) -> None:
        """Of the `outputs`, it takes on those that follow a pick."""
        followers, nodes = set[str](), []
        for node in replace(tail.body, outputs=tuple(outputs)).pruned().nodes:
            if node.kind in _PICKING and node.outputs[-1] in whole.producers:
                nodes.append(node)
            if node in nodes or not followers.isdisjoint(node.reads):
                followers.update(node.outputs)
        self.outputs = [name for name in outputs if name in followers]
        self.scores = tuple({name: None for node in nodes for each in node.inputs for name in _floats(tail, each)})
        self._picked = [name for node in nodes for name in node.outputs]
        if self.outputs:
            rest = tuple(node for node in tail.body.nodes if node not in nodes)
            held = replace(
                tail.body, nodes=rest, inputs=(*tail.inputs, *self._picked), outputs=(*self.outputs, *self.scores)
            )
            self._held, self._float = (
                Session(tail.with_body(held)),
                Session(whole.exposing([*self._picked, *self.scores])),
            )

    def run(self, feeds: Tensors, body: Tensors) -> tuple[Outputs, Outputs]:
        """Those outputs and scores: of the float model, and of the tail on the chip's `body`."""
        if not self.outputs:
            return {}, {}
        exact = self._float.run(feeds)
        chip = self._held.run({**feeds, **body, **{name: exact[name] for name in self._picked}})
        return {name: exact[name] for name in chip}, chip


def _floats(graph: Graph, name: str) -> Iterator[str]:
    """A mask stands for the scores that it is made of."""
    if not name or graph.is_constant(name):
        return
    if graph.is_float(name):
        yield name
    elif graph.dtype(name) == "bool" and (maker := graph.producers.get(name)):
        for each in maker.inputs:
            yield from _floats(graph, each)
