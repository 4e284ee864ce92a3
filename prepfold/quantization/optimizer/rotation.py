"""Rotating a transformer's residual stream, so that no channel of it stands out (as in SliceGPT and QuaRot).

A norm without a gain commutes with any rotation that keeps the direction of all ones. So the gains go into the
layers behind the norms, the rotation into the layers that write the stream, and its inverse into those that read it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Graph, Node, is_static
from prepfold.graph.ops import NO_OPS, VIEWS
from prepfold.graph.parameters import parameters
from prepfold.quantization.optimizer.editing import Editor, Linear
from prepfold.quantization.sensitivity import Sensitivity
from prepfold.targets.fusions import norm_ending_in

_MOST_ADDED = 2
"""Layers, behind norms whose result no layer can take back, such as an embedding's last."""
_LONGEST_ROOT = 32
"""In nodes."""


@dataclass(frozen=True)
class Norm:
    """Over the last axis."""

    source: str
    nodes: tuple[Node, ...]
    """The last makes its result."""
    gain: tuple[Node, int]
    bias: tuple[Node, int] | None
    """Operands, by node and position."""
    centres: bool

    @property
    def result(self) -> str:
        return self.nodes[-1].output


@dataclass
class Stream:
    """Tensors that only carry the same channels, with each one's axis for them."""

    axes: dict[str, int] = field(default_factory=dict)
    writers: set[Linear] = field(default_factory=set)
    readers: set[Linear] = field(default_factory=set)
    norms: set[Norm] = field(default_factory=set)
    constants: dict[tuple[Node, int], int] = field(default_factory=dict)
    """Those that are added or joined on, with their axis counted from the end."""


def rotate_streams(graph: Graph, surveyed: Mapping[str, Sensitivity]) -> tuple[Graph, int]:
    """Also gives the number of norms whose stream it rotated."""
    norms = {node: norm for norm in _norms(graph) for node in norm.nodes}
    editor, seen, count = Editor(graph), set[str](), 0
    for norm in dict.fromkeys(norms.values()):
        if norm.source in seen:
            continue
        stream = Stream()
        try:
            _flood(graph, stream, norm.source, norms, is_residual=True)
            count += _rotate(editor, stream, surveyed)
        except Refusal:
            pass
        seen.update(stream.axes)
    return (editor.result() if count else graph), count


def _rotate(editor: Editor, stream: Stream, surveyed: Mapping[str, Sensitivity]) -> int:
    graph, ordered = editor.graph, sorted(stream.norms, key=lambda each: each.result)
    behind = {norm: _readers_of(graph, norm) for norm in ordered}
    if len(ordered) < 2 or list(behind.values()).count(None) > _MOST_ADDED:
        raise Refusal("it is no residual stream, or would need more layers")
    width = int((graph.shape(ordered[0].source) or ())[-1])
    sources = (surveyed[each.source] for each in ordered if each.source in surveyed)
    peaks = [np.where(each.high > -each.low, each.high, each.low) for each in sources if len(each.low) == width]
    rotation = written = _rotation(max(peaks, key=lambda each: np.abs(each).max(), default=np.zeros(width)))
    if not stream.readers and all(norm.centres for norm in ordered):
        written = rotation - rotation.mean(axis=1, keepdims=True)
    for linear in stream.writers:
        weights, bias = editor.read(linear)
        editor.write(linear, _times(written, weights, 0), written @ bias)
    for (node, position), axis in stream.constants.items():
        editor.set_operand(node, position, _times(written, np.asarray(graph.value(node.inputs[position])), axis))
    for linear in stream.readers:
        weights, bias = editor.read(linear)
        editor.write(linear, _times(rotation, weights, 1), bias)
    editor.changed.update(stream.axes)
    for norm, readers in behind.items():
        _fold(editor, norm, readers, rotation)
    return len(ordered)


def _fold(editor: Editor, norm: Norm, readers: Stream | None, rotation: Array) -> None:
    """The norm's gain and bias, and the rotation's inverse."""
    graph, width = editor.graph, len(rotation)
    gain, offset = np.ones(width), np.zeros(width)
    plain = {norm.gain: gain.copy(), **({norm.bias: offset.copy()} if norm.bias else {})}
    gain *= np.ravel(np.asarray(graph.value(norm.gain[0].inputs[norm.gain[1]])))
    if norm.bias:
        offset += np.ravel(np.asarray(graph.value(norm.bias[0].inputs[norm.bias[1]])))
    editor.changed.update(node.output for node in norm.nodes[:-1])
    last = norm.nodes[-1]
    for (node, position), value in plain.items():
        if readers or node is not last:
            editor.set_operand(node, position, value)
    if readers is None:
        b = editor.draft(last)
        operands = [
            b.like(norm.source, plain[last, at]) if (last, at) in plain else x for at, x in enumerate(last.inputs)
        ]
        product = b.op("MatMul", b.copy(last, *operands), b.like(norm.source, rotation * gain))
        b.op("Add", product, b.like(norm.source, offset), outputs=[norm.result])
        return
    editor.changed.update(readers.axes)
    for linear in readers.readers:
        weights, bias = editor.read(linear)
        shift = weights.reshape(*weights.shape[:2], -1).sum(axis=2) @ offset
        editor.write(linear, _times(rotation * gain, weights, 1), bias + shift)


