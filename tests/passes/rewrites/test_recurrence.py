import graphs
import pytest
from support import legalized, noise, ops, reasons, shape_of

import prepfold


@pytest.fixture
def without_recurrence(tmp_path):
    (tmp_path / "chip.toml").write_text('[rules.none]\nops = "RNN GRU LSTM"\nstatus = "cpu"\nreason = "None."')
    return tmp_path / "chip.toml"


@pytest.mark.parametrize("states", [False, True])
@pytest.mark.parametrize(
    ("op", "form"),
    [
        ("RNN", {"activations": ["Relu", "Tanh"]}),
        ("GRU", {"batch": 2}),
        ("GRU", {"linear_before_reset": 1, "ways": 1, "direction": "reverse"}),
        ("LSTM", {"batch": 3}),
        ("LSTM", {"ways": 1}),
    ],
    ids=str,
)
def test_every_result_of_a_recurrent_layer_is_kept(without_recurrence, op, form, states):
    model = graphs.recurrent(op, states=states, steps=3, **form)
    inputs = [noise(*shape_of(each), seed=seed) for seed, each in enumerate(model.graph.input)]
    assert op not in ops(legalized(model, *inputs, target=without_recurrence).model)


def test_a_chip_keeps_the_layers_that_it_runs():
    assert [op in ops(prepfold.convert(graphs.recurrent(op), target="rv1106").model) for op in ("LSTM", "GRU")] == [
        True,
        False,
    ]


def test_too_many_steps_are_refused():
    assert "over 4,096 nodes" in reasons(prepfold.convert(graphs.recurrent("GRU", steps=200), target="rv1106"))
