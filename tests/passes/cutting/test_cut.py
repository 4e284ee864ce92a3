import json
from pathlib import Path

import detectors
import numpy as np
import onnx
import pytest
from detectors import SIZE
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CAMERA, IMAGENET, assert_close, f32, frame_and_input, noise, ops, run, shape_of

import prepfold
from models.net import Net

X = noise(1, 3, SIZE, SIZE)


def names(infos):
    return [each.name for each in infos]


def rejoined(result, *inputs, beside=()):
    """As an application would: by name, on two sessions."""
    body, tail = result.model, result.tail_model
    for half in (body, tail):
        onnx.checker.check_model(half, full_check=True)
    handed = names(body.graph.output)
    assert names(tail.graph.input)[: len(handed)] == handed == [each.name for each in result.body_outputs]
    return run(tail, *run(body, *inputs), *beside)


def cut_exactly(model, x=X, **options):
    result = prepfold.convert(model, **{"cut": "auto", "target": "rk3588", **options})
    assert names(result.tail_model.graph.output) == names(model.graph.output)
    assert_close(run(model, x), rejoined(result, x), 1e-5)
    return result


@pytest.mark.parametrize("target", ["rk3588", "rk3568", "horizon-x3"])
@pytest.mark.parametrize(
    ("head", "cut"),
    [
        (detectors.joined_output, ["box", "class"]),
        (detectors.distribution_head, ["box", "class", "prototypes"]),
        (detectors.suppression_head, ["box", "class"]),
        (detectors.anchor_head, ["head"]),
        (detectors.best_of_head, ["box", "class"]),
    ],
)
def test_detectors_are_cut_at_their_last_convs(head, cut, target):
    result = cut_exactly(head(), target=target)
    assert names(result.model.graph.output) == cut
    assert ops(result.tail_model).count("Conv") == (head is detectors.distribution_head)
    assert not [each for each in result.findings if each.status != "unknown"]


def test_what_the_npu_does_well_stays_on_it():
    assert ops(cut_exactly(detectors.argmax_head()).tail_model) == ["ArgMax"]


def test_a_cpu_op_in_mid_graph_drags_nothing_along():
    net, x = detectors.trunk()
    model = net.model(net.conv(net.op("Atan", x), 8, 2, 1))
    result = prepfold.convert(model, target="rk3588", cut="auto")
    assert (result.tail_model, result.body_outputs, result.warnings) == (None, (), ())
    assert [each.op_type for each in result.findings] == ["Atan"]


def test_what_convert_cures_is_no_reason_to_cut():
    net, x = detectors.trunk()
    model = net.model(net.resize(x, 1.5))
    assert [each.status for each in prepfold.audit(model, target="rk3588").findings] == ["cpu"]
    assert prepfold.convert(model, target="rk3588", cut="auto").tail_model is None


def test_a_large_last_transpose_goes_to_the_host():
    net, x = detectors.trunk()
    result = cut_exactly(net.model(net.op("Transpose", net.resize(x, 4), perm=[0, 2, 3, 1])))
    assert ops(result.tail_model) == ["Transpose"]


def test_the_tail_keeps_the_opset_that_the_body_must_leave():
    net, x = detectors.trunk(18)
    model = net.model(net.op("Trilu", x))
    result = cut_exactly(model, target="horizon-x5")
    assert [each.opset_import[0].version for each in (result.model, result.tail_model)] == [11, 18]
    assert prepfold.verify(model, result.model, tail=result.tail_model).passed


def test_preprocessing_goes_into_the_body():
    model = detectors.joined_output()
    result = prepfold.convert(model, cut="auto", **IMAGENET, **CAMERA)
    frame, expected = frame_and_input([1, 3, SIZE, SIZE], **IMAGENET, **CAMERA)
    assert_close(run(model, expected), rejoined(result, frame))


def test_a_dynamic_batch_stays():
    result = cut_exactly(detectors.joined_output("n"), noise(3, 3, SIZE, SIZE))
    assert result.body_outputs[0].shape == (None, 4, 16, 16)


def test_halves_cross_as_float32():
    net = Net()
    x = net.op("Conv", net.input([1, 3, 8, 8], dtype="float16"), net.random(4, 3, 1, 1).astype(np.float16), name="raw")
    model = net.model(net.op("Exp", x), x)
    result = cut_exactly(model, noise(1, 3, 8, 8).astype(np.float16), cut="raw", target=None)
    assert [each.dtype for each in result.body_outputs] == ["float32"]


def test_an_input_that_only_decoding_reads_goes_to_the_tail():
    model, size = detectors.rescaled_by_an_input(), np.array([[[500]]])
    for cut in ("auto", "box,class"):
        result = prepfold.convert(model, target="rk3588", cut=cut)
        assert names(result.model.graph.input) == ["image"]
        assert_close(run(model, X, size), rejoined(result, X, beside=[size]))
        assert "'size'" in result.warnings[0]


