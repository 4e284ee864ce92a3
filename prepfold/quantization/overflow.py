"""How large a model's values get, for a chip that computes in fp16."""

from collections.abc import Callable

import numpy as np

from prepfold.graph import Graph
from prepfold.graph.runtime import RunError
from prepfold.quantization.sharing import Guesses
from prepfold.quantization.statistics import Collector, over_all
from prepfold.targets.fusions import norm_ending_in

FLOAT16_MAX = 65504
_MASK = -1e8
"""A value below this stands for minus infinity, as in an attention's mask."""


def peaks(graph: Graph, guesses: Callable[[Graph], Guesses]) -> dict[str, float]:
    """Each tensor's largest magnitude, by the mildest guess at the input's range. Empty if the model cannot run."""
    divisions = (node for node in graph.body.nodes if node.kind == "Div")
    inside_norms = {part.output for node in divisions for part in norm_ending_in(graph, node)[1][1:]}
    made = (name for node in graph.body.nodes for name in node.outputs if name and name not in inside_norms)
    tensors = [name for name in made if graph.dtype(name) == np.float32 and not graph.is_constant(name)]
    try:
        collector = Collector(graph, tensors)
        ranges = np.array([over_all(collector.ranges(pictures)) for pictures in guesses(graph)])
    except RunError:
        return {}
    magnitudes = np.where(ranges < _MASK, 0, np.abs(ranges)).max(axis=2).min(axis=0)
    return dict(zip(tensors, magnitudes.tolist(), strict=True))
