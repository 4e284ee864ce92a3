"""What a release offered keeps working. Additions are free. tests/released/record.py pins a release."""

import json
import os
import re
import shutil
from dataclasses import asdict
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import tomli
from definitions import assert_faithful, camera_frame, encoding
from PIL import Image
from released import record
from support import ROOT, assert_close, frame_and_input, ops, run

import prepfold
from prepfold.preprocess.record import Record
from prepfold.vendors.registry import read_target

RELEASES = ROOT / "tests" / "released"
REMOVED = {"--rknn-python", "--rknn-timeout", "rknn_python", "rknn_timeout"}
"""Flags and keywords that may go, once CHANGELOG.md names them. A mention alone may be of something that stays."""
UNLISTED = {"audit(atc_dynamic)"}
"""Keywords that no signature shows. A test below calls each."""


def releases_with(file):
    folders = sorted(path.parent for path in RELEASES.glob(f"*/{file}"))
    assert folders
    return pytest.mark.parametrize("release", folders, ids=lambda folder: folder.name)


@pytest.fixture(params=sorted(RELEASES.glob("*/surface.json")), ids=lambda path: path.parent.name)
def release(request):
    return request.param.parent


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def recorded(release, part):
    return set(json.loads((release / "surface.json").read_text())[part])


@cache
def offered(part):
    return set(record.SURFACE[part]())


def unannounced(gone, changelog):
    announced = REMOVED & set(re.findall(r"`([\w-]+)`", changelog))
    return sorted(each for each in gone if announced.isdisjoint(re.findall(r"[\w-]+", each)))


@pytest.mark.parametrize("part", record.SURFACE)
def test_nothing_is_gone(release, part):
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert unannounced(recorded(release, part) - offered(part) - UNLISTED, changelog) == []


def test_only_what_the_changelog_names_may_go():
    gone = ["audit --mean VALUE", "audit --rknn-python VALUE", "audit(rknn_python)"]
    assert unannounced(gone, "") == gone
    assert unannounced(gone, "`--rknn-python` is gone, and `--mean` is checked.") == [gone[0], gone[2]]


def test_nothing_more_is_required(release):
    commands = {each.split()[0] for each in recorded(release, "flags")}
    functions = {f"{each}()" for each in recorded(release, "names")}
    new = set(record.required()) - recorded(release, "required")
    assert [each for each in new if each.split()[0] in commands | functions] == []


@pytest.mark.parametrize("name", ["audit", "convert"])
def test_the_compilers_keywords_reach_it(name, monkeypatch):
    monkeypatch.setenv("FAKE_RKNN", "hang:Conv")
    monkeypatch.setenv("FAKE_RKNN_PIDS", os.devnull)
    options = {"target": "rk3588", "toolchain": Path.cwd() / record.write_toolkit(), "timeout": 0.25}
    compiler = getattr(prepfold, name)(record.one_input(), **options).targets[0].compiler
    assert (compiler.built, compiler.error) == (False, "it did not finish within 0.25 s")
    assert getattr(prepfold, name)(record.one_input(), **options | {"toolchain": None, "timeout": None}).targets


@pytest.mark.parametrize(("kind", "rules"), [(None, []), ("dims", ["dynamic-dims"])])
def test_atc_dynamic_reaches_the_checks(kind, rules):
    Path("a.cfg").write_text("aipp_op { aipp_mode: static input_format: RGB888_U8 }")
    audit = prepfold.audit(record.one_input(), target="ascend310", from_file="a.cfg", atc_dynamic=kind)
    assert [each.rule for each in audit.findings if each.op_type == "Settings"] == rules


def recipe_as_keywords(release):
    def spelt(table):
        return {key.replace("-", "_"): value for key, value in table.items()}

    said = spelt(tomli.loads((release / "recipe.toml").read_text()))
    del said["format"]
    said["inputs"] = {name: spelt(table) for name, table in said["inputs"].items()}
    said["from_file"] = release / said.pop("from")
    return said | {"target": release / said["target"]}


def test_the_stored_recipes_have_every_key(release):
    said = recipe_as_keywords(release)
    used = {"recipe", *said, *said["inputs"]["depth"]}
    for other in release.glob("resized.toml"):
        used |= {key.replace("-", "_") for key in tomli.loads(other.read_text())}
    listed = " ".join(recorded(release, "parameters"))
    audit, settings, verify = (set(re.findall(rf"{name}\((\w+)", listed)) for name in ("audit", "settings", "verify"))
    assert {"mean"} <= audit & settings & verify <= used


@pytest.mark.parametrize("given_as", ["file", "keywords"])
def test_every_key_of_a_recipe_has_its_effect(release, given_as):
    said, model = recipe_as_keywords(release), onnx.load(release / "two-inputs.onnx")
    options = {"recipe": release / "recipe.toml"} if given_as == "file" else said
    # As written, the recipe allows an approximation, which no numbers could be held against.
    result = prepfold.convert(model, **options | {"allow_approximate": False})
    assert not all(change.exact for each in prepfold.convert(model, **options).passes for change in each.changes)
    assert result.inputs == {
        "image": "uint8 [1, 8, 24, 1]",
        "image_uv": "uint8 [1, 4, 12, 2]",
        "depth": "int8 [1, 8, 12, 1]",
    }
    frame, image = camera_frame([1, 3, 8, 12], **said)
    planes = frame[None, :8].astype(np.uint8), frame[8:].reshape(1, 4, 12, 2).astype(np.uint8)
    codes, depth = frame_and_input([1, 1, 8, 12], divisor=255, **said["inputs"]["depth"])
    fed = {"image": planes[0], "image_uv": planes[1], "depth": codes}
    assert_close(run(model, image, depth), run(result.model, *(fed[each.name] for each in result.model.graph.input)))
    nodes = {node.name: node for node in result.model.graph.node}
    assert (nodes["kept"].op_type, "DepthToSpace" in ops(result.model)) == ("Resize", True)
    assert [node.op_type for node in nodes.values() if nodes["thin"].output[0] in node.input] == ["Add"]
    assert nodes["thin"].input[0] not in [node.output[0] for node in nodes.values() if node.op_type in ("Add", "Pad")]
    audited = prepfold.audit(model, **options | {"lowering": {}})
    assert {each.rule for each in audited.findings if each.accepted} == {"big-kernel"}
    assert (result.targets[0].precision, result.targets[0].passed) == ("fp16", True)


