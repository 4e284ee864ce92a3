"""`prepfold targets`."""

import os

from prepfold.io.reading import PathLike
from prepfold.results import RuleInfo, TargetInfo, Targets
from prepfold.targets.target import Rule, Target
from prepfold.vendors.catalog import load_target
from prepfold.vendors.registry import builtin_names


def list_targets(target: PathLike | None = None) -> Targets:
    """The built-in targets; or one target, built in or from a file, with its rules."""
    if target is None:
        return Targets(targets=tuple(_info(load_target(name), ()) for name in builtin_names()))
    loaded = load_target(os.fspath(target))
    unlisted = [Rule(loaded.unlisted, ("any other op",))] if loaded.unlisted else []
    return Targets(targets=(_info(loaded, tuple(map(_rule, (*loaded.rules, *unlisted)))),))


def _info(target: Target, rules: tuple[RuleInfo, ...]) -> TargetInfo:
    return TargetInfo(
        name=target.name,
        title=target.title,
        precisions=target.precisions,
        measured=any(rule.verdict.source.kind == "measured" for rule in target.rules),
        rules=rules,
    )


def _rule(rule: Rule) -> RuleInfo:
    return RuleInfo(
        rule=rule.verdict.rule,
        ops=rule.ops,
        when=rule.when.text if rule.when else None,
        unless=rule.unless.text if rule.unless else None,
        status=rule.verdict.status,
        reason=rule.verdict.reason,
        source=str(rule.verdict.source),
        evidence=rule.verdict.source.kind,
    )
