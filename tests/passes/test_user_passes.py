import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from support import IMAGENET, ROOT, assert_close, convert_and_compare, f32, noise, ops, run

import prepfold
from models.net import Net

SHAPE = [1, 3, 16, 16]


def leaky(tail=lambda net, x: x, opset=13):
    net = Net(opset)
    x = net.op("LeakyRelu", net.conv(net.input(SHAPE), 3, 4, name="first"), alpha=0.1, name="leak")
    return net.model(tail(net, net.conv(x, 4, 4, name="second")))


def named(graph, name):
    return next(node for node in graph.nodes if node.name == name)


def as_prelu(graph):
    node = named(graph, "leak")
    node.op, node.inputs = "PRelu", [node.inputs[0], gs.Constant("slope", f32(node.attrs.pop("alpha")))]


def steeper(graph):
    named(graph, "leak").attrs["alpha"] *= 1.1


def applied(model, *passes, **options):
    result, x = prepfold.convert(model, passes=passes, **options), noise(*SHAPE)
    onnx.checker.check_model(result.model, full_check=True)
    assert_close(run(model, x), run(result.model, x))
    return result


@pytest.fixture
def convert(cli):
    onnx.save(leaky(), "model.onnx")

    def with_pass(code, *words, place="mine.py"):
        Path("mine.py").write_text(code)
        return cli("convert", "model.onnx", "-o", "out.onnx", "--pass", place, *words)

    return with_pass


STEEPER = "def rewrite(graph):\n    print('hello')\n    graph.nodes[1].attrs['alpha'] *= 1.1\n"


def test_an_exact_pass_is_applied():
    result = applied(leaky(), as_prelu)
    assert ops(result.model) == ["Conv", "PRelu", "Conv"]
    assert result.passes[0].name == "as_prelu()"


def test_it_goes_together_with_preprocessing():
    assert "PRelu" in ops(convert_and_compare(leaky(), passes=[as_prelu], **IMAGENET, source_dtype="uint8").model)


def test_a_pass_that_is_off_by_a_tenth_is_stopped(convert):
    result = convert(STEEPER)
    assert result.exit_code == 1
    assert f"mine.py:rewrite changes the results: {leaky().graph.node[1].output[0]!r} is off" in result.stderr
    assert not Path("out.onnx").exists()


def test_allow_approximate_reports_its_error(convert):
    [report] = json.loads(convert(STEEPER, "--allow-approximate", "--json").stdout)["passes"]
    assert not report["changes"][0]["exact"]
    assert 1e-3 < report["check"]["output_error"] < 1e-1
    assert onnx.load("out.onnx").graph.node[1].attribute[0].f == pytest.approx(0.11)


def test_an_error_that_fades_on_the_way_is_stopped_all_the_same():
    with pytest.raises(prepfold.VerificationError):
        prepfold.convert(leaky(lambda net, x: net.op("Add", x, f32(1e4))), passes=[steeper])


@pytest.mark.parametrize("factor", [0.25, 0.26])
def test_an_inner_tensor_may_change_if_a_later_edit_makes_up_for_it(factor):
    def rebalance(graph):
        for constant in named(graph, "first").inputs[1:]:
            constant.values = constant.values * 4
        named(graph, "second").inputs[1].values = named(graph, "second").inputs[1].values * np.float32(factor)

    if factor == 0.25:
        applied(leaky(), rebalance)
    else:
        with pytest.raises(prepfold.VerificationError):
            prepfold.convert(leaky(), passes=[rebalance])


def test_it_runs_once_and_before_legalization(tmp_path):
    (target := tmp_path / "chip.toml").write_text('[rules.copy]\nops = "Identity"\nstatus = "cpu"\nreason = "No."')
    calls = []

    def with_identity(graph):
        calls.append(named(graph, "leak").outputs[0].shape)
        second = named(graph, "second")
        [second.inputs[0]] = graph.layer(op="Identity", inputs=second.inputs[:1], outputs=["same"])

    assert ops(applied(leaky(), with_identity, target=target).model) == ["Conv", "LeakyRelu", "Conv"]
    assert calls == [[1, 4, 16, 16]]


def test_what_the_round_trip_would_lose_is_restored():
    model = leaky(lambda net, x: net.op("ReduceMean", x))
    model.graph.node[-1].attribute.add(name="axes", type=onnx.AttributeProto.INTS)
    model.doc_string, model.domain, model.model_version = "About.", "acme", 7
    model.metadata_props.add(key="names", value="cat")
    model.graph.node[0].doc_string = model.graph.input[0].doc_string = "Note."
    model.graph.input[0].type.denotation = "IMAGE"
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    model.graph.quantization_annotation.add(tensor_name="image")
    result = applied(model, as_prelu).model
    for part in ("doc_string", "domain", "model_version", "metadata_props", "ir_version", "opset_import"):
        assert getattr(result, part) == getattr(model, part)
    assert result.graph.quantization_annotation == model.graph.quantization_annotation
    assert result.graph.input == model.graph.input
    assert (result.graph.node[0].doc_string, result.graph.node[-1]) == ("Note.", model.graph.node[-1])


