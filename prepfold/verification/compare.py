"""Running several versions of a model against one run of the original."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prepfold.graph import Graph, is_static
from prepfold.graph.patterns import is_feature_map
from prepfold.graph.runtime import RunError
from prepfold.results import Check
from prepfold.verification.branches import Coverage
from prepfold.verification.compare_points import compare_points, hold_decisions
from prepfold.verification.difference import Difference
from prepfold.verification.original import Original, may_be_empty, reflections
from prepfold.verification.probes import Probe, Probes
from prepfold.verification.regions import before_last_node, region
from prepfold.verification.runner import Runner, Tensors, runners
from prepfold.verification.statistics import FLOAT16_TOLERANCE, FLOAT32_TOLERANCE, ErrorStatistics

_JITTER = 0.01
"""Of the tolerance. In float32 a few steps: about what adding the same numbers in another order does."""
_DRAWS = 4
"""A channel that is all but dead may rest on one value, whose noise can be small by chance."""
_SMALL_REGION = 8
"""In nodes. What is larger, the probes of the whole model exercise about as well."""


def compare(
    reference: Graph,
    candidates: Sequence[Graph],
    probes: Probes,
    *,
    inner: bool = True,
    approximate: bool = False,
    foreign: bool = False,
) -> list[Check]:
    """Check each candidate, whose types must be inferred.

    Without `inner`, only the outputs are compared. An `approximate` candidate is measured from end to
    end, and fails only if it cannot run or is not finite. A `foreign` one was edited by someone who stated no
    conditions, so each edit is also tried alone, on values that the probes may never bring it.
    """
    comparisons = [_Comparison(reference, candidate, inner, approximate) for candidate in candidates]
    probes = replace(probes, out_of_range=not approximate)
    try:
        if comparisons:
            _run(reference, comparisons, probes)
    except RunError as error:
        for comparison in comparisons:
            comparison.statistics.unverified.append(
                f"the whole model, since onnxruntime cannot run the original ({error}); "
                "only the rewritten regions were compared, each on its own"
            )
    for comparison in comparisons:
        comparison.check_regions(replace(probes, images=(), progress=iter), foreign)
    return [comparison.statistics.check(has_inputs=bool(reference.inputs)) for comparison in comparisons]


class _Comparison:
    def __init__(self, reference: Graph, candidate: Graph, inner: bool, approximate: bool = False) -> None:
        self.reference, self.candidate, self.inner, self.approximate = reference, candidate, inner, approximate
        self.points = compare_points(reference, candidate) if inner else []
        self.graph, self.held = candidate, dict[str, tuple[str, str]]()
        if inner and not approximate:
            self.graph, self.held = hold_decisions(reference, candidate)
        reachable = _top_level(reference) & _top_level(candidate)
        shared = [name for name in self.points if name in reachable and candidate.dtype(name)]
        self.pairs = list(dict.fromkeys([*self.held.values(), *((n, n) for n in (*shared, *reference.outputs))]))
        tolerance = None if approximate else _tolerance(reference, candidate)
        self.statistics = ErrorStatistics(
            tolerance,
            reference.outputs,
            tuple(candidate.producers),
            lambda name: is_feature_map(candidate, name) or is_feature_map(reference, name),
        )
        self.coverage = Coverage(candidate, _is_dynamic(candidate))
        if reference.outputs != candidate.outputs:
            self.statistics.fail(f"the outputs are {list(candidate.outputs)}, not {list(reference.outputs)}")

    def run(self, runner: Runner, probe: Probe, feeds: Tensors, expected: Tensors) -> None:
        if self.statistics.problem:
            return
        try:
            actual = runner.run(feeds | {name: expected[theirs] for name, (theirs, _) in self.held.items()})
        except RunError as error:
            named = (node.output for node in self.candidate.nodes if f"Name:'{node.name}'" in str(error) and node.name)
            self.statistics.fail(
                f"onnxruntime cannot run the result on the {probe.name} probe: {error}", next(named, None)
            )
            return
        self.coverage.record(actual)
        for theirs, ours in self.pairs:
            self.statistics.add(ours, probe, runner.difference(expected, theirs, ours))

    def check_regions(self, probes: Probes, foreign: bool) -> None:
        """Test on their own the rewrites that the whole model said nothing about: one in a branch, say."""
        unjudged = dict.fromkeys(self.statistics.unjudged(self.points))
        if foreign and self.statistics.off():
            return
        for point in self.points if foreign else unjudged:
            if self.statistics.problem:
                return
            old, new = region(self.reference, self.candidate, point)
            if point in unjudged:
                self.judge_alone(point, old, new, probes)
            elif max(len(old.nodes), len(new.nodes)) <= _SMALL_REGION:
                self.doubt_alone(point, old, new, probes)

    def judge_alone(self, point: str, old: Graph, new: Graph, probes: Probes) -> None:
        try:
            # The same custom op on the same inputs needs no running.
            found = [self.alone(*each, probes) for each in before_last_node(old, new) or [(old, new)]]
        except RunError as error:
            self.statistics.unverified.append(f"{point} ({error})")
            return
        for each in found:
            self.statistics.absorb(each)

    def doubt_alone(self, point: str, old: Graph, new: Graph, probes: Probes) -> None:
        """It is no failure, since the layers before it may never give such values."""
        try:
            problem = self.alone(old, new, probes).check().problem
        except RunError:
            return
        if problem:
            self.statistics.unverified.append(f"{point}, which agrees on the probes, but not when run alone: {problem}")

    def alone(self, old: Graph, new: Graph, probes: Probes) -> ErrorStatistics:
        comparison = _Comparison(old, new, inner=False, approximate=self.approximate)
        comparison.statistics.tolerance = self.statistics.tolerance
        _run(old, [comparison], probes)
        return comparison.statistics


def _run(reference: Graph, comparisons: Sequence[_Comparison], probes: Probes) -> None:
    pinned = comparisons[-1].candidate
    coverage = Coverage(reference, _is_dynamic(pinned))
    watched = [*(theirs for comparison in comparisons for theirs, _ in comparison.pairs), *coverage.watched]
    if _is_dynamic(pinned):
        watched += [*may_be_empty(reference), *(node.output for node in reflections(reference))]
    versions = (
        (comparison.graph, [*(ours for _, ours in comparison.pairs), *comparison.coverage.watched])
        for comparison in comparisons
    )
    own, *others = runners([(reference, watched), *versions])
    original = Original(own, probes, pinned)
    for probe, frames, expected in original.results():
        coverage.record(expected)
        for comparison, runner, following in zip(comparisons, others, [*others[1:], None], strict=True):
            comparison.run(runner, probe, probes.feeds(frames, comparison.candidate), expected)
            if following is not runner:
                runner.forget()
    _measure_noise(original, [comparison for comparison in comparisons if not comparison.statistics.problem])
    for comparison in comparisons:
        comparison.statistics.unverified += [*original.gaps, *coverage.gaps(), *comparison.coverage.gaps()]


def _measure_noise(original: Original, comparisons: Sequence[_Comparison]) -> None:
    """Only on the probes on which something is off, and only until that is explained or plainly is not."""

    def off(comparison: _Comparison, probe: Probe) -> set[str]:
        return {name for name, other in comparison.statistics.off() if other is probe}

    waiting = list(comparisons)
    for probe in {probe: None for comparison in comparisons for _, probe in comparison.statistics.off()}:
        if not (doubtful := [comparison for comparison in waiting if off(comparison, probe)]):
            continue
        expected, runs = original.disturbed(probe, _JITTER * (doubtful[0].statistics.tolerance or 0), _DRAWS)
        for moved in runs:
            for comparison in doubtful:
                names = off(comparison, probe)
                for theirs, ours in comparison.pairs:
                    if ours in names:
                        comparison.statistics.noise[ours, probe].append(Difference.of(expected[theirs], moved[theirs]))
                comparison.statistics.set_aside(outputs_too=comparison.inner)
            if not (doubtful := [comparison for comparison in doubtful if off(comparison, probe)]):
                break
        waiting = [comparison for comparison in waiting if comparison not in doubtful]


def _tolerance(reference: Graph, candidate: Graph) -> float:
    activations = (name for name in reference.producers if not candidate.is_constant(name))
    if any(candidate.dtype(name) == np.float16 for name in activations):
        return FLOAT16_TOLERANCE
    return FLOAT32_TOLERANCE


def _is_dynamic(graph: Graph) -> bool:
    return not all(is_static(graph.shape(name)) for name in graph.inputs)


def _top_level(graph: Graph) -> set[str]:
    return {name for node in graph.body.nodes for name in node.outputs}
