"""The Python runner, on stand-ins for the simulator and for a board."""

import ast
import importlib.util
import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest.mock import ANY

import cv2
import detectors
import numpy as np
import onnx
import pytest
from compiled import HOSTILE
from PIL import Image
from support import ROOT, assert_close, picture, run, save_picture

import prepfold
from models.net import Net
from prepfold.targets.workarounds import METADATA_KEY
from prepfold.tasks.box_decoding import Detections

TOOLKIT, BOARD = (str(ROOT / "tests" / each) for each in ("fake_toolkit", "fake_board"))


@pytest.fixture
def written(cli, monkeypatch):
    """Converts a model, and gives the runner's globals."""
    monkeypatch.syspath_prepend(TOOLKIT)
    monkeypatch.setenv("FAKE_RKNN", "exact")

    def converted(model, output="net.onnx", **options):
        result = prepfold.convert(model, output, target="rk3588", precision="fp16", runner="python", **options)
        return runpy.run_path(result.runners[0])

    yield converted
    for name in ("rknn", "rknn.api"):
        sys.modules.pop(name, None)


def script(*words, path=TOOLKIT):
    """Where prepfold cannot be imported."""
    Path("barred").mkdir(exist_ok=True)
    Path("barred/prepfold.py").write_text("raise ImportError")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(Path("barred").absolute()), path])}
    return subprocess.run([sys.executable, *words], env=environment, capture_output=True, text=True)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def echo(layout="nchw"):
    """Its output is what it was fed."""
    net = Net()
    x = net.input([1, 3, 24, 32] if layout == "nchw" else [1, 24, 32, 3])
    x = x if layout == "nchw" else net.op("Transpose", x, perm=[0, 3, 1, 2])
    return net.model(net.op("Conv", x, np.eye(3, dtype=np.float32)[..., None, None], name="y"))


def pixels(module, photo):
    with module["Runner"]() as runner:
        return runner(photo)["y"][0].transpose(1, 2, 0)


PHOTO = picture(101, 43)
LETTERBOXED = np.full((24, 32, 3), (3, 2, 1), np.uint8)
LETTERBOXED[5:19] = cv2.resize(PHOTO, (32, 14))
STRETCHED = cv2.resize(PHOTO, (32, 24))


def by_pillow(size, how):
    return np.asarray(Image.fromarray(PHOTO).resize(size, how))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, STRETCHED),
        ({"model_color": "bgr", "fit": "letterbox", "pad_value": "1,2,3"}, LETTERBOXED[..., ::-1]),
        ({"preset": "symmetric", "source_format": "bgra"}, STRETCHED / 127.5 - 1),
        ({"mean": 9, "source_dtype": "int8"}, STRETCHED - 9.0),
        ({"mean": 9, "source_dtype": "float32", "source_layout": "nchw"}, STRETCHED - 9.0),
        ({"mean": 9, "preprocess": "fold"}, STRETCHED - 9.0),
        ({"fit": "crop", "anchor": "-7,-3"}, PHOTO[3:27, 7:39]),
        ({"fit": "cover", "filter": "area"}, cv2.resize(PHOTO, (56, 24), interpolation=cv2.INTER_AREA)[:, 12:44]),
        ({"fit": "stretch", "filter": "nearest"}, cv2.resize(PHOTO, (32, 24), interpolation=cv2.INTER_NEAREST)),
        ({"fit": "stretch", "filter": "bicubic"}, cv2.resize(PHOTO, (32, 24), interpolation=cv2.INTER_CUBIC)),
        ({"resize": 35, "filter": "bicubic", "antialias": True}, by_pillow((82, 35), Image.BICUBIC)[5:29, 25:57]),
        ({"resize": 35, "rounding": "up", "antialias": True}, by_pillow((83, 35), Image.BILINEAR)[5:29, 25:57]),
        ({"resize": "39x29", "centering": "even", "antialias": True}, by_pillow((39, 29), Image.BILINEAR)[2:26, 4:36]),
        ({"fit": "stretch", "filter": "area", "antialias": True}, by_pillow((32, 24), Image.BOX)),
    ],
)
def test_the_model_gets_what_it_was_trained_on(written, options, expected):
    assert np.abs(pixels(written(echo(), **options), PHOTO) - expected).max() < 1e-3


