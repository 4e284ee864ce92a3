"""Target files: finding them, following `extends`, and checking every key. Nothing here needs onnx."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prepfold.errors import InputError, in_file, unknown_name
from prepfold.frozen import Frozen
from prepfold.io.reading import read_toml
from prepfold.options import values
from prepfold.targets.verdicts import EVIDENCE, STATUSES

ELEMENT_BYTES = {"int8": 1, "fp16": 2}
FORMAT = 1

_NUMBER = (int, float)
_VERDICT = {"status": set(STATUSES), "reason": str, "source": str, "penalty": _NUMBER}
_SCHEMA: dict[str, Any] = {
    # A type, a set of choices, a list of either, or a table; "*" stands for any key.
    "format": int,
    "extends": str,
    "title": str,
    "chip": str,
    "model_suffix": str,
    "precisions": [{"int8", "fp16"}],
    "sources": {"*": {"kind": set(EVIDENCE), "title": str, "url": str}},
    "block_bytes": int,
    "cost": {
        "multiply_adds_per_byte": _NUMBER,
        "factors": {"*": _NUMBER},
        "packed_input": bool,
        "conv_tile": int,
        "least_cycles": int,
    },
    "channels_first": bool,
    "frame_hardware": str,
    "int8": {
        **dict.fromkeys(("symmetric", "symmetric_weights", "per_channel", "fuses_attention", "wide_ends"), bool),
        **dict.fromkeys(("unsigned", "has_gelu"), bool),
        **dict.fromkeys(("fused", "shares_scale", "reads_floats", "by_extremes", "source"), str),
        **{key: {"*": _NUMBER} for key in ("saturates", "calibrators")},
        "wide": {"all", "tensors", "none"},
    },
    "unlisted": _VERDICT,
    "on_cpu": _VERDICT,
    "rules": {"*": {**_VERDICT, "ops": str, "when": str, "unless": str, "workaround": str}},
    "log": {"*": {"pattern": str, "reason": str, "fails": bool, "workaround": str}},
}


@dataclass(frozen=True)
class Chip(Frozen):
    """What a target is, apart from its rules."""

    name: str = "any"
    title: str = ""
    vendor: str | None = None
    chip: str = ""
    """What the vendor's own tools call it."""
    precisions: tuple[str, ...] = ("int8", "fp16")
    precision: str = "int8"
    block_bytes: int = 1
    """Feature maps are stored in blocks of channels this large."""
    model_suffix: str = ""
    """Of the chip's own model, if it is not the vendor's usual one."""

    @property
    def lanes(self) -> int:
        return max(self.block_bytes // ELEMENT_BYTES[self.precision], 1)


@dataclass(frozen=True)
class Library:
    """The built-in targets. Those in subfolders are families, which can only be extended."""

    folders: tuple[Path, ...]
    vendors: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return sorted(self._files("*.toml"))

    def read(self, name: str, precision: str | None) -> tuple[Chip, dict[str, Any]]:
        path = self._locate(name, Path(), "*.toml")
        entries = self._entries(path, ())
        precisions = tuple(entries.get("precisions", Chip.precisions))
        if precision is not None and precision not in precisions:
            raise InputError(f"{path.stem} has no {precision}. Use --precision {precisions[0]}.")
        given = {
            key: entries[key] for key in ("title", "vendor", "chip", "block_bytes", "model_suffix") if key in entries
        }
        given.setdefault("title", path.stem)
        return Chip(path.stem, **given, precisions=precisions, precision=precision or precisions[0]), entries

    def _files(self, pattern: str) -> dict[str, Path]:
        return {path.stem: path for folder in self.folders for path in folder.glob(pattern)}

    def _locate(self, name: str, folder: Path, pattern: str) -> Path:
        if name.lower().endswith(".toml"):
            return folder / name
        if path := self._files(pattern).get(name.strip().lower().replace("_", "-")):
            return path
        raise InputError(f"{unknown_name('target', name, self.names)} Or give the path of a .toml file.")

    def _entries(self, path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
        if path.resolve() in children:
            raise InputError(f"{path} extends itself. Point `extends` at another target.")
        entries: dict[str, Any] = read_toml(path)
        with in_file(path):
            if isinstance(version := entries.get("format"), int) and version > FORMAT:
                raise InputError(f"This prepfold reads targets up to format {FORMAT}. Upgrade prepfold.")
            entries = dict(_checked(entries, {**_SCHEMA, "vendor": set(self.vendors)}, ""))
            if "extends" not in entries:
                return entries
            base = self._locate(entries["extends"], path.parent, "**/*.toml")
        return _merged(self._entries(base, (*children, path.resolve())), entries)


def _merged(base: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    tables = {key for key, value in own.items() if isinstance(value, dict) and key in base}
    return {**base, **own, **{key: _merged(base[key], own[key]) for key in tables}}


def _checked(value: Any, schema: Any, where: str) -> Any:
    """With each choice spelt as the schema has it."""
    kind: Any = str if isinstance(schema, set) else type(schema) if isinstance(schema, dict | list) else schema
    if not isinstance(value, kind):
        wanted = {dict: "a table", list: "a list", str: "text in quotes", bool: "true or false"}.get(kind, "a number")
        raise InputError(f"`{where}` must be {wanted}; it is {value!r}.")
    if isinstance(schema, dict):
        if unknown := [key for key in value if key not in schema and "*" not in schema]:
            raise unknown_name(f"key in [{where}]:" if where else "key", unknown[0], schema)
        return {k: _checked(v, schema.get(k, schema.get("*")), f"{where}.{k}".lstrip(".")) for k, v in value.items()}
    if isinstance(schema, list):
        if not value:
            raise InputError(f"`{where}` is empty. Give at least one value.")
        return [_checked(item, schema[0], where) for item in value]
    if isinstance(schema, set):
        return values.choice(sorted(schema))(f"`{where}`", value)
    if isinstance(value, _NUMBER) and not isinstance(value, bool) and not value > 0:
        raise InputError(f"`{where}` must be positive; it is {value}.")
    return value
