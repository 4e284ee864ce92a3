"""The cases of docs/cases.md."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from definitions import assert_faithful
from support import (
    IMAGENET,
    ROOT,
    assert_close,
    noise,
    run,
    save_picture,
)

import prepfold
from models import cases, networks
from models.networks import classifier


@pytest.mark.slow
def test_ss928s_four_bad_resizes_are_flagged_and_cured(cli):
    onnx.save(cases.upsamplers(), "model.onnx")
    audit = cli("audit", "model.onnx", "--target", "ss928-nnn", "--json")
    assert audit.exit_code == 1
    assert {each["node"]: (each["status"], each["fixable"]) for each in json.loads(audit.stdout)["findings"]} == {
        "bilinear_x2": ("wrong", True),
        "bilinear_x8": ("wrong", True),
        "nearest_x8": ("unsupported", True),
        "chain_3": ("unsupported", True),
    }
    assert cli("convert", "model.onnx", "-o", "out.onnx", "--target", "ss928-nnn", "--strict").exit_code == 0
    assert cli("audit", "out.onnx", "--target", "ss928-nnn").exit_code == 0
    converted, x = onnx.load("out.onnx"), noise(1, 1, 160, 320)
    assert_close(run(cases.upsamplers(), x), run(converted, x))
    assert {node.name for node in converted.graph.node if node.op_type == "Resize"} <= {"chain_1", "chain_2"}


def recipe(name):
    return "--recipe", ROOT / "passes" / f"{name}.toml"


def test_rk3588s_pass_through_rows_are_warned_of_and_padded(cli):
    onnx.save(cases.tracker(), "model.onnx")
    audit = cli("audit", "model.onnx", *recipe("rk3588-pass-through")).stdout
    assert "97,536 bytes, not 96,774" in audit
    assert "391,680 bytes, not 390,150" in audit
    pixels = save_picture("in.png", 127, 127)
    result = cli(
        "pack",
        "model.onnx",
        "in.png",
        "-o",
        "in.bin",
        "--native",
        "--input",
        "template",
        *recipe("rk3588-pass-through"),
    )
    assert "97,536 bytes" in result.stdout
    rows = np.fromfile("in.bin", np.float16).reshape(127, 128, 3)
    assert np.array_equal(rows[:, :127], pixels)


def test_horizons_yaml_frame_and_nv12_variant(cli):
    onnx.save(cases.detector(), "model.onnx")
    result = cli("convert", "model.onnx", "-o", "out.onnx", *recipe("horizon-x5-rgb"))
    assert result.stdout.splitlines()[-1] == "Next: hb_mapper makertbin --config out.horizon.yaml --model-type onnx"
    fields = yaml.safe_load(Path("out.horizon.yaml").read_text())["input_parameters"]
    assert [fields[key] for key in ("input_type_rt", "input_layout_rt", "input_shape", "mean_value")] == [
        "rgb",
        "NCHW",
        "1x3x320x320",
        "123.675 116.28 103.53",
    ]
    assert list(map(float, fields["scale_value"].split())) == pytest.approx(
        [0.01712475, 0.017507, 0.01742919], rel=1e-6
    )
    assert cli("audit", "out.onnx", "--target", "horizon-x5", "--from", "out.horizon.yaml").exit_code == 0
    pixels = save_picture("in.png", 320, 320)
    cli("pack", "out.onnx", "in.png", "-o", "in.bin")
    assert np.array_equal(np.fromfile("in.bin", np.int8), pixels.transpose(2, 0, 1).ravel().astype(int) - 128)
    nv12 = ["--source-format", "nv12", "--source-dtype", "uint8", "--yuv", "bt601-full"]
    assert "input_type_rt: nv12" in cli("settings", "model.onnx", *recipe("horizon-x5-rgb"), *nv12).stdout


def test_ss928s_gray_block_is_written_whole_and_the_reported_one_is_caught(cli):
    onnx.save(cases.upsamplers(), "model.onnx")
    written = cli("settings", "model.onnx", *recipe("ss928-gray")).stdout
    assert all(
        line in written for line in ("matrix_r0c0: 76", "matrix_r0c1: 150", "matrix_r0c2: 30", "output_bias_0: 0")
    )
    Path("reported.cfg").write_text(written.replace("output_bias", "input_bias"))
    assert "16 too high" in cli("audit", "model.onnx", "--target", "ss928-nnn", "--from", "reported.cfg").stdout


def test_tnns_scale_and_bias_or_nothing_to_set(cli):
    fields = json.loads(cli("settings", "--for", "tnn", *recipe("tnn-torchvision"), "--json").stdout)
    assert (fields["scale"], fields["bias"], fields["reverse_channel"]) == (
        pytest.approx([0.00784314] * 3),
        [-1] * 3,
        False,
    )
    onnx.save(networks.classifier(), "model.onnx")
    assert (
        cli("convert", "model.onnx", "-o", "out.onnx", *recipe("tnn-torchvision"), "--preprocess", "fold").exit_code
        == 0
    )
    assert_faithful(networks.classifier(), onnx.load("out.onnx"), divisor=255, mean=0.5, std=0.5)
    assert "nothing to set" in cli("settings", "out.onnx", "--for", "tnn").stderr


def test_aipp_is_written_checked_and_moved_into_the_graph(cli):
    onnx.save(networks.classifier(), "model.onnx")
    assert (
        "--insert_op_conf=out.aipp.cfg"
        in cli("convert", "model.onnx", "-o", "out.onnx", *recipe("ascend-aipp-nv12")).stdout
    )
    assert cli("audit", "out.onnx", "--target", "ascend310p", "--from", "out.aipp.cfg").exit_code == 0
    assert "uint8 [1, 384, 256, 1]" in cli("convert", "model.onnx", "-o", "own.onnx", "--from", "out.aipp.cfg").stdout
    said = {"source_format": "nv12", "yuv": "bt601-full", "source_size": "256x256", "fit": "crop"}
    assert_faithful(networks.classifier(), onnx.load("own.onnx"), **IMAGENET, **said)
    assert cli("verify", "model.onnx", "own.onnx").exit_code == 0


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ("", "", None),
        ("var_reci_chn_0: 0.01", "var_reci_chn_0: 58.3", "normalization"),
        ("mean_chn_2: 103", "mean_chn_2: 123", "normalization"),
        ("rbuv_swap_switch: false", "rbuv_swap_switch: true", "colours"),
    ],
)
def test_an_edited_config_is_held_against_the_description(cli, old, new, rule):
    prepfold.convert(classifier(32), "out.onnx", target="ascend310p", preset="imagenet")
    Path("edited.cfg").write_text(Path("out.aipp.cfg").read_text().replace(old, new))
    found = prepfold.audit("out.onnx", target="ascend310p", from_file="edited.cfg").findings
    assert [each.rule for each in found if each.op_type == "Settings"] == [rule] * bool(rule)
    for preset, differs in (("imagenet", False), ("unit", True)):
        found = prepfold.audit(classifier(32), target="ascend310p", from_file="out.aipp.cfg", preset=preset).findings
        assert ("normalization" in [each.rule for each in found]) == differs


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("settings --target horizon-x5 --source-dtype int8 --source-format nv12 --yuv bt601-full", "dtype uint8"),
        ("settings --for horizon --mean 123 --scale 0.017", "--std 1/0.017"),
        ("settings --for tnn --mean 104 117 123", "with commas"),
        ("targets ss928", "'ss928-nnn' or 'ss928-svp'"),
    ],
)
def test_a_newcomers_slips_get_their_cure(cli, command, hint):
    result = cli(*command.split())
    assert (result.exit_code, hint in result.stderr) == (2, True)
