"""Ops that work value by value, as others that more chips have."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import permutations
from math import prod

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Graph, Node
from prepfold.graph.ops import ORDERINGS
from prepfold.graph.parameters import required_value
from prepfold.passes.rewrites.conditions import require_finite, rounded_by
from prepfold.passes.rewrites.cure import Cure, Form, dims, negated, repeated, scaled

_Form = Callable[[Builder, Node], str]
_HIGHEST_POWER = 4
_MILD = 100
"""A bound up to this size loses less than the tolerance when it is subtracted and added again."""


def _bound(graph: Graph, node: Node) -> tuple[str, Array]:
    """The tensor and the constant of a Min or Max."""
    for x, other in permutations(node.inputs, 2):
        value = graph.value(other)
        if len(node.inputs) == 2 and value is not None and graph.shape(x) == graph.shape(node.output):
            require_finite(graph, x)
            return x, value
    raise Refusal("it does not hold one tensor against a constant")


def _one_number(value: Array | None) -> float:
    if value is None or not value.size or (value != value.flat[0]).any():
        raise Refusal("its constant is not one number")
    return float(value.flat[0])


def _by_clip(b: Builder, node: Node) -> str:
    x, bound = _bound(b.graph, node)
    if node.op == "Max":
        return b.op("Clip", x, min=_one_number(bound))
    return b.op("Clip", x, max=_one_number(bound))


def _by_relu(b: Builder, node: Node) -> str:
    x, bound = _bound(b.graph, node)
    if not np.abs(bound).max() <= _MILD or rounded_by(b.base, node.output):
        raise Refusal("shifting by its bound would lose precision")
    if node.op == "Max":
        return b.op("Add", b.op("Relu", b.op("Add", x, -bound)), bound)
    return b.op("Add", negated(b, b.op("Relu", b.op("Add", negated(b, x), bound))), bound)


def _by_its_opposite(b: Builder, node: Node) -> str:
    return negated(b, b.op("Max" if node.op == "Min" else "Min", *(negated(b, name) for name in node.inputs)))


def _by_masks(b: Builder, node: Node) -> str:
    condition, terms = required_value(b.graph, node.inputs[0], "its condition is computed at run time"), []
    for name, mask in zip(node.inputs[1:], (condition, ~condition), strict=True):
        if (value := b.graph.value(name)) is None:
            require_finite(b.base, name)
            terms.append(b.op("Mul", name, b.like(name, mask)))
        else:
            terms.append(b.operand(b.like(name, np.where(mask, value, 0))))
    return b.op("Add", *sorted(terms, key=b.graph.is_constant))


def _by_threshold(b: Builder, node: Node) -> str:
    """`Where(x > c, x, c)` and its mirror images are a Clip."""
    test = b.base.made_by(node.inputs[0], *ORDERINGS)
    x = next((name for name in node.inputs[1:] if test and name in test.inputs and not b.graph.is_constant(name)), None)
    if test is None or x is None or b.graph.shape(x) != b.graph.shape(node.output):
        raise Refusal("it does not choose between a tensor and the threshold that this is held against")
    limit, other = (_one_number(b.graph.value(a if a != x else c)) for a, c in (test.inputs, node.inputs[1:]))
    if limit != other:
        raise Refusal("it jumps at its threshold")
    require_finite(b.base, x)
    if b.base.sole_consumer(test.output) is node:
        b.bypassed.append(test)
    keeps_large = (test.op.startswith("Greater") == (test.inputs[0] == x)) == (node.inputs[1] == x)
    if keeps_large:
        return b.op("Clip", x, min=limit)
    return b.op("Clip", x, max=limit)


def _by_products(b: Builder, node: Node) -> str:
    x, power = node.inputs[0], _one_number(b.graph.value(node.inputs[1]))
    if 2 * power % 1 or not 0 < abs(power) <= _HIGHEST_POWER or b.graph.shape(x) != b.graph.shape(node.output):
        raise Refusal(f"only whole and half powers up to {_HIGHEST_POWER} are products")
    factors = [x] * int(abs(power))
    if power % 1:
        factors.append(b.op("Sqrt", x))
    y = reduce(partial(b.op, "Mul"), factors)
    if power < 0:
        y = b.op("Reciprocal", y)
    return y


def _by_reciprocal(b: Builder, node: Node) -> str:
    if b.graph.is_constant(node.inputs[1]) or b.dtype(node.output) == np.float16 or rounded_by(b.base, node.output):
        raise Refusal("a reciprocal would be no help, or not precise enough")
    return b.op("Mul", node.inputs[0], b.op("Reciprocal", node.inputs[1]))


def _by_expanding(b: Builder, node: Node) -> str:
    """In PyTorch's form of an L2 normalization, which compilers recognize."""
    clip = b.base.made_by(node.inputs[1], "Clip")
    length = clip and b.base.made_by(clip.inputs[0], "ReduceL2")
    if not clip or not length or not all(b.base.sole_consumer(each.output) for each in (length, clip)):
        raise Refusal("it divides by no length")
    b.bypassed += [length, clip]
    divisor = b.op("Expand", b.copy(clip, b.copy(length)), np.array(dims(b.graph, node.output), np.int64))
    return b.op("Div", node.inputs[0], divisor)


