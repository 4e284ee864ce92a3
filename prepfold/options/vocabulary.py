"""The keys of recipes, project files and the package's functions. Each is the flag of the same name."""

import os
from collections.abc import Mapping
from typing import Any

from prepfold.errors import unknown_name
from prepfold.options import values
from prepfold.options.choices import (
    FILTERS,
    FITS,
    LAYOUTS,
    MODEL_COLORS,
    PRESETS,
    SOURCE_DTYPES,
    SOURCE_FORMATS,
    YUV_STANDARDS,
)

AUTO = "auto"

PER_INPUT: dict[str, values.Parser] = {
    "model_color": values.choice(MODEL_COLORS),
    "model_layout": values.choice(LAYOUTS),
    "divisor": values.divisor,
    "mean": values.numbers,
    "std": values.divisors,
    "preset": values.choice(PRESETS),
    "source_format": values.choice(SOURCE_FORMATS),
    "source_layout": values.choice(LAYOUTS),
    "source_dtype": values.choice(SOURCE_DTYPES),
    "source_quant": values.quantization,
    "source_planes": lambda flag, value: int(values.choice(("1", "2"))(flag, value)),
    "yuv": values.choice(YUV_STANDARDS),
    "source_size": values.size,
    "fit": values.choice(FITS),
    "resize": values.resizing,
    "rounding": values.choice(("down", "nearest", "up")),
    "centering": values.choice(("down", "even")),
    "filter": values.choice(FILTERS),
    "antialias": values.switch,
    "anchor": values.anchor,
    "pad_value": values.numbers,
}
GENERAL: dict[str, values.Parser] = {
    "from_file": lambda flag, value: AUTO if str(value).strip().lower() == AUTO else str(value),
    "input": values.names,
    "input_shape": values.shapes,
    "set_input": values.constants,
    "target": values.paths,
    "precision": values.choice(("int8", "fp16")),
    "preprocess": values.choice(("auto", "fold", "insert", "vendor")),
    "border": values.choice(("auto", "map", "pad", "add")),
    "allow_approximate": values.switch,
    "keep": values.names,
    "lowering": values.assignments,
    "cut": values.cut,
    "task": values.assignments,
    "boxes": lambda flag, value: ",".join(map(str, values.listed(value))).lower(),
    "names": values.file,
    "accept": values.names,
    "fail_on": values.choice(("unknown", "cpu", "wrong", "unsupported", "never")),
    "timeout": values.seconds,
}
OF_A_RUN: dict[str, values.Parser] = {
    "model": values.file,
    "output": values.file,
    "report": values.files,
    "calibration": values.files,
    "images": values.files,
    "labels": values.file,
    "baseline": values.file,
    "min_agreement": values.fraction,
    "optimize": lambda flag, value: str(value),
    "tune": values.switch,
    "max_cost": values.number,
    "min_snr": values.number,
    "strict": values.switch,
    "runner": lambda flag, value: tuple(values.choice(("python", "c"))(flag, each) for each in values.listed(value)),
}
"""What `build` does with the model. In a recipe, other commands use those that they have a flag for."""
TOOLCHAIN: dict[str, values.Parser] = {"toolchain": lambda flag, value: os.fspath(value)}
RUNNING_CODE = ("pass", "passes", *TOOLCHAIN)


def parsed(entries: Mapping[str, Any], parsers: Mapping[str, values.Parser]) -> dict[str, Any]:
    found = {}
    for key, value in entries.items():
        if spelt(key) not in parsers:
            raise unknown_name("key", key, map(as_typed, parsers))
        found[spelt(key)] = parsers[spelt(key)](f"--{as_typed(spelt(key))}", value)
    return found


def parse_preprocessing(entries: Mapping[str, Any]) -> dict[str, Any]:
    return parsed(entries, PER_INPUT)


def spelt(key: str) -> str:
    """As Python has it."""
    name = key.lower().lstrip("-").replace("-", "_")
    return "from_file" if name == "from" else name


def as_typed(key: str) -> str:
    return key.removesuffix("_file").replace("_", "-")


def override(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    replaced = []
    if "preset" in over:
        replaced += ["divisor", "mean", "std"]
    if over.get("fit", "crop") != "crop":
        replaced.append("resize")
    if "resize" in over:
        replaced.append("fit")
    return {**{key: value for key, value in under.items() if key not in replaced}, **over}
