"""Target files: finding them, following `extends`, and checking every key."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from prepfold.errors import InputError, unknown_name
from prepfold.files import read_toml
from prepfold.targets.condition import Condition
from prepfold.targets.target import CostModel, Rule, Target
from prepfold.verdicts import DOUBT, EVIDENCE, STATUSES, Source, Verdict

FORMAT = 1
_DATA = Path(__file__).parent / "data"

_NUMBER = (int, float)
_VERDICT = {"status": set(STATUSES), "reason": str, "source": str, "penalty": _NUMBER}
_SCHEMA: dict[str, Any] = {
    # A type, a set of choices, a list of either, or a table; "*" stands for any key.
    "format": int,
    "extends": str,
    "title": str,
    "vendor": str,
    "chip": str,
    "precisions": [{"int8", "fp16"}],
    "sources": {"*": {"kind": set(EVIDENCE), "title": str, "url": str}},
    "cost": {"block_bytes": int, "multiply_adds_per_byte": _NUMBER, "factors": {"*": _NUMBER}},
    "unlisted": _VERDICT,
    "rules": {"*": {**_VERDICT, "ops": str, "when": str, "unless": str}},
}


def builtin_names() -> list[str]:
    return sorted(path.stem for path in _DATA.glob("*.toml"))


def load_target(name: str, precision: str | None = None) -> Target:
    """A built-in target, or the one in a TOML file."""
    path = _locate(name, Path(), families=False)
    entries = _read(path, ())
    try:
        target = _build(path.stem, entries)
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None
    if precision is not None and precision not in target.precisions:
        raise InputError(f"{target.name} has no {precision}. Use --precision {target.precisions[0]}.")
    return replace(target, precision=precision or target.precisions[0])


def _locate(name: str, folder: Path, families: bool) -> Path:
    if name.lower().endswith(".toml"):
        return folder / name
    spelt = name.strip().lower().replace("_", "-")
    known = {path.stem: path for path in (_DATA.rglob if families else _DATA.glob)("*.toml")}
    if spelt not in known:
        raise InputError(f"{unknown_name('target', name, builtin_names())} Or give the path of a .toml file.")
    return known[spelt]


def _read(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in children:
        raise InputError(f"{path} extends itself. Point `extends` at another target.")
    entries = read_toml(path)
    try:
        if isinstance(version := entries.get("format"), int) and version > FORMAT:
            raise InputError(f"This prepfold reads targets up to format {FORMAT}. Upgrade prepfold.")
        _check(entries, _SCHEMA, "")
        base = _locate(entries["extends"], path.parent, families=True) if "extends" in entries else None
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None
    return _merged(_read(base, (*children, path.resolve())), entries) if base else entries


def _merged(base: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    tables = {key for key, value in own.items() if isinstance(value, dict) and key in base}
    return {**base, **own, **{key: _merged(base[key], own[key]) for key in tables}}


def _check(value: Any, schema: Any, where: str) -> None:
    kind: Any = str if isinstance(schema, set) else type(schema) if isinstance(schema, dict | list) else schema
    if not isinstance(value, kind):
        wanted = {dict: "a table", list: "a list", str: "text in quotes", bool: "true or false"}.get(kind, "a number")
        raise InputError(f"`{where}` must be {wanted}; it is {value!r}.")
    if isinstance(schema, dict):
        for key, item in value.items():
            if key not in schema and "*" not in schema:
                raise unknown_name(f"key in [{where}]:" if where else "key", key, schema)
            _check(item, schema.get(key, schema.get("*")), f"{where}.{key}".lstrip("."))
    elif isinstance(schema, list):
        if not value:
            raise InputError(f"`{where}` is empty. Give at least one value.")
        for item in value:
            _check(item, schema[0], where)
    elif isinstance(schema, set) and value not in schema:
        raise unknown_name(f"`{where}` value", value, sorted(schema))
    elif isinstance(value, _NUMBER) and not isinstance(value, bool) and not value > 0:
        raise InputError(f"`{where}` must be positive; it is {value}.")


def _build(name: str, entries: Mapping[str, Any]) -> Target:
    sources = {
        key: Source(table.get("kind", "reported"), table.get("title", key), table.get("url", ""))
        for key, table in entries.get("sources", {}).items()
    }

    def verdict(rule: str, table: Mapping[str, Any]) -> Verdict:
        if "status" not in table or ("reason" not in table and table["status"] != "ok"):
            raise InputError(f"Rule {rule!r} needs a `status` and a `reason`.")
        if "source" in table and table["source"] not in sources:
            raise unknown_name(f"source in rule {rule!r}:", table["source"], sources)
        source = sources.get(table.get("source", ""), Source("reported", f"{name}.toml"))
        return Verdict(
            rule, table["status"], " ".join(table.get("reason", "").split()), source, table.get("penalty", DOUBT)
        )

    def rule(key: str, table: Mapping[str, Any]) -> Rule:
        if not table.get("ops", "").strip():
            raise InputError(f'Rule {key!r} needs `ops`, such as ops = "Resize Upsample".')
        when, unless = (table.get(part) and Condition.parse(table[part]) for part in ("when", "unless"))
        return Rule(verdict(key, table), tuple(table["ops"].replace(",", " ").split()), when or None, unless or None)

    return Target(
        name=name,
        title=entries.get("title", name),
        vendor=entries.get("vendor"),
        chip=entries.get("chip", name),
        precisions=tuple(entries.get("precisions", ("int8", "fp16"))),
        rules=tuple(rule(key, table) for key, table in entries.get("rules", {}).items()),
        unlisted=verdict("unlisted", entries["unlisted"]) if "unlisted" in entries else None,
        cost=CostModel(**entries.get("cost", {})),
    )
