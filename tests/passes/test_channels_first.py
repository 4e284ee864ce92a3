import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import legalized, noise, run
from vit import transformer

from benchmarks.verdicts.operators import patterns
from benchmarks.verdicts.operators.case import Case
from models.net import Net
from prepfold.errors import Refusal
from prepfold.graph import Builder
from prepfold.graph.build import apply_edits
from prepfold.graph.inference import infer
from prepfold.graph.proto import from_proto, to_proto
from prepfold.passes.rewrites.moves import Mover


def attention_in_windows(n, x):
    """Of 3x3 pixels, on a map that is padded for them; then neighbours merge."""
    x = n("Pad", n("Transpose", x, perm=[0, 2, 3, 1]), [0, 0, 0, 0, 0, 1, 1, 0])
    x = n("Reshape", n("Transpose", n("Reshape", x, [1, 2, 3, 2, 3, 32]), perm=[0, 1, 3, 2, 4, 5]), [4, 9, 32])
    x = n("Add", x, patterns.attention(n, patterns.layer_norm(n, x), bias=True))
    x = n("Reshape", n("Transpose", n("Reshape", x, [1, 2, 2, 3, 3, 32]), perm=[0, 1, 3, 2, 4, 5]), [1, 6, 6, 32])
    merged = patterns.linear(n, patterns.quarters(n, x, axes=[1, 2], channels=3))
    return n("Transpose", patterns.response_norm(n, merged), perm=[0, 3, 1, 2])


def token_mixing(n, x):
    tokens = patterns.layer_norm(n, n("Transpose", n("Reshape", x, [1, 32, 25]), perm=[0, 2, 1]))
    mixed = n("MatMul", n("Transpose", tokens, perm=[0, 2, 1]), noise(25, 25))
    return n("Reshape", mixed, [1, 32, 5, 5])


@pytest.mark.parametrize(
    "model",
    [transformer(), *(Case(each, (1, 32, 5, 5), 17).model(17) for each in (attention_in_windows, token_mixing))],
    ids=["tokens", "windows", "mixer"],
)
def test_a_transformer_leaves_nothing_to_the_cpu(model):
    shape = [each.dim_value for each in model.graph.input[0].type.tensor_type.shape.dim]
    result = legalized(model, noise(*shape), target="rk3568")
    assert "channels-first" in [each.name for each in result.passes if each.changes]
    assert not [each for each in result.findings if each.status != "unknown"]


@settings(max_examples=60)
@given(st.lists(st.integers(1, 4), min_size=5, max_size=5), st.permutations(range(5)), st.integers(0, 4), st.booleans())
def test_values_arrive_where_they_are_wanted(lengths, order, border, drops):
    shape = [lengths[0], lengths[1] * lengths[2], *lengths[3:]]
    places = np.arange(np.prod(shape)).reshape(lengths).transpose(order)[..., : -1 if drops else None]
    assume(places.size)
    wanted = places.reshape(
        np.prod(places.shape[: min(border, 1)], dtype=int), -1, 1, np.prod(places.shape[border + 1 :], dtype=int)
    )
    net = Net(17)
    graph = infer(from_proto(net.model(net.op("Relu", net.input(shape)))))
    b = Builder(graph, "moved")
    try:
        b.bind(Mover(b, lanes=4).arranged("image", wanted), graph.outputs[0])
    except Refusal:
        assume(False)
    model, values = to_proto(apply_edits(graph, {graph.nodes[0]: b})), noise(*shape)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    np.testing.assert_array_equal(run(model, values)[0], values.ravel()[wanted])
