"""Chaining rewrites, and what audit says of the result."""

from itertools import product

import numpy as np
import onnx
import pytest
from support import PINNED, add_pass, assert_close, f32, noise, ops, run, thorough

import prepfold
from models.net import Net
from prepfold.passes.base import Outcome
from prepfold.passes.driver import Rewrite

SHAPE = [1, 4, 6, 6]


@pytest.fixture
def without(tmp_path, monkeypatch):
    """A target that puts some ops on the CPU, and few enough rewrites to know what each test meets."""
    for name in ("pointwise", "norms", "approximate-erf"):
        add_pass(monkeypatch, name, lambda graph, job: Outcome(graph))

    def target(*names):
        (tmp_path / "chip.toml").write_text(
            f'[rules.slow]\nops = "{" ".join(names)}"\nstatus = "cpu"\nreason = "Slow."'
        )
        return tmp_path / "chip.toml"

    return target


def model_of(op, *constants, opset=20, shape=SHAPE, **attrs):
    net = Net(opset)
    return net.model(net.op("Relu", net.op(op, net.input(shape), *constants, name="it", **attrs)))


def converted(model, **options):
    result, x = prepfold.convert(model, **options), noise(*SHAPE)
    onnx.checker.check_model(result.model, full_check=True)
    assert_close(run(model, x), run(result.model, x))
    return result


def test_an_op_is_cured_in_two_steps_of_which_the_first_gains_nothing(without):
    model, target = model_of("Gelu"), without("Gelu", "Div")
    result = converted(model, target=target)
    assert ops(result.model) == ["Mul", "Erf", "Add", "Mul", "Mul", "Relu"]
    [report] = result.passes
    assert report.changes[0].summary == "Gelu became Div, Erf, Add, Mul; Div became Mul"
    assert [(each.fixable, each.after_convert) for each in prepfold.audit(model, target=target).findings] == [
        (True, "ok")
    ]


def rewrite_of(op, emit):
    def draft(self, b, node):
        b.bind(emit(b, node.inputs[0]), node.output)
        return f"{op} became {b.nodes[-1].op}"

    return type("Made", (Rewrite,), {"ops": (op,), "draft": draft})


def test_the_cheapest_legal_chain_wins(without, monkeypatch):
    ways = {
        "cheap but illegal": lambda b, x: b.op("Max", x, b.op("Neg", x)),
        "dear": lambda b, x: b.op("Add", b.op("Relu", b.op("Relu", b.op("Relu", x))), b.op("Relu", b.op("Neg", x))),
        "best": lambda b, x: b.op("Add", b.op("Relu", x), b.op("Relu", b.op("Neg", x))),
    }
    for name, emit in ways.items():
        add_pass(monkeypatch, name, rewrite_of("Abs", emit))
    result = converted(model_of("Abs"), target=without("Abs", "Max", "Neg"))
    assert ops(result.model) == ["Relu", "Mul", "Relu", "Add", "Relu"]


def test_rewrites_that_undo_each_other_come_to_an_end(without, monkeypatch):
    add_pass(monkeypatch, "one way", rewrite_of("Abs", lambda b, x: b.op("LeakyRelu", x, alpha=-1.0)))
    add_pass(monkeypatch, "and back", rewrite_of("LeakyRelu", lambda b, x: b.op("Abs", x)))
    assert ops(converted(model_of("Abs"), target=without("Abs", "LeakyRelu")).model) == ["Abs", "Relu"]


def test_a_rewrite_within_a_draft_may_take_in_its_neighbour(without, monkeypatch):
    def shifted_there_and_back(b, x):
        padded = b.op("Pad", b.op("Identity", b.op("Abs", x)), pads=[0, 0, 1, 1, 0, 0, 0, 0])
        kernel = np.zeros((4, 1, 2, 2), np.float32)
        kernel[..., 1, 1] = 1
        return b.op("Conv", padded, kernel, group=4)

    add_pass(monkeypatch, "odd", rewrite_of("LeakyRelu", shifted_there_and_back))
    result = converted(model_of("LeakyRelu", alpha=-1.0), target=without("LeakyRelu", "Pad", "Identity"))
    assert ops(result.model) == ["Abs", "Conv", "Relu"]


def test_a_draft_that_is_no_better_is_reported_with_its_reason(without):
    result = converted(model_of("Gelu"), target=without("Gelu", "Erf"))
    assert ops(result.model) == ["Gelu", "Relu"]
    [(skipped,)] = [report.skipped for report in result.passes]
    assert (skipped.node, skipped.reason) == ("it", "what could replace it is no better: Erf: Slow")


def test_a_refusal_further_down_the_chain_is_reported_too(without):
    result = converted(
        model_of("LayerNormalization", f32(*range(6))), target=without("LayerNormalization", "Div", "Concat")
    )
    reason = result.passes[0].skipped[0].reason
    assert "Div: Slow. It stays, since " in reason and reason.endswith("its divisor is not a constant")


def test_an_op_whose_parts_stay_on_the_cpu_is_not_fixable():
    model = model_of("LayerNormalization", f32(*range(6)))
    [found] = [each for each in prepfold.audit(model, target="horizon-x3").findings if each.node == "it"]
    assert (found.status, found.fixable, found.after_convert) == ("unsupported", False, "cpu")
    assert "cpu" in {each.status for each in converted(model, target="horizon-x3").findings}


MODELS = (
    "FastestDet depth_anything mnv3_detection_opt nanodet_m_320 ops_mix retinaface_640x640_opt rtdetr segformer swin"
)
MODELS += " ultraface_rfb_320 upernet yolo11n_seg yolo26n yolox_nano yolox_nano_decoded yunet_s_320_320"
IN_CI = set(product(("ops_mix", "swin", "depth_anything"), ("horizon-x3", "rv1106")))
PAIRS = product(MODELS.split(), (each.name for each in prepfold.list_targets().targets))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "target"), [pair if pair in IN_CI else thorough(*pair) for pair in PAIRS])
def test_no_fixable_finding_survives_convert(corpus, name, target):
    """Judged by a fresh audit of the written model, and by the names that new nodes take from what they replace."""
    path, options = corpus / "models" / f"{name}.onnx", {"target": target, **PINNED.get(name, {})}
    cured = [each for each in prepfold.audit(path, **options).findings if each.fixable]
    left = prepfold.audit(prepfold.convert(path, **options).model, target=target).findings
    outputs = {node.name or node.output[0]: node.output[0] for node in onnx.load(path).graph.node}
    for each in cured:
        if each.op_type in ("Model", "Input"):
            assert (each.node, each.rule) not in {(other.node, other.rule) for other in left}
        else:
            heirs = [o for o in left if o.node == each.node or o.node.startswith(f"{outputs[each.node]}/")]
            assert heirs == []
