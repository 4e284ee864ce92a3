"""A graph as a converter sees it: layers, each with the few tensors that it rounds.

Exporters spell a layer out in many nodes, and nothing is rounded inside a norm or an activation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from prepfold.graph import Graph, Node
from prepfold.graph.ops import ARITHMETIC, RESHAPING, UNARY
from prepfold.quantization.grids import has_weights
from prepfold.targets.fusions import norm_ending_in
from prepfold.targets.int8 import Scheme

_REARRANGING = (
    *(*RESHAPING, "Identity", "Dropout", "Cast", "Slice", "Split", "Gather", "Expand", "Tile"),
    *("DepthToSpace", "SpaceToDepth"),
)
_NORMS = ("LayerNormalization", "InstanceNormalization", "GroupNormalization")


@dataclass(frozen=True, eq=False)
class Step:
    """The nodes that lead from rounded tensors to the next ones."""

    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    work: tuple[Node, ...]
    """Those of the nodes that compute new values."""


@dataclass(frozen=True, eq=False)
class Layer:
    """One step; or a Conv and its activation, which a chip runs as one although it rounds between them."""

    steps: tuple[Step, ...]

    @cached_property
    def work(self) -> tuple[Node, ...]:
        return tuple(node for step in self.steps for node in step.work)

    @property
    def main(self) -> Node:
        return (self.work or self.steps[-1].nodes[-1:])[0]

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.steps[0].inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.steps[-1].outputs


def layers_of(graph: Graph, scheme: Scheme) -> list[Layer]:
    """In an order in which they can run."""
    moves = {node for node in graph.body.nodes if _keeps_grid(graph, node, scheme)}
    folded = _folded(graph)
    roots = _roots(graph, folded)
    inner = {
        *(name for node in moves for name in node.outputs),
        *(name for name in graph.producers if graph.is_constant(name) or graph.dtype(name) is None),
        *folded,
        *(name for name, root in roots.items() if all(roots.get(e.output) == root for e in graph.consumers[name])),
        *_before_fused(graph, scheme.fused, folded),
        *(_inside_attention(graph) if scheme.fuses_attention else ()),
    }.difference(graph.outputs)
    makers = {name: node for node in graph.body.nodes for name in node.outputs if name}
    ends = (node for node in graph.body.nodes if not inner.issuperset(filter(None, node.outputs)))
    layers: dict[str, Layer] = {}
    for step in (_step(graph, node, makers, inner, moves) for node in ends):
        root = roots.get(step.outputs[0], "")
        is_one = root in layers and root not in graph.outputs and set(step.nodes).issuperset(graph.consumers[root])
        layers[step.outputs[0]] = Layer((*(layers.pop(root).steps if is_one else ()), step))
    return list(layers.values())


def _step(graph: Graph, last: Node, makers: dict[str, Node], inner: set[str], moves: set[Node]) -> Step:
    nodes, inputs = [last], dict[str, None]()
    for node in nodes:
        for name in node.reads:
            if name in inner and name in makers:
                nodes += [makers[name]] * (makers[name] not in nodes)
            elif name in makers or name in graph.inputs:
                inputs[name] = None
    nodes.sort(key=graph.body.wiring.positions.__getitem__)
    work = (node for node in nodes if node not in moves and not graph.is_constant(node.output))
    outputs = tuple(name for name in last.outputs if name and name not in inner)
    return Step(tuple(nodes), tuple(inputs), outputs, tuple(work))


def _variable(graph: Graph, node: Node) -> list[str]:
    return [name for name in node.inputs if name and not graph.is_constant(name)]


def _keeps_grid(graph: Graph, node: Node, scheme: Scheme) -> bool:
    is_picking = node.kind in (*_REARRANGING, *scheme.shares_scale)
    return is_picking and _variable(graph, node)[:1] == [node.input(0)] and graph.is_float(node.input(0))


def _folded(graph: Graph) -> set[str]:
    """The tensors inside a norm, and those before a gain or a bias that a converter folds into the layer."""
    found, foldable = set[str](), set[str]()
    for node in graph.body.nodes:
        parts = norm_ending_in(graph, node)[1] if node.kind == "Div" else []
        found.update(each.output for each in parts[1:])
        sources = _variable(graph, node)
        is_affine = node.kind in (*ARITHMETIC, "BatchNormalization") and len(sources) == 1
        follows = is_affine and sources[0] in foldable and graph.sole_consumer(sources[0])
        found.update(sources if follows else ())
        if parts or follows or has_weights(graph, node) or node.kind in _NORMS:
            foldable.add(node.output)
    return found


def _roots(graph: Graph, folded: set[str]) -> dict[str, str]:
    """For each tensor of an activation: the one of whose values it is a function. That takes one table on a chip."""
    roots: dict[str, str] = {}
    for node in graph.body.nodes:
        sources = _variable(graph, node)
        constants = (graph.value(name) for name in node.inputs if name and name not in sources)
        is_uniform = node.kind == "PRelu" or all(each is not None and each.size == 1 for each in constants)
        is_pointwise = node.kind in (*UNARY, *ARITHMETIC, "Pow", "PRelu") and is_uniform and graph.is_float(node.output)
        if is_pointwise and folded.isdisjoint(sources) and len(found := {roots.get(e, e) for e in sources}) == 1:
            roots[node.output] = found.pop()
    return roots


def _before_fused(graph: Graph, ops: Sequence[str], folded: set[str]) -> Iterator[str]:
    for node in graph.body.nodes:
        sources = [name for name in _variable(graph, node) if name in graph.producers and graph.sole_consumer(name)]
        if node.kind in ARITHMETIC:  # A residual joins the Conv of one branch.
            makers = (graph.producers[name] for name in sources)
            sources = [each.output for each in makers if has_weights(graph, each) or not folded.isdisjoint(each.inputs)]
        yield from sources[-1:] if node.kind in ops else ()


def _inside_attention(graph: Graph) -> Iterator[str]:
    for softmax in (node for node in graph.body.nodes if node.kind == "Softmax"):
        names = [softmax.output, softmax.inputs[0]]
        while (node := graph.made_by(names[-1], *ARITHMETIC, "Cast")) and len(_variable(graph, node)) == 1:
            names += _variable(graph, node)
        after = graph.sole_consumer(softmax.output)
        while after and after.kind in ("Cast", "Dropout", "Identity"):
            after = graph.sole_consumer(after.output)
        if graph.made_by(names[-1], "MatMul") and after and after.kind == "MatMul":
            yield from names