@st.composite
def graphs_with_a_cut(draw):
    """The body is any set of nodes that holds all that its nodes read, and all that read the input."""
    net = Net(draw(st.sampled_from([11, 13, 18])), seed=draw(st.integers(0, 99)))
    tensors, reads = [net.conv(net.input([1, 3, 6, 6]), 3, 4)], {}
    shared = net.constant(net.random(1, 4, 1, 1))
    for _ in range(draw(st.integers(2, 12))):
        a, b = (draw(st.sampled_from(tensors)) for _ in "ab")
        match draw(st.sampled_from(["Conv", "Tanh", "Add", "Mul", "Split", "If", "constant"])):
            case "Conv":
                made, read = [net.conv(a, 4, 4)], [a]
            case "Tanh":
                made, read = [net.op("Tanh", a)], [a]
            case "constant":
                made, read = [net.op("Add", a, shared)], [a]
            case "Split":
                both, made, read = net.op("Concat", a, b, axis=1), [f"{len(net.nodes)},{k}" for k in "xy"], [a, b]
                count = {"num_outputs": 2} if net.opset == 18 else {}
                net.nodes.append(onnx.helper.make_node("Split", [both], made, axis=1, **count))
            case "If":
                branches = {
                    f"{key}_branch": branch(x, f"{key}{len(net.nodes)}") for key, x in (("then", a), ("else", b))
                }
                flag = net.op("Greater", net.op("ReduceMax", a, keepdims=0), np.array(0.5, np.float32))
                made, read = [net.op("If", flag, **branches)], [a, b]
            case op:
                made, read = [net.op(op, net.op("Tanh", a), b)], [a, b]
        reads[tuple(made)] = read
        tensors += made
    unread = [each for each in tensors if not any(each in read for read in reads.values())]
    outputs = draw(st.permutations(list(dict.fromkeys([*unread, draw(st.sampled_from(tensors))]))))
    body = set(tensors[:1])
    for made, read in list(reads.items())[:-1]:
        body.update(made if body.issuperset(read) and draw(st.booleans()) else ())
    needed = {*outputs, *(name for made, read in reads.items() if made[0] not in body for name in read)}
    return net.model(*outputs), draw(st.permutations([each for each in tensors if each in body & needed]))


def branch(x, name):
    result = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 4, 6, 6])
    return onnx.helper.make_graph([onnx.helper.make_node("Neg", [x], [name])], name, [], [result])


@pytest.mark.slow
@settings(max_examples=60)
@given(graphs_with_a_cut())
def test_any_valid_cut_rejoins_bit_for_bit(case):
    (model, cut), x = case, noise(1, 3, 6, 6)
    result = prepfold.convert(model, cut=cut)
    assert names(result.model.graph.output) == cut
    assert names(result.tail_model.graph.output) == names(model.graph.output)
    assert_close(run(model, x), rejoined(result, x), 0)


@pytest.mark.parametrize(
    ("cut", "hint"),
    [
        ("boxs,class", "Did you mean 'box"),
        ("box", "Try --cut box,scores"),
        ("image", "It is an input"),
        ("weight_0", "It is a constant"),
        (",", "none, auto, or"),
    ],
)
def test_a_bad_cut_says_what_to_type(cli, cut, hint):
    onnx.save(detectors.joined_output(), "model.onnx")
    result = cli("convert", "model.onnx", "-o", "out.onnx", "--cut", cut)
    assert (result.exit_code, hint in result.stderr, Path("out.onnx").exists()) == (2, True, False)


def test_the_command_writes_both_and_verify_finds_the_tail(cli):
    onnx.save(detectors.joined_output(), "model.onnx")
    shown = cli("convert", "model.onnx", "-o", "out.onnx", "--target", "rk3588", "--cut", "auto", "--report", "r.html")
    for text in (shown.stdout, Path("r.html").read_text()):
        assert all(part in text for part in ("out.tail.onnx", "[1, 4, 16, 16]", "scores get 0.4 of 256 levels"))
    assert cli("verify", "model.onnx", "out.onnx").exit_code == 0
    tail = onnx.load("out.tail.onnx")
    next(node for node in tail.graph.node if node.output == ["scores"]).op_type = "HardSigmoid"
    onnx.save(tail, "out.tail.onnx")
    assert cli("verify", "model.onnx", "out.onnx").exit_code == 1
    Path("out.tail.onnx").rename("moved.onnx")
    assert "--tail" in cli("verify", "model.onnx", "out.onnx").stderr
    assert cli("verify", "model.onnx", "out.onnx", "--tail", "moved.onnx").exit_code == 1


def test_without_the_flag_nothing_is_cut_and_both_commands_name_it(cli):
    onnx.save(detectors.joined_output(), "model.onnx")
    result = json.loads(cli("convert", "model.onnx", "-o", "out.onnx", "--target", "rk3588", "--json").stdout)
    assert (result["tail"], shape_of(onnx.load("out.onnx").graph.output[0])) == (None, [1, 7, 256])
    assert "--cut auto" in result["warnings"][0]
    audited = cli("audit", "model.onnx", "--target", "rk3588")
    assert audited.exit_code == 1
    assert "--cut auto" in audited.stdout.partition("Next:")[2]
    assert [each.fixable for each in prepfold.audit("model.onnx", target="rk3588", cut="auto").findings] == [True]


def test_a_tail_from_an_earlier_run_is_removed(cli):
    for cut in ("auto", "none"):
        prepfold.convert(detectors.joined_output(), "out.onnx", cut=cut)
        assert Path("out.tail.onnx").exists() == (cut == "auto")


def test_fp16_needs_no_cut_for_range():
    result = prepfold.convert(detectors.joined_output(), target="rk3588", precision="fp16", cut="auto")
    assert (result.tail_model, result.findings) == (None, ())


def test_a_constant_output_comes_from_the_tail():
    net, x = detectors.trunk()
    cut_exactly(net.model(net.op("Exp", x), net.op("Identity", f32(1, 2))))
