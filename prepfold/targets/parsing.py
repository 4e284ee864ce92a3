"""From a target file's entries to rules."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from typing import Any

import onnx

from prepfold.errors import InputError, unknown_name
from prepfold.targets.condition import Condition
from prepfold.targets.files import Chip
from prepfold.targets.int8 import Scheme
from prepfold.targets.target import CostModel, Rule, Target
from prepfold.targets.verdicts import DOUBT, Source, Verdict
from prepfold.targets.workarounds import LogRule


def parse_target(chip: Chip, entries: Mapping[str, Any]) -> Target:
    sources = {
        key: Source(table.get("kind", "reported"), table.get("title", key), table.get("url", ""))
        for key, table in entries.get("sources", {}).items()
    }

    def verdict(rule: str, table: Mapping[str, Any]) -> Verdict:
        if "status" not in table or ("reason" not in table and table["status"] != "ok"):
            raise InputError(f"Rule {rule!r} needs a `status` and a `reason`.")
        if "source" in table and table["source"] not in sources:
            raise unknown_name(f"source in rule {rule!r}:", table["source"], sources)
        source = sources.get(table.get("source", ""), Source("reported", f"{chip.name}.toml"))
        reason, penalty = " ".join(table.get("reason", "").split()), table.get("penalty", DOUBT)
        return Verdict(rule, table["status"], reason, source, penalty, table.get("workaround", ""))

    def rule(key: str, table: Mapping[str, Any]) -> Rule:
        if not table.get("ops", "").strip():
            raise InputError(f'Rule {key!r} needs `ops`, such as ops = "Resize Upsample".')
        when, unless = (table.get(part) and Condition.parse(table[part]) for part in ("when", "unless"))
        return Rule(verdict(key, table), _ops(table["ops"]), when or None, unless or None)

    return Target(
        **asdict(chip),
        rules=tuple(rule(key, table) for key, table in entries.get("rules", {}).items()),
        unlisted=verdict("unlisted", entries["unlisted"]) if "unlisted" in entries else None,
        on_cpu=verdict("on_cpu", entries["on_cpu"]) if "on_cpu" in entries else None,
        cost=CostModel(**entries.get("cost", {})),
        channels_first=entries.get("channels_first", False),
        frame_hardware=" ".join(entries.get("frame_hardware", "").split()),
        scheme=_scheme(entries.get("int8", {}), sources),
        log_rules=tuple(_log_rule(key, table) for key, table in entries.get("log", {}).items()),
    )


def _scheme(table: Mapping[str, Any], sources: Mapping[str, Source]) -> Scheme:
    if "source" in table and table["source"] not in sources:
        raise unknown_name("source in [int8]:", table["source"], sources)
    read = {
        **{key: _ops(table[key]) for key in ("fused", "shares_scale", "reads_floats") if key in table},
        "saturates": {_spelt(op): limit for op, limit in table.get("saturates", {}).items()},
        "source": sources.get(table.get("source", "")),
    }
    return Scheme(**{**table, **read})


def _log_rule(key: str, table: Mapping[str, Any]) -> LogRule:
    try:
        return LogRule(**{**table, "pattern": re.compile(table["pattern"]), "reason": table["reason"]})
    except (KeyError, re.error) as error:
        raise InputError(f"[log.{key}] needs a `reason`, and a regular expression as `pattern` ({error}).") from None


def _ops(text: str) -> tuple[str, ...]:
    return tuple(map(_spelt, text.replace(",", " ").split()))


def _spelt(op: str) -> str:
    """A rule for `conv` would silently never apply."""
    return _standard_ops().get(op.lower(), op) if "." not in op and not onnx.defs.has(op) else op


@cache
def _standard_ops() -> dict[str, str]:
    return {op.lower(): op for op in ("Model", "Input", *(schema.name for schema in onnx.defs.get_all_schemas()))}
