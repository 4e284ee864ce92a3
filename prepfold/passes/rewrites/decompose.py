"""Spelling out, in older and plainer ops, those that a target or an opset lacks."""

from collections.abc import Callable
from functools import partial
from math import pi, prod, sqrt

import numpy as np
import onnx

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.ops import FUSED_OPS
from prepfold.graph.parameters import required_value
from prepfold.graph.shapes import unfused
from prepfold.passes.base import Outcome, rewrite_each
from prepfold.passes.driver import Rewrite
from prepfold.passes.job import Job
from prepfold.passes.rewrites.cure import scaled
from prepfold.passes.rewrites.no_ops import casts_to_itself, element_type
from prepfold.results import Change
from prepfold.sampling.resize_node import NEEDS_SHAPE

Decomposition = Callable[[Builder, Node], str]


def unfuse(graph: Graph, job: Job) -> Outcome:
    """Whatever the target: no converter takes onnxruntime's fused layers."""
    return rewrite_each(graph, job, FUSED_OPS, lambda b, node: Change(node=node.label, summary=spell_out(b, node)))


def spell_out(b: Builder, node: Node) -> str:
    if b.base.uses_later_outputs(node):
        raise Refusal("more than its first output is used")
    b.bind(DECOMPOSITIONS[node.kind](b, node), node.output)
    return f"{node.op} became {', '.join(dict.fromkeys(each.op for each in b.nodes))}"


def _plus(b: Builder, x: str, optional: str) -> str:
    if not optional:
        return x
    return b.op("Add", x, optional)


def _with_activation(b: Builder, node: Node) -> str:
    y = _plus(b, b.copy(unfused(node)), node.input(3))
    if not (activation := node.attrs.get("activation")):
        return y
    if not onnx.defs.has(activation):
        raise Refusal(f"its activation {activation} is not in the ONNX standard")
    names = ("min", "max") if activation == "Clip" else ("alpha", "beta", "gamma")
    listed = dict(zip(names, node.attrs.get("activation_params", ()), strict=False))
    named = {name: node.attrs[key] for name in names if (key := f"activation_{name}") in node.attrs}
    return b.op(activation, y, **listed, **named)


def _fused_matmul(b: Builder, node: Node) -> str:
    if node.attrs.get("transBatchA") or node.attrs.get("transBatchB"):
        raise Refusal("it transposes batch axes")
    operands = []
    for name, flag in zip(node.inputs, ("transA", "transB"), strict=True):
        axes = list(range(len(b.shape(name))))
        if node.attrs.get(flag):
            axes[-2:] = axes[-2:][::-1]
        operands.append(b.transpose(name, axes))
    alpha = node.attrs.get("alpha", 1.0)
    if abs(alpha) < 1 and b.dtype(operands[0]) == np.float16:  # The bare product can overflow.
        return b.op("MatMul", scaled(b, operands[0], alpha), operands[1])
    return scaled(b, b.op("MatMul", *operands), alpha)


def _gelu(b: Builder, node: Node, by_tanh: bool = False) -> str:
    x = _plus(b, node.inputs[0], node.input(1))
    if by_tanh or node.attrs.get("approximate") == "tanh":
        slope = b.op("Add", b.op("Mul", b.op("Mul", x, x), b.like(x, 0.044715 * sqrt(2 / pi))), b.like(x, sqrt(2 / pi)))
        curve = b.op("Tanh", b.op("Mul", x, slope))
    else:  # In PyTorch's order, which converters recognize.
        curve = b.op("Erf", b.op("Div", x, b.like(x, sqrt(2))))
    gate, half = b.op("Add", curve, b.like(x, 1)), b.like(x, 0.5)
    if b.dtype(x) == np.float16:  # Twice x can overflow.
        return b.op("Mul", x, b.op("Mul", gate, half))
    return b.op("Mul", b.op("Mul", x, gate), half)


def _swish(b: Builder, node: Node, default: float) -> str:
    x, alpha = node.inputs[0], node.attrs.get("alpha", default)
    return b.op("Mul", x, b.op("Sigmoid", scaled(b, x, alpha)))


def _hard_swish(b: Builder, node: Node) -> str:
    """By Clip, which more NPUs run than HardSigmoid."""
    x = node.inputs[0]
    gate = b.op("Clip", b.op("Add", x, b.like(x, 3)), min=0.0, max=6.0)
    return b.op("Mul", x, b.op("Mul", gate, b.like(x, 1 / 6)))


def _hard_sigmoid(b: Builder, node: Node) -> str:
    x = node.inputs[0]
    line = b.op("Add", b.op("Mul", x, b.like(x, node.attrs.get("alpha", 0.2))), b.like(x, node.attrs.get("beta", 0.5)))
    return b.op("Clip", line, min=0.0, max=1.0)


