"""A Pad becomes the `pads` of the Conv or pool that reads it."""

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node, is_static
from prepfold.graph.ops import WINDOWED
from prepfold.graph.parameters import pad_amounts, parameters, window_pads
from prepfold.passes.driver import Rewrite
from prepfold.passes.rewrites.conditions import require_finite


class MergePad(Rewrite):
    ops = ("Pad",)

    def draft(self, b: Builder, node: Node) -> str:
        graph, readers = b.base, b.base.consumers[node.output]
        is_windowed = all(each.kind in WINDOWED and each.inputs[0] == node.output for each in readers)
        if node.output in graph.results or not is_windowed:
            raise Refusal("more than Convs and pools read it")
        given, (before, after) = parameters(graph, node), pad_amounts(graph, node)
        if given.get("mode", "constant") != "constant" or any(before[:2] + after[:2]):
            raise Refusal("it does not pad H and W with a constant")
        if min(before + after) < 0:
            raise Refusal("it crops, and a window's pads cannot be negative")
        for window in readers:
            lengths = window.attrs.get("kernel_shape") or b.shape(window.inputs[1])[2:]
            if not is_static(lengths):
                raise Refusal(f"the kernel size of {window.label} is known only at run time")
            kernel = tuple(map(int, lengths))
            own = window_pads(graph, window, kernel)
            pads = [first + second for first, second in zip(own, before[2:] + after[2:], strict=True)]
            _check_value(graph, node, window, given.get("value", 0))
            if window.op != "Conv":
                _check_pool(window, own, pads, kernel)
            counts_pads = 1 if window.op == "AveragePool" else None
            b.supersede(window, b.copy(window, node.inputs[0], pads=pads, auto_pad=None, count_include_pad=counts_pads))
        return f"merged into {', '.join(window.label for window in readers)}"


def _check_value(graph: Graph, pad: Node, window: Node, value: float) -> None:
    """A Conv and an AveragePool pad with 0; a MaxPool's padding never wins."""
    fits = value == 0
    if window.op == "MaxPool":
        fits = value == float("-inf") or (value <= 0 and bool(graph.made_by(pad.inputs[0], "Relu", "Sigmoid")))
    if not fits:
        raise Refusal(f"{window.op} cannot pad with {value:g}")
    if window.op == "MaxPool" and value > float("-inf"):  # Beside NaN alone, a finite border would win.
        require_finite(graph, pad.inputs[0])


def _check_pool(pool: Node, own: list[int], pads: list[int], kernel: tuple[int, ...]) -> None:
    if any(amount >= size for amount, size in zip(pads, kernel * 2, strict=True)):
        raise Refusal("a pool's pads must be smaller than its kernel")
    if pool.attrs.get("ceil_mode") or len(pool.outputs) > 1:
        raise Refusal("with ceil_mode or indices, a pool treats its own padding differently")
    dilated = set(pool.attrs.get("dilations", [1])) != {1}
    if pool.op == "MaxPool" and dilated:
        raise Refusal("a dilated window can meet nothing but padding")
    steps = zip(pool.attrs.get("strides", kernel), kernel, strict=True)
    if pool.attrs.get("auto_pad", "").startswith("SAME") and (dilated or any(step > size for step, size in steps)):
        raise Refusal("runtimes disagree on SAME padding for a window with gaps")
    if pool.op == "AveragePool" and any(own) and not pool.attrs.get("count_include_pad"):
        raise Refusal("the AveragePool leaves its own padding out of the count")
