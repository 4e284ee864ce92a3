"""What exporters write for one layer, and compilers may fuse again."""

from functools import partial

from benchmarks.verdicts.operators.case import SHAPE, Body, Case, Write

_, C, H, W = SHAPE


def on_tokens(write: Write, opset: int | None = None) -> Case:
    """As in a transformer: pixels by channels."""

    def around(n: Body, x: str) -> str:
        y = write(n, n("Transpose", n("Reshape", x, [1, C, H * W]), perm=[0, 2, 1]))
        return n("Reshape", n("Transpose", y, perm=[0, 2, 1]), [1, -1, H, W])

    return Case(around, opset=opset)


def channels_last(write: Write, opset: int | None = None) -> Case:
    return Case(
        lambda n, x: n("Transpose", write(n, n("Transpose", x, perm=[0, 2, 3, 1])), perm=[0, 3, 1, 2]), opset=opset
    )


def linear(n: Body, x: str, outputs: int = C) -> str:
    return n("Add", n("MatMul", x, n.random(outputs, n.shape(x)[-1]).T), n.factors(outputs))


def l2_norm(n: Body, x: str, axis: int = 1, clip: bool = True, expand: bool = True) -> str:
    length = n("ReduceL2", x, axes=[axis])
    length = n("Clip", length, 1e-12) if clip else length
    return n("Div", x, n("Expand", length, n.shape(x)) if expand else length)


def layer_norm(n: Body, x: str) -> str:
    return n("LayerNormalization", x, n.factors(C), n.factors(C), axis=-1, epsilon=1e-5)


def spelt_layer_norm(n: Body, x: str, axis: int = -1) -> str:
    centred, shape = n("Sub", x, n("ReduceMean", x, axes=[axis])), (C,) if axis == -1 else (C, 1, 1)
    deviation = n("Sqrt", n("Add", n("ReduceMean", n("Pow", centred, 2.0), axes=[axis]), 1e-5))
    return n("Add", n("Mul", n("Div", centred, deviation), n.factors(*shape)), n.factors(*shape))


def rms_norm(n: Body, x: str) -> str:
    return n("Mul", n("Div", x, n("Sqrt", n("Add", n("ReduceMean", n("Pow", x, 2.0), axes=[-1]), 1e-5))), n.factors(C))


def group_norm(n: Body, x: str, groups: int) -> str:
    y = n("InstanceNormalization", n("Reshape", x, [0, groups, -1]), [1.0] * groups, [0.0] * groups)
    return n("Add", n("Mul", n("Reshape", y, n.shape(x)), n.factors(C, 1, 1)), n.factors(C, 1, 1))


def gelu(n: Body, x: str) -> str:
    return n("Mul", n("Mul", x, n("Add", n("Erf", n("Div", x, 2**0.5)), 1.0)), 0.5)


def tanh_gelu(n: Body, x: str) -> str:
    inner = n("Mul", n("Add", x, n("Mul", n("Pow", x, 3.0), 0.044715)), 0.7978845608)
    return n("Mul", n("Mul", x, 0.5), n("Add", n("Tanh", inner), 1.0))


