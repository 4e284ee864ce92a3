"""Trying the steps in turn on the host, and keeping those that pictures which did not shape them show to help."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from prepfold.graph import Graph
from prepfold.options.keywords import Progress
from prepfold.quantization.balancing import balance
from prepfold.quantization.balancing.tracing import trace
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.optimizer import gates
from prepfold.quantization.optimizer.attention import balance_attention
from prepfold.quantization.optimizer.biases import corrected, recentred
from prepfold.quantization.optimizer.ranges import Range, best_ranges
from prepfold.quantization.optimizer.rotation import rotate_streams
from prepfold.quantization.optimizer.stretching import stretch
from prepfold.quantization.optimizer.taming import tame
from prepfold.quantization.optimizer.versions import TO_EXPLORE, Fitter, Version, after
from prepfold.quantization.optimizer.weights import weight_noise
from prepfold.quantization.optimizer.widening import Widening
from prepfold.quantization.plan import Plan
from prepfold.quantization.sensitivity import survey
from prepfold.quantization.simulator import StepCache
from prepfold.quantization.traffic import Traffic
from prepfold.targets.target import Target

PRICE = 0.15
"""In noise, of the plain build's traffic once more. So 10% more traffic must spare a noise of 0.015."""
_CHANNEL_SCALES = (1.0, 1024.0)
_TAMINGS = (80, 40, 28, 20, 14, 10, 7, 5)
_BEARABLE = 0.008
"""The noise that an adjustment may bring in float."""
_CAUTIONS = (0.3, 3, 300)
"""On the harm of clipping. The last leaves whole all that matters, as the usual calibration does."""
_WORTH = 0.97
"""Of the noise before. Less of a gain may be chance."""
_NOTABLE = 0.005
"""Of the noise: weights that add less are left to plain rounding."""


