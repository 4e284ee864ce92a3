"""`prepfold.toml`: defaults, a table for each model, and in either a table for one target."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from prepfold.errors import InputError, in_file, unknown_name
from prepfold.options import values
from prepfold.options.layers import TABLES, Layer, read_entries, read_recipe
from prepfold.options.request import Request, merged
from prepfold.options.vocabulary import spelt

USUAL_FILE = "prepfold.toml"
USUAL_OUTPUT = "build/{target}/{name}{suffix}"
NAME = r"\w[\w .+-]*"
"""Of a model. It becomes a file's."""


@dataclass(frozen=True, eq=False)
class Entry:
    """One model for one chip."""

    name: str
    target: str
    table: str
    """Where it stands, for messages."""
    folder: Path
    request: Request

    @property
    def title(self) -> str:
        return f"{self.name}:{self.target}"


@dataclass(frozen=True)
class _Table:
    title: str
    layer: Layer
    for_targets: Mapping[str, "_Table"]


def read_project(path: Path) -> list[Entry]:
    if not path.is_file():
        raise InputError(f"There is no {path}. Write one with a table [models.NAME] for each model, or give --file.")
    entries = read_entries(path, "project files")
    entries.pop("$schema", None)  # For editors.
    defaults, models = entries.pop("defaults", {}), entries.pop("models", {})
    with in_file(path):
        if entries:
            unknown = unknown_name("table or key", next(iter(entries)), ("defaults", "models", "format"))
            raise InputError(f"{unknown} Options go under [defaults] or [models.NAME].")
        if not (isinstance(models, dict) and models):
            raise InputError('It lists no model. Add a table [models.NAME] with model = "FILE.onnx".')
    common = _table(path, "defaults", defaults)
    common.layer.general.setdefault("output", str(path.parent / USUAL_OUTPUT))
    tables = {name: _table(path, f"models.{name}", each) for name, each in models.items()}
    found = [entry for name, table in tables.items() for entry in _entries(path, name, common, table)]
    _check_overrides(path, common, [each.target for each in found])
    return found


def selected(entries: Sequence[Entry], names: Sequence[str]) -> list[Entry]:
    """Each name is a model's, `MODEL:TARGET` or `:TARGET`. None means all."""

    def spellings(entry: Entry) -> tuple[str, ...]:
        return entry.name, entry.title, f":{entry.target}"

    known = dict.fromkeys(name for entry in entries for name in spellings(entry))
    if unknown := [name for name in names if name not in known]:
        raise unknown_name("build", unknown[0], known)
    return [entry for entry in entries if not names or set(names).intersection(spellings(entry))]


def _table(path: Path, title: str, entries: Any, is_for_target: bool = False) -> _Table:
    with _in_table(path, title):
        if not isinstance(entries, dict):
            raise InputError("It must be a table of options, under a heading with single brackets.")
        overrides = {} if is_for_target else entries.pop("targets", {})
        if not isinstance(overrides, dict):
            raise InputError(f"The list of chips is `target`. [{title}.targets.CHIP] holds the options for one.")
        if chip := next((k for k, v in entries.items() if isinstance(v, dict) and spelt(k) not in TABLES), None):
            raise InputError(
                f"Unknown table {chip!r}. For a chip, write [{title}.targets.{chip}]; "
                f'for an input, [{title}.inputs."{chip}"].'
            )
        layer = Layer.of_table(entries, path.parent, {"recipe": values.file})
        if is_for_target and "target" in layer.general:
            raise InputError("It is for one chip already. Move `target` to the table above.")
    for_targets = {_short(k): _table(path, f"{title}.targets.{k}", v, True) for k, v in overrides.items()}
    return _Table(title, layer, for_targets)


def _entries(path: Path, name: str, defaults: _Table, own: _Table) -> Iterator[Entry]:
    where = f"{path}, [{own.title}]"
    with in_file(where):
        if not re.fullmatch(NAME, name):
            raise InputError("The name becomes a file's. Use letters, digits, spaces and . _ + - in it.")
        targets = merged(_layers([defaults, own])).target
        if not targets:
            raise InputError('It has no chip. Add target = ["rk3588"] there or under [defaults].')
    _check_overrides(path, own, [_short(each) for each in targets])
    for target in dict.fromkeys(targets):
        chip = _short(target)
        tables = [defaults, defaults.for_targets.get(chip), own, own.for_targets.get(chip)]
        with in_file(where):
            request = merged([Layer({"cut": ("auto",)}), *_layers(list(filter(None, tables)))])
            if not request.run.model:
                raise InputError('It has no model. Add model = "FILE.onnx".')
        yield Entry(
            name, chip, where, path.parent, replace(request, target=(target,), run=replace(request.run, name=name))
        )


def _layers(tables: Sequence[_Table]) -> list[Layer]:
    """The last recipe that is named lies just under the table that names it."""
    layers = [each.layer for each in tables]
    naming = [at for at, layer in enumerate(layers) if "recipe" in layer.general]
    if naming and (recipe := layers[naming[-1]].general["recipe"]):
        layers.insert(naming[-1], read_recipe(Path(recipe)))
    return layers


def _check_overrides(path: Path, table: _Table, targets: Sequence[str]) -> None:
    for chip, override in table.for_targets.items():
        if chip not in targets:
            with _in_table(path, override.title):
                raise InputError(
                    f"No build is for {chip}. Add it to `target`, which has {', '.join(sorted({*targets}))}."
                )


def _short(target: str) -> str:
    """As reports call it."""
    return Path(target).stem if target.lower().endswith(".toml") else target.strip().lower().replace("_", "-")


def _in_table(path: Path, title: str) -> AbstractContextManager[None]:
    return in_file(f"{path}, [{title}]")
