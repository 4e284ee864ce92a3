"""From a lowered model to a delivered one: compile, judge, tune if that loses, and pass or reject."""

from collections.abc import Sequence
from dataclasses import replace

from prepfold.building.artifacts import Artifacts
from prepfold.building.attempts import Attempts
from prepfold.building.compiler import Trial
from prepfold.building.gate import Gate, what_was_lost
from prepfold.building.goal import Goal
from prepfold.building.tuning import Tuner
from prepfold.conversion.lowered import LoweredModel
from prepfold.results import Build, Candidate


def compiled(
    model: LoweredModel, attempts: Attempts, gate: Gate, goal: Goal | None, places: tuple[Artifacts, Artifacts]
) -> Build:
    """Without a `goal` there is no tuning. The `places` are for a model that passes, and for one that does not."""
    source, compiler = attempts.source, attempts.compiler
    best = attempts.best(model)
    candidates: tuple[Candidate, ...] = ()
    if goal and best.accuracy and goal.calls_for_tuning(best.accuracy):
        best, candidates = Tuner(source, compiler, goal, attempts.say).best(best)
    best = attempts.finished(best)
    if best.built:
        result = _delivered(best, attempts, gate, places, candidates)
    else:
        result = places[0].of_failure(best, attempts)
    tried = tuple(each.as_attempt(chosen=each is best and best.built) for each in attempts.trials)
    return replace(result, attempts=tried, candidates=candidates)


def _delivered(
    trial: Trial, attempts: Attempts, gate: Gate, places: tuple[Artifacts, Artifacts], candidates: Sequence[Candidate]
) -> Build:
    (accepted, rejected), target = places, trial.model.job.target
    result = accepted.of_success(trial)
    verdict = result.verdict
    if verdict is None:
        problem = "its results are unchecked, since nothing was simulated or its tail does not run on them"
    elif not verdict.passed:
        problem = what_was_lost(verdict, trial.model, attempts.source.pictures, bool(candidates))
    elif trial.cpu_layers and target.on_cpu and target.refuses_cpu_layers:
        ops = ", ".join(dict.fromkeys(each.op_type for each in trial.cpu_layers))
        problem = f"it has {ops} on the CPU. {target.on_cpu.reason} Replace that, or end the model before it with --cut"
        verdict = replace(verdict, passed=False)
    else:
        problem = next(gate.problems(result), "")
    tasks, sample = list(attempts.compiler.judge.tasks), attempts.compiler.tests.samples[0]
    if not problem:
        return accepted.write(trial, result, tasks, sample)
    return rejected.write(trial, replace(rejected.of_success(trial), problem=problem, verdict=verdict), tasks, sample)
