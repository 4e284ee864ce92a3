"""A one-dimensional Conv as one on a picture of a single row."""

from collections.abc import Iterator
from functools import partial

from prepfold.graph import Builder, Graph, Node
from prepfold.graph.parameters import required_value, window_pads
from prepfold.passes.rewrites.cure import Cure, Form, dims, shaped


class LineConvs(Cure):
    ops = ("Conv",)

    def is_called_for(self, graph: Graph, node: Node) -> bool:
        is_line = len(graph.shape(node.output) or ()) == 3 and graph.value(node.inputs[1]) is not None
        return is_line and super().is_called_for(graph, node)

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        yield partial(_on_a_row, node=node)


def _on_a_row(b: Builder, node: Node) -> str:
    (batch, channels, length), weights = dims(b.graph, node.inputs[0]), required_value(b.graph, node.inputs[1])
    before, after = window_pads(b.graph, node, weights.shape[2:])
    steps = {key: [1, *node.attrs.get(key, [1])] for key in ("strides", "dilations")}
    window = {"kernel_shape": [1, weights.shape[2]], "pads": [0, before, 0, after], "auto_pad": None}
    row = shaped(b, node.inputs[0], [batch, channels, 1, length])
    return shaped(b, b.copy(node, row, weights[:, :, None], **steps, **window), dims(b.graph, node.output))
