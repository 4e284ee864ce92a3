"""Telling a broken model from a fault in prepfold."""

from collections.abc import Iterator
from contextlib import contextmanager

from prepfold.errors import InputError, PrepfoldError
from prepfold.graph import Graph
from prepfold.graph.runtime import RunError, Session
from prepfold.verification.probes import USUAL_SIZES, Probes

_NOT_THE_MODELS_FAULT = ("not a registered function/op", "Could not find an implementation", "no known shape")


@contextmanager
def blaming_if_broken(graph: Graph) -> Iterator[None]:
    """Passes trust each node to be well formed. No check comes first, since converters take much that ONNX forbids."""
    try:
        yield
    except (PrepfoldError, MemoryError):
        raise
    except Exception as error:
        if fault := _fault(graph):
            raise InputError(f"The model is broken; onnxruntime says: {fault}. Export it again.") from error
        raise


def _fault(graph: Graph) -> str | None:
    fault, probes = "", Probes()
    for size in USUAL_SIZES:
        try:
            Session(graph).run(probes.frames(next(probes.series(graph, size)), graph))
            return None
        except RunError as error:
            fault = str(error)
    return None if any(sign in fault for sign in _NOT_THE_MODELS_FAULT) else fault