@pytest.mark.parametrize("options", [{}, {"divisor": 1, "source_format": "bgr"}])
def test_a_model_with_its_channels_last(written, options):
    assert np.abs(pixels(written(echo("nhwc"), **options), PHOTO) - STRETCHED).max() < 1e-3


@pytest.mark.parametrize(
    ("form", "standard"),
    [("nv12", "bt601-video"), ("nv21", "bt709-full"), ("i420", "bt709-video"), ("yuv444", "bt601-full"), ("gray", "")],
)
def test_a_cameras_frame_is_what_pack_writes(written, form, standard):
    yuv = {} if form == "gray" else {"yuv": standard}
    module = written(echo(), source_format=form, source_size="64x32", fit="letterbox", **yuv)
    photo = save_picture("photo.png", 64, 32)
    prepfold.pack("net.onnx", "photo.png", "frame.bin")
    frame = np.fromfile("frame.bin", np.uint8)
    assert np.abs(module["frame_of"](photo).ravel() - frame.astype(int)).max() <= 1
    with module["Runner"]() as runner:
        assert np.abs(runner.run_frame(frame)["y"] - runner(photo)["y"]).max() < 3
        with pytest.raises(ValueError, match="A frame is uint8"):
            runner.run_frame(frame[1:])
    assert module["to_picture"]([[0, 4], [32, 20]]).tolist() == [[0, 0], [64, 32]]
    assert module["to_picture"]([[0, 4], [32, 20]], PHOTO).tolist() == [[0, 0], [101, 43]]


@pytest.mark.parametrize("options", [{"source_format": "yuyv"}, {"source_format": "nv12", "source_planes": 2}])
def test_frames_that_only_the_graph_takes(written, options):
    module = written(echo(), yuv="bt709-video", source_dtype="float32", **options)
    ramp = np.dstack([*np.indices((24, 32)) + 60, np.full((24, 32), 200)]).astype(np.uint8)
    assert np.abs(pixels(module, ramp) - ramp).max() < 2.5


_SIMULATE = """
import runpy, sys, numpy as np
for path in sys.argv[1:]:
    with runpy.run_path(path)["Runner"]() as runner:
        np.save(path, runner(np.load("photo.npy"))["y"])
"""


@pytest.mark.slow
def test_the_real_simulator_takes_every_kind_of_frame(written, rknn_python):
    cases = [
        ("nchw", {}),
        ("nhwc", {}),
        ("nhwc", {"mean": 9, "source_format": "bgr"}),
        ("nchw", {"mean": 9, "source_dtype": "int8"}),
        ("nchw", {"mean": 9, "source_dtype": "float32", "source_layout": "nchw"}),
        ("nchw", {"mean": 9, "source_format": "nv12", "yuv": "bt601-full", "source_size": "64x48", "fit": "stretch"}),
    ]
    np.save("photo.npy", photo := np.dstack([*np.indices((48, 64)) + 60, np.full((48, 64), 200)]).astype(np.uint8))
    for number, (layout, options) in enumerate(cases):
        written(echo(layout), f"{number}.onnx", **options)
    paths = [f"{number}_runner.py" for number in range(len(cases))]
    subprocess.run([rknn_python, "-c", _SIMULATE, *paths], check=True, timeout=600)
    for path, (_, options) in zip(paths, cases, strict=True):
        found = np.load(f"{path}.npy")[0].transpose(1, 2, 0) + options.get("mean", 0)
        assert np.abs(found - cv2.resize(photo, (32, 24))).max() < (2.5 if "yuv" in options else 0.1), options


def test_the_tail_gets_its_side_input(written):
    model, photo, size = detectors.rescaled_by_an_input(), picture(64, 64), np.full((1, 1, 1), 3)
    with written(model, cut="features", preset="unit")["Runner"]() as runner:
        expected = run(model, (photo.transpose(2, 0, 1)[None] / 255).astype(np.float32), size)
        assert_close(expected, runner(photo, {"size": 3}).values())
        with pytest.raises(ValueError, match="also takes 'size'"):
            runner(photo)


