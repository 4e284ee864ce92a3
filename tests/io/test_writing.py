"""A write that fails or is misdirected must cost no file."""

import os
import resource
from pathlib import Path

import onnx
import pytest
from processes import folder, start
from support import IMAGENET

import prepfold
from models.networks import classifier


def test_a_write_that_finds_no_room_leaves_the_old_files_and_no_litter(cli):
    onnx.save(classifier(16), "model.onnx")
    prepfold.convert("model.onnx", "out.onnx", preset="unit", target="rk3588")
    before = folder()
    words = ["convert", "model.onnx", "-o", "out.onnx", "--preset", "imagenet", "--target", "rk3588"]
    process = start(*words, limit=(resource.RLIMIT_FSIZE, 5000), PYTHONDONTWRITEBYTECODE="1")
    assert "Cannot write out.onnx" in process.communicate()[1]
    assert (process.returncode, folder()) == (2, before)


@pytest.mark.parametrize(
    "command",
    [
        "convert model.onnx -o out.onnx --from out.aipp.cfg --target ascend310",
        "convert model.onnx -o recipe.toml --recipe recipe.toml",
        "audit model.onnx --target rk3588 --from rknn.json --report rknn.json",
        "audit model.onnx --target rk3588 --recipe recipe.toml --report rknn.json",
        "settings model.onnx --for tnn --preset imagenet -o model.onnx",
        "settings model.onnx --for tnn --preset imagenet -o weights",
        "settings --from out.aipp.cfg --for tnn -o out.aipp.cfg",
        "settings --for tnn --preset imagenet -o pipe",
    ],
)
def test_no_input_and_no_device_is_replaced(cli, command):
    onnx.save(classifier(16), "model.onnx", save_as_external_data=True, location="weights")
    prepfold.settings("model.onnx", vendor="aipp", output="out.aipp.cfg", **IMAGENET)
    Path("recipe.toml").write_text('from = "rknn.json"')
    Path("rknn.json").write_text('{"target_platform": "rk3588"}')
    before = folder()
    os.mkfifo("pipe")
    result = cli(*command.split())
    assert (result.exit_code, "The output" in result.stderr, Path("pipe").is_fifo()) == (2, True, True)
    Path("pipe").unlink()
    assert folder() == before


def test_an_output_that_is_a_link_stays_one(cli):
    Path("out.onnx").symlink_to("stored")
    result = prepfold.convert(classifier(16), "out.onnx", **IMAGENET)
    assert (Path("out.onnx").is_symlink(), onnx.load("stored")) == (True, result.model)
