"""A body with a plan, as far as the search has brought it; fitting such a plan, and measuring it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import log10

from prepfold.graph import Graph
from prepfold.graph.runtime import Session
from prepfold.graph.threads import in_parallel
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.objective import Objective, typical, weighted_noise
from prepfold.quantization.optimizer.ranges import best_ranges
from prepfold.quantization.plan import Plan
from prepfold.quantization.sensitivity import Sensitivity, survey
from prepfold.quantization.simulator import Simulator, StepCache
from prepfold.quantization.statistics import Tensors
from prepfold.results import TuningStep
from prepfold.targets.target import Target

TO_EXPLORE = 12
"""So many pictures."""


@dataclass(frozen=True, eq=False)
class Version:
    model: QuantizedGraph
    plan: Plan
    surveyed: Mapping[str, Sensitivity]
    noise: float
    """On the held-out pictures, against the original."""
    extra: float = 0
    """An estimate of its traffic beyond the plain build's, as a share of that."""
    steps: tuple[TuningStep, ...] = ()
    rewrites: tuple[str, ...] = ()
    """Those of the steps that changed the graph before any adjustment."""
    exact: "Version | None" = None
    """If it is adjusted: the last version that computes what the original does."""


@dataclass(frozen=True)
class Fitter:
    body: Graph
    target: Target
    objective: Objective
    fitting: Sequence[Tensors]
    held_out: Sequence[Tensors]
    least_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """That some tensors need, whatever these pictures show."""

    def fitted(self, graph: Graph) -> Version:
        model = QuantizedGraph(graph, self.target.scheme)
        surveyed = survey(model, self.objective, self.fitting[:TO_EXPLORE])
        plan = self.plan(model, surveyed)
        return Version(model, plan, surveyed, self.measure(model, plan))

    def plan(self, model: QuantizedGraph, surveyed: Mapping[str, Sensitivity], caution: float = 1) -> Plan:
        ranges = {name: (each.low, each.high) for name, each in best_ranges(model, surveyed, caution).items()}
        for name in ranges.keys() & self.least_ranges.keys():
            ranges[name] = ranges[name][0], max(ranges[name][1], self.least_ranges[name][1])
        return Plan(ranges=ranges)

    def measure(self, model: QuantizedGraph, plan: Plan, cache: StepCache | None = None) -> float:
        """Several plans for one model may share a `cache`."""
        simulator = Simulator(model, {}, plan, cache or StepCache())
        return self._noise(lambda feeds: simulator.rounded(feeds, self.objective.ends), len(self.held_out))

    def float_noise(self, graph: Graph) -> float:
        return self._noise(Session(graph.exposing(self.objective.ends), threads=1).run, len(self.held_out) // 2 or 1)

    def _noise(self, run: Callable[[Tensors], Tensors], count: int) -> float:
        def noise(feeds: Tensors, exact: Tensors, weights: Tensors) -> float:
            return weighted_noise(exact, self.objective.outputs({**feeds, **run(feeds)}), weights)

        pictures = [(feeds, *expected) for feeds, expected in zip(self.held_out[:count], self._expected, strict=False)]
        return typical(in_parallel(lambda each: noise(*each), pictures))

    @cached_property
    def _expected(self) -> list[tuple[Tensors, Tensors]]:
        """The original's outputs on the held-out pictures, and their weights."""
        session = Session(self.body.exposing(self.objective.ends))
        every = (self.objective.outputs({**feeds, **session.run(feeds)}) for feeds in self.held_out)
        return [(outputs, self.objective.weights(outputs)) for outputs in every]


def after(old: Version, new: Version, what: str, is_exact: bool = True) -> Version:
    gain = 10 * log10(max(old.noise, 1e-15) / max(new.noise, 1e-15))
    step = TuningStep(change=what, exact=is_exact, gain_db=gain, extra_traffic=new.extra - old.extra)
    exact = old.exact or (None if is_exact else old)
    rewrites = (*old.rewrites, what) if is_exact and not old.exact and new.model is not old.model else old.rewrites
    return replace(new, steps=(*old.steps, step), rewrites=rewrites, exact=exact)
