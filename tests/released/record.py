"""Pins a release: `PYTHONPATH=TREE python tests/released/record.py tests/released/COMMIT`, with its code in TREE.

Start the folder with the last release's .toml files and rknn.json, and add the keys that are new.
This writes the models and surface.json beside them. tests/test_release.py finds every such folder.
"""

import dataclasses
import inspect
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
import onnx
from click.testing import CliRunner
from PIL import Image

import prepfold
from models.net import Net
from prepfold.cli import main
from prepfold.targets.traits import TRAITS

CONVERTED_WITH = {
    "target": "ascend310p",
    "precision": "fp16",
    "model_color": "bgr",
    "divisor": 255,
    "mean": (0.4, 0.45, 0.5),
    "std": (0.2, 0.25, 0.3),
    "source_format": "nv21",
    "yuv": "bt709-video",
    "source_size": "64x32",
    "fit": "letterbox",
    "anchor": (0, 2),
    "pad_value": (10, 20, 30),
}
FAKE_TOOLKIT = Path(__file__).parent.parent / "fake_toolkit"
TOOLKIT = f"""#!/bin/sh
PYTHONPATH={shlex.quote(str(FAKE_TOOLKIT))} exec {shlex.quote(sys.executable)} "$@"
"""
REPLAY = """
import json, runpy, sys
from rknn.api import RKNN
said, config = {}, RKNN.config
RKNN.config = lambda self, **keywords: config(self, **said.setdefault("config", keywords))
wide = sorted(runpy.run_path(sys.argv[1])["rknn"].marked)
print(json.dumps({"calibrator": said["config"].get("quantized_algorithm"), "wide": wide}))
"""
CAMERA = "--preset imagenet --source-format nv12 --yuv bt601-video --source-size 32x32 --fit crop"
INT8 = "--target rk3588 --preset imagenet --calibration in.png --images other.png"
TUNING = "--tune --min-snr 41 --max-cost 1 --timeout 60"
"""Only a calibrator gets the stand-in that far."""
COMMANDS = [
    "convert model.onnx -o rk.onnx --target rk3588 --preset imagenet --toolchain ./toolkit",
    f"convert model.onnx -o aipp.onnx --target ascend310 {CAMERA}",
    "convert model.onnx -o kept.onnx --target no-resize --keep up",
    "convert absent.onnx -o out.onnx",
    "audit model.onnx --target rk3588 --toolchain ./toolkit",
    "audit model.onnx --target rk3588",
    f"accuracy model.onnx {INT8}",
    f"build model.onnx -o net.rknn {INT8} --toolchain ./toolkit --runner python {TUNING}",
    "targets rk3588",
    "verify model.onnx rk.onnx",
    *(f"settings model.onnx --for {vendor} {CAMERA}" for vendor in ("aipp", "opencv")),
    *(
        f"settings model.onnx --for {vendor} --preset imagenet"
        for vendor in ("rknn", "horizon", "svp", "tnn", "ncnn", "mnn", "torchvision")
    ),
    "pack rk.onnx in.png -o in.bin",
    "unpack in.bin -o back.npy --shape 1,3,16,16 --layout nhwc --dtype uint8",
    "diagnose rk.onnx in.png --board-input in.bin",
    "diagnose rk.onnx in.png --board-output out.npy --no-pairs",
]


def one_input():
    net = Net(11)
    return net.model(net.resize(net.conv(net.input([1, 3, 16, 16]), 3, 4, name="first"), 1.5, name="up"))


def two_inputs():
    net = Net(11)
    image, depth = net.input([1, 3, "h", "w"]), net.input([1, 1, "h", "w"], "depth")
    x = net.op("Add", net.conv(image, 3, 2, 5, name="wide"), net.conv(depth, 1, 2, 5, name="thin"))
    return net.model(net.resize(net.op("Tanh", net.resize(x, 2, name="lowered"), name="odd"), 2, name="kept"))


def with_a_weak_layer():
    """One channel is far larger than the rest, and no exact rewrite evens that out through an Elu."""
    net = Net(13)
    weights = net.random(4, 3, 1, 1) * np.array([300, 1, 1, 1], np.float32).reshape(4, 1, 1, 1)
    x = net.op("Elu", net.op("Conv", net.input([1, 3, 16, 16]), weights, name="weak"), name="bend")
    x = net.op("Conv", x, net.random(4, 4, 1, 1) / np.array([300, 1, 1, 1], np.float32).reshape(4, 1, 1), name="reader")
    for _ in range(6):
        x = net.conv(net.op("Tanh", x), 4, 4, 1)
    return net.model(x)


def tuned_body():
    """As `build --tune` leaves it, and the script that goes with it. Works in the current folder."""
    write_pictures()
    options = {"target": "rk3588", "preset": "unit", "calibration": "in.png", "images": "other.png"}
    built = prepfold.build(
        with_a_weak_layer(), "tuned.rknn", toolchain=write_toolkit(), tune=True, min_snr=45, timeout=60, **options
    )
    return onnx.load("tuned.npu.onnx"), Path(built.settings.file).read_text()


