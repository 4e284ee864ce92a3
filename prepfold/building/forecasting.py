"""What the int8 simulator says of a lowered model, calibrated on the user's pictures."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from prepfold.building.judging import Judge
from prepfold.building.pictures import TestSet
from prepfold.caching.store import Cache
from prepfold.conversion.lowered import LoweredModel
from prepfold.graph import Array
from prepfold.graph.patterns import is_quantized
from prepfold.graph.runtime import RunError
from prepfold.graph.threads import in_parallel
from prepfold.inputs.feeds import Feeds
from prepfold.io.picture_sets import Sample
from prepfold.quantization.blame import worst_first
from prepfold.quantization.coverage import Look, warnings_about
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.losses import Losses, affordable, decibels
from prepfold.quantization.plan import Plan
from prepfold.quantization.simulator import Simulator
from prepfold.quantization.statistics import Collector, Tensors, over_all
from prepfold.results import Forecast, LayerLoss

_PICTURES_AT_ONCE = 8


def forecast_db(model: LoweredModel, samples: Sequence[Sample]) -> float:
    """The mean signal to noise under the model's plan, on a few of the samples that calibrate it."""
    return decibels(_calibrated(model, _quantized(model), Plan.of(model.graph), samples).whole)


def forecast(model: LoweredModel, calibration: Sequence[Sample], tests: TestSet, judge: Judge) -> Forecast:
    quantized, feeds = _quantized(model), model.feeds(tests.samples)
    ranges, warnings = _survey(model, quantized, calibration, tests)
    losses = _losses(model, quantized, Plan.of(model.graph), ranges, model.feeds(tests.unseen or tests.copies))
    accuracy = judge.accuracy(model, tests, _simulated(losses.simulator, feeds))
    return Forecast(
        **vars(accuracy),
        target=model.job.target.name,
        scheme=str(model.job.target.scheme),
        calibration_pictures=len(calibration),
        layers=worst_first(losses),
        warnings=tuple(warnings),
    )


def calibration_warnings(model: LoweredModel, calibration: Sequence[Sample], tests: TestSet, cache: Cache) -> list[str]:
    if model.job.target.precision != "int8" or is_quantized(model.graph):
        return []
    dependencies = "warnings", model.as_computed, calibration, tests
    try:
        return cache.remembered(
            "statistics", dependencies, lambda: _survey(model, _quantized(model), calibration, tests)[1]
        )
    except RunError:
        return []


def worst_layers(model: LoweredModel, samples: Sequence[Sample]) -> Sequence[LayerLoss]:
    return worst_first(_calibrated(model, _quantized(model), Plan.of(model.graph), samples))


def _survey(
    model: LoweredModel, quantized: QuantizedGraph, calibration: Sequence[Sample], tests: TestSet
) -> tuple[Array, list[str]]:
    """The ranges on each calibration picture, and what is wrong with that set."""
    collector, image = Collector(model.graph, quantized.tensors), model.graph.inputs[0]
    ranges, looks = _surveyed(collector, model.feeds(calibration), image)
    if tests.source != "images":
        return ranges, warnings_about(ranges, None, looks)
    test_ranges, test_looks = _surveyed(collector, model.feeds(tests.originals), image)
    return ranges, warnings_about(ranges, test_ranges, looks, test_looks)


def _quantized(model: LoweredModel) -> QuantizedGraph:
    scheme = model.job.target.scheme
    if Plan.of(model.graph).wide:
        scheme = scheme.for_widening()
    return QuantizedGraph(model.graph, scheme)


def _calibrated(model: LoweredModel, quantized: QuantizedGraph, plan: Plan, samples: Sequence[Sample]) -> Losses:
    feeds = model.feeds(samples)
    return _losses(model, quantized, plan, Collector(model.graph, quantized.tensors).ranges(feeds), feeds)


def _losses(model: LoweredModel, quantized: QuantizedGraph, plan: Plan, ranges: Array, feeds: Feeds) -> Losses:
    simulator = Simulator(quantized, dict(zip(quantized.tensors, over_all(ranges), strict=True)), plan)
    return Losses(simulator, model.tail, [feeds[number] for number in affordable(quantized, len(feeds))])


def _surveyed(collector: Collector, pictures: Feeds, image: str) -> tuple[Array, list[Look | None]]:
    ranges, looks = [], []
    for feeds in pictures:
        ranges.append(collector.ranges([feeds]))
        looks.append(Look.of(feeds[image]))
    return np.concatenate(ranges), looks


def _simulated(simulator: Simulator, pictures: Feeds) -> Iterator[Tensors]:
    remaining = iter(pictures)
    while some := list(islice(remaining, _PICTURES_AT_ONCE)):
        yield from in_parallel(lambda feeds: simulator.rounded(feeds, simulator.model.graph.outputs), some)