@pytest.mark.parametrize(
    ("options", "size", "box"),
    [
        ({"fit": "letterbox"}, (256, 128), "64 32 96 64"),
        slow({"fit": "letterbox", "source_size": "256x128", "source_format": "bgr"}, (256, 128), "64 32 96 64"),
        slow({"fit": "cover"}, (192, 128), "64 32 80 48"),
    ],
)
def test_a_script_prints_boxes_in_the_picture_on_the_simulator_and_on_a_board(written, options, size, box):
    left, top, right, bottom = map(int, box.split())
    photo = np.zeros((*size[::-1], 3), np.uint8)
    photo[top:bottom, left:right, 2] = 255
    Image.fromarray(photo).save("照片.png")
    written(detectors.bright_cells(), "out/net.onnx", cut="head", preset="unit", images=["照片.png"], **options)
    simulated = script("out/net_runner.py", "照片.png", "--save", "saved")
    assert script("out/net.rknn.py").returncode == 0
    Path("out/net.rknn.py").unlink()
    on_board = script("out/net_runner.py", "照片.png", path=os.pathsep.join([TOOLKIT, BOARD]))
    for shown in (simulated, on_board):
        assert [line for line in shown.stdout.splitlines() if "class" in line] == [f"  class 1, score 1.00, box {box}"]
    assert ("simulator" in simulated.stderr, on_board.stderr) == (True, "")
    assert np.load("saved/0.0.npy").shape == (1, 6, 64)


@pytest.mark.slow
def test_a_script_says_what_it_lacks(written):
    written(echo())
    save_picture("photo.png", 8, 8)
    for words, path, said in [
        ("photo.png", "nowhere", "rknn-toolkit-lite2 (a board)"),
        ("photo.png", os.pathsep.join([TOOLKIT, BOARD]), "net.rknn did not load"),
        ("net.onnx", TOOLKIT, "net.onnx as an image: its format is unknown"),
    ]:
        shown = script("net_runner.py", words, path=path)
        assert (shown.returncode, said in shown.stderr, "Traceback" in shown.stderr) == (1, True, False)


def files_in(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in Path(folder).rglob("*")}


@pytest.mark.parametrize("is_hybrid", [False, True])
@pytest.mark.parametrize("is_real", [False, slow(True)])
@pytest.mark.slow
def test_the_simulator_changes_and_adds_no_file(cli, request, is_real, is_hybrid):
    python, path = (request.getfixturevalue("rknn_python"), "") if is_real else (sys.executable, TOOLKIT)
    net = Net()
    model = net.model(net.conv(net.op("Relu", net.conv(net.input([1, 3, 24, 32]), 3, 4, name="first")), 4, 4))
    if is_hybrid:
        onnx.helper.set_model_props(model, {METADATA_KEY: '["wide=first"]'})
    Path("photos").mkdir()
    save_picture("photos/a.png", 32, 24)
    prepfold.convert(model, "out/net.onnx", target="rk3588", preset="unit", runner="python")
    prepfold.pack("out/net.onnx", "photos", "out/calibration")
    assert ("hybrid_quantization" in Path("out/net.rknn.py").read_text()) == is_hybrid
    Path("out/net.rknn").write_text("The delivered model")
    Path("scratch").mkdir()
    before = files_in(".")
    environment = {**os.environ, "PYTHONPATH": path, "TMPDIR": str(Path("scratch").absolute())}
    shown = subprocess.run([python, "out/net_runner.py", "photos/a.png"], env=environment, capture_output=True)
    assert b"float32 [1, 4, 24, 32]" in shown.stdout, shown.stderr
    assert files_in(".") == before | {Path("scratch"): ANY}


_TELEMETRY = """
import os
variable, is_silenced = os.environ.get("ORT_DISABLE_TELEMETRY"), False
def disable_telemetry_events():
    global is_silenced
    is_silenced = True
"""


@pytest.mark.parametrize("module", ["prepfold", "net_runner"])
@pytest.mark.slow
def test_telemetry_is_off_unless_the_user_has_chosen(written, monkeypatch, module):
    """On a stand-in that reads the variable as it is imported, since the real one would report."""
    written(detectors.joined_output(), cut="features")
    Path("onnxruntime.py").write_text(_TELEMETRY)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([".", str(ROOT)]))

    def state(imports):
        code = f"import {imports}; print(onnxruntime.variable, onnxruntime.is_silenced)"
        return subprocess.check_output([sys.executable, "-c", code], text=True).split()

    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    assert state(f"{module}, onnxruntime") == ["1", "False"]
    assert state(f"onnxruntime, {module}") == ["None", "True"]
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    assert state(f"onnxruntime, {module}, os; assert os.environ['ORT_DISABLE_TELEMETRY'] == '0'") == ["0", "False"]


