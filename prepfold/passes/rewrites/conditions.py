"""What the graph shows about a tensor's values, for the rewrites that hold only for some.

The model's inputs and weights are taken to be finite, and its arithmetic not to overflow.
"""

from enum import IntEnum
from weakref import WeakKeyDictionary

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Graph, Node
from prepfold.graph.ops import LAYERS, MAGNITUDES, PICKING, PLAIN_REDUCTIONS, POOLS, RESHAPING, SHAPE_QUERIES


class _Sign(IntEnum):
    ANY = 0
    NOT_NEGATIVE = 1
    POSITIVE = 2


_KEEPING_SIGN = {
    *RESHAPING,
    *PICKING,
    *POOLS,
    *PLAIN_REDUCTIONS,
    "Identity",
    "Cast",
    "Reciprocal",
    "Pow",
    "GlobalAveragePool",
}
_NOT_NEGATIVE = {"Relu", "Abs", "Sigmoid", "HardSigmoid", "Softmax", *MAGNITUDES}
_POSITIVE = {"Exp", "Softplus", *SHAPE_QUERIES}
_DOMAINS = {
    # op: the input that can lie outside its domain, and the sign that rules this out
    "Sqrt": (0, _Sign.NOT_NEGATIVE),
    "Log": (0, _Sign.POSITIVE),
    "ReduceLogSum": (0, _Sign.POSITIVE),
    "Reciprocal": (0, _Sign.POSITIVE),
    "Div": (1, _Sign.POSITIVE),
    "Mod": (1, _Sign.POSITIVE),
}
_BOUNDED_DOMAINS = {"Acos", "Acosh", "Asin", "Atanh"}
_MASKING = {"Add", "Sub", "Mul", "Where", "Pad", "Concat"}
"""Ops that hand on an infinite constant."""
_UNMASKING = {"Softmax", "MaxPool"}
_ROUNDING = {"Floor", "Ceil", "Round", "Equal", "Mod"}
_MIXING = {*LAYERS, *SHAPE_QUERIES}

_sweeps: WeakKeyDictionary[Graph, tuple[dict[str, Node], dict[str, _Sign]]] = WeakKeyDictionary()


def non_finite(graph: Graph, name: str) -> str | None:
    """Why a tensor might hold NaN or an infinity, which a weight of 0 would turn into NaN in other places."""
    source = _swept(graph)[0].get(name)
    return f"{source.op} {source.label!r} before it can give NaN or an infinity" if source else None


def is_not_negative(graph: Graph, name: str) -> bool:
    return _sign(graph, name, _swept(graph)[1]) >= _Sign.NOT_NEGATIVE


def require_finite(graph: Graph, name: str) -> None:
    if doubt := non_finite(graph, name):
        raise Refusal(f"{doubt}, which its replacement would treat differently")


def rounded_by(graph: Graph, name: str) -> Node | None:
    """A node that turns this tensor's last bit into a whole step, before any layer has mixed it with others."""
    waiting, seen = [name], set()
    while waiting:
        for node in graph.consumers[waiting.pop()]:
            if node.kind in _ROUNDING or (node.kind == "Cast" and not graph.is_float(node.output)):
                return node
            if node not in seen and node.kind not in _MIXING and graph.is_float(node.output):
                seen.add(node)
                waiting += filter(None, node.outputs)
    return None


