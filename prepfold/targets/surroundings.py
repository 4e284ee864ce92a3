"""Traits that look beyond one node, for the patterns that a compiler's optimizer matches."""

from prepfold.graph import Graph, Node
from prepfold.graph.ops import ARITHMETIC, MATMULS, NO_OPS, RESHAPING, UNARY, VIEWS
from prepfold.graph.parameters import slice_bounds
from prepfold.graph.patterns import has_float_weights, steering_inputs
from prepfold.targets.cost import is_dense_conv

_RAMPS = ("Relu", "LeakyRelu", "PRelu", "Clip", "BatchNormalization")
_ACTIVATION = ("Conv", *_RAMPS, *ARITHMETIC)


class Surroundings:
    _graph: Graph
    _node: Node

    @property
    def repeats_input(self) -> bool:
        return len(set(self._node.inputs)) < len(self._node.inputs)

    @property
    def steered(self) -> bool:
        """The values of the model's inputs decide the shape of the result, its branch, or its number of trips."""
        return bool(steering_inputs(self._graph, self._node))

    @property
    def float_weights(self) -> bool:
        """Its input is quantized by the model's own scale, and its weights are not."""
        return has_float_weights(self._graph, self._node)

    @property
    def reshaped_and_split(self) -> bool:
        """The result loses or gains axes, and then goes to a Split or to several Slices."""
        graph, name = self._graph, self._node.output
        for reshape in self._readers(name, *VIEWS):
            parts = self._readers(reshape.output, "Split") or self._readers(reshape.output, "Slice")[1:]
            if parts and len(graph.shape(reshape.output) or ()) != len(graph.shape(name) or ()):
                return True
        return False

    @property
    def joins_heads(self) -> bool:
        """Its two inputs come from linear layers on one tensor, as a distilled classifier's do."""
        layers = [self._graph.made_by(name, *MATMULS) for name in self._node.inputs]
        return len(set(layers)) == 2 and all(layers) and len({each.inputs[0] for each in layers if each}) == 1

    @property
    def unquantized(self) -> bool:
        """An input was only moved about since a Conv made it, or since it entered the model."""
        graph, names = self._graph, list(self._node.inputs)
        for name in names:
            if mover := graph.made_by(name, *RESHAPING, "Concat", "Slice"):
                names += [each for each in mover.inputs if each not in names]
        return any(graph.made_by(name, "Conv") or (name in graph.inputs and graph.is_float(name)) for name in names)

    @property
    def cropped(self) -> bool:
        """But for a Relu or Clip, its input is a Slice that skips the first rows or columns of a feature map."""
        graph, path = self._graph, self._path_from(self._node.input(0), "Slice", ("Relu", "Clip"))
        if not path or len(graph.shape(path[0].output) or ()) != 4:
            return False
        return any(axis % 4 >= 2 and start != 0 and step == 1 for axis, start, _, step in slice_bounds(graph, path[0]))

    @property
    def in_activation(self) -> bool:
        """Its one tensor comes from a Conv by ops that a compiler makes a part of that: ramps, and constants."""
        graph, node = self._graph, self._node
        while len(tensors := [each for each in node.inputs if each and not graph.is_constant(each)]) == 1:
            if (maker := graph.producers.get(tensors[0])) is None:
                return tensors[0] not in graph.inputs  # A draft is judged with its neighbours alone.
            if maker.kind not in _ACTIVATION or not graph.sole_consumer(tensors[0]):
                return False
            if maker.kind == "Conv":
                return True
            node = maker
        return False

    @property
    def behind_dense(self) -> bool:
        """But for an activation, it alone reads a Conv without groups."""
        graph, name = self._graph, self._node.input(0)
        while (maker := graph.producers.get(name)) and graph.sole_consumer(name):
            if not self._is_ramp(maker):
                return is_dense_conv(maker)
            name = min(maker.inputs, key=graph.is_constant)
        return False

    @property
    def before_pointwise(self) -> bool:
        """But for an activation, its readers all work value by value: a Sigmoid, say, or a sum of two maps."""
        graph, name = self._graph, self._node.output
        while (reader := graph.sole_consumer(name)) and self._is_ramp(reader):
            name = reader.output
        kinds = {reader.kind for reader in graph.consumers[name]}
        return bool(kinds) and kinds <= {*UNARY, *ARITHMETIC}

    def comes_from(self, op: str, *past: str) -> bool:
        """An input is made by `op`, with nothing but the ops `past` in between."""
        return any(self._path_from(name, op, past) for name in self._node.inputs)

    def leads_to(self, op: str, *past: str) -> bool:
        """The result is read by `op`, with nothing but the ops `past` in between."""
        return bool(self._path_to(self._node.output, op, past))

    @property
    def attention(self) -> list[str]:
        """Words for the form of a Softmax between two MatMuls, or of a no-op behind it. Empty for any other node."""
        graph = self._graph
        before = self._path_from(self._node.output, "Softmax", NO_OPS)
        scores = before and self._path_from(before[0].input(0), "MatMul", ("Mul", "Div", "Add", *NO_OPS))
        if not scores or not (after := self._path_to(before[0].output, "MatMul", ("Transpose", *NO_OPS))):
            return []
        softmax, last, between = before[0], after[-1], [node.kind for node in after]
        rank = len(graph.shape(softmax.output) or ())
        swap = [*range(rank - 2), rank - 1, rank - 2]
        swapped_back = any(node.attrs.get("perm") == swap for node in self._readers(last.output, "Transpose"))
        words = {
            "plain": len(scores) == 1,
            "constant": any(map(graph.is_constant, (*scores[0].inputs, *last.inputs))),
            "shared": not all(graph.sole_consumer(node.output) for node in (softmax, *after[:-1])),
            "columns": softmax.attrs.get("axis") in (-2, rank - 2),
            "transposed": "Transpose" in between and not swapped_back,
            "dropout": "Dropout" in between,
            "output": last.output in graph.results,
        }
        return [word for word, holds in words.items() if holds]

    def _is_ramp(self, node: Node) -> bool:
        """A Conv can do it to its own result, with a few numbers for each channel."""
        constants = [value for name in node.inputs if (value := self._graph.value(name)) is not None]
        by_channel = any(set(each.shape[-2:]) <= {1} for each in constants)
        return node.kind in _RAMPS or (node.kind in ARITHMETIC and by_channel)

    def _readers(self, name: str, *ops: str) -> list[Node]:
        return [node for node in self._graph.consumers[name] if node.kind in ops]

    def _path_from(self, name: str, op: str, past: tuple[str, ...]) -> list[Node]:
        """The nodes from an `op` to the tensor, in the order in which they run."""
        paths = [[node]] if (node := self._graph.made_by(name, op, *past)) else []
        seen = {name}
        for path in paths:
            if path[0].kind == op:
                return path
            sources = [each for each in path[0].inputs if each not in seen]
            seen.update(sources)
            paths.extend([maker, *path] for each in sources if (maker := self._graph.made_by(each, op, *past)))
        return []

    def _path_to(self, name: str, op: str, past: tuple[str, ...]) -> list[Node]:
        """The nodes from the tensor to an `op`."""
        paths = [[node] for node in self._readers(name, op, *past)]
        for path in paths:
            if path[-1].kind == op:
                return path
            paths.extend([*path, node] for node in self._readers(path[-1].output, op, *past))
        return []
