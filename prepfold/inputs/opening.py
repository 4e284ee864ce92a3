"""The model that the user means: its file, with the inputs that the flags fix, resize or describe."""

from collections.abc import Collection
from dataclasses import replace

from prepfold.graph import Graph
from prepfold.graph.storage import ModelLike, load_graph
from prepfold.inputs.clips import as_frames
from prepfold.inputs.constants import with_constant_inputs
from prepfold.inputs.of_model import with_training_file
from prepfold.inputs.resizing import at_asked_shapes
from prepfold.options.request import Request


def opened(
    model: ModelLike, request: Request, feeds_pictures: bool = False, described: Collection[str] = ()
) -> tuple[Graph, Request]:
    """With a request that fits it. `described` are inputs that a converted model has a description of."""
    graph = load_graph(model)
    request = replace(request, is_fed=tuple(name not in request.set_input for name in graph.inputs))
    graph = with_constant_inputs(graph, request.set_input)
    graph, request = at_asked_shapes(graph, request)
    graph, request = as_frames(graph, request, described)
    return graph, with_training_file(request, graph, model, feeds_pictures)
