"""Searching for the most accurate build: the forecast proposes, and the vendor's simulator decides."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from math import inf

from prepfold.building.attempts import Search, Trial
from prepfold.building.compiler import Compiler
from prepfold.building.forecasting import forecast_db, widening
from prepfold.building.goal import Goal, mean_db, setback
from prepfold.conversion.lowered import LoweredModel
from prepfold.graph.runtime import RunError
from prepfold.passes.balancing import EQUALIZE, SCALE_PARTS
from prepfold.quantization.plan import Plan
from prepfold.results import Candidate

_WORTH_A_BUILD_DB = 0.3
_MOST_PLANS = 3
_MOST_BUILDS = 8.5
"""Without --timeout, what is optional must end within so many times the plain build's time."""
_AIM, _WELL_SPENT = 0.97, 0.75
"""Shares of the extra traffic that is allowed."""


@dataclass(frozen=True)
class Proposal:
    converted: LoweredModel
    changes: tuple[str, ...] = ()
    seconds: float | None = None
    """That the compiler gets, if less than usual."""


@dataclass(frozen=True)
class Judged:
    proposal: Proposal
    trial: Trial
    candidate: Candidate
    is_usable: bool
    """It builds, within the cost and on the NPU; so further choices may go on from it, even if it cannot win."""

    @property
    def decibels(self) -> float:
        return mean_db(self.candidate.accuracy)


@dataclass
class Tuner:
    workshop: Compiler
    search: Search
    goal: Goal
    judged: list[Judged] = field(default_factory=list)
    _deadline: float = 0.0

    def best(self, plain: Trial) -> tuple[Trial, tuple[Candidate, ...]]:
        self._judge(Proposal(plain.converted), plain)
        self._deadline = time.monotonic() + _MOST_BUILDS * plain.seconds
        proposals = chain(self._forecast_with(self._balanced), self._forecast_with(self._widened), self._recalibrated())
        while self.judged[0].is_usable and not self.goal.is_met(self._winner.candidate.accuracy):
            start = time.monotonic()
            if (proposal := next(proposals, None)) is None:
                break
            self.search.say(f"Candidate {len(self.judged) + 1}, {', '.join(proposal.changes)}: compiling")
            compiled = self.workshop.compile_quickly(proposal.converted, proposal.seconds)
            change, seconds = f"tuned: {', '.join(proposal.changes)}", round(time.monotonic() - start, 1)
            self._judge(proposal, Trial(change, proposal.converted, compiled, seconds))
        winner = self._winner
        self.search.trials += [winner.trial] * (winner.trial is not plain)
        return winner.trial, tuple(replace(each.candidate, chosen=each is winner) for each in self.judged)

    @property
    def _winner(self) -> Judged:
        sound = [each for each in self.judged if not each.candidate.refused or each is self.judged[0]]
        return sound[self.goal.best_of([each.candidate.accuracy for each in sound])]

    @property
    def _leader(self) -> Proposal:
        return max((each for each in self.judged if each.is_usable), key=lambda each: each.decibels).proposal

    def _forecast_with(self, propose: Callable[[], Iterator[Proposal]]) -> Iterator[Proposal]:
        try:
            yield from propose()
        except RunError as error:
            self.search.say(f"  There is no forecast, since onnxruntime cannot run a layer alone: {error}")

    def _seconds_left(self) -> float:
        return inf if self.judged[0].trial.converted.job.request.timeout else self._deadline - time.monotonic()

    def _balanced(self) -> Iterator[Proposal]:
        """Exact rewrites cost no traffic, so they come first."""
        best, pictures = self._leader, self.workshop.pictures.calibration
        kept, forecast = frozenset[str](), None
        for name in (EQUALIZE, SCALE_PARTS):
            self.search.say(f"Forecasting what {name} would gain")
            job = replace(best.converted.job, balancing=kept | {name}, calibration=pictures)
            converted = LoweredModel.of(self.search.original, job, self.search.own, self.search.tail)
            if converted.outcomes[name].changes:
                forecast = forecast or self._forecast(best.converted)
                if (figure := self._forecast(converted)) > forecast + _WORTH_A_BUILD_DB:
                    best, kept, forecast = Proposal(converted, (*best.changes, name)), kept | {name}, figure
        if kept:
            yield best

    def _widened(self) -> Iterator[Proposal]:
        """The compiler's own figure for each plan corrects the estimate for the next."""
        base, allowed = self._leader, self.goal.max_cost - 1
        target, cost = base.converted.job.target, next(e.candidate.cost for e in self.judged if e.proposal is base)
        if target.scheme.wide == "none" or cost is None or (allowed := allowed - (cost - 1)) <= 0:
            return
        self.search.say("Forecasting which layers to keep in 16 bits")
        plans, tried, extra = widening(base.converted, self.workshop.pictures.calibration), [Plan()], _AIM * allowed
        while len(tried) <= _MOST_PLANS and (plan := plans.within(extra)).wide and plan not in tried:
            tried.append(plan)
            count = plans.layers(plan)
            change = f"{count} layer{'s' * (count > 1)} in 16 bits"
            yield Proposal(replace(base.converted, plan=plan), (*base.changes, change))
            last = self.judged[-1]
            spent = (last.candidate.cost or cost) - cost
            if last.is_usable and (spent > _WELL_SPENT * allowed or self._seconds_left() < last.trial.seconds):
                return
            is_faulty = not last.is_usable and spent <= allowed
            extra = plans.extra(plan) * (0.5 if is_faulty else _AIM * allowed / max(spent, allowed / 4))

    def _recalibrated(self) -> Iterator[Proposal]:
        base, usual = self._leader, self.judged[0].trial.seconds
        job = base.converted.job
        for name, builds in job.target.scheme.calibrators.items():
            if (left := self._seconds_left()) < builds * usual:
                self.search.say(f"The calibrator {name} would take too long. With --timeout it is tried.")
                continue
            converted = replace(base.converted, plan=replace(Plan.of(base.converted.graph), calibrator=name))
            yield Proposal(converted, (*base.changes, f"calibrator {name}"), round(left, 1))

    def _forecast(self, converted: LoweredModel) -> float:
        return forecast_db(converted, self.workshop.pictures.calibration)

    def _judge(self, proposal: Proposal, trial: Trial) -> None:
        plain, compilation = (self.judged[0].trial if self.judged else trial), trial.compiled.compilation
        accuracy = self.workshop.test_set(trial.converted).accuracy(trial.compiled.outputs) if trial.built else None
        traffic, usual = (each.compiled.compilation.estimates.get("traffic_kb") for each in (trial, plain))
        cost = traffic / usual if traffic and usual else None
        if accuracy is None:
            unusable = "it was not simulated" if trial.built else f"it does not build: {compilation.error}"
        elif len(trial.cpu_layers) > len(plain.cpu_layers):
            unusable = "it has more layers on the CPU"
        else:
            unusable = "it costs more than --max-cost" * ((cost or 1) > self.goal.max_cost)
        first = self.judged[0].candidate.accuracy if self.judged else None
        candidate = Candidate(
            change=", ".join(proposal.changes) or "plain",
            accuracy=accuracy,
            traffic_kb=traffic,
            cost=cost,
            seconds=trial.seconds,
            refused=unusable or (setback(first, accuracy) if first and accuracy else None),
        )
        self.judged.append(Judged(proposal, trial, candidate, not unusable))
        if accuracy:
            price = f", at {cost:.2f} times the traffic" if cost else ""
            self.search.say(f"  {mean_db(accuracy):.1f} dB on average{price}")
