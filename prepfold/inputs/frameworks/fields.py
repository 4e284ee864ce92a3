"""A table of a JSON or YAML file, whose values are checked as they are read."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from prepfold.errors import InputError
from prepfold.options import values

_YAML_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_YAML_NULLS = ("", "~", "null")


@dataclass(frozen=True)
class Fields:
    """A null counts as left out."""

    entries: Mapping[str, Any]

    @staticmethod
    def of(name: str, table: Any) -> "Fields":
        if not isinstance(table, dict):
            raise InputError(f"{name} must be a table of keys and values. Compare it with the exported file.")
        return Fields(table)

    @staticmethod
    def of_json(text: str) -> "Fields":
        try:
            return Fields.of("It", json.loads(text, object_pairs_hook=_table))
        except (ValueError, RecursionError) as error:
            raise InputError(f"It is not valid JSON: {error}. Fix it, or download it again.") from error

    @staticmethod
    def of_yaml(text: str, as_text: bool = False) -> "Fields":
        """With `as_text`, no word is a switch or a null, as in a list of characters."""
        try:
            if as_text:
                return Fields.of("It", yaml.load(text.expandtabs(2), yaml.BaseLoader))
            return Fields.of("It", _plain(yaml.compose(text.expandtabs(2), yaml.BaseLoader)))
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"It is not valid YAML: {' '.join(str(error).split())}. Fix it.") from error

    def __contains__(self, key: str) -> bool:
        return self.entries.get(key) is not None

    def over(self, defaults: Mapping[str, Any]) -> "Fields":
        return Fields({**defaults, **{key: value for key, value in self.entries.items() if value is not None}})

    def besides(self, known: Iterable[str]) -> list[str]:
        return sorted(key for key in self.entries.keys() - set(known) if key in self)

    def get(self, key: str) -> Any:
        if key not in self:
            raise InputError(f"{key} is missing. Add it, or describe the input with flags.")
        return self.entries[key]

    def table(self, key: str) -> "Fields":
        return Fields.of(key, self.get(key))

    def word(self, key: str) -> str:
        value = self.get(key)
        return f"{value:g}" if isinstance(value, float) else str(value).strip().lower()

    def switch(self, key: str) -> bool:
        return key in self and values.switch(key, self.get(key))

    def numbers(self, key: str) -> tuple[float, ...]:
        return values.numbers(key, self.get(key))

    def positive(self, key: str) -> float:
        found = self.numbers(key)
        if len(found) != 1 or found[0] < 1e-9:
            raise InputError(f"{key} must be one positive number, such as 0.875; it is {self.get(key)!r}.")
        return found[0]

    def lengths(self, key: str, *counts: int) -> tuple[int, ...]:
        found = values.lengths(key, self.get(key))
        if len(found) not in counts:
            raise InputError(f"{key} must hold {' or '.join(map(str, counts))} length(s); it is {self.get(key)!r}.")
        return found

    def length(self, key: str) -> int:
        return self.lengths(key, 1)[0]

    def size(self, key: str) -> tuple[int, int]:
        """Width and height, from one length or from `[height, width]`."""
        found = self.lengths(key, 1, 2)
        return found[-1], found[0]


def _table(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if table.setdefault(key, value) is not value and table[key] != value:
            raise InputError(f"{key} is set twice, to different values. Keep one of the two.")
    return table


def _plain(node: yaml.Node | None) -> Any:
    """Numbers stay text, since YAML would not take `1e-3` or `1./255.` for one. Python's tags are not obeyed."""
    if isinstance(node, yaml.MappingNode):
        return _table((str(key.value), _plain(value)) for key, value in node.value)
    if isinstance(node, yaml.SequenceNode):
        return [_plain(each) for each in node.value]
    if node is None or node.value.lower() in _YAML_NULLS:
        return None
    return _YAML_WORDS.get(node.value.lower(), node.value)
