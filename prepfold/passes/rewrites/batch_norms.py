"""A BatchNormalization as the depthwise Conv that it is."""

from collections.abc import Iterable
from functools import partial

from prepfold.graph import Graph, Node
from prepfold.passes.rewrites.cure import Cure, Form
from prepfold.quantization.gains import as_layer


class BatchNorms(Cure):
    ops = ("BatchNormalization",)

    def forms(self, graph: Graph, node: Node) -> Iterable[Form]:
        return [partial(as_layer, norm=node)]
