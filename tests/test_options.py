import json
import re

import cv2
import numpy as np
import onnx
import pytest
from support import ROOT

import prepfold
from models import EXAMPLES
from models.net import Net
from models.networks import classifier
from prepfold.preprocess.description import Description
from prepfold.preprocess.record import Record
from prepfold.preprocess.reference import model_input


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


def test_format_1_of_the_stored_description_still_reads():
    text = """{"format": 1, "inputs": {"x": {"model_color": "bgr", "model_layout": "nchw", "model_dtype": "float32",
        "divisor": 1.0, "mean": [104.0, 117.0, 123.0], "std": [1.0, 1.0, 1.0], "source_format": "rgb",
        "source_layout": "nhwc", "source_dtype": "int8", "source_quant": [1.0, -128]}}}"""
    assert Record.of({"prepfold.preprocessing": text}).inputs["x"] == Description(
        model_color="bgr",
        mean=(104, 117, 123),
        source_layout="nhwc",
        source_dtype="int8",
        source_quant=(1, -128),
    )


def test_the_reference_agrees_with_opencv():
    frame = np.random.default_rng(0).integers(0, 256, (1, 6, 7, 3), np.uint8)
    camera = {"source_format": "bgr", "source_layout": "nhwc", "source_dtype": "uint8"}
    blob = cv2.dnn.blobFromImage(frame[0], 1 / 58, mean=(123, 116, 103), swapRB=True)
    assert np.allclose(model_input(frame, Description(mean=(123, 116, 103), std=(58,) * 3, **camera)), blob, atol=1e-6)
    gray = model_input(frame, Description(model_color="gray", mean=(0,), std=(1,), **camera))
    assert np.allclose(gray[0, 0], cv2.cvtColor(frame[0].astype(np.float32), cv2.COLOR_BGR2GRAY), atol=1e-4)


@pytest.mark.parametrize("recipe", sorted((ROOT / "passes").glob("*.toml")), ids=lambda path: path.stem)
def test_every_ready_made_recipe_converts(cli, recipe):
    named = re.search(r"Model: (\w+)", recipe.read_text())
    onnx.save(EXAMPLES[named[1] if named else "segmenter"](), "model.onnx")
    result = cli("convert", "model.onnx", "-o", "out.onnx", "--recipe", recipe, "--strict", "--json")
    assert result.exit_code == 0
    assert all(each["check"]["passed"] for each in json.loads(result.stdout)["passes"])
    assert cli("verify", "model.onnx", "out.onnx").exit_code == 0