@dataclass(frozen=True)
class Search:
    fitter: Fitter
    keep: Collection[str] = ()
    """Nodes that no scale may pass."""
    price: float = PRICE

    def best(self, extra: float, is_exact: Callable[[Graph, Graph], bool], progress: Progress = iter) -> Version:
        """In int8 alone, with up to `extra` more traffic. `is_exact` verifies a body against its former self."""

        def reshaped(version: Version) -> Version:
            new = self._equalized(self._rotated(version), extra)
            return new if new is version or is_exact(version.model.graph, new.model.graph) else version

        version = self.ranged
        stages = [self._stretched, self._tamed, reshaped, self._refitted, self._corrected, self._recentred]
        for stage in progress(stages):
            version = stage(version)
        return version

    def widened(self, version: Version, extra: float) -> Version:
        """With layers in 16 bits, for up to `extra` more traffic in all."""
        model = QuantizedGraph(version.model.graph, version.model.scheme.for_widening())
        noise = {name: each.noise for name, each in best_ranges(version.model, version.surveyed).items()}
        noise |= weight_noise(version.model, version.surveyed)
        scale = version.noise / max(sum(noise.values()), 1e-30)
        choice = Widening(model, {name: scale * each for name, each in noise.items()}, self._traffic(model))
        if not (wide := choice.within(extra - version.extra, self.price)):
            return version
        plan = replace(version.plan, wide=wide)
        new = replace(
            version, plan=plan, noise=self.fitter.measure(version.model, plan), extra=version.extra + choice.extra(wide)
        )
        return after(version, new, f"layers in 16 bits: {len(model.layers_with(wide))}")

    @cached_property
    def ranged(self) -> Version:
        """The body as it is, with ranges of our own."""
        new = self.fitter.fitted(self.fitter.body)
        extremes = {name: (each.low.min(), each.high.max()) for name, each in new.surveyed.items()}
        plain = replace(
            new,
            plan=Plan(),
            noise=self.fitter.measure(new.model, Plan(ranges={**extremes, **self.fitter.least_ranges})),
        )
        return after(plain, new, "ranges chosen by their effect")

    def _stretched(self, version: Version) -> Version:
        graph, count = stretch(version.model.graph, version.surveyed)
        # Most of its gain is the room that it makes for equalizing.
        if count and (new := self.fitter.fitted(graph)).noise < version.noise:
            return after(
                version, new, f"capped activations with their faint channels stretched: {count}", is_exact=False
            )
        return version

    def _tamed(self, version: Version) -> Version:
        """As far as the float model bears it."""
        tamed = None
        for most in _TAMINGS:
            graph, count = tame(version.model, version.surveyed, most)
            if count and self.fitter.float_noise(graph) > max(_BEARABLE, version.noise / 15):
                break
            tamed = (graph, count) if count else None
        if tamed and self._is_better(new := self.fitter.fitted(tamed[0]), version):
            return after(version, new, f"neurons with huge values scaled down: {tamed[1]}", is_exact=False)
        return version

    def _rotated(self, version: Version) -> Version:
        graph, norms = rotate_streams(version.model.graph, version.surveyed)
        if not self._is_legal(graph):
            graph, norms = version.model.graph, 0
        graph, attentions = balance_attention(graph, version.surveyed)
        if not (norms or attentions) or not self._is_better(new := self.fitter.fitted(graph), version):
            return version
        parts = {
            f"the residual stream of {norms} norms rotated": norms,
            f"{attentions} attentions balanced": attentions,
        }
        return after(version, new, ", ".join(text for text, count in parts.items() if count))

    def _equalized(self, version: Version, extra: float) -> Version:
        """With the gates split that are worth their traffic; or else without any."""
        ranges = best_ranges(version.model, version.surveyed)
        expected = sum(each.noise for each in ranges.values())
        worthwhile = self._gates(version, ranges, extra)
        for chosen in [worthwhile, []] if worthwhile else [[]]:
            graph, twins = gates.split(version.model.graph, chosen)
            floors = {name: gate.floor for name, gate in twins.items()}
            surveyed = {**version.surveyed, **{name: version.surveyed[gate.result] for name, gate in twins.items()}}
            model, groups = QuantizedGraph(graph, version.model.scheme), trace(graph, self.keep, False)
            done = balance(model, groups, self.fitter.fitting, _CHANNEL_SCALES, (), floors, surveyed)
            if sum(each.gain for each in done.choices.values()) <= (1 - _WORTH) * expected:
                continue
            new = replace(self.fitter.fitted(done.graph), extra=sum(each.extra for each in chosen))
            if self._is_better(new, version):
                what = f"regions with their channels equalized: {len(done.choices)}"
                return after(version, new, f"gates split: {len(chosen)}; {what}" if chosen else what)
        return version

    def _gates(self, version: Version, ranges: Mapping[str, Range], extra: float) -> list[gates.Gate]:
        model, chosen = version.model, []
        found = gates.gates(model, version.surveyed, ranges, self._traffic(model))
        for gate in sorted(found, key=lambda each: -each.gain / each.extra):
            is_worth = gate.gain > max(self.price * gate.extra, _NOTABLE * version.noise / 10)
            if is_worth and gate.extra <= extra and gate.product.label not in self.keep:
                chosen.append(gate)
                extra -= gate.extra
        if self._is_legal(gates.split(model.graph, chosen)[0]):
            return chosen
        return [gate for gate in chosen if self._is_legal(gates.split(model.graph, [gate])[0])]

    def _refitted(self, version: Version) -> Version:
        """On all the pictures, and with clipping weighed as the held-out ones like it best."""
        rest = survey(version.model, self.fitter.objective, self.fitter.fitting, TO_EXPLORE)
        surveyed = {name: each.joined(rest[name]) if name in rest else each for name, each in version.surveyed.items()}
        plans = [self.fitter.plan(version.model, surveyed, caution) for caution in (1, *_CAUTIONS)]
        cache = StepCache()
        noises = [self.fitter.measure(version.model, plan, cache) for plan in plans]
        at = int(np.argmin(noises)) if min(noises) < _WORTH * noises[0] else 0
        new = replace(version, plan=plans[at], surveyed=surveyed, noise=noises[at])
        return after(version, new, "ranges refitted on all the pictures")

    def _corrected(self, version: Version) -> Version:
        noise = weight_noise(version.model, version.surveyed)
        rounded = {name for name, each in noise.items() if each > _NOTABLE * version.noise}
        graph = corrected(version.model, version.plan, self.fitter.fitting, rounded)
        what = f"biases corrected; layers whose weights are rounded by their effect: {len(rounded)}"
        return self._adjusted(version, graph, what if rounded else "biases corrected")

    def _recentred(self, version: Version) -> Version:
        """Where adjustments have moved the float outputs."""
        if version.exact and self.fitter.float_noise(version.model.graph) > version.noise / 5:
            graph = recentred(version.model, version.plan, self.fitter.body, self.fitter.fitting)
            return self._adjusted(version, graph, "the outputs' mean error taken out") if graph else version
        return version

    def _adjusted(self, version: Version, graph: Graph, what: str) -> Version:
        """So slightly that its ranges still hold."""
        model = QuantizedGraph(graph, version.model.scheme)
        new = replace(version, model=model, noise=self.fitter.measure(model, version.plan))
        return after(version, new, what, is_exact=False) if new.noise < version.noise else version

    def _is_better(self, new: Version, old: Version) -> bool:
        return new.noise + self.price * (new.extra - old.extra) < _WORTH * old.noise

    def _is_legal(self, graph: Graph) -> bool:
        """The target objects to no more of its nodes than of the body's."""
        return _objections(self.fitter.target, graph) <= self._objections

    def _traffic(self, model: QuantizedGraph) -> Traffic:
        return Traffic(model, self.fitter.target.lanes)

    @cached_property
    def _objections(self) -> int:
        return _objections(self.fitter.target, self.fitter.body)


def _objections(target: Target, graph: Graph) -> int:
    verdicts = (target.judge(graph, node) for node in graph.nodes)
    return sum(each.status in ("cpu", "wrong", "unsupported", "unknown") for each in verdicts if each)
