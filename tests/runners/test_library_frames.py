"""What the C library feeds the chip, and what it refuses."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from board import MACHINES, STAND_INS, Held, compiler_for, probed, program, replay_on_horizon, replay_on_rknn
from PIL import Image
from support import ROOT, noise, picture, run, save_picture

import prepfold
from models.net import Net

pytestmark = pytest.mark.usefixtures("cli")
SLOW = pytest.mark.slow


def small(width=30):
    net = Net()
    return net.model(net.conv(net.input([1, 3, 20, width]), 3, 4, name="y"))


def ready(target="rk3588", **options):
    prepfold.convert(small(), "net.onnx", target=target, runner="c", **{"preset": "unit", **options})
    outputs = [Held.of(noise(1, 4, 20, 30))]
    if target == "rk3588":
        replay_on_rknn("net.onnx", outputs)
    elif "yuv" in options:
        replay_on_horizon((1, 3, 20, 30), 1, 2, outputs)
    else:
        replay_on_horizon((1, 20, 30, 3), 4, 0, outputs)
    return program(vendor="rknn" if target == "rk3588" else "horizon")


def packed(photo, dtype=np.uint8):
    Image.fromarray(photo).save("photo.png")
    result = prepfold.pack("net.onnx", "photo.png", "packed.bin")
    return np.fromfile("packed.bin", dtype).reshape(result.shape)[0]


def fed(shape, dtype=np.uint8):
    """Without the rows' padding."""
    return np.fromfile("fed0.bin", dtype).reshape(shape[0], -1, shape[2])[:, : shape[1]]


FITS = [
    {"fit": "letterbox", "pad_value": "1,2,3", "model_color": "bgr"},
    {"resize": 35, "filter": "bicubic", "antialias": True},
    {"fit": "stretch", "filter": "nearest"},
    {"fit": "stretch", "filter": "nearest", "antialias": True},
    {"fit": "cover", "filter": "area"},
    {"fit": "letterbox", "filter": "area", "antialias": True},
    {"fit": "letterbox", "antialias": True, "anchor": "top-left"},
    {"fit": "stretch", "filter": "bicubic"},
    {"fit": "crop", "anchor": "-7,3"},
    {"source_format": "bgra"},
    {"source_format": "gray"},
    {"source_dtype": "int8"},
    {"source_dtype": "float32"},
    {"source_format": "nv21", "yuv": "bt709-full"},
    {"source_format": "i420", "yuv": "bt601-video"},
    {"source_format": "yuv444", "yuv": "bt709-video", "source_layout": "nhwc"},
]


@pytest.mark.parametrize("options", [FITS[0], *(pytest.param(each, marks=SLOW) for each in FITS[1:])], ids=str)
def test_a_frame_of_any_size_becomes_what_pack_writes(options):
    command, dtype = ready(**options), options.get("source_dtype", "uint8")
    for number, size in enumerate([(101, 43), (13, 9), (60, 40), (7, 333), (1, 1), (2500, 3)]):
        photo = np.random.default_rng(number).integers(0, 256, (*size[::-1], 3), np.uint8)
        probed(command, *((photo[..., ::-1], "bgr") if number % 2 else (photo, "rgb")))
        expected = packed(photo, dtype).astype(float)
        gaps = np.abs(fed(expected.shape, dtype) - expected)
        assert gaps.max() <= 1 and gaps.mean() < 0.05, size


def test_nv12_is_decoded_as_opencv_does():
    command = ready(fit="letterbox")
    planes = cv2.cvtColor(picture(100, 44), cv2.COLOR_RGB2YUV_I420)
    frame = np.vstack([planes[:44], planes[44:].reshape(2, -1).T.reshape(22, 100)])
    probed(command, frame, "nv12")
    expected = packed(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12))
    assert np.abs(fed(expected.shape) - expected.astype(int)).max() <= 1


@SLOW
@pytest.mark.parametrize("target", ["rk3588", "horizon-x5"])
def test_a_cameras_nv12_reaches_a_model_that_takes_it_untouched(target):
    command = ready(target, source_format="nv12", yuv="bt601-video")
    frame = np.random.default_rng(0).integers(0, 256, (30, 30), np.uint8)
    probed(command, frame, "nv12")
    assert np.array_equal(fed((30, 30, 1))[..., 0], frame)


@SLOW
def test_horizon_takes_signed_pixels_whatever_the_camera_gives():
    probed(ready("horizon-x5", source_dtype="uint8", source_layout="nhwc"), photo := picture(30, 20))
    assert np.array_equal(fed(photo.shape, np.int8), photo.astype(int) - 128)


@pytest.mark.parametrize(
    ("target", "calls"),
    [
        ("rk3588", ["rknn_init", "rknn_query", "rknn_set_io_mem", "rknn_run", "rknn_create_mem"]),
        pytest.param(
            "horizon-x5",
            ["hbDNNInitializeFromFiles", "hbDNNInfer", "hbDNNWaitTaskDone", "hbSysAllocCachedMem"],
            marks=SLOW,
        ),
    ],
)
def test_every_error_comes_back_and_nothing_leaks(target, calls):
    command, photo = ready(target, source_layout="nhwc"), picture(30, 20)
    for call in calls[:-1]:
        assert f"5 {call} failed" in probed(command, photo, STAND_IN_FAILS=call)
    assert "6 There is not enough memory" in probed(command, photo, STAND_IN_FAILS=calls[-1])
    assert "2 none.rknn does not open" in probed(command, photo, model="none.rknn")
    assert "1 The frame is NV12 with an odd side" in probed(command, photo[:6, :3, 0], "nv12")
    assert "1 The frame has a stride that is less" in probed(command, photo[..., 0])
    assert "1 The frame has a side over 16384" in probed(command, np.zeros((1, 16385, 3), np.uint8))
    assert "1 An option is negative" in probed(command, photo, min_score=-1)
    Path("replay.txt").write_text(Path("replay.txt").read_text().replace("4 1 4 20 30", "4 1 5 20 30"))
    assert "3 This code was written for another model: it differs in y" in probed(command, photo)


