"""Damaged files must give a result or a clear error, never a traceback."""

import contextlib
import random
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from definitions import assert_faithful, camera_frame
from support import (
    IMAGENET,
    ROOT,
    add_pass,
    f32,
    i64,
    run,
    save_picture,
    shape_of,
)

import prepfold
from models.net import Net

WORDS = ["0", "-1", "1e99", "nan", "true", "[]", "{}", '""', "[1]", "x", "\uff1a", "\t", "\n", ";", "1,2", "9" * 12]


def small_model(scale=1):
    net = Net(11)
    x = net.op("Relu", net.conv(net.input([1, 3, 8, 8]), 3, 2))
    return net.model(net.op("Softmax", net.conv(net.resize(x, scale), 2, 2, 1)))


def mutations(text, count=60):
    rng, tokens = random.Random(0), re.findall(r"[\w.+-]+|\s+|.", text)
    for _ in range(count):
        changed = list(tokens)
        for _ in range(rng.randint(1, 2)):
            changed[rng.randrange(len(changed))] = rng.choice([*WORDS, "", rng.choice(tokens)])
        yield "".join(changed)


def survives(action, *arguments, **options):
    """The result, unless the input is refused. A failed verification is no refusal: it means a wrong rewrite."""
    with contextlib.suppress(prepfold.InputError):
        return action(*arguments, **options)


def responds(data):
    """Whether onnxruntime runs the model, and gets numbers that depend on the picture."""
    try:
        model = onnx.load_from_string(data)
        x = camera_frame(shape_of(model.graph.input[0]), **IMAGENET)[1]
        [one], [other] = run(model, x), run(model, -x)
        return np.isfinite(one).all() and not np.array_equal(one, other)
    except Exception:
        return False


def is_converted_rightly(data, **options):
    """False if it is refused, or too damaged to be held against anything."""
    Path("model.onnx").write_bytes(data)
    try:
        result = survives(prepfold.convert, "model.onnx", **IMAGENET, **options)
    except prepfold.VerificationError as error:
        if responds(data) or not re.search("no tensor responded|the original model gives", str(error)):
            raise
        return False
    if not (result and responds(data)):
        return False
    model = onnx.load("model.onnx")
    assert_faithful(model, result.model, result.to_json()["settings"], **IMAGENET)
    return True


@pytest.mark.slow
@pytest.mark.parametrize("target", ["rk3588", "horizon-x5", "ascend310", "ss928-svp"])
def test_vendor_files(cli, target):
    said = {"source_format": "nv12", "yuv": "bt601-full"} if target in ("horizon-x5", "ascend310") else {}
    said |= {"source_size": "16x16", "fit": "crop"} if target == "ascend310" else {}
    for text in mutations(prepfold.settings(small_model(), target=target, **IMAGENET, **said).text):
        Path("file").write_text(text, encoding="utf-8")
        survives(prepfold.settings, from_file="file", vendor="aipp")
        survives(prepfold.audit, small_model(), from_file="file", target=target)


def test_recipes(cli):
    text = (ROOT / "passes" / "nv12-letterbox.toml").read_text().partition("\n")[2].replace("640x480", "12x10")
    for mutated in mutations(text + 'input-shape = [1, 3, 8, 8]\n[inputs."image"]\nmean = [0, 0, 0]\n', 120):
        Path("recipe.toml").write_text(mutated, encoding="utf-8")
        survives(prepfold.convert, small_model(), recipe="recipe.toml")


def test_targets(cli):
    rules, cost = re.findall(r"(?s)```toml\n(.*?)```", (ROOT / "docs" / "targets.md").read_text())
    example = rules + cost[cost.index("[cost]") :]
    for mutated in mutations(re.sub(r" *#.*", "", example).replace("> 7", "> 1")):
        Path("target.toml").write_text(mutated, encoding="utf-8")
        survives(prepfold.audit, small_model(), target="target.toml")


