"""A converted model's int8 replica, calibrated on the user's pictures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prepfold.building.samples import TestSet
from prepfold.conversion.lowered import LoweredModel
from prepfold.errors import InputError
from prepfold.graph import Array
from prepfold.graph.threads import in_parallel
from prepfold.io.picture_sets import Sample
from prepfold.quantization.blame import worst_first
from prepfold.quantization.coverage import Look, warnings_about
from prepfold.quantization.losses import Losses
from prepfold.quantization.replica import Replica, Tensors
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
        feeds = TestSet(converted, calibration, "calibration").feeds(converted.graph)
        replica.calibrate(ranges := _ranges(replica, feeds))
        return Forecaster(converted, replica, feeds, ranges)

    def losses(self, pictures: Sequence[Tensors] = ()) -> Losses:
        return Losses(self.replica, self.converted.tail, pictures or self.calibration).affordable()

    def forecast(self, tests: TestSet, notes: Sequence[str]) -> Forecast:
        graph, target = self.converted.graph, self.converted.job.target
        feeds = tests.feeds(graph)

        def outputs(each: Tensors) -> Tensors:
            values = self.replica.rounded({name: each[name] for name in graph.inputs})
            return {name: values[name] for name in graph.outputs}

        if (accuracy := tests.accuracy(in_parallel(outputs, feeds))) is None:
            raise InputError("onnxruntime cannot run the model's tail on int8 results. Try --cut none.")
        others = feeds if tests.source == "images" else []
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
