"""A converted model's int8 replica, calibrated on the user's pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from prepfold.building.judging import accuracy_of
from prepfold.conversion.lowered import LoweredModel
from prepfold.errors import InputError
from prepfold.graph import Array
from prepfold.graph.threads import in_parallel
from prepfold.io.picture_sets import Sample
from prepfold.quantization.blame import worst_first
from prepfold.quantization.coverage import Look, warnings_about
from prepfold.quantization.losses import Losses, decibels
from prepfold.quantization.plan import Plan
from prepfold.quantization.replica import Replica, Tensors
from prepfold.quantization.widening import Widening
from prepfold.results import Forecast
from prepfold.targets.int8 import Scheme


@dataclass(frozen=True)
class Forecaster:
    converted: LoweredModel
    replica: Replica
    calibration: Sequence[Tensors]
    ranges: Array

    @staticmethod
    def of(converted: LoweredModel, calibration: Sequence[Sample], scheme: Scheme | None = None) -> "Forecaster":
        replica = Replica(converted.graph, scheme or converted.job.target.scheme)
        feeds = list(converted.feeds(calibration))
        replica.calibrate(ranges := _ranges(replica, feeds))
        return Forecaster(converted, replica, feeds, ranges)

    def losses(self, pictures: Sequence[Tensors] = ()) -> Losses:
        return Losses(self.replica, self.converted.tail, pictures or self.calibration).affordable()

    def forecast(self, tests: Any, source: str, notes: Sequence[str]) -> Forecast:
        graph, target = self.converted.graph, self.converted.job.target
        feeds = list(self.converted.feeds(tests))

        def outputs(each: Tensors) -> Tensors:
            values = self.replica.rounded({name: each[name] for name in graph.inputs})
            return {name: values[name] for name in graph.outputs}

        if (accuracy := accuracy_of(self.converted, tests, in_parallel(outputs, feeds), source)) is None:
            raise InputError("onnxruntime cannot run the model's tail on int8 results. Try --cut none.")
        others = feeds if source == "images" else []
        looks = ([Look.of(each[graph.inputs[0]]) for each in some] for some in (self.calibration, others))
        doubts = warnings_about(self.ranges, _ranges(self.replica, others) if others else None, *looks)
        return Forecast(
            outputs=accuracy.outputs,
            pictures=accuracy.pictures,
            judged_on=accuracy.judged_on,
            target=target.name,
            scheme=str(target.scheme),
            calibration_pictures=len(self.calibration),
            layers=worst_first(self.losses(feeds)),
            warnings=(*notes, *doubts),
        )


def _ranges(replica: Replica, pictures: Sequence[Tensors]) -> Array:
    return np.array(in_parallel(lambda feeds: replica.extremes(replica.exact(feeds)), pictures))


def forecast(m: Any, c: Any, t: Any, s: str, n: Any) -> Forecast:
    return Forecaster.of(m, c).forecast(t, s, n)


def forecast_db(m: Any, c: Any) -> float:
    return decibels(Forecaster.of(m, c).losses().whole)


class widening:
    def __init__(self, m: Any, c: Any) -> None:
        t = m.job.target
        self.w = Widening(Forecaster.of(m, c, t.scheme.for_widening()).losses(), t.lanes)
        self.seen: Any = {}

    def within(self, e: float) -> Plan:
        w = self.w.within(e)
        p = Plan(wide=self.w.nodes(w))
        self.seen[p] = w
        return p

    def extra(self, p: Plan) -> float:
        return self.w.extra(self.seen[p])