def test_graphsurgeons_traps_do_no_harm():
    def careless(graph):
        y = named(graph, "second").inputs[0]
        for value in (2, 0.5):
            [y] = graph.layer(op="Mul", inputs=[y, gs.Constant("same name", f32(value))], outputs=["y"])
        [named(graph, "second").inputs[0]] = graph.layer(op="LeakyRelu", inputs=[y], outputs=["y"], attrs={"alpha": 1})

    assert ops(applied(leaky(), careless).model).count("Mul") == 2


def test_int4_weights_pass_through():
    model = leaky(lambda net, x: net.op("Mul", x, net.op("DequantizeLinear", f32(0), f32(0.5))), opset=21)
    model.ir_version = 10
    stand_in = next(each for each in model.graph.initializer if each.name == model.graph.node[-2].input[0])
    stand_in.CopyFrom(onnx.helper.make_tensor(stand_in.name, onnx.TensorProto.INT4, [16], range(-8, 8)))
    assert stand_in in applied(model, as_prelu).model.graph.initializer


@pytest.mark.parametrize(
    ("code", "place", "expected"),
    [
        ("", "absent.py", "Cannot read absent.py"),
        ("def rewrite(:", "mine.py", "SyntaxError"),
        ("def tidy(graph): pass", "mine.py:tidi", "Did you mean 'tidy'"),
        ("x = 1", "mine.py", "no function 'rewrite'"),
        ("def rewrite(graph):\n    graph.nodes[99]", "mine.py", "IndexError at mine.py, line 2"),
        ("def rewrite(graph):\n    graph.outputs = graph.nodes[0].outputs", "mine.py", "Keep their names"),
        ("def rewrite(graph):\n    graph.inputs[0].shape = [1, 3, 8, 8]", "mine.py", "changes input 'image'"),
        ("def rewrite(graph):\n    del graph.nodes[0]", "mine.py", "which nothing defines"),
        ("def rewrite(graph):\n    graph.nodes[1].attrs['x'] = object()", "mine.py", "cannot export"),
    ],
)
def test_a_bad_pass_gets_one_clear_line(convert, code, place, expected):
    result = convert(code, place=place)
    assert (result.exit_code, expected in result.stderr) == (2, True), result.stderr
    assert not Path("out.onnx").exists()


def test_a_pass_that_changes_nothing_is_pointed_out():
    assert prepfold.convert(leaky(), passes=[lambda graph: None]).warnings == ("the pass <lambda>() changed nothing",)


@pytest.mark.parametrize("key", ["pass", "passes", "toolchain"])
def test_a_recipe_cannot_name_code(tmp_path, key):
    (tmp_path / "recipe.toml").write_text(f'{key} = "mine.py"')
    with pytest.raises(prepfold.InputError, match="A recipe runs no code"):
        prepfold.convert(leaky(), recipe=tmp_path / "recipe.toml")


def test_the_example_folds_batch_norms():
    def norm(net, x):
        return net.op("BatchNormalization", x, noise(4), noise(4, seed=1), noise(4, seed=2), f32(1, 2, 3, 4))

    assert ops(applied(leaky(norm), ROOT / "passes/fold_batch_norm.py").model) == ["Conv", "LeakyRelu", "Conv"]


@pytest.mark.parametrize("kernels", [(5, 9, 13), (13, 5)])
def test_the_example_chains_max_pools(kernels):
    def spp(net, x):
        return net.op(
            "Concat", *(net.op("MaxPool", x, kernel_shape=[k, k], pads=[k // 2] * 4) for k in kernels), axis=1
        )

    nodes = applied(leaky(spp), ROOT / "passes/chain_max_pools.py").model.graph.node
    assert [list(a.ints) for node in nodes[3:] for a in node.attribute if a.name == "kernel_shape"] == [[5, 5]] * 3


def test_neither_library_is_imported_until_it_is_needed(tmp_path):
    onnx.save(leaky(), tmp_path / "model.onnx")
    code = """import sys, prepfold; prepfold.convert(sys.argv[1], target="rk3588")
print({"networkx", "onnx_graphsurgeon"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "model.onnx"], text=True) == "set()\n"