def test_a_runner_is_one_module_for_a_boards_python(written):
    save_picture("photo.png", 64, 64)
    assert "detections" not in written(echo())
    written(detectors.bright_cells(), cut="head", preset="unit", images=["photo.png"])
    tree = ast.parse(Path("net_runner.py").read_text(), feature_version=(3, 8))
    defined = [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    defined += [node.targets[0].id for node in tree.body if isinstance(node, ast.Assign)]
    assert len(defined) == len(set(defined)) and "detections" in defined
    assert not [node for node in ast.walk(tree) if isinstance(node, ast.keyword) and node.arg == "strict"]
    spec = importlib.util.spec_from_file_location("by_path", "net_runner.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert module.MODEL == "net.rknn"


@pytest.mark.parametrize("overlap", [0.05, 0.2, 0.45, 0.8])
def test_boxes_are_suppressed_as_opencv_does(overlap):
    rng = np.random.default_rng(0)
    boxes, scores, labels = rng.uniform(1, [200, 40, 90, 30], (400, 4)), rng.random(400), rng.integers(2, size=400)
    corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    kept = cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores.tolist(), labels.tolist(), 0.25, overlap)
    assert np.array_equal(Detections(corners, scores, labels, np.arange(400)).suppressed(0.25, overlap).rows, kept)


def test_names_stay_text(written):
    model, photo, stem = detectors.with_names(HOSTILE), picture(16, 16), '\'"""\\\n{{ 模型 }}'
    module = written(model, f"{stem}.onnx", cut=[HOSTILE[0]], mean=0)
    assert Path(f"{stem}_runner.py").read_bytes().isascii()
    with module["Runner"]() as runner:
        outputs = runner(photo)
    assert list(outputs) == [each.name for each in model.graph.output]
    assert_close(run(model, photo.transpose(2, 0, 1)[None].astype(np.float32)), outputs.values())


@pytest.mark.parametrize(
    ("batch", "words", "said"),
    [
        (1, ["--runner", "rust"], "Choose from: python, c"),
        (1, ["--runner", "python", "--target", "horizon-x5"], "is for RKNN chips"),
        ("n", ["--runner", "c"], "--input-shape"),
        (1, ["--runner", "c", "-o", "net.h"], "another suffix"),
        (1, ["--runner", "c", "-o", "recipe.onnx", "--recipe", "recipe.h"], "is an input"),
        (1, ["--recipe", "runner.toml"], "Choose from: python, c"),
    ],
)
def test_refusals_write_nothing(cli, batch, words, said):
    onnx.save(detectors.joined_output(batch), "model.onnx")
    Path("recipe.h").write_text("divisor = 2")
    Path("runner.toml").write_text('runner = "rust"')
    shown = cli("convert", "model.onnx", "-o", "net.onnx", *words)
    assert (shown.exit_code, said in shown.stderr, len(list(Path().iterdir()))) == (2, True, 3)


def test_a_batch_takes_as_many_pictures_or_repeats_one(written):
    model = echo()
    for each in (*model.graph.input, *model.graph.output):
        each.type.tensor_type.shape.dim[0].dim_value = 2
    with written(model, divisor=1)["Runner"]() as runner:
        for given, second in ((PHOTO, STRETCHED), (np.stack([PHOTO, PHOTO[..., ::-1]]), STRETCHED[..., ::-1])):
            assert np.abs(runner(given)["y"].transpose(0, 2, 3, 1) - [STRETCHED, second]).max() < 1e-3


def test_a_runner_needs_an_output():
    with pytest.raises(prepfold.InputError, match="Name one"):
        prepfold.convert(echo(), runner="c")


def test_a_later_run_removes_the_runner_and_not_the_users_header(cli):
    Path("net.h").write_text("/* The user's own. */")
    result = prepfold.convert(echo(), "net.onnx", target="rk3588", runner="python", divisor=1)
    assert "Add --images" in result.warnings[-1]
    prepfold.convert(echo(), "net.onnx")
    assert sorted(path.name for path in Path().glob("net*")) == ["net.h", "net.onnx"]
