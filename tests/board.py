"""Building the C library against a stand-in for the vendor's runtime, and running it on replayed outputs."""

import json
import os
import runpy
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from compiled import WARNINGS
from support import ROOT, shape_of

STAND_INS, LIBRARY = ROOT / "tests" / "stand_ins", ROOT / "prepfold" / "runners" / "library"
MACHINES = {
    "pc": (["gcc", "-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"], []),
    "aarch64": (["aarch64-linux-gnu-gcc", "-O3", "-static"], ["qemu-aarch64"]),
    "arm": (["arm-linux-gnueabihf-gcc", "-O3", "-mfpu=neon", "-static"], ["qemu-arm"]),
}
FORMATS = ("rgb", "bgr", "nv12")
RKNN_TYPES = {"float32": 0, "float16": 1, "int8": 2, "int64": 8}
_OBJECTS = tempfile.TemporaryDirectory()


def compiler_for(machine):
    compiler, emulator = MACHINES[machine]
    if not all(shutil.which(each[0]) for each in (compiler, emulator) if each):
        pytest.skip(f"{compiler[0]} or qemu is not installed: see CONTRIBUTING.md")
    return [*compiler, "-std=c99", *WARNINGS, "-I", STAND_INS]


@cache
def _static_objects(machine, vendor):
    """The same for every model."""
    folder = Path(_OBJECTS.name, f"{machine}-{vendor}")
    folder.mkdir(exist_ok=True)  # A test that was skipped leaves it behind.
    sources = [*LIBRARY.glob("*.c"), ROOT / "prepfold" / "vendors" / vendor / "chip.c", STAND_INS / f"{vendor}.c"]
    subprocess.run([*compiler_for(machine), "-I", LIBRARY, "-c", *sources], check=True, cwd=folder)
    return list(folder.glob("*.o"))


def program(folder="net_c", machine="pc", vendor="rknn", example=False):
    """The command that starts tests/stand_ins/probe.c, or the example."""
    folder, name = Path(folder), f"./{'example' if example else 'probe'}-{machine}"
    main = [STAND_INS / "probe.c", "-Wl,--wrap=malloc,--wrap=calloc"]
    if machine != "pc":  # Linked statically, the C library's own allocations would count.
        main = [STAND_INS / "probe.c", "-D__real_malloc=malloc", "-D__real_calloc=calloc"]
    if example:
        main = list(folder.glob("example/*.c"))
    own = [folder / "model.c", *folder.glob("tail.c"), *_static_objects(machine, vendor)]
    subprocess.run([*compiler_for(machine), "-I", folder, *main, *own, "-lm", "-o", name], check=True)
    return [*MACHINES[machine][1], name]


@dataclass
class Held:
    """A tensor as a chip holds it."""

    codes: np.ndarray
    scale: float = 1.0
    zero_point: int = 0

    @staticmethod
    def of(values, dtype="int8"):
        """Values that lie on a grid of int8, as a simulator's do, keep their codes."""
        if dtype != "int8" or values.dtype.kind != "f":
            return Held(values.astype(dtype if values.dtype.kind == "f" else "int64"))
        levels = np.unique(np.append(values, 0)).astype(float)
        step = np.diff(levels).min(initial=np.ptp(levels) or 1)
        scale = np.float32((np.ptp(levels) or 1) / min(round((np.ptp(levels) or 1) / step), 255))
        zero_point = round(-128 - levels[0] / scale)
        return Held(np.rint(values / scale + zero_point).clip(-128, 127).astype(np.int8), scale, zero_point)

    @property
    def values(self):
        return (self.codes.astype(np.float32) - self.zero_point) * np.float32(self.scale)


def _padded(array, axis, multiple):
    """With the greatest code, which would pass as a score."""
    widths = [(0, -length % multiple if n == axis else 0) for n, length in enumerate(array.shape)]
    return np.pad(array, widths, constant_values=127)


def _as_rknn(codes, lanes, is_input):
    """The buffer, its format, its dimensions as the runtime states them, and its padded width."""
    if codes.ndim != 4:
        return codes, 3, codes.shape, 0
    count, channels, height, width = codes.shape
    if is_input and channels in (1, 3, 4):
        buffer = _padded(codes.transpose(0, 2, 3, 1), 2, lanes)
        return buffer, 1, (count, height, width, channels), buffer.shape[2]
    lanes //= min(codes.itemsize, 2)
    buffer = _padded(codes, 1, lanes).reshape(count, -1, lanes, height, width).transpose(0, 1, 3, 4, 2)
    return buffer, 2, buffer.shape, 0


