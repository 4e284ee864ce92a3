"""Centring and balancing an attention's queries, keys and values, in the layers that make and read them.

Softmax ignores what all keys have in common, a key's channel may trade a factor with the query's, and a value's
offset and scale pass through to the next layer, since the weights of the values add up to 1.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Block, Graph, Node, is_static
from prepfold.graph.ops import NO_OPS, RESHAPING
from prepfold.graph.parameters import softmax_axes
from prepfold.graph.runtime import Session
from prepfold.quantization.optimizer.editing import Editor, Linear
from prepfold.quantization.sensitivity import Sensitivity

_MOVES = (*RESHAPING, *NO_OPS, "Split", "Slice", "Gather")
_MOST_SCALE = 8.0


@dataclass(frozen=True)
class Projection:
    linear: Linear
    channels: Array
    """The layer's, for each head and each of its dimensions."""
    path: tuple[Node, ...]
    """Between the layer and the attention."""


def balance_attention(graph: Graph, surveyed: Mapping[str, Sensitivity]) -> tuple[Graph, int]:
    """Also gives the number of attentions that it changed."""
    editor, count = Editor(graph), 0
    for node in graph.body.nodes:
        if node.kind == "Softmax":
            with suppress(Refusal):
                _balance(editor, node, surveyed)
                count += 1
    return (editor.result() if count else graph), count


def _balance(editor: Editor, softmax: Node, surveyed: Mapping[str, Sensitivity]) -> None:
    graph, rank = editor.graph, len(editor.graph.shape(softmax.output) or ())
    logits = [softmax]
    while (node := graph.producers.get(_variable(graph, logits[-1]))) and logits[-1].kind != "MatMul":
        logits.append(node)
    mixing, scores = graph.sole_consumer(softmax.output), logits[-1]
    is_plain = all(_is_scalar_factor(graph, each) or each.kind == "Add" for each in logits[1:-1])
    is_private = all(graph.sole_consumer(each.output) for each in logits)
    if not (is_plain and is_private and mixing and mixing.kind == scores.kind == "MatMul"):
        raise Refusal("it is no attention")
    if mixing.inputs[0] != softmax.output or softmax_axes(graph, softmax, rank) != range(rank - 1, rank):
        raise Refusal("it does not weigh the keys")
    queries, keys = _projection(graph, scores.inputs[0], -2), _projection(graph, scores.inputs[1], -1)
    values, reader = _projection(graph, mixing.inputs[1], -2), _reader(graph, mixing.output)
    three = (queries, keys, values)
    used = {node for each in three for node in each.path} | {scores, mixing}
    between = {each.linear.result for each in three} | {
        name for node in used - {scores, mixing} for name in node.outputs
    }
    every = [(each.linear, channel) for each in three for channel in each.channels.ravel()]
    if any(name in graph.results or not used.issuperset(graph.consumers[name]) for name in between):
        raise Refusal("something else reads its projections")
    if len(set(every)) < len(every) or queries.channels.shape != keys.channels.shape:
        raise Refusal("its heads share channels")
    if any(each.linear.result not in surveyed for each in three) or values.channels.shape != reader.channels.shape:
        raise Refusal("its projections are not rounded")

    (q_low, q_high), (k_low, k_high), (v_low, v_high) = (
        (surveyed[each.linear.result].low[each.channels], surveyed[each.linear.result].high[each.channels])
        for each in three
    )
    k_centre = surveyed[keys.linear.result].mean[keys.channels]  # So each query's logits lie around 0.
    q_reach, k_reach = np.maximum(-q_low, q_high), np.maximum(k_high - k_centre, k_centre - k_low)
    v_reach = (v_high - v_low) / 2
    trade = _limited(np.sqrt(k_reach / np.maximum(q_reach, 1e-12)))
    common = np.quantile(q_reach * trade, 0.9) if queries.linear == values.linear else np.quantile(v_reach, 0.9)
    # Half way, since the next layer's weights grow as uneven as the values grow even.
    growth = _limited(common / np.sqrt(np.maximum(v_reach * np.quantile(v_reach, 0.9), 1e-24)))
    v_centre = (v_high + v_low) / 2
    _shift_and_scale(editor, queries, 0, trade)
    _shift_and_scale(editor, keys, k_centre, 1 / trade)
    _shift_and_scale(editor, values, v_centre, growth)
    weights, bias = editor.read(reader.linear)
    weights, columns = weights.copy(), reader.channels.ravel()
    bias = bias + weights[:, columns] @ v_centre.ravel()
    weights[:, columns] /= growth.ravel()
    editor.write(reader.linear, weights, bias)
    editor.changed |= between | {node.output for node in (*logits[1:], mixing, *reader.path)}


