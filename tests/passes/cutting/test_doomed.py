import graphs
import numpy as np
import pytest
from support import assert_close, noise, ops, run

import prepfold
from models.net import Net

PICTURE = np.abs(noise(1, 3, 32, 32))


@pytest.mark.parametrize(
    ("model", "op", "left"),
    [
        (graphs.loop_on_data(), "Loop", "2 of the 4 layers"),
        (graphs.proposals(), "NonMaxSuppression", "1 of the 4 layers"),
    ],
    ids=["loop", "suppression"],
)
def test_the_body_ends_before_what_the_compiler_refuses(model, op, left):
    result = prepfold.convert(model, target="rk3588", cut="auto")
    assert (op in ops(result.model), op in ops(result.tail_model), result.findings) == (False, True, ())
    assert_close(run(model, PICTURE), run(result.tail_model, *run(result.model, PICTURE)))
    assert left in "".join(result.warnings)


def test_the_share_that_is_left_counts_multiply_adds():
    body, rest = 256 * 8 * (27 + 72), 256 * (64 + 32)
    [warning] = prepfold.convert(graphs.loop_on_data(), target="rk3588", cut="auto").warnings
    assert f"about {rest / (body + rest):.0%} of the multiply-adds" in warning


def test_what_a_rewrite_cures_is_no_reason_to_cut():
    assert prepfold.convert(graphs.clip(), target="rk3588", cut="auto").tail_model is None


def test_a_cut_leaves_the_npu_some_layer():
    net = Net(17)
    picked = net.op("Cast", net.op("NonZero", net.input((1, 3, 8, 8))), to=graphs.FLOAT)
    result = prepfold.convert(net.model(net.op("MatMul", net.random(2, 4), picked)), target="rk3588", cut="auto")
    assert "NonZero" in ops(result.model)