def attention(n: Body, x: str, heads: int = 2, bias: bool = False) -> str:
    batch, tokens, _ = n.shape(x)
    q, k, v = (
        n("Transpose", n("Reshape", linear(n, x), [batch, tokens, heads, -1]), perm=perm)
        for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = n("Mul", n("MatMul", q, k), 0.1)
    scores = n("Add", scores, n.factors(1, heads, tokens, tokens)) if bias else scores
    y = n("Transpose", n("MatMul", n("Softmax", scores, axis=3), v), perm=[0, 2, 1, 3])
    return linear(n, n("Reshape", y, [batch, tokens, C]))


def dfl(n: Body, x: str) -> str:
    bins = n("Softmax", n("Transpose", n("Reshape", n("Relu", x), [1, 4, 16, -1]), perm=[0, 2, 1, 3]), axis=1)
    return n.conv(bins, 16, 1, 1)


def shift(n: Body, x: str) -> str:
    for axis in (1, 2):
        x = n("Concat", n("Slice", x, [2], [99], [axis]), n("Slice", x, [0], [2], [axis]), axis=axis)
    return x


def windows(n: Body, x: str) -> str:
    x = n("Transpose", n("Reshape", x, [1, H // 4, 4, W // 4, 4, C]), perm=[0, 1, 3, 2, 4, 5])
    x = n("Reshape", linear(n, n("Reshape", x, [-1, 16, C])), [1, H // 4, W // 4, 4, 4, C])
    return n("Reshape", n("Transpose", x, perm=[0, 1, 3, 2, 4, 5]), [1, H, W, C])


def quarters(n: Body, x: str, axes: list[int], channels: int) -> str:
    parts = [n("Slice", x, start, [99, 99], axes, [2, 2]) for start in ([0, 0], [1, 0], [0, 1], [1, 1])]
    return n("Concat", *parts, axis=channels)


def permuted(n: Body, x: str, split: list[int], perm: list[int], shape: list[int]) -> str:
    return n("Reshape", n("Transpose", n("Reshape", n("Relu", x), split), perm=perm), shape)


def spatial_attention(n: Body, x: str) -> str:
    both = n("Concat", n("ReduceMean", x, axes=[1]), n("ReduceMax", x, axes=[1]), axis=1)
    return n("Mul", x, n("Sigmoid", n.conv(both, 2, 1, 7)))


def response_norm(n: Body, x: str) -> str:
    length = n("ReduceL2", x, axes=[1, 2])
    return n("Mul", x, n("Div", length, n("Add", n("ReduceMean", length, axes=[-1]), 1e-6)))


PATTERNS = {
    "L2 norm": Case(l2_norm),
    "L2 norm unexpanded": Case(partial(l2_norm, expand=False)),
    "L2 norm bare": Case(partial(l2_norm, clip=False, expand=False)),
    "L2 norm of a vector": Case(lambda n, x: l2_norm(n, n("Flatten", n("GlobalAveragePool", x)))),
    "L2 norm of tokens": on_tokens(partial(l2_norm, axis=-1)),
    "LayerNorm of tokens": on_tokens(layer_norm, 17),
    "LayerNorm of tokens spelt out": on_tokens(spelt_layer_norm),
    "LayerNorm channels last": channels_last(layer_norm, 17),
    "LayerNorm channels first": Case(partial(spelt_layer_norm, axis=1)),
    "RMSNorm": on_tokens(rms_norm),
    "GroupNorm 1": Case(partial(group_norm, groups=1)),
    "GroupNorm 8": Case(partial(group_norm, groups=8)),
    "response norm": channels_last(response_norm),
    "Gelu spelt out": Case(gelu),
    "Gelu by Tanh": Case(tanh_gelu),
    "Mish spelt out": Case(lambda n, x: n("Mul", x, n("Tanh", n("Softplus", x)))),
    "SiLU": Case(lambda n, x: n("Mul", x, n("Sigmoid", x))),
    "HardSwish spelt out": Case(lambda n, x: n("Div", n("Mul", x, n("Clip", n("Add", x, 3.0), 0.0, 6.0)), 6.0)),
    "linear on tokens": on_tokens(linear),
    "linear channels last": channels_last(linear),
    "attention": on_tokens(attention),
    "attention one head": on_tokens(partial(attention, heads=1)),
    "attention with bias": on_tokens(partial(attention, bias=True)),
    "spatial attention": Case(spatial_attention),
    "DFL": Case(dfl, (1, 64, 20, 20), 17),
    "Swin shift": channels_last(shift),
    "Swin windows": channels_last(windows),
    "Swin merging": channels_last(partial(quarters, axes=[1, 2], channels=3)),
    "Focus": Case(partial(quarters, axes=[2, 3], channels=1)),
    "channel shuffle": Case(partial(permuted, split=[1, 2, -1, H, W], perm=[0, 2, 1, 3, 4], shape=[1, C, H, W])),
    "pixel shuffle": Case(
        partial(permuted, split=[1, -1, 2, 2, H, W], perm=[0, 1, 4, 2, 5, 3], shape=[1, -1, 2 * H, 2 * W])
    ),
    "pixel unshuffle": Case(
        partial(permuted, split=[1, C, H // 2, 2, W // 2, 2], perm=[0, 1, 3, 5, 2, 4], shape=[1, -1, H // 2, W // 2])
    ),
    "anchors last": Case(partial(permuted, split=[1, 2, -1, H, W], perm=[0, 1, 3, 4, 2], shape=[1, -1, C // 2])),
}
