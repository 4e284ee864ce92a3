"""Which tensors a scheme rounds: a graph as a converter sees it, in layers.

Exporters spell a layer out in many nodes, and nothing is rounded inside a norm or an activation.
"""

from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

from prepfold.graph import Array, Block, Graph, Node
from prepfold.graph.ops import ARITHMETIC, RESHAPING, UNARY
from prepfold.quantization.grids import has_weights
from prepfold.targets.fusions import norm_ending_in
from prepfold.targets.int8 import Scheme

_REARRANGING = (
    *(*RESHAPING, "Identity", "Dropout", "Cast", "Slice", "Split", "Gather", "Expand", "Tile"),
    *("DepthToSpace", "SpaceToDepth"),
)
_NORMS = ("LayerNormalization", "InstanceNormalization", "GroupNormalization")


@dataclass(frozen=True)
class Step:
    """The nodes that lead from rounded tensors to the next ones."""

    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    work: tuple[Node, ...]
    """Those of the nodes that compute new values."""
    weighted: tuple[Node, ...]
    """Those whose second input is weights, which are rounded."""


@dataclass(frozen=True, eq=False)
class Layer:
    """One step; or a Conv and its activation, or an attention, which a chip runs as one although it rounds inside."""

    steps: tuple[Step, ...]

    @cached_property
    def work(self) -> tuple[Node, ...]:
        return tuple(node for step in self.steps for node in step.work)

    @property
    def main(self) -> Node:
        return (self.work or self.steps[-1].nodes[-1:])[0]

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        inside = {name for step in self.steps for name in step.outputs}
        return tuple(dict.fromkeys(name for step in self.steps for name in step.inputs if name not in inside))

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.steps[-1].outputs


@dataclass(frozen=True)
class Activation:
    """Nodes that make each value of their result from the same value of their source, and from nothing else."""

    source: str
    result: str
    nodes: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class QuantizedGraph:
    graph: Graph
    scheme: Scheme

    @cached_property
    def layers(self) -> list[Layer]:
        return _layers(self.graph, self.scheme)

    @cached_property
    def steps(self) -> list[Step]:
        return [step for layer in self.layers for step in layer.steps]

    @cached_property
    def tensors(self) -> list[str]:
        """Those that are rounded, each to a grid of its own."""
        made = [name for step in self.steps if step.work for name in step.outputs]
        made = [name for name in made if not self._is_read_in_floats(name)]
        if self.scheme.wide_ends:
            made = [name for name in made if name in self.before_weights]
        return [name for name in (*self.graph.inputs, *made) if self.graph.is_float(name)]

    @cached_property
    def in_int8(self) -> set[str]:
        """The rounded tensors, and those that only rearrange one."""
        found = set(self.tensors)
        for node in self.graph.body.nodes:
            if node.input(0) in found and keeps_grid(self.graph, node, self.scheme):
                found.update(node.outputs)
        return found

    @cached_property
    def activations(self) -> dict[str, Activation]:
        """By source, for the rounded tensors that nothing else reads."""
        graph, found = self.graph, {}
        roots = _roots(graph, set())
        for step in self.steps:
            source = step.inputs[0] if len(step.inputs) == 1 else ""
            if source in self.in_int8 and all(node.output in roots and node.kind != "PRelu" for node in step.nodes):
                is_private = source not in graph.outputs and set(step.nodes).issuperset(graph.consumers[source])
                if is_private and graph.dtype(source) == "float32":
                    found[source] = Activation(source, step.outputs[0], step.nodes)
        results = {each.result for each in found.values()}
        return {name: found[name] for name in self.tensors if name in found and name not in results}

    @cached_property
    def ending(self) -> set[str]:
        """The outputs, and the tensors of which they are only a rearrangement."""
        found = set(self.graph.outputs)
        for node in reversed(self.graph.body.nodes):
            if not found.isdisjoint(node.outputs) and node.kind in (*RESHAPING, "Concat", "Identity"):
                found.update(node.inputs)
        return found

    @cached_property
    def before_weights(self) -> set[str]:
        read = tuple(node.inputs[0] for step in self.steps for node in step.weighted)
        return {name for node in replace(self.graph.body, outputs=read).pruned().nodes for name in node.outputs}

    @cached_property
    def readers(self) -> defaultdict[str, list[Layer]]:
        found = defaultdict(list)
        for layer in self.layers:
            for name in layer.inputs:
                found[name].append(layer)
        return found

    @cached_property
    def last_read_by(self) -> dict[Step, set[str]]:
        found: dict[Step, set[str]] = {step: set() for step in self.steps}
        last = {name: step for step in self.steps for name in step.inputs}
        for name, step in last.items():
            found[step].add(name)
        return found

    @cached_property
    def constant_outputs(self) -> dict[str, Array]:
        """No step makes them."""
        return {name: value for name in self.graph.outputs if (value := self.graph.value(name)) is not None}

    def saturation(self, name: str) -> float:
        """The magnitude at which the converter cuts off this tensor's range."""
        reader = self.graph.sole_consumer(name)
        return self.scheme.saturates.get(reader.kind, inf) if reader else inf

    def layers_with(self, nodes: Collection[str]) -> frozenset[Layer]:
        """The nodes go by their results, as in a plan."""
        named = set(nodes)
        return frozenset(
            layer for layer in self.layers if any(node.output in named for node in layer.work or [layer.main])
        )

    def alone(self, step: Step) -> Graph:
        """With its weights as further inputs. It takes no longer in a larger model."""
        graph = self.graph
        weights = {node.inputs[1]: known for node in step.weighted if (known := graph.type(node.inputs[1]))}
        read = (name for node in step.nodes for name in node.reads if name not in weights)
        constants = {name: graph.constants[name] for name in read if name in graph.constants}
        body = Block(step.nodes, (*step.inputs, *weights), step.outputs)
        types = ChainMap(weights, graph.types)  # type: ignore[arg-type]
        return replace(self._bare, body=body, constants=constants, types=types)

    def _is_read_in_floats(self, name: str) -> bool:
        readers = self.graph.consumers[name]
        return bool(readers) and all(each.kind in self.scheme.reads_floats for each in readers)

    @cached_property
    def _bare(self) -> Graph:
        graph = self.graph.with_header(lambda header: header.graph.ClearField("value_info"))
        return replace(graph, derived={}, fixed=frozenset())


