"""Parsing flags and recipes, and merging them into one request."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prepfold.errors import InputError, in_file, unknown_name
from prepfold.frozen import Frozen
from prepfold.io.reading import PathLike, read_toml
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

RECIPE_FORMAT = 1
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
    "names": lambda flag, value: os.fspath(value),
    "accept": values.names,
    "fail_on": values.choice(("unknown", "cpu", "wrong", "unsupported", "never")),
}
TOOLCHAIN: dict[str, values.Parser] = {"toolchain": lambda flag, value: os.fspath(value), "timeout": values.seconds}
_OF_ONE_RUN = (
    "labels",
    "min_agreement",
    "baseline",
    "calibration",
    "images",
    "optimize",
    "tune",
    "max_cost",
    "min_snr",
    "strict",
    "output",
    "report",
)
_RUN_CODE = ("pass", "passes", *TOOLCHAIN)


@dataclass(frozen=True)
class Request(Frozen):
    """Options, parsed and merged, but not yet held against a model."""

    descriptions: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By input name; "" stands for the model's only image."""
    from_file: str | None = None
    input: tuple[str, ...] = ()
    input_shape: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The first of `shapes_asked`, until the model is opened; then only what is left to pin."""
    shapes_asked: Mapping[str, Sequence[tuple[int, ...]]] = field(default_factory=dict)
    set_input: Mapping[str, tuple[float, ...] | str] = field(default_factory=dict)
    is_fed: tuple[bool, ...] = ()
    """For each input of the model's file: whether it still is one."""
    target: tuple[str, ...] = ()
    precision: str | None = None
    preprocess: str = "auto"
    border: str = "auto"
    allow_approximate: bool = False
    keep: tuple[str, ...] = ()
    lowering: Mapping[str, str] = field(default_factory=dict)
    """By node; "" stands for every Resize."""
    cut: tuple[str, ...] = ()
    """Nothing, `auto` alone, or tensors."""
    task: Mapping[str, str] = field(default_factory=dict)
    """By output; "" stands for any."""
    boxes: str | None = None
    names: str | None = None
    """A file of the classes' names."""
    accept: tuple[str, ...] = ()
    fail_on: str | None = None
    toolchain: str | None = None
    timeout: float | None = None
    vendor_options: Mapping[str, str] = field(default_factory=dict)
    recipe: Path | None = None
    training_file: str | None = None
    """The `--from` file of a training framework, once it is merged into `descriptions`."""
    notes: tuple[str, ...] = ()
    """For the user, about such a file."""

    @property
    def only_target(self) -> str | None:
        if len(set(self.target)) > 1:
            raise InputError("This command takes one --target at a time. `prepfold audit` compares several.")
        return next(iter(self.target), None)

    @property
    def files(self) -> tuple[PathLike | None, ...]:
        arrays = (each for each in self.set_input.values() if isinstance(each, str))
        return self.recipe, self.from_file, self.training_file, self.names, *self.target, *arrays