def standardized(b: Builder, x: str, first_axis: int, epsilon: float, centre: bool = True) -> str:
    rank = len(b.shape(x))
    mean = partial(b.op, "ReduceMean", axes=list(range(first_axis % rank, rank)))
    wide = b.cast(x, np.promote_types(b.dtype(x), np.float32))  # Squares overflow float16.
    deviation = wide
    if centre:
        deviation = b.op("Sub", wide, mean(wide))
    variance = mean(b.op("Pow", deviation, b.like(wide, 2)))
    return b.cast(b.op("Div", deviation, b.op("Sqrt", b.op("Add", variance, b.like(wide, epsilon)))), b.dtype(x))


def _layer_norm(b: Builder, node: Node, centre: bool = True) -> str:
    y = standardized(b, node.inputs[0], node.attrs.get("axis", -1), node.attrs.get("epsilon", 1e-5), centre)
    y = b.op("Mul", b.cast(y, b.dtype(node.inputs[1])), node.inputs[1])  # RMSNormalization has its scale's type.
    return _plus(b, y, node.input(2))


def _skip_layer_norm(b: Builder, node: Node) -> str:
    x = _plus(b, b.op("Add", *node.inputs[:2]), node.input(4))
    y = b.op("Mul", standardized(b, x, -1, node.attrs.get("epsilon", 1e-12)), node.inputs[2])
    return _plus(b, y, node.input(3))


def _group_norm(b: Builder, node: Node) -> str:
    x, shape = node.inputs[0], b.shape(node.inputs[0])
    dims = [dim for dim in shape[1:] if isinstance(dim, int)]
    if len(dims) < len(shape) - 1:
        raise Refusal(f"it needs a static size; {NEEDS_SHAPE}")
    scale, bias = (required_value(b.graph, name) for name in node.inputs[1:])
    groups = node.attrs["num_groups"]
    grouped = b.reshape(x, [0, groups, prod(dims) // groups])  # An empty batch would leave -1 open.
    y = b.reshape(standardized(b, grouped, 2, node.attrs.get("epsilon", 1e-5)), [0, *dims])
    # Opset 18 has one weight for each group, and opset 21 one for each channel.
    scale, bias = (each.repeat(dims[0] // each.size).reshape(-1, *[1] * (len(dims) - 1)) for each in (scale, bias))
    return b.op("Add", b.op("Mul", y, scale), bias)


def _or_equal(b: Builder, node: Node, strict: str, opposite: str) -> str:
    """Every comparison with NaN is false, so the opposite one serves only for integers."""
    if b.dtype(node.inputs[0]).kind in "iu":
        return b.op("Not", b.op(opposite, *node.inputs))
    return b.op("Or", b.op(strict, *node.inputs), b.op("Equal", *node.inputs))


def _cast_like(b: Builder, node: Node) -> str:
    """By ONNX's own code for the type, since NumPy lacks some."""
    wanted = element_type(b.graph, node.inputs[1])
    if casts_to_itself(b.graph, node.inputs[0], wanted):
        return node.inputs[0]
    return b.op("Cast", node.inputs[0], to=wanted, **node.attrs)


DECOMPOSITIONS: dict[str, Decomposition] = {
    "com.microsoft.FusedConv": _with_activation,
    "com.microsoft.FusedGemm": _with_activation,
    "com.microsoft.FusedMatMul": _fused_matmul,
    "com.microsoft.Gelu": _gelu,
    "com.microsoft.BiasGelu": _gelu,
    "com.microsoft.FastGelu": partial(_gelu, by_tanh=True),
    "com.microsoft.QuickGelu": partial(_swish, default=1.702),
    "com.microsoft.SkipLayerNormalization": _skip_layer_norm,
    "Gelu": _gelu,
    "Swish": partial(_swish, default=1.0),
    "Mish": lambda b, node: b.op("Mul", node.inputs[0], b.op("Tanh", b.op("Softplus", node.inputs[0]))),
    "HardSwish": _hard_swish,
    "HardSigmoid": _hard_sigmoid,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": partial(_layer_norm, centre=False),
    "SimplifiedLayerNormalization": partial(_layer_norm, centre=False),
    "GroupNormalization": _group_norm,
    "GreaterOrEqual": partial(_or_equal, strict="Greater", opposite="Less"),
    "LessOrEqual": partial(_or_equal, strict="Less", opposite="Greater"),
    "CastLike": _cast_like,
}


class Decompose(Rewrite):
    ops = DECOMPOSITIONS.keys()

    def draft(self, b: Builder, node: Node) -> str:
        return spell_out(b, node)
