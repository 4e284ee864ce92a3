"""How close a chip's outputs, or a simulator's, are to those of the float model."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from prepfold.conversion.lowered import LoweredModel
from prepfold.graph.runtime import RunError, Session
from prepfold.io.picture_sets import Sample
from prepfold.quantization.statistics import Tensors
from prepfold.results import Accuracy
from prepfold.tasks.fidelity import fidelity


def accuracy_of(
    model: LoweredModel, samples: Sequence[Sample], chip_outputs: Iterable[Tensors], source: str
) -> Accuracy | None:
    """`chip_outputs` are the body's, for each sample, and go through the tail. None if a model did not run."""
    try:
        outputs = fidelity(_pairs(model, samples, chip_outputs))
    except RunError:
        return None
    return Accuracy(outputs=tuple(outputs), pictures=len(samples), judged_on=source)


def _pairs(
    model: LoweredModel, samples: Sequence[Sample], chip_outputs: Iterable[Tensors]
) -> Iterator[tuple[Tensors, Tensors]]:
    body, whole = model.graph, Session(model.prepared)
    tail = given_tail = None
    if model.cut.tail:
        tail = Session(model.cut.tail)
    if model.given_tail and model.given_tail.inputs == body.outputs:
        given_tail = Session(model.given_tail)
    for feeds, outputs in zip_longest(model.feeds(samples, model.prepared), chip_outputs):
        if feeds is None or outputs is None:
            raise RunError("there is not one result for each picture")
        exact = whole.run(feeds)
        rounded = {name: outputs[name].astype(body.dtype(name)) for name in body.outputs}
        if tail:
            rounded = tail.run(feeds | rounded)
        if given_tail:
            exact, rounded = given_tail.run(feeds | exact), given_tail.run(feeds | rounded)
        yield exact, rounded
