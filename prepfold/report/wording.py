"""Phrases that every kind of report uses."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from prepfold.results import Change, Check, Cost, Finding
from prepfold.verdicts import STATUSES


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def abridged(names: Sequence[str], shown: int = 3) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def magnitude(number: float) -> str:
    for prefix in ("", "k", "M"):
        if number < 999.5:
            return f"{number:.3g} {prefix}"
        number /= 1000
    return f"{number:.3g} G"


def cost(each: Cost) -> str:
    return f"{magnitude(each.traffic_bytes)}B, {magnitude(each.multiply_adds)}MAC"


def cost_change(change: Change) -> str:
    return (
        f"{cost(change.cost_before)} -> {cost(change.cost_after)}" if change.cost_before and change.cost_after else ""
    )


def error(check: Check | None) -> str:
    if check is None:
        return "no change"
    if not check.tensors:
        return "not verified"
    if check.tolerance is None:
        return f"approximate: error {check.max_error:.1e}, {check.output_error or 0:.1e} at the outputs"
    return f"error {check.max_error:.1e}"


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Findings that differ only in their node, the worst group first."""
    groups = defaultdict(list)
    for finding in findings:
        groups[finding.status, finding.op_type, finding.reason, finding.fixable].append(finding)
    return sorted(groups.values(), key=lambda group: -STATUSES.index(group[0].status))
