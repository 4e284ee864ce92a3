"""A model that normalizes its own input must not be fed one that is normalized already."""

from statistics import fmean

import numpy as np

from prepfold.errors import InputError
from prepfold.graph import Graph, Node
from prepfold.graph.ops import ARITHMETIC
from prepfold.graph.patterns import own_normalization, stem_of
from prepfold.preprocess.description import Description

Line = tuple[float, float]
"""The factor and offset of `factor * x + offset`, averaged over the channels."""

_MID_GRAY = (0.3, 0.7)
"""Where a data set's mean lies between black and white."""
_SHRINKS = 1 / 16
"""A factor this small is for pixels in 0..255. None is used on values that have been scaled."""


def check_normalized_once(graph: Graph, name: str, d: Description) -> None:
    if cure := cure_for_twice(graph, name, d):
        nodes = [f"{node.op} {node.label!r}" for node in own_normalization(graph, name)]
        raise InputError(
            f"Input {name!r} would be normalized twice: as {d.formula}, and then by the model's own "
            f"{', '.join(nodes[:4])}. To leave that to the model, give {cure}."
        )


def cure_for_twice(graph: Graph, name: str, d: Description) -> str | None:
    """The flags for the pixels that the model expects, if it repeats a step of `d`."""
    lines = _lines(graph, name)
    if not lines:
        return None
    shifts, shrinks = any(d.mean), abs(d.divisor * fmean(d.std)) >= 1 / _SHRINKS
    if shifts and all(_centres(line, white=1) for line in lines):
        return "--divisor 255 --mean 0 --std 1"
    centres_levels = all(_centres(line, white=255) for line in lines)
    shrinks_levels = all(abs(factor) <= _SHRINKS for factor, _ in lines)
    if (shifts and centres_levels) or (shrinks and (centres_levels or shrinks_levels)):
        return "--divisor 1 --mean 0 --std 1"
    return None


def _centres(line: Line, white: float) -> bool:
    factor, offset = line
    return factor != 0 and _MID_GRAY[0] < -offset / factor / white < _MID_GRAY[1]


def _lines(graph: Graph, name: str) -> set[Line]:
    """What the stem has made of the input, on each way to the first layers."""
    stem = stem_of(graph, name)
    lines: dict[str, set[Line]] = {name: {(1.0, 0.0)}}
    for node in stem:
        found = {line for each in node.inputs for line in lines.get(each, ())}
        if node.kind in ARITHMETIC:
            found = {_through(graph, node, line) for line in found}
        lines |= dict.fromkeys(node.outputs, found)
    readers = [node for tensor in lines for node in graph.consumers[tensor] if node not in stem and node.op != "Shape"]
    return {line for node in readers for tensor in node.inputs for line in lines.get(tensor, ())}


def _through(graph: Graph, node: Node, line: Line) -> Line:
    """A factor of 1 and no offset where the result is no line, or the constant is unknown."""
    is_first = not graph.is_constant(node.inputs[0])
    value = graph.value(node.input(1 if is_first else 0))
    if value is None or not value.size:
        return 1.0, 0.0
    (factor, offset), constant = line, float(np.mean(value, dtype=np.float64))
    match node.kind:
        case "Add":
            return factor, offset + constant
        case "Sub" if is_first:
            return factor, offset - constant
        case "Sub":
            return -factor, constant - offset
        case "Mul":
            return factor * constant, offset * constant
        case "Div" if is_first and constant:
            return factor / constant, offset / constant
    return 1.0, 0.0