def _power(exponent: float) -> _Form:
    return lambda b, node: b.op("Pow", node.inputs[0], b.like(node.output, exponent))


def _softplus(b: Builder, node: Node) -> str:
    """Neither term can overflow."""
    x = node.inputs[0]
    return b.op("Add", b.op("Relu", x), negated(b, b.op("Log", b.op("Sigmoid", b.op("Abs", x)))))


def _mish(b: Builder, node: Node) -> str:
    """With s = sigmoid(x), tanh(softplus(x)) is u / (2 - u) for u = s * (2 - s)."""
    x = node.inputs[0]

    def from_two(each: str) -> str:
        return b.op("Add", negated(b, each), b.like(x, 2))

    s = b.op("Sigmoid", x)
    u = b.op("Mul", s, from_two(s))
    return b.op("Mul", x, b.op("Div", u, from_two(u)))


def _two_slopes(b: Builder, x: str, slope: Array) -> str:
    require_finite(b.base, x)
    return b.op("Add", b.op("Relu", x), b.op("Mul", b.op("Relu", negated(b, x)), -slope))


def _prelu(b: Builder, node: Node) -> str:
    return _two_slopes(b, node.inputs[0], required_value(b.graph, node.inputs[1], "its slope is computed at run time"))


def _elu(b: Builder, node: Node) -> str:
    x, alpha = node.inputs[0], node.attrs.get("alpha", 1.0)
    below = b.op("Add", b.op("Mul", b.op("Exp", b.op("Clip", x, max=0.0)), b.like(x, alpha)), b.like(x, -alpha))
    return b.op("Add", b.op("Relu", x), below)


def _selu(b: Builder, node: Node) -> str:
    y = b.op("Elu", node.inputs[0], alpha=node.attrs.get("alpha", 1.67326319217681884765625))
    return b.op("Mul", y, b.like(y, node.attrs.get("gamma", 1.05070102214813232421875)))


def _celu(b: Builder, node: Node) -> str:
    x, alpha = node.inputs[0], node.attrs.get("alpha", 1.0)
    if alpha <= 0:
        raise Refusal("its alpha is not positive")
    return scaled(b, b.op("Elu", scaled(b, x, 1 / alpha)), alpha)


def _by_adding(b: Builder, node: Node) -> str:
    y = reduce(partial(b.op, "Add"), node.inputs)
    if node.op == "Mean":
        y = b.op("Mul", y, b.like(y, 1 / len(node.inputs)))
    return y


def _for_each_channel(b: Builder, node: Node) -> str:
    x, constant = sorted(node.inputs, key=b.graph.is_constant)
    if len(shape := dims(b.graph, x)) != 4 or shape != dims(b.graph, node.output):
        raise Refusal("it does not shift a feature map")
    return b.op("Add", x, b.like(x, np.full((1, shape[1], 1, 1), _one_number(b.graph.value(constant)))))


def _unstretched(b: Builder, node: Node, axes: int) -> str:
    """A feature map and a constant, both as long as the result on so many of the last axes."""
    x, constant = sorted(node.inputs, key=b.graph.is_constant)
    value, shape = required_value(b.graph, constant, "neither operand is a constant"), dims(b.graph, node.output)
    own = dims(b.graph, x)
    if len(own) != 4 or own[:2] != shape[:2] or prod(value.shape[-2:]) == 1:
        raise Refusal("it is not of a feature map and a constant map")
    if own != shape:  # A compiler would drop an Expand again.
        x = repeated(b, x, [shape[2] // own[2], shape[3] // own[3]])
    return b.op(node.op, x, b.like(x, value * np.ones([1] * (4 - axes) + shape[-axes:])))


_UNSTRETCHED = (partial(_unstretched, axes=2), partial(_unstretched, axes=3))
_FORMS: dict[str, tuple[_Form, ...]] = {
    "Add": (_for_each_channel, *_UNSTRETCHED),
    "Mul": _UNSTRETCHED,
    "Min": (_by_clip, _by_its_opposite, _by_relu),
    "Max": (_by_clip, _by_its_opposite, _by_relu),
    "Where": (_by_masks, _by_threshold),
    "Pow": (_by_products,),
    "Div": (_by_reciprocal, _by_expanding),
    "Sqrt": (_power(0.5),),
    "Reciprocal": (_power(-1), lambda b, node: b.op("Div", b.like(node.output, 1), node.inputs[0])),
    "Softplus": (_softplus,),
    "Mish": (_mish,),
    "Abs": (
        lambda b, node: b.op("LeakyRelu", node.inputs[0], alpha=-1.0),
        lambda b, node: _two_slopes(b, node.inputs[0], b.like(node.output, -1)),
    ),
    "PRelu": (_prelu,),
    "Softsign": (
        lambda b, node: b.op("Div", node.inputs[0], b.op("Add", b.op("Abs", node.inputs[0]), b.like(node.output, 1))),
    ),
    "Elu": (_elu,),
    "Selu": (_selu,),
    "Celu": (_celu,),
    "Sum": (_by_adding,),
    "Mean": (_by_adding,),
}


class Pointwise(Cure):
    ops = _FORMS.keys()

    def forms(self, graph: Graph, node: Node) -> Iterator[Form]:
        return (partial(lambda form, b: form(b, node), form) for form in _FORMS[node.op])
