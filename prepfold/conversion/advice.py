"""What a user can do about a node that no rewrite cures."""

from collections.abc import Sequence
from dataclasses import replace

from prepfold.graph import Graph, is_static
from prepfold.graph.patterns import steering_inputs
from prepfold.passes.cutting.end import End, is_side_input
from prepfold.results import Finding

_BEFORE_EXPORTING = {
    "GridSample": "Sampling at places that the model computes has no form on an NPU. Choose a variant without it, such "
    "as a detector without deformable attention.",
    "TopK NonMaxSuppression NonZero Gather GatherND GatherElements ScatterND ScatterElements RoiAlign Where": (
        "It chooses by values that the model computes. Export without the selection, or split the model there with "
        "--cut TENSOR and convert the tail as a second model."
    ),
    "LayerNormalization InstanceNormalization GroupNormalization LpNormalization ReduceL2 Sqrt Div Reciprocal Pow": (
        "If it is part of a normalization, train with BatchNormalization, which folds into the layer before it."
    ),
    "Erf Gelu": "Try --allow-approximate, or export Gelu with approximate='tanh'.",
    "Mish Softplus Elu Selu Celu Softsign": "Train with Relu, HardSwish or SiLU in its place.",
    "Transpose Reshape": "It comes from the model's own layout. A smaller input, or a variant that stays in NCHW "
    "without windows or attention, avoids it.",
    "DeformConv": "It samples at places that the model computes, which has no form on an NPU. Train with a plain Conv.",
    "Greater GreaterOrEqual Less LessOrEqual": "Try --allow-approximate, which makes the step a steep ramp.",
    "If Loop Scan": "Export with a fixed number of trips, and with branches whose results have one shape.",
    "LSTM GRU RNN": "Cut before it with --cut TENSOR, and run the rest on the host.",
}
_BY_OP = {op: text for ops, text in _BEFORE_EXPORTING.items() for op in ops.split()}
_OTHERWISE = "Replace it before exporting, or end the NPU's model before it with --cut TENSOR."


def with_advice(findings: Sequence[Finding], graph: Graph, is_cut: bool) -> list[Finding]:
    """`graph` is the one that the findings are about."""
    left = [each for each in findings if each.status in ("cpu", "unsupported") and not each.fixable]
    nodes, end = {node.label: node for node in graph.nodes}, End(graph).nodes if left and not is_cut else {}

    def advice(each: Finding) -> str | None:
        if each not in left or (node := nodes.get(each.node)) is None:
            return None
        if each.op_type == "Reshape" and node.op in ("Gemm", "MatMul") and node.output in graph.outputs:
            return "The compiler adds it to hand over the last layer's result. It computes nothing, and may stay."
        if (steering := steering_inputs(graph, node)) and all(is_side_input(graph, name) for name in steering):
            flags = " ".join(f"--set-input {name}=VALUE" for name in steering)
            return f"It depends on the value of an input. Make that a constant: {flags}."
        if node in end:
            return "No layer with weights follows it, so --cut auto can leave it to the host."
        if each.status == "unsupported" and not is_cut:
            return "--cut auto ends the NPU's model before it, and leaves the rest to the host."
        if not all(is_static(graph.shape(name)) for name in graph.inputs):
            return "Pin the input's size with --input-shape: most rewrites need it."
        return _BY_OP.get(each.op_type, _OTHERWISE)

    return [replace(each, advice=advice(each)) for each in findings]
