"""What one source of options says: the flags, a recipe, or a table of a project file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prepfold.errors import InputError, in_file
from prepfold.io.reading import read_toml
from prepfold.options import values
from prepfold.options.vocabulary import AUTO, GENERAL, OF_A_RUN, PER_INPUT, RUNNING_CODE, override, parsed, spelt

FORMAT = 1
_FILES = ("names", "model", "output", "labels", "baseline", "recipe")
_LISTS_OF_FILES = ("calibration", "images", "report")
TABLES = ("inputs", "input_shape", "set_input", "lowering", "task")


@dataclass
class Layer:
    general: dict[str, Any] = field(default_factory=dict)
    shared: dict[str, Any] = field(default_factory=dict)
    """The description of every input that is meant."""
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)

    @staticmethod
    def of(entries: Mapping[str, Any], general: Mapping[str, values.Parser]) -> "Layer":
        entries = {spelt(key): value for key, value in entries.items()}
        tables = entries.pop("inputs", {})
        if not isinstance(tables, Mapping) or not all(isinstance(t, Mapping) for t in tables.values()):
            raise InputError('`inputs` holds one table for each input: write [inputs."NAME"], with the quotes.')
        shared = parsed(entries, {**PER_INPUT, **general})
        layer = Layer({key: shared.pop(key) for key in general if key in shared}, shared)
        for name, table in tables.items():
            layer.tables[name] = parsed(table, PER_INPUT | {"input_shape": values.shapes})
            if "input_shape" in layer.tables[name]:
                layer.general.setdefault("input_shape", {})[name] = layer.tables[name].pop("input_shape")[""]
        return layer

    @staticmethod
    def of_table(entries: Mapping[str, Any], folder: Path, own: Mapping[str, values.Parser] | None = None) -> "Layer":
        """From a file in that folder, where its paths start."""
        keys = [spelt(key) for key in entries]
        if key := next((key for key in keys if key in RUNNING_CODE), None):
            raise InputError(
                f"A recipe runs no code, and neither does a project, so it cannot hold `{key}`. Give that as a flag."
            )
        if key := next((key for key in keys if keys.count(key) > 1), None):
            raise InputError(f"`{key}` is given twice, in two spellings. Keep one.")
        layer = Layer.of(entries, {**GENERAL, **OF_A_RUN, **(own or {})})
        general = layer.general

        def located(name: str) -> str:
            return str(folder / Path(name.replace("\\", "/")).expanduser())

        general |= {key: located(general[key]) for key in _FILES if general.get(key)}
        general |= {key: tuple(map(located, general[key])) for key in _LISTS_OF_FILES if key in general}
        if general.get("from_file", AUTO) != AUTO:
            general["from_file"] = located(general["from_file"])
        for name, value in general.get("set_input", {}).items():
            general["set_input"][name] = located(value) if isinstance(value, str) else value
        if "target" in general:
            general["target"] = tuple(located(each) if each.endswith(".toml") else each for each in general["target"])
        return layer

    def about(self, name: str) -> dict[str, Any]:
        meant = name in (self.general.get("input") or (name,))
        return override(self.shared if meant else {}, self.tables.get(name, {}))


def read_entries(path: Path, kind: str) -> dict[str, Any]:
    entries = read_toml(path)
    if entries.pop("format", FORMAT) != FORMAT:
        raise InputError(f"In {path}: This prepfold reads {kind} of format {FORMAT}. Upgrade prepfold.")
    return entries


def read_recipe(path: Path) -> Layer:
    entries = read_entries(path, "recipes")
    for key, table in list(entries.items()):
        # [NAME] and [input.NAME] are what people try first.
        if isinstance(table, dict) and spelt(key) not in TABLES:
            nested = spelt(key) == "input" and all(isinstance(each, dict) for each in table.values())
            entries["inputs"] = {**entries.get("inputs", {}), **(table if nested else {key: table})}
            del entries[key]
    with in_file(path):
        layer = Layer.of_table(entries, path.parent)
    layer.general["recipe"] = path
    return layer