def _readers_of(graph: Graph, norm: Norm) -> Stream | None:
    """None unless layers alone read the norm's result, and none of them pads it."""
    stream = Stream()
    try:
        _flood(graph, stream, norm.result, {}, is_residual=False)
    except Refusal:
        return None
    pads = (each.node.attrs for each in stream.readers)
    return None if any(any(a.get("pads", ())) or a.get("auto_pad", "").startswith("SAME") for a in pads) else stream


def _flood(graph: Graph, stream: Stream, start: str, norms: dict[Node, Norm], is_residual: bool) -> None:
    """Forwards; and for a residual stream also through sums, and backwards."""
    waiting = [(start, len(graph.shape(start) or ()) - 1)]
    while waiting:
        name, axis = waiting.pop()
        if stream.axes.get(name, axis) != axis or name in graph.results or not is_static(graph.shape(name)):
            raise Refusal("its channels leave the model, or move")
        if name in stream.axes:
            continue
        stream.axes[name] = axis
        nodes = []
        for node in graph.consumers[name]:
            reader = Linear.at(graph, node)
            if node in norms and axis == len(graph.shape(name) or ()) - 1:
                stream.norms.add(norms[node])
            elif reader and reader.is_dense and reader.axis(graph) == axis:
                stream.readers.add(reader)
            else:
                nodes.append(node)
        if is_residual:
            writer = Linear.making(graph, name)
            if writer and writer.is_dense and writer.axis(graph) == axis:
                stream.writers.add(writer)
            elif name in graph.producers:
                nodes.append(graph.producers[name])
            else:
                raise Refusal("no layer writes it")
        for node in nodes:
            if node.kind in ("Add", "Concat") and not is_residual:
                raise Refusal("it joins another tensor")
            waiting += _carried(graph, stream, node, name, axis)


def _carried(graph: Graph, stream: Stream, node: Node, name: str, axis: int) -> Iterator[tuple[str, int]]:
    """The node's other tensors, each with the axis that has the channels of `name`."""
    shape = graph.shape(name) or ()
    from_end = axis - len(shape)
    if node.kind == "Add" or (node.kind == "Concat" and node.attrs["axis"] not in (axis, from_end)):
        for position, each in enumerate((*node.inputs, node.output)):
            own = graph.shape(each) or ()
            if len(own) < -from_end or own[from_end] != shape[axis]:
                raise Refusal("one value is added to all channels")
            if graph.value(each) is None:
                yield each, len(own) + from_end
            else:
                stream.constants[node, position] = from_end
        return
    before, after = (graph.shape(each) or () for each in (node.inputs[0], node.output))
    for old in range(len(before)):
        new = _moved_axis(graph, node, old, before, after)
        if new is not None and axis == (old if name == node.inputs[0] else new):
            yield node.inputs[0], old
            yield from ((each, new) for each in node.outputs)
            return
    raise Refusal(f"{node.op} mixes or changes its channels")


def _moved_axis(
    graph: Graph, node: Node, axis: int, before: tuple[int | str, ...], after: tuple[int | str, ...]
) -> int | None:
    """Where an axis of the node's input is in its result, if the node treats all places along it alike."""
    given, rank = parameters(graph, node), len(before)
    if not (is_static(before) and is_static(after)):
        return None
    if node.kind == "Transpose":
        return int(list(given.get("perm", range(rank)[::-1])).index(axis))
    if node.kind in (*VIEWS, *NO_OPS):
        ahead = prod(map(int, before[:axis]))
        return next(
            (at for at, n in enumerate(after) if (n, prod(map(int, after[:at]))) == (before[axis], ahead)), None
        )
    touched = {
        "Gather": [given.get("axis", 0)],
        "Split": [given.get("axis", 0)],
        "Slice": given.get("axes", range(len(given.get("starts", ())))),
        "ReduceMean": given.get("axes") or range(rank),
        "GlobalAveragePool": range(2, rank),
    }.get(node.kind, range(rank))
    touched = [each % rank for each in touched]
    if axis in touched or (min(touched) < axis < max(touched) and rank != len(after)):
        return None
    return axis if axis < min(touched) else axis + len(after) - rank


