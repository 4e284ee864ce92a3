import json
import re
from pathlib import Path

import jsonschema
import pytest
import tomli
from support import ROOT

from prepfold.cli import build
from prepfold.options.project import read_project
from prepfold.options.request import read_options

MODEL = '[models.a]\nmodel = "a.onnx"\ntarget = "rk3588"\n'
SCHEMA = json.loads((ROOT / "prepfold.schema.json").read_text())
LAYERED = """
[defaults]
target = ["rk3588", "RV1106"]
mean = 1
std = 2
max-cost = 1.1
labels = "labels.txt"
[defaults.targets.rv1106]
std = 3
max-cost = 1.2
[models.a]
model = 'models\\a.onnx'
recipe = "recipes/r.toml"
max-cost = 1.3
[models.a.targets.rv1106]
mean = 4
labels = ""
"""


def test_tables_override_each_other_and_paths_start_from_their_file(tmp_path):
    (tmp_path / "recipes").mkdir()
    (tmp_path / "recipes/r.toml").write_text('mean = 5\nmax-cost = 9\ncalibration = "photos"\ntune = false')
    (tmp_path / "prepfold.toml").write_text(LAYERED)
    first, second = (each.request for each in read_project(tmp_path / "prepfold.toml"))
    assert [each.descriptions[""] for each in (first, second)] == [
        {"mean": (5,), "std": (2,)},
        {"mean": (4,), "std": (3,)},
    ]
    assert (first.run.max_cost, second.run.max_cost, first.run.tune, first.cut) == (1.3, 1.3, False, ("auto",))
    assert (first.run.labels, second.run.labels) == (str(tmp_path / "labels.txt"), None)
    assert (first.run.model, first.run.calibration) == (
        str(tmp_path / "models/a.onnx"),
        (str(tmp_path / "recipes/photos"),),
    )
    jsonschema.validate(tomli.loads(LAYERED), SCHEMA)


def test_a_flag_overrides_a_recipes_run(tmp_path):
    (recipe := tmp_path / "r.toml").write_text('calibration = "photos"\ntune = true\nstrict = true')
    run = read_options({"recipe": recipe}, calibration=(), tune=False, strict=None).run
    assert (run.calibration, run.tune, run.strict) == ((str(tmp_path / "photos"),), False, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MODEL + "maen = 1", r"\[models.a\]: Unknown key 'maen'. Did you mean 'mean'"),
        (MODEL + "[defaults]\ntune = 'no'", r"\[defaults\]: --tune is true or false"),
        (MODEL + "[models.a.targets.rk3588]\nfit = 'x'", r"\[models.a.targets.rk3588\]: Unknown --fit value"),
        (MODEL + "[models.a.targets.rv1106]\nmean = 1", r"\[models.a.targets.rv1106\]: No build is for rv1106"),
        (MODEL + "[models.a.rk3588]\nmean = 1", r"\[models.a\]: .*write \[models.a.targets.rk3588\]"),
        (MODEL + "targets = ['rk3588']", r"\[models.a\]: The list of chips is `target`"),
        (MODEL + "toolchain = 'sh'", r"\[models.a\]: .* runs no code"),
        (MODEL + "pass = 'x.py'", r"\[models.a\]: .* runs no code"),
        (MODEL + "max_cost = 1\nmax-cost = 2", r"\[models.a\]: `max_cost` is given twice"),
        (MODEL + "calibration = 'gone'", r"\[models.a\]: There is no folder gone"),
        (MODEL + "recipe = 'gone.toml'", r"\[models.a\]: Cannot read gone.toml"),
        (MODEL + "output = '{chip}.rknn'", r"\[models.a\]: Unknown placeholder 'chip'"),
        (MODEL + "baseline = 'a.onnx'", r"\[models.a\]: a.onnx is no report"),
        (MODEL.replace("a.onnx", "gone.onnx"), r"\[models.a\]: `model` names gone.onnx, which is missing"),
        (MODEL.replace("rk3588", "rk9"), r"\[models.a\]: Unknown target 'rk9'"),
        (MODEL.replace("[models.a]", '[models."../a"]'), r"\[models.../a\]: The name becomes a file's"),
        (MODEL.replace("[models.a]", "[[models.a]]"), r"\[models.a\]: It must be a table"),
        (MODEL.replace("models", "model", 1), "Unknown table or key 'model'. Did you mean 'models'"),
        ("[models.a]\ntarget = 'rk3588'", r"\[models.a\]: It has no model"),
        ("[models.a]\nmodel = 'a.onnx'", r"\[models.a\]: It has no chip"),
        (MODEL + MODEL.replace("s.a", "s.A"), r"\[models.A\]: .* share files with .* \[models.a\]"),
        (MODEL.replace('"rk3588"', '["rk3588", "horizon-x5"]') + "output = 'x{suffix}'", "share files"),
        ("format = 2\n" + MODEL, "reads project files of format 1"),
        ("", "lists no model"),
    ],
)
def test_a_bad_project_is_refused_before_anything_is_built(cli, text, message):
    Path("a.onnx").touch()
    Path("prepfold.toml").write_text(text)
    shown = cli("make")
    assert (shown.exit_code, sorted(path.name for path in Path().iterdir())) == (2, ["a.onnx", "prepfold.toml"])
    assert re.search(message, shown.stderr)


def test_the_list_is_a_matrix_whose_rows_select_builds(cli):
    Path("a.onnx").touch()
    Path("prepfold.toml").write_text(MODEL.replace('"rk3588"', '["rk3588", "horizon-x5"]'))
    every = json.loads(cli("make", "--list", "--json").stdout)["builds"]
    assert [each["artifact"] for each in every] == ["build/rk3588/a.rknn", "build/horizon-x5/a.bin"]
    for each in every:
        assert json.loads(cli("make", "{name}:{target}".format(**each), "--list", "--json").stdout) == {
            "builds": [each]
        }
    assert "Unknown build 'b'" in cli("make", "b").stderr


def test_the_published_schema_is_current_and_has_every_flag_of_build_that_runs_no_code(cli):
    assert json.loads(cli("make", "--schema").stdout) == SCHEMA
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    flags = {max(each.opts, key=len).lstrip("-") for each in build.params}
    assert flags - set(SCHEMA["definitions"]["options"]["properties"]) == {"pass", "toolchain", "cache", "json"}
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(tomli.loads(MODEL + "maen = 1"), SCHEMA)


def test_the_manuals_projects_are_valid(tmp_path):
    [text] = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "projects.md").read_text(), re.DOTALL)
    jsonschema.validate(tomli.loads(text), SCHEMA)
    (tmp_path / "p.toml").write_text(text)
    assert len(read_project(tmp_path / "p.toml")) == 5
