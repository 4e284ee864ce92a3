"""The optimizer's search on a lowered model and the user's pictures, and its results as lowered models again."""

from dataclasses import dataclass, field, replace

from prepfold.building.forecasting import forecast_db
from prepfold.building.judging import Judge
from prepfold.building.source import SourceModel, marked
from prepfold.conversion.lowered import LoweredModel
from prepfold.graph import Graph
from prepfold.graph.halves import joined
from prepfold.passes.base import Outcome
from prepfold.passes.scale_parts import scale_parts
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.objective import Objective
from prepfold.quantization.optimizer.clipping import with_clips
from prepfold.quantization.optimizer.search import Search
from prepfold.quantization.optimizer.versions import Fitter, Version
from prepfold.quantization.plan import Plan
from prepfold.results import Change, Check, TuningStep
from prepfold.verification.compare import compare

_PASS = "reshape-for-int8"
_WORTH_DB = 0.3


@dataclass(frozen=True)
class Optimizer:
    source: SourceModel
    model: LoweredModel
    search: Search
    tasks: list[tuple[str, tuple[str, ...]]]
    """What the search takes the outputs for."""
    _checks: dict[Graph, Check] = field(default_factory=dict)

    @staticmethod
    def of(source: SourceModel, plain: LoweredModel, judge: Judge, price: float) -> "Optimizer":
        model = _with_scaled_parts(source, plain)
        body, target, (fitting, held_out) = model.graph, model.job.target, source.for_tuning
        objective = Objective.of(QuantizedGraph(body, target.scheme), model.tail, judge.emphasis)
        whole = joined(body, model.tail)  # Its tail may read an input too.
        some, others = list(model.feeds(fitting, whole)), list(model.feeds(held_out.samples, whole))
        fitter = Fitter(body, target, objective, some, others, Plan.of(body).ranges)
        tasks = [(task.kind, tuple(task.outputs)) for task in judge.tasks]
        return Optimizer(source, model, Search(fitter, model.job.request.keep, price), tasks)

    def best(self, extra: float) -> Version:
        def searched() -> tuple[Version, dict[Graph, Check]]:
            version = self.search.best(extra, self._is_exact, self.source.progress)
            exact = (version.exact or version).model.graph
            return version, {exact: self._checks[exact]} if exact in self._checks else {}

        model, source = self.model, self.source
        dependencies = model.graph, model.tail, model.job, source.pictures, self.tasks, self.search.price, extra
        version, checks = source.cache.remembered("searches", dependencies, searched)
        self._checks.update(checks)
        return version

    def lowered(self, version: Version) -> LoweredModel:
        model, takes_ranges = self.model, self.model.takes_ranges
        if takes_ranges:
            plan = marked(version.plan, version.model, model, self.source.pictures.calibration)
        else:
            version = with_clips(version)
            plan = version.plan
        unadjusted, steps = version.exact or version, version.steps
        exact, exact_plan = unadjusted.model.graph, Plan(wide=plan.wide)
        if takes_ranges:
            exact_plan = replace(unadjusted.plan, wide=plan.wide)
        if exact in self._checks:
            changes = tuple(Change(node=exact.body.name, summary=each) for each in version.rewrites)
            outcomes = {**model.run.outcomes, _PASS: Outcome(exact, changes, cut=model.cut)}
            checks = {**model.run.checks, _PASS: self._checks[exact]}
            model = replace(model, run=replace(model.run, outcomes=outcomes, checks=checks))
        if not version.exact:
            return replace(model, plan=plan, steps=(*model.steps, *steps))
        return replace(
            model, plan=exact_plan, adjusted=plan.stored_in(version.model.graph), steps=(*model.steps, *steps)
        )

    def _is_exact(self, before: Graph, after: Graph) -> bool:
        tail = self.model.cut.tail
        [check] = compare(joined(before, tail), [joined(after, tail)], self.model.job.probes)
        if not check.problem:
            self._checks[after] = check
        return not check.problem


def _with_scaled_parts(source: SourceModel, plain: LoweredModel) -> LoweredModel:
    """It may move the cut, so the model goes through the passes again."""
    samples = source.for_tuning[0]
    job = replace(plain.job, calibration=samples)
    if not scale_parts(plain.graph, job).changes:
        return plain
    model = source.lowered(job)
    gain = forecast_db(model, samples) - forecast_db(plain, samples)
    step = TuningStep(change="parts of a tensor scaled alike", exact=True, gain_db=gain, extra_traffic=0)
    return replace(model, steps=(step,)) if gain > _WORTH_DB else plain
