"""Running the passes, with or without verification."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

from prepfold.errors import InputError, VerificationError
from prepfold.graph import Graph
from prepfold.graph.halves import joined, marked_as_body
from prepfold.options.keywords import Progress
from prepfold.passes.base import Outcome, Pass
from prepfold.passes.cut import Cut
from prepfold.passes.job import Job
from prepfold.passes.pipeline import pipeline
from prepfold.passes.steps import Property, Step, check_order
from prepfold.results import Check, Skipped
from prepfold.verification.compare import compare
from prepfold.verification.probes import Probes
from prepfold.verification.soundness import invalidity

_WHOLE_PASS = ""
"""In place of a tensor's name: everything that the pass did is undone."""


@dataclass(frozen=True)
class PassRun:
    """A model's way through the passes."""

    steps: Mapping[str, Step]
    outcomes: Mapping[str, Outcome]
    cut: Cut
    """With the whole tail, however many passes added to it."""
    checks: Mapping[str, Check] = field(default_factory=dict)

    @property
    def graph(self) -> Graph:
        return list(self.outcomes.values())[-1].graph

    @property
    def prepared(self) -> Graph:
        """The whole model, with its own inputs."""
        return self.giving(Property.PREPARED).graph

    @property
    def preprocessing(self) -> set[str]:
        """The `origins` of the nodes that preprocessing added."""
        before = list(self.outcomes.values())[self._position(Property.FRAME_INPUTS) - 1].graph
        own = {origin for node in before.nodes for origin in node.origins}
        return {origin for node in self.giving(Property.PREPROCESSED).graph.nodes for origin in node.origins} - own

    def giving(self, wanted: Property) -> Outcome:
        """The outcome of the pass that makes it hold."""
        return list(self.outcomes.values())[self._position(wanted)]

    def _position(self, wanted: Property) -> int:
        return next(position for position, step in enumerate(self.steps.values()) if wanted in step.gives)


def run_passes(
    graph: Graph,
    job: Job,
    own: Mapping[str, Pass] | None = None,
    undone: Mapping[str, Mapping[str, str]] | None = None,
    progress: Progress = iter,
) -> PassRun:
    """`own` are the user's passes. `undone` says, by pass and tensor, which rewrites to leave out and why."""
    steps = pipeline(own or {})
    check_order(steps)
    outcomes, reported, cut = dict[str, Outcome](), set[Skipped](), None
    for step in progress(steps):
        barred = (undone or {}).get(step.name, {})
        if _WHOLE_PASS in barred:
            outcome = Outcome(graph, skipped=(Skipped(node=graph.body.name, reason=barred[_WHOLE_PASS]),))
        else:
            outcome = step.apply(graph, replace(job, undone=barred), steps)
        graph = outcome.graph
        if cut is None:
            cut = outcome.cut
        elif outcome.cut:
            cut = cut.moved_up(outcome.cut)
            assert cut.tail
            graph = marked_as_body(graph, cut.tail)
        # Several rewrites may take one op, and then each finds the same reasons.
        fresh = tuple(each for each in outcome.skipped if each not in reported)
        reported.update(fresh)
        outcomes[step.name] = replace(outcome, graph=graph, skipped=fresh, cut=cut)
    run = PassRun({step.name: step for step in steps}, outcomes, cut or Cut())
    _check_node_names(job, [run.giving(Property.INLINED).graph, run.prepared])
    return run


def run_verified(original: Graph, job: Job, own: Mapping[str, Pass], progress: Progress = iter) -> PassRun:
    """Passes are cheap and inference is not: run them all, check them all, and start over without a failed rewrite."""
    undone: defaultdict[str, dict[str, str]] = defaultdict(dict)
    while True:
        run = run_passes(original, job, own, undone, progress)
        checks = {
            name: replace(check, unverified=tuple(dict.fromkeys(check.unverified + run.outcomes[name].unverified)))
            for name, check in _checks(original, run.outcomes, replace(job.probes, progress=progress))
        }
        failures = [(name, check.problem, check.tensor) for name, check in checks.items() if check.problem]
        # Where the probes ran to the end, every version has been loaded already.
        loading = any(check.unverified for check in checks.values())
        if not failures and invalidity(run.graph, loading) and not invalidity(original, loading):
            if invalidity(run.prepared, loading):
                run = _declared_as(original, run)
            failures = _first_invalid(run, loading)
        if not failures:
            return replace(run, checks=checks)
        name, problem, tensor = failures[0]
        if not run.steps[name].may_be_undone(job):
            raise VerificationError(f"The {name} pass failed verification: {problem}. Nothing was written.")
        undone[name][run.outcomes[name].separable.get(tensor or "", _WHOLE_PASS)] = f"undone, because {problem}"


def _first_invalid(run: PassRun, loading: bool) -> list[tuple[str, str, str | None]]:
    """The pass that made a valid model invalid, if the result is."""
    if invalidity(run.graph, loading):
        for name, outcome in run.outcomes.items():
            if outcome.changes and (problem := invalidity(outcome.graph, loading)):
                return [(name, problem, None)]
    return []


def _declared_as(original: Graph, run: PassRun) -> PassRun:
    """Our shapes are onnxruntime's, which onnx's own inference can miss by a pixel. Then they stay unstated."""
    outcomes = {}
    for name, outcome in run.outcomes.items():
        graph = outcome.graph.with_header(lambda header: header.graph.ClearField("value_info"))
        types = {output: original.types[output] for output in graph.outputs if output in original.types}
        outcomes[name] = replace(outcome, graph=replace(graph, types={**graph.types, **types}))
    return replace(run, outcomes=outcomes)


def _checks(reference: Graph, outcomes: Mapping[str, Outcome], probes: Probes) -> Iterator[tuple[str, Check]]:
    """Exact passes answer to the original. An approximate one is measured, and then takes its place."""
    exact: dict[str, Graph] = {}
    for name, outcome in outcomes.items():
        if not outcome.changes:
            continue
        whole = outcome.graph
        if outcome.cut and outcome.cut.tail:
            whole = joined(whole, outcome.cut.tail)
        if all(change.exact for change in outcome.changes):
            exact[name] = whole
            continue
        yield from zip(exact, compare(reference, list(exact.values()), probes), strict=True)
        yield name, compare(reference, [whole], probes, approximate=True)[0]
        exact, reference = {}, whole
    yield from zip(exact, compare(reference, list(exact.values()), probes), strict=True)


def _check_node_names(job: Job, graphs: Sequence[Graph]) -> None:
    labels = {node.label: None for graph in graphs for node in graph.nodes}
    for name in (*job.request.keep, *job.request.lowering):
        if name and name not in labels:
            close = "".join(f"Did you mean {each!r}? " for each in get_close_matches(name, labels, n=1))
            raise InputError(f"The model has no node {name!r}. {close}`prepfold audit` shows the names to use.")