@pytest.fixture
def built(cli, monkeypatch):
    """By a stand-in toolkit, whose simulator is 1% off."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests" / "fake_toolkit"))
    Path("photos").mkdir()
    for number in range(3):
        save_picture(f"photos/{number}.png", 90 + number, 50)
    options = {"target": "rk3588", "preset": "unit", "calibration": "photos", "toolchain": sys.executable}
    assert prepfold.build(small(), "net.rknn", runner="c", tune=False, **options).library == "net_c"
    return np.fromfile("net_c/self_test/output0.bin", np.float32).reshape(1, 4, 20, 30)


def ran(command, *words):
    return subprocess.run([*command, *words], capture_output=True, text=True)


def test_the_self_test_tells_a_good_board_from_a_bad_one(cli, built):
    example = program(example=True)
    replay_on_rknn("net.npu.onnx", [Held.of(built)])
    done = ran(example, "net.rknn", "--self-test", "net_c/self_test")
    assert done.returncode == 0 and "The board agrees" in done.stdout and not Path("board_output0.bin").exists()

    photo = fed((20, 30, 3))[..., ::-1].transpose(2, 0, 1)[None].astype(np.float32) / 255
    replay_on_rknn("net.npu.onnx", [Held.of(run(small(), photo)[0])])
    done = ran(example, "net.rknn", "--self-test", "net_c/self_test")
    assert done.returncode == 1 and "does NOT agree" in done.stdout
    diagnosed = cli(*shlex.split(done.stdout.splitlines()[-1])[1:], "--json")
    assert json.loads(diagnosed.stdout)["causes"][0]["id"] == "channel-swap"

    Path("other.rknn").write_bytes(Path("net.rknn").read_bytes() + b" ")
    assert "not the file that this code was written for" in ran(example, "other.rknn", "x.ppm").stderr
    Path("a.ppm").write_bytes(b"P6\n# by an editor\n2 1\n255\n\n\r #\0\0")
    assert "y: 2400 values" in ran(example, "other.rknn", "--skip-checks", "a.ppm", "bgr:2x4:a.ppm").stdout
    assert "is no frame" in ran(example, "net.rknn", "photos/0.png").stderr


@SLOW
def test_an_older_runtime_is_refused(built):
    source = Path("net_c/model.c")
    source.write_text(source.read_text().replace("_major = 0, .compiler_minor = 0", "_major = 2, .compiler_minor = 5"))
    replay_on_rknn("net.npu.onnx", [Held.of(built)])
    command, photo = program(), picture(30, 20)
    assert "4 The runtime is 2.3.2 (a)" in probed(command, photo, model="net.rknn", STAND_IN_VERSION="2.3.2 (a)")
    assert probed(command, photo, model="net.rknn", STAND_IN_VERSION="2.10.0")["allocations"] == 0


def cmake(machine, target, *flags):
    compiler_for(machine)
    flags = f"-DCMAKE_TOOLCHAIN_FILE={machine}.cmake", "-DCMAKE_C_FLAGS=-Werror -pedantic", *flags
    for words in (["-S", "net_c", "-B", "build", *flags], ["--build", "build", "--target", target]):
        done = ran(["cmake"], *words)
        assert done.returncode == 0 and "warning:" not in done.stderr, done.stderr


@SLOW
@pytest.mark.parametrize(("machine", "target", "name"), [("aarch64", "rk3588", "rknnrt"), ("arm", "rv1106", "rknnmrt")])
def test_cmake_builds_the_example_as_it_is(machine, target, name):
    prepfold.convert(small(), "net.onnx", target=target, preset="unit", runner="c")
    replay_on_rknn("net.onnx", [Held.of(np.full((1, 4, 20, 30), 7, np.float32))])
    subprocess.run([*compiler_for(machine), "-c", STAND_INS / "rknn.c"], check=True)
    subprocess.run(["ar", "rcs", f"lib{name}.a", "rknn.o"], check=True)
    cmake(machine, "example", f"-DRUNTIME={Path.cwd()};{STAND_INS}", "-DCMAKE_EXE_LINKER_FLAGS=-static")
    Image.fromarray(picture(8, 8)).save("a.ppm")
    assert "2400 values, 7 7" in ran([*MACHINES[machine][1], "build/example"], "net.onnx", "a.ppm").stdout


@SLOW
@pytest.mark.parametrize("machine", ["aarch64", "arm"])
def test_it_builds_against_rockchips_own_headers(machine):
    if not (folder := os.environ.get("PREPFOLD_RKNPU2")):
        pytest.skip("PREPFOLD_RKNPU2 does not name Rockchip's folder rknpu2")
    prepfold.convert(small(), "net.onnx", target="rk3588", preset="unit", runner="c")
    cmake(
        machine, "net_model", f"-DRUNTIME={folder}/runtime/Linux/librknn_api", f"-DRGA={folder}/examples/3rdparty/rga"
    )
    assert b"improcess" in Path("build/libnet_model.a").read_bytes()


def test_the_manuals_program_compiles():
    prepfold.convert(small(), "yolox.onnx", target="rk3588", preset="unit", runner="c")
    Path("main.c").write_text((ROOT / "docs" / "board.md").read_text().split("```c\n")[1].split("```")[0])
    subprocess.run([*compiler_for("pc"), "-Iyolox_c", "-c", "main.c"], check=True)