def _layers(graph: Graph, scheme: Scheme) -> list[Layer]:
    """In an order in which they can run."""
    moves = {node for node in graph.body.nodes if keeps_grid(graph, node, scheme)}
    folded, weighted = _folded(graph)
    roots: dict[str, str] = {}
    if scheme.activations != "nodes":
        roots = _roots(graph, folded)
    in_activations, readers = roots, graph.consumers
    if scheme.activations == "fused":
        in_activations = roots | {root: root for root in roots.values() if root in weighted}
    inner = {
        *(name for node in moves for name in node.outputs),
        *(name for name in graph.producers if graph.is_constant(name) or graph.dtype(name) is None),
        *folded,
        *(name for name, root in in_activations.items() if all(roots.get(e.output) == root for e in readers[name])),
        *_before_fused(graph, scheme.fused, folded),
    }
    softmaxes = set[str]()
    for names in _attentions(graph) if scheme.fuses_attention else ():
        inner.update(names[2:])
        softmaxes.update(name for name in names[:2] if graph.sole_consumer(name))
    inner.difference_update(graph.outputs)
    makers = {name: node for node in graph.body.nodes for name in node.outputs if name}
    ends = (node for node in graph.body.nodes if not inner.issuperset(filter(None, node.outputs)))
    layers: dict[str, Layer] = {}
    for step in (_step(graph, node, makers, inner, moves) for node in ends):
        root = roots.get(step.outputs[0], "")
        steps: tuple[Step, ...] = (step,)
        if root in layers and root not in graph.outputs and set(step.nodes).issuperset(readers[root]):
            steps = (*layers.pop(root).steps, step)
        for name in softmaxes.intersection(step.inputs, layers):
            steps = (*layers.pop(name).steps, *steps)
        layers[step.outputs[0]] = Layer(steps)
    return list(layers.values())


def _step(graph: Graph, last: Node, makers: dict[str, Node], inner: set[str], moves: set[Node]) -> Step:
    nodes, inputs = [last], dict[str, None]()
    for node in nodes:
        for name in node.reads:
            if name in inner and name in makers:
                if makers[name] not in nodes:
                    nodes.append(makers[name])
            elif name in makers or name in graph.inputs:
                inputs[name] = None
    nodes.sort(key=graph.body.wiring.positions.__getitem__)
    work = tuple(node for node in nodes if node not in moves and not graph.is_constant(node.output))
    outputs = tuple(name for name in last.outputs if name and name not in inner)
    return Step(tuple(nodes), tuple(inputs), outputs, work, tuple(node for node in work if has_weights(graph, node)))


def _variable(graph: Graph, node: Node) -> list[str]:
    return [name for name in node.inputs if name and not graph.is_constant(name)]


def keeps_grid(graph: Graph, node: Node, scheme: Scheme) -> bool:
    is_picking = node.kind in (*_REARRANGING, *scheme.shares_scale)
    return is_picking and _variable(graph, node)[:1] == [node.input(0)] and graph.is_float(node.input(0))


def _folded(graph: Graph) -> tuple[set[str], set[str]]:
    """The tensors inside a norm, and those before a gain or a bias that a converter folds into the layer.

    Also the results of all layers that can take a gain or a bias.
    """
    found, foldable = set[str](), set[str]()
    for node in graph.body.nodes:
        parts: Sequence[Node] = ()
        if node.kind == "Div":
            parts = norm_ending_in(graph, node)[1]
        found.update(each.output for each in parts[1:])
        sources = _variable(graph, node)
        is_affine = node.kind in (*ARITHMETIC, "BatchNormalization") and len(sources) == 1
        follows = is_affine and sources[0] in foldable and graph.sole_consumer(sources[0])
        if follows:
            found.update(sources)
        if parts or follows or has_weights(graph, node) or node.kind in _NORMS:
            foldable.add(node.output)
    return found, foldable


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
        if node.kind in ops:
            yield from sources[-1:]


def _attentions(graph: Graph) -> Iterator[list[str]]:
    """The tensors between each one's MatMuls: the Softmax's result, its input, and those in front."""
    for softmax in (node for node in graph.body.nodes if node.kind == "Softmax"):
        names = [softmax.output, softmax.inputs[0]]
        while (node := graph.made_by(names[-1], *ARITHMETIC, "Cast")) and len(_variable(graph, node)) == 1:
            names += _variable(graph, node)
        after = graph.sole_consumer(softmax.output)
        while after and after.kind in ("Cast", "Dropout", "Identity"):
            after = graph.sole_consumer(after.output)
        if graph.made_by(names[-1], "MatMul") and after and after.kind == "MatMul":
            yield names