def test_a_recipes_vendor_file_is_looked_for_beside_it(release):
    shutil.copytree(release, "copy", ignore=shutil.ignore_patterns("rknn.json"))
    with pytest.raises(prepfold.InputError, match=r"copy/rknn\.json"):
        prepfold.convert("copy/two-inputs.onnx", recipe="copy/recipe.toml")


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    return json.dumps(whole) == json.dumps(part)


def test_every_key_of_a_target_file_is_read(release):
    target, model = release / "target.toml", release / "two-inputs.onnx"
    written = tomli.loads(target.read_text())
    assert holds(read_target(str(target))[1], written)
    audit = prepfold.audit(model, target=target, precision="fp16")
    found = {each.node: each for each in audit.findings}
    assert {node: each.status for node, each in found.items()} == {
        "wide": "cpu",
        "odd": "unknown",
        "lowered": "unsupported",
        "kept": "unsupported",
    }
    assert (found["wide"].reason, found["wide"].evidence) == ("A 5x5 kernel is slow with 16 lanes.", "measured")
    assert ("https://example.org/bench" in found["wide"].source, found["odd"].reason) == (True, "Never tried.")
    assert audit.targets[0].title == "Our board"
    assert prepfold.settings(target=target, preset="unit").fields["target_platform"] == "rk3576"


def test_a_converted_models_description_is_read_whole(release):
    metadata = {entry.key: entry.value for entry in onnx.load(release / "converted.onnx").metadata_props}
    stored = json.loads(metadata["prepfold.preprocessing"])
    del stored["format"]
    assert stored["hardware"]
    assert holds(asdict(Record.of(metadata)), stored)


def test_a_converted_model_is_verified_and_a_wrong_original_is_not(release):
    original = onnx.load(release / "original.onnx")
    assert prepfold.verify(original, release / "converted.onnx").passed
    weights = original.graph.initializer[0]
    weights.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights)[:, ::-1], weights.name))
    assert not prepfold.verify(original, release / "converted.onnx").passed


def test_a_converted_model_gives_the_settings_that_complete_it(release):
    fields = prepfold.settings(release / "converted.onnx").to_json()
    assert (fields["vendor"], "--soc_version=Ascend310P3" in fields["command"]) == ("aipp", True)
    original, converted = (onnx.load(release / f"{name}.onnx") for name in ("original", "converted"))
    assert_faithful(original, converted, fields, **record.CONVERTED_WITH)


def test_a_converted_model_gets_its_cameras_frame(release):
    colors = np.random.default_rng(0).integers(0, 256, (16, 32, 3), np.uint8)
    cv2.imwrite("in.png", colors.repeat(2, 0).repeat(2, 1)[..., ::-1])
    prepfold.pack(release / "converted.onnx", "in.png", "in.bin")
    matrix, offsets = encoding("bt709-video")
    yuv = colors @ matrix.T + offsets
    nv21 = np.concatenate([yuv[..., 0].repeat(2, 0).repeat(2, 1).ravel(), yuv[..., :0:-1].ravel()])
    assert np.abs(np.fromfile("in.bin", np.uint8) - nv21).max() < 0.501


@releases_with("resized.onnx")
def test_a_description_with_a_filter_is_read_whole(release):
    metadata = {entry.key: entry.value for entry in onnx.load(release / "resized.onnx").metadata_props}
    stored = json.loads(metadata["prepfold.preprocessing"])
    assert stored.pop("format") >= 2
    assert holds(asdict(Record.of(metadata)), stored)
    assert prepfold.verify(release / "original.onnx", release / "resized.onnx").passed


@releases_with("resized.toml")
def test_a_recipe_resizes_as_pillow_does_and_then_crops(release):
    frame = np.random.default_rng(0).integers(64, 192, (32, 48, 3), np.uint8)
    planes = [Image.fromarray(each.astype(np.float32)) for each in frame.transpose(2, 0, 1)]
    resized = np.stack([each.resize((28, 19), Image.Resampling.BICUBIC) for each in planes])
    expected = run(onnx.load(release / "original.onnx"), resized[None, :, 2:18, 6:22] / np.float32(255))
    converted = prepfold.convert(release / "original.onnx", recipe=release / "resized.toml").model
    assert_close(expected, run(converted, frame[None]))
    assert_close(expected, run(onnx.load(release / "resized.onnx"), frame[None]))


@releases_with("tuned.onnx")
def test_a_tuned_body_gives_the_settings_that_it_was_built_with(release):
    expected = json.loads((release / "tuned.json").read_text())
    assert expected["calibrator"]
    assert expected["wide"]
    shutil.copy(release / "tuned.onnx", "tuned.onnx")
    record.write_pictures()
    prepfold.pack("tuned.onnx", ".", "calibration")
    settings = prepfold.settings("tuned.onnx")
    assert settings.fields["quantized_algorithm"] == expected["calibrator"]
    assert record.tuning_in(settings.text) == expected
