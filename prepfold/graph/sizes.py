"""The sizes of a model that one artifact takes in several shapes. Each gives a length to every dynamic axis."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from prepfold.errors import InputError
from prepfold.graph.ir import Graph, Shape, tensor_type

Lengths = Mapping[str, int]
"""By symbol."""

METADATA_KEY = "prepfold.sizes"


def sizes_of(graph: Graph) -> list[Lengths]:
    """The largest first. A model with one shape has none."""
    try:
        stored = json.loads(graph.metadata.get(METADATA_KEY, "[]"))
        return [{symbol: int(length) for symbol, length in each.items()} for each in stored]
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"The model's {METADATA_KEY!r} metadata is damaged. Convert the original again.") from error


def largest_size(graph: Graph) -> Lengths:
    return next(iter(sizes_of(graph)), {})


def with_sizes(graph: Graph, sizes: Sequence[Lengths]) -> Graph:
    return graph.with_metadata(METADATA_KEY, json.dumps(sizes))


def shape_at(shape: Shape | None, size: Lengths) -> Shape | None:
    return shape and tuple(size.get(dim, dim) if isinstance(dim, str) else dim for dim in shape)


def with_input_shapes(graph: Graph, shapes: Mapping[str, Shape | None]) -> Graph:
    """The other types are left for inference."""
    types = {name: tensor_type(graph.dtype(name) or "float32", shape) for name, shape in shapes.items()}
    return replace(graph, types={**graph.types, **types})


def at_size(graph: Graph, size: Lengths) -> Graph:
    return with_input_shapes(graph, {name: shape_at(graph.shape(name), size) for name in graph.inputs})
