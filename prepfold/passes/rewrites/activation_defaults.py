"""An activation states the factors that ONNX lets it leave out, for a converter that would assume others."""

from prepfold.graph import Builder, Graph, Node
from prepfold.passes.driver import Rewrite

_DEFAULTS = {"Elu": {"alpha": 1.0}, "HardSigmoid": {"alpha": 0.2, "beta": 0.5}, "LeakyRelu": {"alpha": 0.01}}


class ActivationDefaults(Rewrite):
    ops = tuple(_DEFAULTS)

    def is_called_for(self, graph: Graph, node: Node) -> bool:
        return "alpha" not in node.attrs and super().is_called_for(graph, node)

    def draft(self, b: Builder, node: Node) -> str:
        b.bind(b.copy(node, **{**_DEFAULTS[node.kind], **node.attrs}), node.output)
        return "states its alpha"
