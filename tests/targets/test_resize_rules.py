"""What each vendor's documents and reports say about Resize, and the cure that follows."""

import onnx
import pytest
from resizes import CORNERS, HALF_PIXEL, REPEAT, resize_model
from support import legalized, noise, ops

import prepfold

PYTORCH = {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"}
ASYMMETRIC = {"mode": "linear", "coordinate_transformation_mode": "asymmetric"}
FLOORED = {"mode": "nearest", "coordinate_transformation_mode": "half_pixel", "nearest_mode": "floor"}
CUBIC = {"mode": "cubic"}
SHAPE = [1, 8, 20, 20]


def model_of(scale, attrs):
    """A Resize that feeds another op."""
    model = resize_model(SHAPE, 11, [1, 1, *(scale if isinstance(scale, tuple) else (scale, scale))], **attrs)
    model.graph.node.append(onnx.helper.make_node("Relu", ["resize_0"], ["y"]))
    model.graph.output[0].name = "y"
    return model


def resize_statuses(findings):
    return [each.status for each in findings if each.op_type != "Relu"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "scale", "attrs", "status"),
    [
        ("ascend310", 2, PYTORCH, None),
        ("ascend310", 2, CORNERS, None),
        ("ascend310", 2, REPEAT, None),
        ("ascend310", 2, HALF_PIXEL, "wrong"),
        ("ascend310b", 2, FLOORED, "wrong"),
        ("ascend310p", 1.33, PYTORCH, "wrong"),
        ("ascend310p", 2, CUBIC, "unsupported"),
        ("ss928-nnn", 2, REPEAT, None),
        ("ss928-nnn", 2, CORNERS, "wrong"),
        ("ss928-nnn", 4, REPEAT, "unsupported"),
        ("ss928-svp", 8, REPEAT, None),
        ("ss928-svp", 4, CORNERS, None),
        ("ss928-svp", 3, REPEAT, "unsupported"),
        ("ss928-svp", 2, HALF_PIXEL, "unsupported"),
        ("tnn", 2, HALF_PIXEL, None),
        ("tnn", 1.5, REPEAT, None),
        ("tnn", 2, ASYMMETRIC, "wrong"),
        ("tnn", 2, FLOORED, "wrong"),
        ("tnn", 0.33, CORNERS, "wrong"),
        ("tnn", 2, {}, "unsupported"),
        ("tnn", 2, CUBIC, "unsupported"),
        ("horizon-x3", 4, REPEAT, None),
        ("horizon-x3", (2, 4), REPEAT, None),
        ("horizon-x3", 1.7, CORNERS, "wrong"),
        ("horizon-x5", 1.7, CORNERS, None),
        ("horizon-x5", 1.77, HALF_PIXEL, "wrong"),
        ("horizon-x5", (4, 2), REPEAT, None),
        ("horizon-x5", 2, FLOORED, "wrong"),
        ("horizon-x5", 0.5, REPEAT, "cpu"),
        ("horizon-x5", 3, {**REPEAT, "extrapolation_value": 0.0}, "unsupported"),
        ("horizon-x3", 3, REPEAT, "cpu"),
        ("horizon-x3", (4, 2), REPEAT, "cpu"),
        ("horizon-x3", 2, CUBIC, "cpu"),
        ("horizon-x5", 6, REPEAT, "cpu"),
        ("horizon-j5", 1.5, REPEAT, "cpu"),
        ("horizon-x5", 2, CUBIC, "cpu"),
        ("rk3588", 2, HALF_PIXEL, None),
        ("rk3588", 0.5, HALF_PIXEL, None),
        ("rk3588", 2, CORNERS, "cpu"),
        ("rk3568", 1.5, HALF_PIXEL, "cpu"),
        ("rv1106", 2, CUBIC, "unsupported"),
        ("rv1126b", 2, REPEAT, None),
        ("rv1126b", 2, HALF_PIXEL, "wrong"),
    ],
)
def test_the_verdict_and_its_cure(target, scale, attrs, status):
    model = model_of(scale, attrs)
    findings = [each for each in prepfold.audit(model, target=target).findings if each.op_type == "Resize"]
    assert [(each.status, each.fixable) for each in findings] == ([(status, True)] if status else [])
    result = legalized(model, noise(*SHAPE), target=target)
    assert set(resize_statuses(result.findings)) <= {"unknown"}
    if status is None:
        assert result.model.graph.node == model.graph.node


def attributes(model):
    return {each.name: each.s.decode() for each in model.graph.node[0].attribute}


def test_ascend_gets_the_name_that_it_computes_rightly():
    converted = prepfold.convert(model_of(2, HALF_PIXEL), target="ascend310").model
    assert attributes(converted)["coordinate_transformation_mode"] == "pytorch_half_pixel"


def test_tnn_gets_an_explicit_mode():
    assert attributes(prepfold.convert(model_of(2, {}), target="tnn").model)["mode"] == "nearest"


def test_a_factor_is_split_into_those_that_the_target_accepts():
    assert (
        ops(legalized(model_of(16, REPEAT), noise(*SHAPE), target="ss928-svp", lowering="rename").model).count("Resize")
        == 2
    )
    converted = legalized(model_of(16, REPEAT), noise(*SHAPE), target="horizon-x3", lowering="conv-transpose").model
    strides = [list(a.ints) for node in converted.graph.node for a in node.attribute if a.name == "strides"]
    assert sorted(strides) in ([[2, 2], [8, 8]], [[4, 4], [4, 4]])


def test_borders_are_exact_without_an_edge_pad():
    assert "Pad" not in ops(legalized(model_of(2, HALF_PIXEL), noise(*SHAPE), target="ss928-svp").model)


def test_leaning_on_undocumented_behaviour_is_reported():
    result = legalized(model_of(1.75, CORNERS), noise(*SHAPE), target="rv1106", lowering="banded")
    assert any("nearest" in caveat for caveat in result.passes[-1].changes[0].caveats)


def test_without_facts_nothing_is_rewritten():
    model = model_of(2, CORNERS)
    audit = prepfold.audit(model, target="horizon-s100")
    assert audit.passed
    assert {each.status for each in audit.findings} == {"unknown"}
    assert prepfold.convert(model, target="horizon-s100").model.graph.node == model.graph.node