def read_options(
    options: Mapping[str, Any],
    own: Mapping[str, values.Parser] | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Request:
    """`own` parses the keys that this command alone takes, and no recipe."""
    given = {key: value for key, value in options.items() if value is not None}
    path = Path(given.pop("recipe")) if "recipe" in given else None
    recipe = _read_recipe(path) if path else _Source()
    flags = _Source.of(given, {**GENERAL, **(own or {})})
    general = {**(defaults or {}), **recipe.general, **flags.general}
    for key in ("input_shape", "set_input"):
        general[key] = {**recipe.general.get(key, {}), **flags.general.get(key, {})}
    general["shapes_asked"] = general["input_shape"]
    general["input_shape"] = {name: shapes[0] for name, shapes in general["shapes_asked"].items()}
    named = [*recipe.tables, *flags.tables, *general.get("input", ())]
    merged = {name: override(recipe.about(name), flags.about(name)) for name in named or [""]}
    return Request({name: said for name, said in merged.items() if said}, **general, recipe=path)


@dataclass
class _Source:
    """What one source says: the recipe, or the flags."""

    general: dict[str, Any] = field(default_factory=dict)
    shared: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)

    @staticmethod
    def of(entries: Mapping[str, Any], general: Mapping[str, values.Parser]) -> "_Source":
        entries = {_spelt(key): value for key, value in entries.items()}
        tables = entries.pop("inputs", {})
        if not isinstance(tables, Mapping) or not all(isinstance(t, Mapping) for t in tables.values()):
            raise InputError('`inputs` holds one table for each input: write [inputs."NAME"], with the quotes.')
        parsed = _parse(entries, {**PER_INPUT, **general})
        layer = _Source({key: parsed.pop(key) for key in general if key in parsed}, parsed)
        for name, table in tables.items():
            layer.tables[name] = _parse(table, PER_INPUT | {"input_shape": values.shapes})
            if "input_shape" in layer.tables[name]:
                layer.general.setdefault("input_shape", {})[name] = layer.tables[name].pop("input_shape")[""]
        return layer

    def about(self, name: str) -> dict[str, Any]:
        meant = name in (self.general.get("input") or (name,))
        return override(self.shared if meant else {}, self.tables.get(name, {}))


def _read_recipe(path: Path) -> _Source:
    entries = read_toml(path)
    with in_file(path):
        if entries.pop("format", RECIPE_FORMAT) != RECIPE_FORMAT:
            raise InputError(f"This prepfold reads recipes of format {RECIPE_FORMAT}. Upgrade prepfold.")
        if key := next((key for key in entries if _spelt(key) in _RUN_CODE), None):
            raise InputError(f"A recipe runs no code, so it cannot hold `{key}`. Give that as a flag.")
        if key := next(
            (key for key in entries if _spelt(key) in _OF_ONE_RUN and not isinstance(entries[key], dict)), None
        ):
            raise InputError(f"A recipe describes a model and a chip, not a run. Give --{key} as a flag.")
        for key, table in list(entries.items()):
            # [NAME] and [input.NAME] are what people try first.
            if isinstance(table, dict) and _spelt(key) not in (
                "inputs",
                "input_shape",
                "set_input",
                "lowering",
                "task",
            ):
                nested = _spelt(key) == "input" and all(isinstance(each, dict) for each in table.values())
                entries["inputs"] = {**entries.get("inputs", {}), **(table if nested else {key: table})}
                del entries[key]
        layer = _Source.of(entries, GENERAL)
    if layer.general.get("from_file", AUTO) != AUTO:
        layer.general["from_file"] = str(path.parent / layer.general["from_file"])
    for name, value in layer.general.get("set_input", {}).items():
        layer.general["set_input"][name] = str(path.parent / value) if isinstance(value, str) else value
    if "names" in layer.general:
        layer.general["names"] = str(path.parent / layer.general["names"])
    if targets := layer.general.get("target"):
        layer.general["target"] = tuple(str(path.parent / each) if each.endswith(".toml") else each for each in targets)
    return layer


def parse_preprocessing(entries: Mapping[str, Any]) -> dict[str, Any]:
    return _parse(entries, PER_INPUT)


def _parse(entries: Mapping[str, Any], parsers: Mapping[str, values.Parser]) -> dict[str, Any]:
    parsed = {}
    for key, value in entries.items():
        if _spelt(key) not in parsers:
            raise unknown_name("key", key, (known.replace("_", "-") for known in parsers))
        parsed[_spelt(key)] = parsers[_spelt(key)](f"--{_spelt(key).replace('_', '-')}", value)
    return parsed


def _spelt(key: str) -> str:
    spelt = key.lower().lstrip("-").replace("-", "_")
    return "from_file" if spelt == "from" else spelt


def override(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    replaced = []
    if "preset" in over:
        replaced += ["divisor", "mean", "std"]
    if over.get("fit", "crop") != "crop":
        replaced.append("resize")
    if "resize" in over:
        replaced.append("fit")
    return {**{key: value for key, value in under.items() if key not in replaced}, **over}