def _write_replay(inputs, outputs):
    """Each is a buffer, its type, its format, its padded width, its two shapes, and how it is held."""
    lines = [f"{len(inputs)} {len(outputs)}"]
    for buffer, kind, form, row, shape, native, held in (*inputs, *outputs):
        numbers = kind, form, row, buffer.nbytes, len(shape), *shape, len(native), *native, held.zero_point
        lines.append(" ".join(map(str, (*numbers, float(held.scale)))))
    Path("replay.txt").write_text("\n".join(lines))
    for number, (buffer, *_) in enumerate(outputs):
        np.ascontiguousarray(buffer).tofile(f"replay{number}.bin")


def replay_on_rknn(body, outputs, lanes=16, input_scale=0.5):
    def described(held, is_input):
        buffer, form, native, row = _as_rknn(held.codes, lanes, is_input)
        return buffer, RKNN_TYPES[held.codes.dtype.name], form, row, held.codes.shape, native, held

    inputs = [Held(np.zeros(shape_of(each), np.int8), input_scale, -3) for each in onnx.load(body).graph.input]
    _write_replay([described(each, True) for each in inputs], [described(each, False) for each in outputs])


def replay_on_horizon(shape, kind, layout, outputs):
    """For one picture, of which the stand-in saves `shape`. Outputs are float32 with padded rows."""

    def described(held):
        values = held.values.reshape((*held.codes.shape, 1, 1)[:4])
        buffer = _padded(values, 3, 8) if held.codes.ndim == 4 else values
        return buffer, 13, 2, 0, values.shape, buffer.shape, held

    picture = np.zeros(np.prod(shape) // (2 if kind == 1 else 1), np.int8)
    padded = (*shape[:3], shape[3] + 1)
    _write_replay([(picture, kind, layout, 0, shape, padded, Held(picture))], list(map(described, outputs)))


def probed(command, frame, form="rgb", model="net.onnx", min_score=0, padding=5, **environment):
    """The answers, or the error's status and text. `frame` is rows of bytes, which get `padding`."""
    width = height = stride = 0
    if frame is not None:
        rows = np.pad(frame.reshape(len(frame), -1), ((0, 0), (0, padding)), constant_values=99)
        rows.ravel()[: rows.size - padding].tofile("frame.bin")
        width, height, stride = frame.shape[1], len(frame) * 2 // 3 if form == "nv12" else len(frame), rows.shape[1]
    words = map(str, (model, FORMATS.index(form), width, height, stride, min_score))
    done = subprocess.run([*command, *words], capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode in (0, 3), done.stderr
    return done.stderr if done.returncode else json.loads(done.stdout)


def python_answers(runner, outputs, picture, others=None, min_score=0):
    """The Python runner's outputs and answers, where its chip gives these outputs."""

    class Replay:
        def __init__(self, folder, simulator):
            self.close = lambda: None
            self.run = lambda inputs: [each.values for each in outputs]

    module = runpy.run_path(str(runner))
    module["Runner"].__init__.__globals__["Chip"] = Replay
    results = module["Runner"]()(picture, others)
    return results, module["answers"](results, picture, min_score or 0.25)


def _text(digits):
    return None if digits is None else bytes.fromhex(digits).decode()


def assert_same(ours, theirs):
    """C's answers, with the files that it wrote, and Python's."""
    assert ours["allocations"] == 0
    kinds = [*ours["classes"], *(each[0] for each in ours["objects"])]
    expected = [*(theirs.classes or ()), *(each.kind for each in theirs.objects or ())]
    assert [(number, _text(name)) for number, name, _ in kinds] == [each[:2] for each in expected]
    np.testing.assert_allclose([each[2] for each in kinds], [each.score for each in expected], atol=1e-5)
    for number, ((_, box, points), other) in enumerate(zip(ours["objects"], theirs.objects or (), strict=True)):
        np.testing.assert_allclose(box, other.box, atol=0.01)
        np.testing.assert_allclose(points, [] if other.points is None else other.points, atol=0.01)
        if other.mask is not None and number < 10:  # A logit may be within rounding of 0.
            assert (np.fromfile(f"mask{number}.bin", bool) != other.mask.ravel()).sum() <= 2
    if theirs.class_map is not None:
        assert np.array_equal(np.fromfile("classes0.bin", np.int16), theirs.class_map.ravel())
    np.testing.assert_allclose(ours["points"], [] if theirs.points is None else theirs.points, atol=0.01)
    assert (ours["characters"], _text(ours["text"])) == (theirs.characters or [], theirs.text)
