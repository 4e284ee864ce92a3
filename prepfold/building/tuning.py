"""Searching for a more accurate build: the optimizer proposes on the host, and the vendor's simulator decides."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from prepfold.building.compiler import Compiler, Trial
from prepfold.building.goal import Goal
from prepfold.building.optimizing import Optimizer
from prepfold.building.source import SourceModel
from prepfold.conversion.lowered import LoweredModel
from prepfold.graph.runtime import RunError
from prepfold.quantization.optimizer.versions import Version
from prepfold.quantization.plan import Plan
from prepfold.results import Candidate

_QUICK = 2.0
"""A calibrator's time in plain builds. Slower ones are tried only with --timeout, which then limits each candidate."""
_BEYOND_CALIBRATORS_DB = 8.0
"""None was seen to win that much over the plain build."""
_AIM = 0.9
"""Of the extra traffic that is allowed, since the estimate may be low."""


@dataclass
class Tuner:
    source: SourceModel
    compiler: Compiler
    goal: Goal
    say: Callable[[str], None]
    tried: list[tuple[Trial, Candidate]] = field(default_factory=list)

    def best(self, plain: Trial) -> tuple[Trial, tuple[Candidate, ...]]:
        self._record(plain, "plain", 1)
        try:
            self._optimize(plain.model)
        except RunError as error:
            self.say(f"  The optimizer stops, since onnxruntime cannot run a layer alone: {error}")
        self._recalibrate(plain.model)
        winner = self._winner
        return winner, tuple(replace(candidate, chosen=trial is winner) for trial, candidate in self.tried)

    @property
    def _winner(self) -> Trial:
        best, its = self.tried[0]
        for trial, candidate in self.tried[1:]:
            if not candidate.refused and self.goal.prefers(candidate, its):
                best, its = trial, candidate
        return best

    def _optimize(self, plain: LoweredModel) -> None:
        self.say("Optimizing for int8")
        optimizer = Optimizer.of(self.source, plain, self.compiler.judge, self.goal.price)
        allowed = self.goal.max_cost - 1

        def within_cost(propose: Callable[[float], Version], base: Version | None, spent: float) -> Version:
            """The compiler's own figure corrects the estimate, once."""
            estimated = base.extra if base else 0
            version = propose(estimated + _AIM * (allowed - spent))
            if version is base:
                return version
            candidate = self._try_version(optimizer, version)
            if candidate.refused and version.extra > estimated:
                over = (candidate.cost or 1) - 1 - spent
                share = (allowed - spent) / over if over > allowed - spent else 0  # Else what it added is at fault.
                version = propose(estimated + _AIM * share * (version.extra - estimated))
                if version is not base:
                    self._try_version(optimizer, version)
            return version

        version = within_cost(optimizer.best, None, 0)
        if version.exact and self._winner is self.tried[0][0]:  # The vendor does not bear out the adjustments.
            self._try_version(optimizer, version := version.exact)
        _, last = self.tried[-1]
        if plain.takes_wide and not last.refused and not self.goal.is_met(self._winner.tuning):
            within_cost(lambda extra: optimizer.search.widened(version, extra), version, (last.cost or 1) - 1)

    def _recalibrate(self, plain: LoweredModel) -> None:
        """A vendor's calibrator stands in for ranges of our own, so where it takes those it competes with them."""
        base, candidate = next(each for each in self.tried if each[0] is self._winner)
        model, changes, cost = base.model, [candidate.change], candidate.cost
        if plain.takes_ranges or base is self.tried[0][0]:
            model, changes, cost = plain, [], 1
            ours, usual = base.tuning, self.tried[0][0].tuning
            is_sound = ours and ours.verdict.passed and not self.goal.gate.short_of_snr(ours)
            if is_sound and ours and usual and ours.task_snr_db > usual.task_snr_db + _BEYOND_CALIBRATORS_DB:
                return
        for name, work in plain.job.target.scheme.calibrators.items():
            if self.goal.is_met(self._winner.tuning):
                return
            if work <= _QUICK or plain.job.request.timeout:
                change = ", ".join([*changes, f"calibrator {name}"])
                self._try(model.with_plan(Plan(name, Plan.of(model.compiled).wide)), change, cost, work)

    def _try_version(self, optimizer: Optimizer, version: Version) -> Candidate:
        model = optimizer.lowered(version)
        change = "optimized and adjusted" if model.adjusted else "optimized"
        if version.plan.wide:
            change += ", with 16 bits"
        return self._try(model, change, 1 + version.extra)

    def _try(self, model: LoweredModel, change: str, estimate: float | None, work: float = 1) -> Candidate:
        self.say(f"Candidate {len(self.tried) + 1}, {change}: compiling")
        return self._record(self.compiler.trial(f"tuned: {change}", model, max(work, 2)), change, estimate)

    def _record(self, trial: Trial, change: str, estimate: float | None) -> Candidate:
        """`estimate` is prepfold's own of the cost, for a compiler that gives none."""
        plain = self.tried[0][0] if self.tried else trial
        key = self.compiler.toolchain.backend.cost or ""
        own, usual = (each.run.report.estimates.get(key) for each in (trial, plain))
        cost = own / usual if own and usual else estimate
        candidate = Candidate(
            change=change,
            accuracy=trial.tuning,
            traffic_kb=trial.run.report.estimates.get("traffic_kb"),
            cost=cost if trial.built else None,
            seconds=trial.seconds,
            refused=self._why_unusable(trial, plain, cost),
            steps=trial.model.steps,
        )
        self.tried.append((trial, candidate))
        if trial.tuning and trial is not plain:
            self.say(f"  {trial.tuning.task_snr_db:.1f} dB, at {cost or 1:.2f} times the cost")
        return candidate

    def _why_unusable(self, trial: Trial, plain: Trial, cost: float | None) -> str | None:
        if not trial.built:
            return f"it does not build: {trial.run.report.error}"
        if trial.tuning is None:
            return "it was not simulated"
        if len(trial.cpu_layers) > len(plain.cpu_layers):
            return "it has more layers on the CPU"
        if (cost or 1) > self.goal.max_cost:
            return "it costs more than --max-cost"
        return None
