"""`build` with a stand-in for the compiler."""

import json
import sys
from pathlib import Path

import onnx
import pytest
from support import BUILD_FLAGS, ROOT, save_picture


@pytest.fixture
def build(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests" / "fake_toolkit"))
    monkeypatch.setenv("PREPFOLD_RKNN_PYTHON", sys.executable)
    monkeypatch.setenv("FAKE_RKNN_PIDS", str(Path("pids").absolute()))
    Path("photos").mkdir()
    for seed in range(3):
        save_picture(f"photos/{seed}.png", 64, 64, seed)

    def built(model, fault="", *flags):
        monkeypatch.setenv("FAKE_RKNN", fault)
        onnx.save(model, "model.onnx")
        shown = cli("build", "model.onnx", "-o", "out.rknn", *BUILD_FLAGS, "--json", *flags)
        return {**json.loads(shown.stdout), "code": shown.exit_code, "progress": shown.stderr}

    return built
