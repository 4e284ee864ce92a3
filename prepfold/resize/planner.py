"""The cheapest legal way to compute a sampling: one lowering, or several in a row."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Shape
from prepfold.graph.ir import UNNAMED
from prepfold.resize.lowerings.common import Emit, Lowering
from prepfold.resize.sampling import Sampling
from prepfold.resize.splits import splits
from prepfold.verdicts import Price


@dataclass(frozen=True)
class Plan:
    steps: tuple[tuple[str, Emit], ...]
    price: Price

    def emit(self, b: Builder, x: str) -> str:
        for _, step in self.steps:
            x = step(b, x)
        return x


class Planner:
    def __init__(self, graph: Graph, lowerings: Mapping[str, Lowering], price: Callable[[Builder], Price]) -> None:
        self.graph, self.lowerings, self.price = graph, lowerings, price
        self.plans: dict[object, Plan | None] = {}
        self.refusals: dict[str, None] = {}

    def plan(self, sampling: Sampling, leading: Shape, dtype: np.dtype[np.generic]) -> Plan | None:
        """For a tensor with batch and channels `leading`. The plan is illegal only if all are."""
        if not sampling.resized:
            return Plan((), Price())
        key = (sampling.rows.key, sampling.columns.key, leading, dtype)
        if key not in self.plans:
            best = min(self._single_steps(sampling, leading, dtype), key=_rank, default=None)
            for first, second in splits(sampling):
                head = self.plan(first, leading, dtype)
                if head and (not best or _rank(head) < _rank(best)) and (tail := self.plan(second, leading, dtype)):
                    joined = Plan(head.steps + tail.steps, head.price + tail.price)
                    best = min(best or joined, joined, key=_rank)
            self.plans[key] = best
        return self.plans[key]

    def _single_steps(self, sampling: Sampling, leading: Shape, dtype: np.dtype[np.generic]) -> Iterator[Plan]:
        lengths = [f"{UNNAMED}{i}" if axis.dynamic else axis.length for i, axis in sampling.axes.items()]
        for name, lowering in self.lowerings.items():
            for emit in lowering(sampling):
                draft = Builder(self.graph, "draft")
                try:
                    emit(draft, draft.declare("x", dtype, (*leading, *lengths)))
                except Refusal as refusal:
                    self.refusals[str(refusal)] = None
                else:
                    yield Plan(((name, emit),), self.price(draft))


def _rank(plan: Plan) -> tuple[bool, float]:
    return plan.price.rank
