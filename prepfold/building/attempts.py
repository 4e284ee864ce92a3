"""Compiling until it works: each attempt answers what the compiler made of the one before."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from prepfold.building.shrinking import shrunk
from prepfold.conversion.compiling import compile_on_noise
from prepfold.conversion.lowered import LoweredModel
from prepfold.graph import Graph, Node
from prepfold.passes.base import Pass
from prepfold.passes.cutting.end import is_heavy
from prepfold.passes.job import Job
from prepfold.passes.manager import run_passes
from prepfold.results import Attempt, CompiledLayer
from prepfold.targets.verdicts import Source, Verdict
from prepfold.vendors.toolchain import Toolchain, ToolchainRun
from prepfold.verification.compare_points import computes_alike

MOST_ATTEMPTS = 6
_THIS_BUILD = Source("measured", "the compiler, in this build")


@dataclass(frozen=True, eq=False)
class Trial:
    change: str
    converted: LoweredModel
    compiled: ToolchainRun
    seconds: float

    @property
    def built(self) -> bool:
        return self.compiled.compilation.built

    @property
    def cpu_layers(self) -> tuple[CompiledLayer, ...]:
        return tuple(layer for layer in self.compiled.compilation.layers if layer.device != "npu")

    def report(self, chosen: bool) -> Attempt:
        compilation = self.compiled.compilation
        error, count = compilation.error, None if self.built and not compilation.layers else len(self.cpu_layers)
        return Attempt(
            change=self.change, built=self.built, error=error, cpu_layers=count, seconds=self.seconds, chosen=chosen
        )


@dataclass
class Search:
    original: Graph
    own: Mapping[str, Pass]
    toolchain: Toolchain
    compile: Callable[[LoweredModel], ToolchainRun]
    say: Callable[[str], None]
    strict: bool
    """Even a Reshape on the CPU is worth another attempt. Otherwise a tail would only do the same reordering."""
    tail: Graph | None = None
    trials: list[Trial] = field(default_factory=list)
    piece: Graph | None = None
    """What is left of the latest failure, once nothing else has helped."""

    def best(self, job: Job) -> Trial:
        """The first of those with the fewest layers on the CPU; or the last, if none builds."""
        following: tuple[str, Job] | None = "by the target's known rules", job
        while following:
            self.attempt(*following)
            remedies = self._remedies(self.trials[-1])
            following = next((each for each in remedies if self._is_worth_trying(each[1])), None)
        built = [each for each in self.trials if each.built]
        return min(built, key=lambda each: len(each.cpu_layers), default=self.trials[-1])

    def attempt(self, change: str, job: Job) -> Trial:
        start = time.monotonic()
        self.say(f"Attempt {len(self.trials) + 1}, {change}: converting and verifying")
        converted = LoweredModel.of(self.original, job, self.own, self.tail)
        self.say(f"  compiling with {self.toolchain.tool.name}")
        return self.record(change, converted, self.compile(converted), start)

    def record(self, change: str, converted: LoweredModel, compiled: ToolchainRun, start: float) -> Trial:
        self.trials.append(trial := Trial(change, converted, compiled, round(time.monotonic() - start, 1)))
        if trial.built:
            count = len(trial.cpu_layers) if compiled.compilation.layers else "unknown"
            self.say(f"  built; layers on the CPU: {count}")
        else:
            self.say(f"  {compiled.compilation.error}")
        return trial

    def _remedies(self, trial: Trial) -> Iterator[tuple[str, Job]]:
        """The cheapest first. A node that the compiler is seen to refuse is one that every pass then avoids."""
        job, graph = trial.converted.job, trial.converted.graph
        if trial.built:
            is_exacting = self.strict or job.target.on_cpu
            layers = tuple(each for each in trial.cpu_layers if is_exacting or each.op_type != "Reshape")
            is_best = len(trial.cpu_layers) == min(len(each.cpu_layers) for each in self.trials if each.built)
            if is_best and (nodes := _blamed(graph, layers)):
                yield _avoiding(job, graph, nodes, "cpu", "that landed on the CPU")
            return
        for rule in job.target.log_rules:
            if (found := rule.read(trial.compiled.log)) and (workaround := found[1]):
                yield f"with {workaround}", replace(job, workarounds=(*job.workarounds, workaround))
        if not any(each.built for each in self.trials) and not trial.compiled.is_simulators_fault:
            self.say("  shrinking the model to a piece that still fails")
            compile = partial(compile_on_noise, self.toolchain, target=job.target)
            self.piece = shrunk(graph, trial.compiled.compilation.error or "", compile, self.toolchain.seconds)
            if len(self.piece.nodes) < len(graph.nodes) or len(graph.nodes) == 1:
                yield _avoiding(job, graph, list(self.piece.body.nodes), "unsupported", "on which the compiler fails")

    def _is_worth_trying(self, job: Job) -> bool:
        if len(self.trials) >= MOST_ATTEMPTS:
            return False
        graph = run_passes(self.original, job, self.own).graph
        tried = (each.converted.graph for each in self.trials)
        return not any(
            len(e.nodes) == len(graph.nodes) and e.metadata == graph.metadata and computes_alike(e, graph)
            for e in tried
        )


def _blamed(graph: Graph, layers: tuple[CompiledLayer, ...]) -> list[Node]:
    """The compiler names the Reshapes and Transposes that it adds after a neighbour, which may be a sound layer."""
    ops = {(layer.node, layer.op_type) for layer in layers}
    named = [node for node in graph.nodes if any(node.label == label for label, _ in ops)]
    return [node for node in named if (node.label, node.op) in ops or node.replaces or not is_heavy(graph, node)]


def _avoiding(job: Job, graph: Graph, nodes: list[Node], status: str, why: str) -> tuple[str, Job]:
    verdict = Verdict("compiler", status, f"It is like one {why}.", _THIS_BUILD)
    ops = ", ".join(dict.fromkeys(node.op for node in nodes))
    return f"avoiding the {ops} {why}", replace(job, target=job.target.observing(graph, nodes, verdict))
