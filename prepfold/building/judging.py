"""TEMP"""

from collections.abc import Iterable, Sequence

from prepfold.conversion.lowered import LoweredModel
from prepfold.graph import Graph
from prepfold.graph.runtime import RunError, Session
from prepfold.io.picture_sets import Sample
from prepfold.quantization.fidelity import fidelity
from prepfold.results import Accuracy
from prepfold.vendors.backend import Tensors


def accuracy_of(
    model: LoweredModel, samples: Sequence[Sample], simulated: Iterable[Tensors], source: str
) -> Accuracy | None:
    body, tail, earlier = model.graph, model.cut.tail, model.given_tail
    handed: list[Tensors] = [{n: each[n].astype(body.dtype(n)) for n in body.outputs} for each in simulated]
    feeds = list(model.feeds(samples, model.prepared))

    def through(graph: Graph, results: Sequence[Tensors]) -> list[Tensors]:
        return list(map(Session(graph).run, ({**a, **b} for a, b in zip(feeds, results, strict=True))))

    try:
        exact, handed = through(model.prepared, feeds), through(tail, handed) if tail else handed
        if earlier and earlier.inputs == body.outputs:
            exact, handed = through(earlier, exact), through(earlier, handed)
    except RunError:
        return None
    return Accuracy(outputs=tuple(fidelity(exact, handed)), pictures=len(exact), judged_on=source)