def _norms(graph: Graph) -> Iterator[Norm]:
    for node in graph.body.nodes:
        shape = graph.shape(node.output) or ()
        if not shape or graph.dtype(node.output) != np.float32:
            continue
        norm = None
        if node.kind == "LayerNormalization" and node.attrs.get("axis", -1) in (-1, len(shape) - 1):
            norm = Norm(node.inputs[0], (node,), (node, 1), (node, 2) if node.input(2) else None, centres=True)
        elif node.kind in ("Div", "Mul"):
            norm = _spelt_out(graph, node, len(shape))
        if norm and not any(graph.uses_later_outputs(each) for each in norm.nodes):
            operands = (graph.value(each[0].inputs[each[1]]) for each in (norm.gain, norm.bias) if each)
            if all(each is not None and each.shape == shape[-1:] for each in operands):
                yield norm


def _iterated(graph: Graph, product: Node) -> tuple[str, list[Node]]:
    """As `norm_ending_in`, where other nodes make the inverse root of the mean square, and of nothing else."""
    x, waiting, chain = product.inputs[0], [product.inputs[1]], set[Node]()
    squares = (node for node in graph.consumers[x] if node.kind == "Pow")
    mean = next((each for node in squares if (each := graph.sole_consumer(node.output))), None)
    if not mean or mean.kind != "ReduceMean":
        return "", []
    while waiting:
        if (name := waiting.pop()) != mean.output and not graph.is_constant(name):
            if name == x or name not in graph.producers or len(chain) > _LONGEST_ROOT:
                return "", []
            waiting += () if graph.producers[name] in chain else graph.producers[name].inputs
            chain.add(graph.producers[name])
    parts = [product, *sorted(chain, key=graph.body.wiring.positions.__getitem__, reverse=True), mean]
    parts.append(graph.producers[mean.inputs[0]])
    centring = graph.made_by(x, "Sub")
    centre = centring and graph.made_by(centring.input(1), "ReduceMean")
    if centring and centre and centre.inputs[0] == centring.inputs[0]:
        return "layer-norm", [*parts, centring, centre]
    return "rms-norm", parts


def _spelt_out(graph: Graph, div: Node, rank: int) -> Norm | None:
    kind, parts = norm_ending_in(graph, div) if div.kind == "Div" else _iterated(graph, div)
    gain = graph.sole_consumer(div.output)
    means = [parameters(graph, each).get("axes") for each in parts if each.kind == "ReduceMean"]
    if not means or not gain or gain.kind != "Mul" or any(list(each or ()) not in ([-1], [rank - 1]) for each in means):
        return None
    source = parts[-1].inputs[0]
    if any(not set(graph.consumers[each.output]) <= set(parts) or each.output in graph.results for each in parts[1:]):
        return None
    square = next(each for each in reversed(parts) if each.kind in ("Pow", "Mul"))
    if square.inputs[0] != square.inputs[1] and not np.array_equal(np.ravel(graph.value(square.inputs[1]) or 0), [2]):
        return None
    norm = Norm(source, (*parts[::-1], gain), (gain, 1 - gain.inputs.index(div.output)), None, kind == "layer-norm")
    bias = graph.sole_consumer(gain.output)
    if bias and bias.kind == "Add" and any(map(graph.is_constant, bias.inputs)):
        return replace(norm, nodes=(*norm.nodes, bias), bias=(bias, 1 - bias.inputs.index(gain.output)))
    return norm


def _rotation(peaks: Array) -> Array:
    """It keeps the direction of all ones, spreads the channels that stand out evenly over all, and is else random."""
    width, rng = len(peaks), np.random.default_rng(0)
    outstanding = np.where(np.abs(peaks) > 3 * np.median(np.abs(peaks)), peaks, 1e-9 * rng.standard_normal(width))
    bases = []
    for second in (rng.permutation(np.arange(width) % 2 - 0.5), outstanding):
        columns = np.column_stack([np.ones(width), second, rng.standard_normal((width, max(width - 2, 0)))])
        basis, triangle = np.linalg.qr(columns)
        bases.append(basis * np.where(np.diag(triangle) < 0, -1, 1))
    return np.asarray(bases[0] @ bases[1].T)


def _times(matrix: Array, values: Array, axis: int) -> Array:
    return np.moveaxis(np.tensordot(matrix, values, (1, axis)), 0, axis)