def tuning_in(script):
    """What an RKNN script tells the toolkit: the calibrator, and which tensors get 16 bits. Works in this folder."""
    Path("replay.py").write_text(script)
    done = subprocess.run([write_toolkit(), "-c", REPLAY, Path("replay.py").resolve()], check=True, capture_output=True)
    return json.loads(done.stdout.splitlines()[-1])


def write_pictures():
    rng = np.random.default_rng(0)
    for name in ("in.png", "other.png"):
        Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(name)


def write_toolkit():
    Path("toolkit").write_text(TOOLKIT)
    Path("toolkit").chmod(0o755)
    return "./toolkit"


def paths(value, path):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from paths(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from paths(item, f"{path}[]")


def json_keys():
    """Runs every command, in the current folder."""
    onnx.save(one_input(), "model.onnx")
    write_pictures()
    np.save("out.npy", np.random.default_rng(0).normal(size=(1, 4, 24, 24)).astype(np.float32))
    write_toolkit()
    for words in map(str.split, COMMANDS):
        printed = json.loads(CliRunner().invoke(main, [*words, "--json"], catch_exceptions=False).stdout)
        assert ("error" in printed) == ("absent.onnx" in words), (words, printed)
        command = f"settings {words[3]}" if words[0] == "settings" else words[0]
        yield from paths(printed, f"{command}: ")


def arguments(command):
    return enumerate(each for each in command.params if isinstance(each, click.Argument))


def options(command):
    context = click.Context(command, help_option_names=["-h", "--help"])
    return [each for each in command.get_params(context) if isinstance(each, click.Option)]


def flags():
    for name, command in {"prepfold": main, **main.commands}.items():
        for position, each in arguments(command):
            yield f"{name} argument {position}"
            if each.nargs == -1:
                yield f"{name} argument {position} repeats"
        for each in options(command):
            for spelling in each.opts + each.secondary_opts:
                yield f"{name} {spelling}" if each.is_flag else f"{name} {spelling} VALUE"
                if each.multiple:
                    yield f"{name} {spelling} repeats"


def functions():
    public = {name: inspect.unwrap(getattr(prepfold, name)) for name in prepfold.__all__}
    return {name: each for name, each in public.items() if inspect.isfunction(each)}


def annotated_class(function, annotation):
    """`Build` for `-> Build`, and `Options` for `Unpack[Options]`, which only a type checker can evaluate."""
    if isinstance(annotation, str):
        return function.__globals__.get(re.findall(r"\w+", annotation)[-1])
    return annotation


def required():
    """What a caller must give: the one list that may shrink and not grow."""
    for name, command in main.commands.items():
        yield from (f"{name} argument {position}" for position, each in arguments(command) if each.required)
        yield from (f"{name} {each.opts[-1]}" for each in options(command) if each.required)
    for name, function in functions().items():
        for key, each in inspect.signature(function).parameters.items():
            if each.default is each.empty and each.kind != each.VAR_KEYWORD:
                yield f"{name}() {key}"


def parameters():
    """A keyword counts alike whether the signature lists it or `**options` takes it."""
    for name, function in functions().items():
        for position, (key, each) in enumerate(inspect.signature(function).parameters.items()):
            if each.kind == each.VAR_KEYWORD:
                yield from (f"{name}({key})" for key in annotated_class(function, each.annotation).__annotations__)
            else:
                yield f"{name}({key})"
            if each.kind == each.POSITIONAL_OR_KEYWORD:
                yield f"{name}({key}) at {position}"


def names():
    """The functions, their results' attributes, and the errors. The docs name no other class."""
    for name, function in functions().items():
        yield name
        result = annotated_class(function, inspect.signature(function).return_annotation)
        if dataclasses.is_dataclass(result):
            attributes = {*dir(result), *(each.name for each in dataclasses.fields(result))}
            yield from (f"{name}().{each}" for each in attributes if not each.startswith("_"))
    for name in prepfold.__all__:
        public = getattr(prepfold, name)
        if inspect.isclass(public) and issubclass(public, Exception):
            yield from (f"{name} is a {base.__name__}" for base in public.__mro__[1:-2])


SURFACE = {
    "flags": flags,
    "json": json_keys,
    "names": names,
    "parameters": parameters,
    "targets": lambda: (each.name for each in prepfold.list_targets().targets),
    "traits": lambda: TRAITS,
}

if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    onnx.save(one_input(), folder / "original.onnx")
    onnx.save(two_inputs(), folder / "two-inputs.onnx")
    onnx.save(prepfold.convert(one_input(), **CONVERTED_WITH).model, folder / "converted.onnx")
    onnx.save(prepfold.convert(one_input(), recipe=folder / "resized.toml").model, folder / "resized.onnx")
    prepfold.convert(two_inputs(), recipe=folder / "recipe.toml")  # The release itself must take these files.
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        body, script = tuned_body()
        onnx.save(body, folder / "tuned.onnx")
        (folder / "tuned.json").write_text(json.dumps(tuning_in(script), indent=1) + "\n")
        surface = {part: sorted(set(find())) for part, find in (SURFACE | {"required": required}).items()}
    (folder / "surface.json").write_text(json.dumps(surface, indent=1) + "\n")
    print(f"Recorded {Path(prepfold.__file__).parent}")
