"""Reports for a terminal: the verdict first, then aligned details."""

from collections.abc import Iterable, Sequence

from prepfold.report import wording
from prepfold.report.layout import Cell, line, section
from prepfold.report.wording import abridged, counted
from prepfold.results import Audit, Check, Conversion, Finding, PassReport, Placement

_STATUS_STYLES = {"unsupported": "bold red", "wrong": "bold magenta", "cpu": "yellow", "unknown": "dim"}
_CHANGES_SHOWN = 12


def show_conversion(result: Conversion) -> None:
    checks = [each.check for each in result.passes if each.check]
    line((f"Wrote {result.output}: {_evidence(checks)}.", "bold green"))
    section("Inputs", result.inputs.items())
    section("Passes", (row for each in result.passes for row in _pass_rows(each)))
    section("Preprocessing", _placement_rows(result.placements))
    _show_gaps(checks)
    section("Warnings", ([(warning, "yellow")] for warning in result.warnings))
    section(f"Left for {result.target}", _finding_rows(result.findings, cures=False))


def _placement_rows(placements: Sequence[Placement]) -> Iterable[Sequence[Cell]]:
    several = len({each.input for each in placements}) > 1
    for each in placements:
        yield f"{each.input}: " * several + each.step, each.where, f"{each.what}: {each.detail}"


def _show_gaps(checks: Sequence[Check]) -> None:
    section("Not verified", ([part] for part in dict.fromkeys(p for check in checks for p in check.unverified)))
    section("Too sensitive to judge by", ([part] for check in checks[-1:] for part in check.sensitive))


def _evidence(checks: Sequence[Check]) -> str:
    if not checks:
        return "no pass had anything to change"
    passes = f"{len(checks)} pass{'es' * (len(checks) > 1)}"
    if any(check.unverified for check in checks):
        return f"{passes}, NOT fully verified"
    kind = "APPROXIMATE" if any(check.tolerance is None for check in checks) else "verified"
    return f"{passes}, {kind}, largest error {max(check.max_error for check in checks):.1e}"


def _pass_rows(report: PassReport) -> list[Sequence[Cell]]:
    notes: list[Cell] = []
    for change in report.changes[:_CHANGES_SHOWN]:
        cost = wording.cost_change(change)
        notes.append(f"{change.node}: {change.summary}" + (f" ({cost})" if cost else ""))
    if hidden := report.changes[_CHANGES_SHOWN:]:
        notes.append((f"and {len(hidden)} more; --json lists all", "dim"))
    caveats = dict.fromkeys(caveat for change in report.changes for caveat in change.caveats)
    notes += [(f"caveat: {caveat}", "yellow") for caveat in caveats]
    for reason in dict.fromkeys(each.reason for each in report.skipped):
        nodes = [each.node for each in report.skipped if each.reason == reason]
        notes.append((f"left {abridged(nodes)}: {reason}", "yellow"))
    return [(report.name, wording.error(report.check), notes[0]), *(("", "", note) for note in notes[1:])]


def _finding_rows(findings: Iterable[Finding], cures: bool) -> Iterable[Sequence[Cell]]:
    for group in wording.grouped(findings):
        first = group[0]
        times = f" x{len(group)}" if len(group) > 1 else ""
        yield (first.status, _STATUS_STYLES[first.status]), first.op_type + times, first.reason
        yield (
            "",
            ("fixable", "green") if first.fixable and cures else "",
            f"at {abridged([f.node for f in group])}",
        )
        yield "", "", (f"{first.evidence}: {first.source}", "dim")


def show_audit(result: Audit) -> None:
    cured = sum(finding.fixable for finding in result.findings)
    summary = (
        f"{counted(len(result.findings), 'finding')}, {cured} cured by convert" if result.findings else "no findings"
    )
    line((f"{result.target} ({result.precision}): {summary}.", "bold green" if result.passed else "bold red"))
    section("Findings", _finding_rows(result.findings, cures=True))


def show_check(check: Check) -> None:
    line(("The models match.", "bold green") if check.passed else (f"The models differ: {check.problem}.", "bold red"))
    rows = [
        (
            "largest error",
            f"{check.max_error:.1e} of the tensor's largest value; the limit is {check.tolerance:.0e}",
        ),
        ("at the outputs", "not compared" if check.output_error is None else f"{check.output_error:.1e}"),
        ("cosine", f"{check.cosine:.6f} (never decides)"),
        ("compared", f"{counted(check.tensors, 'tensor')} on {abridged(check.probes, 8)}"),
    ]
    section("Evidence", rows if check.tensors else [])
    _show_gaps([check])
