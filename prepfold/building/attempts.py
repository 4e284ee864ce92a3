"""Compiling until it works: each attempt answers what the compiler made of the one before."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from prepfold.building.compiler import Compiler, Trial
from prepfold.building.shrinking import shrunk
from prepfold.building.source import SourceModel
from prepfold.conversion.lowered import LoweredModel
from prepfold.graph import Graph, Node
from prepfold.passes.cutting.end import is_heavy
from prepfold.passes.job import Job
from prepfold.passes.manager import run_passes
from prepfold.results import CompiledLayer
from prepfold.targets.verdicts import Source, Verdict
from prepfold.verification.compare_points import computes_alike

MOST_ATTEMPTS = 6
_THIS_BUILD = Source("measured", "the compiler, in this build")


@dataclass
class Attempts:
    source: SourceModel
    compiler: Compiler
    say: Callable[[str], None]
    strict: bool
    """Even a Reshape on the CPU is worth another attempt. Otherwise a tail would only do the same reordering."""
    trials: list[Trial] = field(default_factory=list)
    piece: Graph | None = None
    """What is left of the latest failure, once nothing else has helped."""

    def best(self, model: LoweredModel) -> Trial:
        """The first of those with the fewest layers on the CPU; or the last, if none builds."""
        change = "by the target's known rules"
        while True:
            self.say(f"Attempt {len(self.trials) + 1}, {change}: compiling with {self.compiler.toolchain.backend.name}")
            trial = self._record(self.compiler.trial(change, model))
            remedy = next((each for each in self._remedies(trial) if self._is_worth_trying(each[1])), None)
            if remedy is None:
                break
            change, model = remedy[0], self.source.lowered(remedy[1])
        built = [each for each in self.trials if each.built]
        return min(built, key=lambda each: len(each.cpu_layers), default=self.trials[-1])

    def finished(self, best: Trial) -> Trial:
        """The winner alone is compiled at the level asked for, if that takes long."""
        if best not in self.trials:
            self.trials.append(best)
        if not (best.built and self.compiler.needs_final_run):
            return best
        self.say(f"Attempt {len(self.trials) + 1}, the best once more: optimizing, which takes minutes")
        last = self._record(self.compiler.final(best))
        return last if last.built else best

    def _record(self, trial: Trial) -> Trial:
        self.trials.append(trial)
        if trial.built:
            self.say(f"  built; layers on the CPU: {len(trial.cpu_layers) if trial.is_placed else 'unknown'}")
        else:
            self.say(f"  {trial.run.report.error}")
        return trial

    def _remedies(self, trial: Trial) -> Iterator[tuple[str, Job]]:
        """The cheapest first. A node that the compiler is seen to refuse is one that every pass then avoids."""
        job, graph = trial.model.job, trial.model.graph
        built = [each for each in self.trials if each.built]
        if trial.built:
            is_exacting = self.strict or job.target.on_cpu
            layers = tuple(each for each in trial.cpu_layers if is_exacting or each.op_type != "Reshape")
            is_best = len(trial.cpu_layers) == min(len(each.cpu_layers) for each in built)
            if is_best and (nodes := _blamed(graph, layers)):
                yield _avoiding(job, graph, nodes, "cpu", "that landed on the CPU")
            return
        for rule in job.target.log_rules:
            if (found := rule.read(trial.run.log)) and (workaround := found[1]):
                yield f"with {workaround}", replace(job, workarounds=(*job.workarounds, workaround))
        if not built and not trial.run.is_simulators_fault:
            self.say("  shrinking the model to a piece that still fails")
            self.piece = shrunk(graph, trial.run, self.compiler.toolchain, job.target)
            if len(self.piece.nodes) < len(graph.nodes) or len(graph.nodes) == 1:
                yield _avoiding(job, graph, list(self.piece.body.nodes), "unsupported", "on which the compiler fails")

    def _is_worth_trying(self, job: Job) -> bool:
        if len(self.trials) >= MOST_ATTEMPTS:
            return False
        graph = run_passes(self.source.original, job, self.source.own).graph
        tried = (each.model.run.graph for each in self.trials)
        return not any(
            len(each.nodes) == len(graph.nodes) and each.metadata == graph.metadata and computes_alike(each, graph)
            for each in tried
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
