"""A pass says what it needs, and the manager goes by that alone."""

from dataclasses import replace

import numpy as np
import pytest
from support import ops

import prepfold
from models.net import Net
from prepfold.passes import pipeline


def relu_model():
    net = Net()
    return net.model(net.op("Conv", net.op("Relu", net.input([1, 3, 8, 8])), np.ones((2, 3, 1, 1), np.float32)))


@pytest.mark.parametrize(
    ("first", "missing"),
    [
        ("clip-colors", "FRAME_INPUTS"),
        ("work-around", "FINAL_NAMES"),
        ("preprocess", "RAISED_OPSET"),
    ],
)
def test_a_pass_that_comes_too_early_is_rejected(monkeypatch, first, missing):
    monkeypatch.setattr(pipeline, "LOWERING", sorted(pipeline.LOWERING, key=lambda step: step.name != first))
    with pytest.raises(ValueError, match=f"{first} needs Property.{missing}"):
        prepfold.convert(relu_model())


def test_a_pass_that_comes_after_what_it_needs_is_spoilt_is_rejected(monkeypatch):
    late = sorted(pipeline.LOWERING, key=lambda step: step.name == "legalize-resize")
    monkeypatch.setattr(pipeline, "LOWERING", late)
    with pytest.raises(ValueError, match=r"legalize-resize needs Property\.RAISED_OPSET"):
        prepfold.convert(relu_model())


def test_passes_work_alike_under_other_names(monkeypatch):
    options = {"target": "rk3588", "source_size": "64x48", "fit": "stretch", "source_dtype": "uint8"}
    expected = prepfold.convert(relu_model(), **options)
    renamed = [replace(step, name=step.name.upper()) for step in pipeline.pipeline({})]
    monkeypatch.setattr("prepfold.passes.manager.pipeline", lambda own: renamed)
    result = prepfold.convert(relu_model(), **options)
    assert len(ops(result.model)) > 2
    assert result.warnings
    assert (result.model, result.warnings) == (expected.model, expected.warnings)
    assert [each.name for each in result.passes] == [each.name.upper() for each in expected.passes]
