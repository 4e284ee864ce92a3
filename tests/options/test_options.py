import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import tomli
from definitions import assert_faithful
from support import ROOT

import prepfold
from models import EXAMPLES
from models.net import Net
from models.networks import classifier
from prepfold.preprocess.record import Record


def stored(model=None, **options):
    converted = prepfold.convert(model or classifier(8), **options).model
    return Record.of({entry.key: entry.value for entry in converted.metadata_props}).inputs


@pytest.mark.parametrize(
    "mean",
    [
        "104,117,123",
        "104, 117, 123",
        "[104, 117, 123]",
        "104 117 123",
        "104\uff0c117\uff0c123",
        "(1.04e2;117.;246/2)",
        np.array([104, 117, 123]),
    ],
)
def test_numbers_as_people_type_them(mean):
    assert stored(mean=mean)["image"].mean == (104, 117, 123)


def test_a_preset_follows_the_models_channel_order():
    assert stored(preset="imagenet", model_color="bgr")["image"].mean == (0.406, 0.456, 0.485)
    assert stored(preset="caffe")["image"].mean == (103.939, 116.779, 123.68)


def test_flags_override_a_recipe(tmp_path):
    recipe = tmp_path / "recipe.toml"
    recipe.write_bytes('\ufeff# 注释\r\nmean = [104, 117, 123]\r\nSource_Format = "BGR"\r\nstd = "2"\r\n'.encode())
    described = stored(recipe=recipe, std=3)["image"]
    assert (described.mean, described.std, described.source_format) == ((104, 117, 123), (3, 3, 3), "bgr")
    assert stored(recipe=recipe, preset="unit")["image"].mean == (0, 0, 0)


@pytest.mark.parametrize("table", ['[inputs."{}"]', '[input."{}"]', '["{}"]'])
def test_a_recipe_has_a_table_for_each_input(tmp_path, table):
    net = Net()
    model = net.model(net.op("Add", net.input([1, 3, 4, 4], "a.1"), net.input([1, 3, 4, 4], "b")))
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(f"divisor = 255\n{table.format('a.1')}\nmean = 0.5\n{table.format('b')}\ndivisor = 2\n")
    described = stored(model, recipe=recipe, input="b", std=4)
    assert [(d.divisor, d.mean[0], d.std[0]) for d in described.values()] == [(255, 0.5, 1), (2, 0, 4)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("maen = 1", "Did you mean 'mean'"),
        ("preset = imagenet", "not valid TOML"),
        ("format = 2", "Upgrade prepfold"),
    ],
)
def test_a_bad_recipe_names_its_fault(tmp_path, text, expected):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(prepfold.InputError, match=expected):
        prepfold.convert(classifier(8), recipe=tmp_path / "recipe.toml")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", sorted((ROOT / "passes").glob("*.toml")), ids=lambda path: path.stem)
def test_every_ready_made_recipe_converts(cli, recipe):
    named = re.search(r"Model: (\w+)", recipe.read_text())
    onnx.save(EXAMPLES[named[1] if named else "segmenter"](), "model.onnx")
    result = cli("convert", "model.onnx", "-o", "out.onnx", "--recipe", recipe, "--strict", "--json")
    assert result.exit_code == 0
    said = {key.replace("-", "_"): value for key, value in tomli.loads(recipe.read_text()).items()}
    assert_faithful(onnx.load("model.onnx"), onnx.load("out.onnx"), json.loads(result.stdout)["settings"], **said)
    assert cli("verify", "model.onnx", "out.onnx").exit_code == 0


@pytest.mark.parametrize(
    ("fail_on", "flags", "code"), [("cpu", [], 1), ("cpu", ["--strict"], 1), ("wrong", ["--strict"], 0)]
)
def test_a_recipes_fail_on_acts_as_the_flag(cli, fail_on, flags, code):
    net = Net()
    onnx.save(net.model(net.op("Acos", net.input([1, 3, 16, 16]))), "cpu.onnx")
    Path("recipe.toml").write_text(f'target = "rk3588"\nfail-on = "{fail_on}"')
    assert cli("convert", "cpu.onnx", "-o", "out.onnx", "--recipe", "recipe.toml", *flags).exit_code == code


@pytest.mark.parametrize("command", ["settings", "pack in.png -o out", "diagnose in.png", "convert -o out.onnx"])
def test_a_second_target_is_never_dropped_in_silence(cli, command):
    net = Net()
    onnx.save(net.model(net.op("Relu", net.input([1, 3, 16, 16]))), "relu.onnx")
    name, *rest = command.split()
    result = cli(name, "relu.onnx", *rest, "--preset", "unit", "--target", "rk3588,horizon-x5")
    assert result.exit_code == 2
    assert "one --target at a time" in result.stderr
