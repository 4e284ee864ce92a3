"""Searching for the most accurate build: the forecast proposes, and the vendor's simulator decides."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from prepfold.building.compiler import Compiler, Trial
from prepfold.building.forecasting import forecast_db, widening
from prepfold.building.goal import Goal, headroom
from prepfold.building.pictures import TestSet
from prepfold.building.source import SourceModel
from prepfold.conversion.lowered import LoweredModel
from prepfold.graph.runtime import RunError
from prepfold.passes.balancing import EQUALIZE, SCALE_PARTS
from prepfold.quantization.plan import Plan
from prepfold.results import Candidate
from prepfold.vendors.registry import vendor_of

_WORTH_A_BUILD_DB = 0.3
_MOST_PLANS = 3
_BUDGET = 8.5
"""The compiler's work, in plain builds. With --timeout, which then limits each candidate, there is no budget."""
_AIM, _WELL_SPENT = 0.97, 0.75
"""Shares of the extra traffic that is allowed."""


@dataclass(frozen=True)
class Choice:
    """One candidate, and how it fared."""

    trial: Trial
    changes: tuple[str, ...]
    candidate: Candidate
    work: float

    @property
    def is_usable(self) -> bool:
        """It builds, within the cost and on the NPU."""
        return not self.candidate.refused


@dataclass
class Tuner:
    source: SourceModel
    compiler: Compiler
    goal: Goal
    say: Callable[[str], None]
    tests: TestSet
    """Its own, which the verdict does not use."""
    steps: list[Choice] = field(default_factory=list)

    def best(self, plain: Trial) -> tuple[Trial, tuple[Candidate, ...]]:
        """The winner comes back judged on the verdict's pictures."""
        self._try(plain.model, (), 1)
        for stage in (self._balance, self._widen, self._recalibrate):
            try:
                if self._goes_on:
                    stage(self._winner)
            except RunError as error:
                self.say(f"  There is no forecast, since onnxruntime cannot run a layer alone: {error}")
        winner = self._winner
        candidates = tuple(replace(each.candidate, chosen=each is winner) for each in self.steps)
        if winner is self.steps[0]:
            return plain, candidates
        self.say("Judging the winner on pictures that tuning did not use")
        return self.compiler.trial(winner.trial.change, winner.trial.model, winner.work), candidates

    @property
    def _goes_on(self) -> bool:
        return self.steps[0].is_usable and not self.goal.is_met(self._winner.trial.accuracy)

    @property
    def _winner(self) -> Choice:
        best = self.steps[0]
        for step in self.steps:
            new, old = step.trial.accuracy, best.trial.accuracy
            if step.is_usable and new and old and self.goal.prefers(new, old):
                best = step
        return best

    def _balance(self, base: Choice) -> None:
        """Exact rewrites cost no traffic, so they come first."""
        best, samples, least_db = base.trial.model, self.compiler.calibration, None
        changes: tuple[str, ...] = ()
        for name in (EQUALIZE, SCALE_PARTS):
            self.say(f"Forecasting what {name} would gain")
            model = self.source.lowered(replace(best.job, balancing=frozenset((*changes, name)), calibration=samples))
            if model.run.outcomes[name].changes:
                least_db = least_db or forecast_db(best, samples)
                if (db := forecast_db(model, samples)) > least_db + _WORTH_A_BUILD_DB:
                    best, changes, least_db = model, (*changes, name), db
        if changes:
            self._try(best, changes, base.candidate.cost)

    def _widen(self, base: Choice) -> None:
        """The compiler's own figure for each plan corrects the estimate for the next."""
        model, cost = base.trial.model, base.candidate.cost or 1
        target, allowed = model.job.target, self.goal.max_cost - cost
        if target.scheme.wide == "none" or not vendor_of(target).takes_wide or allowed <= 0:
            return
        self.say("Forecasting which layers to keep in 16 bits")
        choice, tried, extra = widening(model, self.compiler.calibration), [Plan.of(model.graph)], _AIM * allowed
        while self._goes_on and len(tried) <= _MOST_PLANS and (plan := choice.within(extra)) not in tried:
            tried.append(plan)
            changes = (*base.changes, f"16 bits for {len(plan.wide)} of its nodes")
            step = self._try(replace(model, plan=plan), changes, cost + choice.extra(plan))
            spent = (step.candidate.cost or cost) - cost
            if step.is_usable and spent > _WELL_SPENT * allowed:
                return
            if step.is_usable or spent > allowed:
                extra = choice.extra(plan) * _AIM * allowed / max(spent, allowed / 4)
            else:  # It broke the build, so fewer layers may not.
                extra = choice.extra(plan) / 2

    def _recalibrate(self, base: Choice) -> None:
        model = base.trial.model
        for name, work in model.job.target.scheme.calibrators.items():
            if sum(each.work for each in self.steps[1:]) + work > _BUDGET and not model.job.request.timeout:
                self.say(f"The calibrator {name} is beyond the budget. With --timeout it is tried.")
            elif self._goes_on:
                plan = replace(Plan.of(model.graph), calibrator=name)
                self._try(replace(model, plan=plan), (*base.changes, f"calibrator {name}"), base.candidate.cost, work)

    def _try(self, model: LoweredModel, changes: tuple[str, ...], estimate: float | None, work: float = 1) -> Choice:
        """`estimate` is prepfold's own of the cost, for a compiler that gives none."""
        change = ", ".join(changes) or "plain"
        self.say(f"Candidate {len(self.steps) + 1}, {change}: compiling")
        trial = self.compiler.trial(f"tuned: {change}", model, work, self.tests)
        plain = self.steps[0].trial if self.steps else trial
        key = self.compiler.toolchain.backend.cost or ""
        own, usual = (each.run.report.estimates.get(key) for each in (trial, plain))
        cost = own / usual if own and usual else estimate
        candidate = Candidate(
            change=change,
            accuracy=trial.accuracy,
            traffic_kb=trial.run.report.estimates.get("traffic_kb"),
            cost=cost if trial.built else None,
            seconds=trial.seconds,
            refused=self._why_unusable(trial, plain, cost),
        )
        self.steps.append(Choice(trial, changes, candidate, work))
        if trial.accuracy:
            self.say(
                f"  {headroom(trial.accuracy):+.1%} beside what the verdict needs, at {cost or 1:.2f} times the cost"
            )
        return self.steps[-1]

    def _why_unusable(self, trial: Trial, plain: Trial, cost: float | None) -> str | None:
        if not trial.built:
            return f"it does not build: {trial.run.report.error}"
        if trial.accuracy is None:
            return "it was not simulated"
        if len(trial.cpu_layers) > len(plain.cpu_layers):
            return "it has more layers on the CPU"
        if (cost or 1) > self.goal.max_cost:
            return "it costs more than --max-cost"
        return None
