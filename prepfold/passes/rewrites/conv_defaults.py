"""A convolution states the attributes that ONNX lets it leave out."""

from dataclasses import replace

from prepfold.graph import Builder, Graph, Node, is_static
from prepfold.graph.ops import CONVS
from prepfold.graph.parameters import kernel_shape
from prepfold.passes.driver import Rewrite


class ConvDefaults(Rewrite):
    ops = CONVS

    def is_called_for(self, graph: Graph, node: Node) -> bool:
        if not (missing := _left_out(graph, node)) or not super().is_called_for(graph, node):
            return False
        judge = self.job.target.judge
        return judge(graph, replace(node, attrs={**node.attrs, **missing})) != judge(graph, node)

    def draft(self, b: Builder, node: Node) -> str:
        missing = _left_out(b.graph, node)
        b.bind(b.copy(node, **missing), node.output)
        return f"states its {', '.join(missing)}"


def _left_out(graph: Graph, node: Node) -> dict[str, list[int]]:
    kernel = kernel_shape(graph, node)
    if not kernel or not is_static(kernel):
        return {}
    defaults = {"kernel_shape": list(map(int, kernel)), "strides": [1] * len(kernel), "dilations": [1] * len(kernel)}
    return {key: value for key, value in defaults.items() if key not in node.attrs}
