"""The cheapest legal way to compute a sampling: a shortest path, with one lowering for each step."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node, Shape
from prepfold.graph.ir import UNNAMED
from prepfold.graph.ops import CONVS, RESIZE_OPS
from prepfold.resize.lowerings import LAST_RESORT, LOWERINGS
from prepfold.resize.lowerings.common import Emit, Lowering
from prepfold.resize.splits import splits
from prepfold.resize.views import through_nchw
from prepfold.sampling.matrices import Axis, Sampling
from prepfold.sampling.resize_node import NEEDS_SHAPE
from prepfold.targets.target import Target
from prepfold.targets.verdicts import Price

Pricer = Callable[[Graph, Iterable[Node]], Price]


@dataclass(frozen=True)
class ResizePlan:
    steps: tuple[tuple[str, Emit], ...] = ()
    price: Price = field(default_factory=Price)

    def __add__(self, other: ResizePlan) -> ResizePlan:
        return ResizePlan(self.steps + other.steps, self.price + other.price)


class Planner:
    def __init__(self, graph: Graph, lowerings: Mapping[str, Lowering], price: Pricer, finite: bool = True) -> None:
        """Unless the input is `finite`, no plan has a weight of 0, which would spread a NaN or an infinity."""
        self.graph, self.lowerings, self.price, self.finite = graph, lowerings, price, finite
        self._searches: dict[object, _PathSearch] = {}

    def resample(self, b: Builder, x: str, axes: Mapping[int, Axis]) -> tuple[str, list[str]]:
        """Emit the best plans for a tensor of any layout. Returns the result and the lowerings used."""
        used = []

        def lower(image: str, sampling: Sampling) -> str:
            plan = self.plan(sampling, b.shape(image)[:2], b.dtype(image))
            if not sampling.is_static and not (plan and plan.price.legal):
                raise Refusal(f"no legal form works for every input size; {NEEDS_SHAPE}")
            if plan is None:
                tried = "no lowering" if len(self.lowerings) > 1 else f"{next(iter(self.lowerings))} never"
                raise Refusal(f"{tried} gives these weights in {b.dtype(image)} at opset {b.graph.opset}")
            for name, emit in plan.steps:
                image = emit(b, image)
                used.append(name)
            return image

        return through_nchw(b, x, axes, lower), used

    def plan(self, sampling: Sampling, leading: Shape, dtype: np.dtype[Any]) -> ResizePlan | None:
        """For a tensor with batch and channels `leading`. The plan is illegal only if all are."""
        if not sampling.resized:
            return ResizePlan()
        if (leading, dtype) not in self._searches:
            self._searches[leading, dtype] = _PathSearch(self, leading, dtype)
        return self._searches[leading, dtype].shortest(sampling)


def resampled(b: Builder, x: str, axes: Mapping[int, Axis], target: Target, finite: bool = True) -> str:
    """By whichever lowerings are cheapest."""
    return Planner(b.base, LOWERINGS, target.price, finite).resample(b, x, axes)[0]


class _PathSearch:
    def __init__(self, planner: Planner, leading: Shape, dtype: np.dtype[Any]) -> None:
        self.planner, self.leading, self.dtype = planner, leading, dtype
        self.steps: dict[object, ResizePlan | None] = {}
        pixel = Builder(planner.graph, "pixel")
        pixel.op("Identity", pixel.declare("x", dtype, (*leading, 1, 1)))
        self.bytes_per_pixel = planner.price(pixel.graph, pixel.nodes).cost.traffic_bytes / 2

    def shortest(self, sampling: Sampling) -> ResizePlan | None:
        best, seen, arrival = None, set(), count()
        frontier = [((False, 0.0), next(arrival), ResizePlan(), sampling)]
        while frontier:
            _, _, done, rest = heapq.heappop(frontier)
            if rest.key in seen or not self.could_beat(best, done, rest):
                continue
            seen.add(rest.key)
            if (last := self.step(rest)) and (best is None or (done + last).price.rank < best.price.rank):
                best = done + last
            for first, second in splits(rest):
                if self.could_beat(best, done, first, second) and (head := self.step(first)):
                    heapq.heappush(frontier, ((done + head).price.rank, next(arrival), done + head, second))
        return best

    def could_beat(self, best: ResizePlan | None, done: ResizePlan, *steps: Sampling) -> bool:
        """Whatever its lowering, a step writes its result, and reads as much or else its whole input."""
        sizes = [(each.rows.length * each.columns.length, each.rows.size * each.columns.size) for each in steps]
        floor = self.bytes_per_pixel * sum(min(before, after) + after for before, after in sizes)
        return best is None or (not done.price.legal, done.price.score + floor) < best.price.rank

    def step(self, sampling: Sampling) -> ResizePlan | None:
        """The best single lowering."""
        if sampling.key not in self.steps:
            best = None
            for name, lowering in self.planner.lowerings.items():
                if name not in LAST_RESORT or not (best and best.price.legal):
                    for emit in lowering(sampling):
                        best = self.tried(name, emit, sampling, best) or best
            self.steps[sampling.key] = best
        return self.steps[sampling.key]

    def tried(self, name: str, emit: Emit, sampling: Sampling, rival: ResizePlan | None) -> ResizePlan | None:
        draft = _Draft(self.planner, rival)
        lengths = (f"{UNNAMED}{i}" if axis.dynamic else axis.length for i, axis in sampling.axes.items())
        try:
            emit(draft, draft.declare("x", self.dtype, (*self.leading, *lengths)))
        except Refusal:
            return None
        return ResizePlan(((name, emit),), draft.price)


class _Draft(Builder):
    """Prices each node as it comes, and gives up once it cannot beat its rival."""

    def __init__(self, planner: Planner, rival: ResizePlan | None) -> None:
        super().__init__(planner.graph, "draft")
        self.planner, self.rival, self.price = planner, rival, Price()

    def add(self, node: Node) -> str:
        if not self.planner.finite and self.weighs_by_zero(node):
            raise Refusal("it would spread NaN")
        output = super().add(node)
        self.price += self.planner.price(self.graph, [node])
        if self.rival and self.price.rank >= self.rival.price.rank:
            raise Refusal("another form is cheaper")
        return output

    def weighs_by_zero(self, node: Node) -> bool:
        if node.kind in RESIZE_OPS:
            return bool(node.attrs["mode"] != "nearest")
        weights = [self.constants[name] for name in node.inputs if name in self.constants]
        return node.op in (*CONVS, "MatMul", "Mul") and not all(each.all() for each in weights)
