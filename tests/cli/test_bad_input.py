import json
from pathlib import Path

import onnx
import pytest
from definitions import assert_faithful
from support import IMAGENET

import prepfold
from models.net import Net
from models.networks import classifier


@pytest.fixture
def refused(cli):
    """Converts, expecting exit 2, one line on stderr and an untouched output. Returns that line."""
    onnx.save(classifier(16), "model.onnx")

    def convert(*words, model="model.onnx"):
        Path("out.onnx").write_bytes(b"precious")
        result = cli("convert", model, "-o", "out.onnx", *words)
        assert (result.exit_code, result.stdout) == (2, "")
        assert Path("out.onnx").read_bytes() == b"precious"
        [message] = result.stderr.splitlines()
        return message

    return convert


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><html>404</html>", "not an ONNX model"),
        (b"PK\x03\x04 a PyTorch checkpoint", "not an ONNX model"),
        (classifier(16).SerializeToString()[:5000], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "git lfs pull"),
    ],
    ids=["empty", "html", "zip", "truncated", "lfs"],
)
def test_files_that_are_not_models(refused, content, expected):
    Path("bad.onnx").write_bytes(content)
    assert expected in refused(model="bad.onnx")


def test_a_missing_file_or_a_folder(refused):
    assert "No such file" in refused(model="absent.onnx")
    assert "Cannot read ." in refused(model=".")


def test_external_data_that_is_missing_or_short(refused):
    onnx.save(classifier(16), "big.onnx", save_as_external_data=True, location="big.data")
    assert_faithful(classifier(16), prepfold.convert("big.onnx", **IMAGENET).model, **IMAGENET)
    Path("big.data").write_bytes(Path("big.data").read_bytes()[:2000])
    assert "external data" in refused(model="big.onnx")
    Path("big.data").unlink()
    assert "big.data" in refused(model="big.onnx")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--std 0", "--std cannot be 0"),
        ("--std 58,0,57", "--std cannot be 0"),
        ("--std nan", "finite numbers"),
        ("--mean inf", "finite numbers"),
        ("--mean abc", "finite numbers"),
        ("--divisor 0", "--divisor cannot be 0"),
        ("--mean 104,117", "--mean has 2 values"),
        ("--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225", "Add --divisor 255"),
        ("--target ss928-nn", "Did you mean 'ss928-nnn'"),
        ("--preset imagnet", "Did you mean 'imagenet'"),
        ("--model-color gray", "has 3 channel(s)"),
        ("--source-quant 1,0", "Add --source-dtype"),
        ("--source-quant 1,200 --source-dtype int8", "does not fit int8"),
        ("--input imag --divisor 255", "Did you mean 'image'"),
        ("--input-shape 3,32,32", "Give all its lengths"),
        ("--input-shape 1,3,-1,16", "positive whole numbers"),
        ("--preprocess insert", "nothing to place"),
        ("--recipe absent.toml", "Cannot read absent.toml"),
        ("--images absent.png --divisor 255", "absent.png"),
    ],
)
def test_flags_that_cannot_be_meant(refused, flags, expected):
    assert expected in refused(*flags.split())


def test_preprocessing_is_never_moved_twice(refused):
    prepfold.convert("model.onnx", "once.onnx", **IMAGENET, source_dtype="uint8")
    assert "already moved" in refused("--preset", "imagenet", model="once.onnx")
    again = prepfold.convert("once.onnx", target="no-resize").model
    assert_faithful(classifier(16), again, **IMAGENET)
    assert prepfold.verify("model.onnx", again).passed


def test_two_images_need_to_be_told_apart(refused):
    net = Net()
    onnx.save(
        net.model(net.op("Add", net.input([1, 3, 4, 4], "left"), net.input([1, 3, 4, 4], "right"))),
        "two.onnx",
    )
    assert "--input NAME" in refused("--divisor", "255", model="two.onnx")


def test_the_input_is_never_overwritten(cli, refused):
    before = Path("model.onnx").read_bytes()
    assert cli("convert", "model.onnx", "-o", "./model.onnx", "--divisor", "255").exit_code == 2
    assert Path("model.onnx").read_bytes() == before


def test_json_mode_reports_errors_as_json(cli):
    for words in (["convert", "absent.onnx", "-o", "out.onnx"], ["convert", "--no-such-flag"]):
        result = cli(*words, "--json")
        assert result.exit_code == 2
        assert json.loads(result.stdout)["error"]
