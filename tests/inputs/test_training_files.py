import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from frameworks import passing_on, written
from stages import described, small_model
from support import f32, run, save_picture, shape_of

import prepfold
from models.net import Net

VIT = {"image_processor_type": "ViTImageProcessor", "size": {"height": 24, "width": 32}}
YOLO = {"author": "Ultralytics", "task": "detect", "imgsz": "[24, 32]"}
HALF = "(x / 255 - 0.5) / 0.5"


@pytest.fixture
def folder(cli):
    """A model with its processor's file beside it."""
    Path("net").mkdir()
    onnx.save(small_model(), "net/model.onnx")
    written("net/preprocessor_config.json", VIT)
    written("net/config.json", {"architectures": ["ViTModel"]})
    save_picture("photo.png", 50, 40)


def test_auto_reads_the_file_beside_the_model_also_from_a_recipe(folder):
    Path("recipes").mkdir()
    Path("recipes/a.toml").write_text('from = "auto"')
    for options in ({"from_file": "auto"}, {"recipe": "recipes/a.toml"}):
        assert described("net/model.onnx", **options).formula == HALF
        assert prepfold.convert("net/model.onnx", **options).warnings == (
            f"--from auto reads {Path('net/preprocessor_config.json')}.",
        )


def test_the_file_that_was_found_is_not_overwritten(folder):
    with pytest.raises(prepfold.InputError):
        prepfold.convert("net/model.onnx", "net/preprocessor_config.json", from_file="auto")
    assert json.loads(Path("net/preprocessor_config.json").read_text()) == VIT


def test_auto_does_not_choose_between_two(folder):
    onnx.save(passing_on(1, 3, 24, 32, **YOLO), "net/model.onnx")
    with pytest.raises(prepfold.InputError, match=r"--from net.model\.onnx or --from net.preprocessor_config"):
        prepfold.convert("net/model.onnx", from_file="auto")
    assert described("net/model.onnx", from_file="net/model.onnx").fit == "letterbox"


def test_ultralytics_own_file_is_no_rival_to_its_metadata(cli):
    written("metadata.yaml", YOLO | {"imgsz": [24, 32]})
    for model in (small_model(), passing_on(1, 3, 24, 32, **YOLO)):
        onnx.save(model, "model.onnx")
        assert described("model.onnx", from_file="auto").formula == "x / 255"


def test_auto_says_what_it_looked_for():
    with pytest.raises(prepfold.InputError, match=r"infer_cfg\.yml"):
        prepfold.convert(small_model(), from_file="auto")


@pytest.mark.parametrize(
    "command",
    [
        "audit",
        "convert -o out.onnx",
        "accuracy --calibration photo.png",
        "build -o out.om --calibration photo.png --target ascend310",
    ],
)
def test_commands_use_or_mention_the_file_until_there_is_a_description(cli, folder, command):
    name, *flags = (command + " --target rk3588" * ("--target" not in command)).split()
    for more, expected in (((), True), (("--preset", "unit"), False), (("--from", "auto"), False)):
        warnings = json.loads(cli(name, "net/model.onnx", *flags, *more, "--json").stdout)["warnings"]
        words = "so it is read from" if name in ("build", "accuracy") else "Add --from auto"
        assert any(words in each for each in warnings) == expected


def test_a_converted_model_is_not_described_again(folder):
    prepfold.convert("net/model.onnx", "net/out.onnx", from_file="auto")
    assert not prepfold.convert("net/out.onnx").warnings
    assert prepfold.verify("net/model.onnx", "net/out.onnx", from_file="auto").passed
    with pytest.raises(prepfold.InputError, match="normalize twice"):
        prepfold.convert("net/out.onnx", from_file="auto")


def test_a_model_that_normalizes_is_not_normalized_again(tmp_path):
    net = Net()
    model = net.model(net.conv(net.op("Div", net.input([1, 3, 24, 32]), f32(255)), 3, 4))
    options = {"from_file": written(tmp_path / "a.json", VIT), "target": "rk3588"}
    for command in (prepfold.convert, prepfold.audit):
        with pytest.raises(prepfold.InputError, match="--divisor 1 --mean 0 --std 1"):
            command(model, **options)
        assert not command(model, divisor=1, mean=0, std=1, **options).warnings


def test_sizes(tmp_path):
    file = written(tmp_path / "a.json", VIT)
    with pytest.raises(prepfold.InputError, match="32x24, but 'image' takes 24x32"):
        prepfold.convert(small_model(size=(24, 32)), from_file=file)
    dynamic = passing_on("n", "c", "h", "w")
    pinned = prepfold.convert(dynamic, from_file=file)
    assert list(shape_of(pinned.model.graph.input[0])) == [1, 3, 24, 32]
    assert "pinned to [1, 3, 24, 32]" in pinned.warnings[0]
    assert described(dynamic, from_file=file, input_shape="1,3,48,48").model_size == (48, 48)
    cropping = written(tmp_path / "b.json", {"image_processor_type": "BitImageProcessor"})
    with pytest.raises(prepfold.InputError, match="--resize"):
        prepfold.convert(dynamic, from_file=cropping, input_shape="1,3,288,288")


def test_only_the_image_is_described(tmp_path):
    net = Net()
    scale, image = net.input([1, 2], "scale_factor"), net.input([1, 3, 24, 32], "image")
    model = net.model(net.op("Identity", scale), net.op("Identity", image))
    converted = prepfold.convert(model, from_file=written(tmp_path / "a.json", VIT)).model
    results = run(converted, f32(2, 2).reshape(1, 2), np.zeros((1, 3, 24, 32), np.float32))
    assert [each.mean() for each in results] == pytest.approx([2, -1])


def test_settings_need_no_model(tmp_path):
    file = written(tmp_path / "a.json", VIT)
    assert "127.5, 127.5, 127.5" in prepfold.settings(vendor="rknn", from_file=file).text
    with pytest.raises(prepfold.InputError, match="Name the model"):
        prepfold.settings(vendor="rknn", from_file="auto")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"do_resize": true,}', "not valid JSON"),
        ('{"do_resize": true, "size": 24, "size": 32}', "size is set twice"),
        ("Preprocess: [", "not valid YAML"),
        ("Preprocess:", "Preprocess is missing"),
    ],
)
def test_a_broken_file(tmp_path, text, cause):
    (tmp_path / "file").write_text(text)
    with pytest.raises(prepfold.InputError, match=cause):
        prepfold.convert(small_model(), from_file=tmp_path / "file")