@pytest.mark.slow
def test_board_dumps(cli):
    save_picture("in.png", 8, 8)
    for mutated in mutations("output[0] = 0.25, 1e-3 -4\n7.5", 30):
        Path("out.txt").write_text(mutated, encoding="utf-8")
        survives(prepfold.diagnose, small_model(), "in.png", "out.txt", pairs=False)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_models(cli, seed):
    rng, data = random.Random(seed), small_model(0.5).SerializeToString()
    judged = 0
    for _ in range(60):
        changed = bytearray(data)
        changed[rng.randrange(len(data))] = rng.choice([0, 1, 2, 7, 255, rng.randrange(256)])
        judged += is_converted_rightly(bytes(changed), target=rng.choice(["horizon-x3", "no-resize", "rk3588"]))
    assert judged >= 10


def layered_model():
    net = Net(14)
    x = net.op("Pad", net.op("Sub", net.input([1, 3, 8, 8]), f32(1)), i64(0, 0, 1, 1, 0, 0, 1, 1), mode="constant")
    x = net.op("HardSwish", net.conv(net.op("SpaceToDepth", x, blocksize=2), 12, 4))
    x = net.op("MaxPool", net.resize(x, 2), kernel_shape=[2, 2], strides=[2, 2])
    x = net.op("Concat", net.op("Slice", x, i64(0), i64(2), i64(1), i64(1)), x, axis=1)
    x = net.op("Reshape", net.op("Transpose", x, perm=[0, 2, 3, 1]), i64(1, -1, 6))
    return net.model(net.op("Softmax", net.op("MatMul", x, net.random(6, 2)), axis=1))


def damage(model, rng):
    """Still a well-formed file, but one number, wire or op in it is wrong."""
    graph, number = model.graph, rng.choice([0, -1, 1, 2, 5, 99])
    node, weight = rng.choice(graph.node), rng.choice(graph.initializer)
    lists = [each.ints for each in node.attribute if each.ints]
    values = onnx.numpy_helper.to_array(weight).copy()
    match rng.randrange(9):
        case 0 if lists:
            rng.choice(lists)[0] = number
        case 1 if lists:
            rng.choice(lists).pop()
        case 2 if node.attribute:
            rng.choice([node.attribute.pop, lambda: setattr(node.attribute[0], "i", number)])()
        case 3:
            node.input.pop()
        case 4:
            node.input[rng.randrange(len(node.input))] = rng.choice(["", "image", weight.name])
        case 5:
            node.op_type = rng.choice(graph.node).op_type
        case 6:
            weight.CopyFrom(onnx.numpy_helper.from_array(values.ravel()[: rng.choice([-1, None])], weight.name))
        case 7:
            rng.choice(graph.input[0].type.tensor_type.shape.dim).dim_value = number
        case _:
            values.put(range(values.size)[-1:], number)
            weight.CopyFrom(onnx.numpy_helper.from_array(values, weight.name))
    return model


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_models_that_are_wired_wrongly(cli, seed):
    rng = random.Random(seed)
    for _ in range(20):
        target = rng.choice(["horizon-x3", "no-resize", "rk3588", "ss928-svp", "tnn"])
        command = rng.choice([prepfold.convert, prepfold.audit])
        model = damage(layered_model(), rng)
        if command is prepfold.convert:
            is_converted_rightly(model.SerializeToString(), target=target, preprocess="fold")
        else:
            survives(command, model, **IMAGENET, target=target, preprocess="fold")


def test_a_fault_of_our_own_is_not_blamed_on_the_model(monkeypatch):
    model = layered_model()
    add_pass(monkeypatch, "sub-div", lambda graph, job: [][0])
    with pytest.raises(IndexError):
        prepfold.convert(model)
    del model.graph.node[0].input[1]
    with pytest.raises(prepfold.InputError, match=r"The model is broken.*sub_0"):
        prepfold.convert(model)