def _shift_and_scale(editor: Editor, projection: Projection, centre: Array | float, scale: Array) -> None:
    weights, bias = (each.copy() for each in editor.read(projection.linear))
    rows = projection.channels
    bias[rows] = (bias[rows] - centre) * scale
    weights[rows] *= scale[..., None]
    editor.write(projection.linear, weights, bias)


def _projection(graph: Graph, name: str, tokens: int) -> Projection:
    """`tokens` is their axis in the tensor."""
    path, source = list[Node](), name
    while not (linear := Linear.making(graph, source)):
        node = graph.producers.get(source)
        if not node or not (node.kind in _MOVES or (tokens and _is_scalar_factor(graph, node))):
            raise Refusal("no layer makes it")
        path.insert(0, node)
        source = _variable(graph, node)
    if linear.node.kind == "Conv":
        raise Refusal("a Conv makes it")
    shape = _shape(graph, source)
    numbers = _moved(graph, path, source, name, np.broadcast_to(np.arange(shape[-1]), shape))
    return Projection(linear, _by_head(numbers, tokens), tuple(path))


def _reader(graph: Graph, name: str) -> Projection:
    path, end = list[Node](), name
    while (node := graph.sole_consumer(end)) and node.kind in (*RESHAPING, *NO_OPS):
        path.append(node)
        end = node.output
    linear = Linear.at(graph, node)
    if not linear or linear.node.kind == "Conv":
        raise Refusal("no layer reads it")
    shape, width = _shape(graph, name), _shape(graph, end)[-1]
    places = _moved(graph, path, name, end, np.arange(np.prod(shape)).reshape(shape))
    return Projection(linear, _by_head((np.argsort(places.ravel()) % width).reshape(shape), -2), tuple(path))


def _by_head(numbers: Array, tokens: int) -> Array:
    """Without the axis of the tokens, and without those of a batch or of windows, which share their channels."""
    if np.ptp(numbers, axis=tokens).any():
        raise Refusal("its tokens come from different channels")
    rows = numbers.take(0, tokens)
    rows = rows.reshape(-1, rows.shape[-1])
    heads = len(np.unique(rows, axis=0))
    if len(rows) % heads or np.ptp(rows.reshape(-1, heads, rows.shape[1]), axis=0).any():
        raise Refusal("its heads are in no order")
    return np.asarray(rows[:heads])


def _moved(graph: Graph, path: list[Node], start: str, end: str, numbers: Array) -> Array:
    """Where these nodes put the numbers. A factor leaves them as they are."""
    if not path:
        return numbers
    nodes = [
        node if node.kind in _MOVES else Node("Identity", (_variable(graph, node),), node.outputs) for node in path
    ]
    constants = {name: graph.value(name) for node in nodes for name in node.inputs[1:] if name}
    if numbers.max() >= 2**24 or any(each is None for each in constants.values()):
        raise Refusal("its values cannot be followed")
    bare = graph.with_header(lambda header: header.graph.ClearField("value_info"))
    alone = replace(bare, body=Block(tuple(nodes), (start,), (end,)), constants=constants)  # type: ignore[arg-type]
    return np.asarray(Session(alone, threads=1).run({start: numbers.astype(np.float32, order="C")})[end], int)


def _shape(graph: Graph, name: str) -> tuple[int, ...]:
    if not is_static(shape := graph.shape(name)):
        raise Refusal("its size is unknown")
    return tuple(map(int, shape or ()))


def _variable(graph: Graph, node: Node) -> str:
    """Its one input that is no constant, or nothing."""
    names = [name for name in node.inputs if name and not graph.is_constant(name)]
    return names[0] if len(names) == 1 or node.kind == "MatMul" else ""


def _is_scalar_factor(graph: Graph, node: Node) -> bool:
    factors = {"Mul": node.inputs, "Div": node.inputs[1:]}.get(node.kind, ())
    return any(value is not None and value.size == 1 for value in map(graph.value, factors))


def _limited(scales: Array) -> Array:
    return np.asarray(np.clip(scales, 1 / _MOST_SCALE, _MOST_SCALE))