def _swept(graph: Graph) -> tuple[dict[str, Node], dict[str, _Sign]]:
    """For each tensor that might not be finite, the node that is to blame; and each tensor's sign."""
    if graph in _sweeps:
        return _sweeps[graph]
    signs: dict[str, _Sign] = {}
    undefined: dict[str, Node] = {}
    masked: dict[str, Node] = {}
    for node in graph.nodes:
        dtype = graph.dtype(node.output)
        signs.update(dict.fromkeys(node.outputs, _output_sign(graph, node, signs)))
        if dtype is not None and dtype.kind in "iub":
            continue
        read = [*node.inputs, *(name for block in node.blocks.values() for name in block.outputs)]
        source = next((undefined[name] for name in read if name in undefined), None)
        if source or (not graph.is_constant(node.output) and _leaves_domain(graph, node, signs)):
            undefined.update(dict.fromkeys(node.outputs, source or node))
        source = next((masked[name] for name in read if name in masked), None)
        if (source and node.kind not in _UNMASKING) or _masks(graph, node):
            masked.update(dict.fromkeys(node.outputs, source or node))
    _sweeps[graph] = {name: node for name, node in (masked | undefined).items() if name}, signs
    return _sweeps[graph]


def _masks(graph: Graph, node: Node) -> bool:
    if node.kind not in _MASKING:
        return False
    values = [*map(graph.value, node.inputs), node.attrs.get("value")]
    return any(each.dtype.kind == "f" and not np.isfinite(each).all() for each in map(np.asarray, values))


def _leaves_domain(graph: Graph, node: Node, signs: dict[str, _Sign]) -> bool:
    if node.kind == "Pow":
        base, power = _sign(graph, node.inputs[0], signs), graph.value(node.inputs[1])
        grows = power is not None and (power >= 0).all() and (base or not (power % 1).any())
        return not (grows or base == _Sign.POSITIVE)
    if node.kind not in _DOMAINS:
        return node.kind in _BOUNDED_DOMAINS
    position, needed = _DOMAINS[node.kind]
    if position and (divisor := graph.value(node.inputs[position])) is not None:
        return not divisor.all()
    return _sign(graph, node.inputs[position], signs) < needed


def _sign(graph: Graph, name: str, signs: dict[str, _Sign]) -> _Sign:
    if (value := graph.value(name)) is None or value.dtype.kind not in "fiu":
        return signs.get(name, _Sign.ANY)
    return _Sign(int((value >= 0).all()) + int((value > 0).all()))


def _output_sign(graph: Graph, node: Node, signs: dict[str, _Sign]) -> _Sign:
    def of(position: int) -> _Sign:
        return _sign(graph, node.input(position), signs)

    every = map(of, range(len(node.inputs)))
    match node.kind:
        case "Add" | "Sum":
            found = list(every)
            return max(found) if all(found) else _Sign.ANY
        case "Mul" if node.inputs[0] == node.inputs[1]:
            return max(of(0), _Sign.NOT_NEGATIVE)
        case "Pow" if (power := graph.value(node.inputs[1])) is not None and not (power % 2).any():
            return max(of(0), _Sign.NOT_NEGATIVE)
        case "Mul" | "Div" | "MatMul" | "Min" | "Concat":
            return of(0) and min(every)
        case "Conv":
            return min(*every, _Sign.NOT_NEGATIVE)
        case "Max":
            return max(every)
        case "Pad":
            return min(of(0), _parameter(graph, node, "value", 2, 0))
        case "Clip":
            return min(max(of(0), _parameter(graph, node, "min", 1, -1)), _parameter(graph, node, "max", 2, 1))
        case "Sqrt":
            return max(of(0), _Sign.NOT_NEGATIVE)
        case "Cast" if not graph.is_float(node.output):
            return min(of(0), _Sign.NOT_NEGATIVE)
        case kind if kind in _NOT_NEGATIVE:
            return _Sign.NOT_NEGATIVE
        case kind if kind in _KEEPING_SIGN:
            return of(0)
    return _Sign.POSITIVE if node.kind in _POSITIVE else _Sign.ANY


def _parameter(graph: Graph, node: Node, key: str, position: int, default: float) -> _Sign:
    """The sign of what is an attribute in old opsets and an input in new ones."""
    if node.input(position):
        return _sign(graph, node.inputs[position], {})
    value = node.attrs.get(key, default)
    return _Sign(int(value >= 0) + int(value > 0))
