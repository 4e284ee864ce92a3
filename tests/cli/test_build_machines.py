"""What a build machine does to a program: other runs, pipes, odd paths."""

import os
import pty
import subprocess
from pathlib import Path

import onnx
from processes import folder, start
from support import assert_close, noise, run, save_picture

from models.networks import classifier, segmenter


def test_parallel_runs_give_the_same_bytes_and_only_a_terminal_sees_progress(cli):
    onnx.save(segmenter(), "model.onnx")
    flags, (screen, terminal) = ["--preset", "imagenet", "--target", "no-resize"], pty.openpty()
    piped, shown = (
        start("convert", "model.onnx", "-o", f"{n}.onnx", "--report", f"{n}.json", *flags, stderr=to, PYTHONHASHSEED=n)
        for n, to in (("1", subprocess.PIPE), ("2", terminal))
    )
    assert (piped.communicate()[1], piped.returncode, shown.wait()) == ("", 0, 0)
    assert b"%|" in os.read(screen, 10_000)
    files = folder()
    assert sorted(name for name in files if not name.endswith(".prepfold")) == [
        "1.json",
        "1.onnx",
        "2.json",
        "2.onnx",
        "model.onnx",
    ]
    assert files["1.onnx"] == files["2.onnx"] != files["model.onnx"]


def test_a_piped_recipe_is_read_only_once_when_a_report_is_asked_for(cli):
    onnx.save(classifier(16), "model.onnx")
    reading, writing = os.pipe()
    os.write(writing, b"divisor = 2")
    os.close(writing)
    result = cli("convert", "model.onnx", "-o", "out.onnx", "--recipe", f"/dev/fd/{reading}", "--report", "report.json")
    os.close(reading)
    assert result.exit_code == 0
    x = noise(1, 3, 16, 16)
    assert_close(run(classifier(16), x / 2), run(onnx.load("out.onnx"), x))


def test_paths_with_spaces_and_chinese_characters(cli):
    Path("我的 模型/图 片").mkdir(parents=True)
    model, out, photo = "我的 模型/原始 v1.onnx", "我的 模型/输出 v1.onnx", "我的 模型/图 片/猫 1.png"
    onnx.save(classifier(16), model, save_as_external_data=True, location="权重 v1.data")
    save_picture(photo, 20, 20)
    Path("我的 模型/配方.toml").write_text('preset = "imagenet"\ntarget = "芯 片.toml"', encoding="utf-8")
    Path("我的 模型/芯 片.toml").write_text('extends = "horizon-x5"')
    for words in (
        ["convert", model, "-o", out, "--recipe", "我的 模型/配方.toml", "--images", photo, "--report", "报 告.html"],
        ["verify", model, out],
        ["audit", out, "--target", "horizon-x5", "--from", "我的 模型/输出 v1.horizon.yaml"],
        ["pack", out, "我的 模型/图 片", "-o", "校 准"],
        ["pack", out, photo, "-o", "帧 1.bin"],
    ):
        assert cli(*words).exit_code == 0, words
    assert "onnx_model: 输出 v1.onnx" in Path("我的 模型/输出 v1.horizon.yaml").read_text(encoding="utf-8")
    assert cli("diagnose", out, photo, "--board-input", "帧 1.bin").stdout.startswith("none")
