"""Flags, recipes and the tables of a project, merged into one request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from prepfold.errors import InputError
from prepfold.frozen import Frozen
from prepfold.io.reading import PathLike
from prepfold.options import values
from prepfold.options.layers import Layer, read_recipe
from prepfold.options.vocabulary import GENERAL, OF_A_RUN, override


@dataclass(frozen=True)
class Run:
    """What to do with the converted model: the pictures, the verdict and the files."""

    model: str | None = None
    output: str | None = None
    report: tuple[str, ...] = ()
    calibration: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    labels: str | None = None
    baseline: str | None = None
    min_agreement: float | None = None
    optimize: str | None = None
    tune: bool | None = None
    max_cost: float | None = None
    min_snr: float | None = None
    strict: bool = False
    runner: tuple[str, ...] = ()
    name: str | None = None
    """Of the model's table in a project."""


@dataclass(frozen=True)
class Request(Frozen):
    """Options, parsed and merged, but not yet held against a model.

    What only says where something lies, or how to run, is no part of its value.
    """

    descriptions: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By input name; "" stands for the model's only image."""
    from_file: str | None = field(default=None, compare=False)
    input: tuple[str, ...] = ()
    input_shape: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The first of `shapes_asked`, until the model is opened; then only what is left to pin."""
    shapes_asked: Mapping[str, Sequence[tuple[int, ...]]] = field(default_factory=dict)
    set_input: Mapping[str, tuple[float, ...] | str] = field(default_factory=dict, compare=False)
    is_fed: tuple[bool, ...] = ()
    """For each input of the model's file: whether it still is one."""
    target: tuple[str, ...] = field(default=(), compare=False)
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
    names: str | None = field(default=None, compare=False)
    """A file of the classes' names."""
    accept: tuple[str, ...] = ()
    fail_on: str | None = None
    toolchain: str | None = field(default=None, compare=False)
    timeout: float | None = field(default=None, compare=False)
    vendor_options: Mapping[str, str] = field(default_factory=dict)
    recipe: Path | None = field(default=None, compare=False)
    training_file: str | None = field(default=None, compare=False)
    """The `--from` file of a training framework, once it is merged into `descriptions`."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    """For the user, about such a file."""
    run: Run = field(default=Run(), compare=False)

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
    options: Mapping[str, Any], own: Mapping[str, values.Parser] | None = None, **of_the_run: Any
) -> Request:
    """`own` parses the keys that this command alone takes, and no recipe."""
    return merged(layers_of(options, own, **of_the_run))


def layers_of(
    options: Mapping[str, Any], own: Mapping[str, values.Parser] | None = None, **of_the_run: Any
) -> list[Layer]:
    """The recipe, if one is named, and the flags."""
    given = {key: value for key, value in options.items() if value is not None}
    recipes = [read_recipe(Path(given.pop("recipe")))] if "recipe" in given else []
    given |= {key: value for key, value in of_the_run.items() if value not in (None, ())}
    return [*recipes, Layer.of(given, {**GENERAL, **(own or {}), **{key: OF_A_RUN[key] for key in of_the_run}})]


def merged(layers: Sequence[Layer]) -> Request:
    """Each layer overrides those before it."""
    general = {key: value for layer in layers for key, value in layer.general.items()}
    for key in ("input_shape", "set_input"):
        general[key] = {name: value for layer in layers for name, value in layer.general.get(key, {}).items()}
    general["shapes_asked"] = general["input_shape"]
    general["input_shape"] = {name: shapes[0] for name, shapes in general["shapes_asked"].items()}
    named = [*(name for layer in layers for name in layer.tables), *general.get("input", ())]
    said = {name: reduce(override, (layer.about(name) for layer in layers)) for name in named or [""]}
    run = Run(**{key: general.pop(key) for key in OF_A_RUN if key in general})
    return Request({name: each for name, each in said.items() if each}, **general, run=run)
