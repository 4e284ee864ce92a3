"""Reports for a terminal: the verdict first, then aligned details, and last the command to type next."""

import shlex
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from math import exp, log

import click

from prepfold.report import wording
from prepfold.report.layout import Cell, line, printable, section
from prepfold.report.wording import abridged, counted
from prepfold.results import (
    Assessment,
    Audit,
    BodyOutput,
    Check,
    Conversion,
    Diagnosis,
    Finding,
    Packed,
    PassReport,
    Placement,
    Settings,
    Targets,
    Unpacked,
)

Rows = Iterable[Sequence[Cell]]

_STATUS_STYLES = {"unsupported": "bold red", "wrong": "bold magenta", "cpu": "yellow", "ok": "green"}
_CHANGES_SHOWN = 6


def show_next(command: Sequence[str]) -> None:
    if command:
        line()
        line(f"Next: {shlex.join(command)}")


def show_warnings(warnings: Sequence[str]) -> None:
    section("Warnings", ([(warning, "yellow")] for warning in warnings))


def show_conversion(result: Conversion) -> None:
    line((wording.verdict(result), "bold green" if all(each.passed for each in result.targets) else "bold yellow"))
    show_details(result)
    section(wording.CODE_TITLE, ([path] for path in (*result.runners, result.library) if path))
    show_warnings(result.warnings)


def show_details(result: Conversion) -> None:
    section("Inputs", result.inputs.items())
    section("Passes", (row for each in result.passes for row in _pass_rows(each)))
    section(wording.cut_title(result), _cut_rows(result.body_outputs))
    section("Preprocessing", _placement_rows(result.placements))
    section("Boxes", ((name, wording.box_mapping(each)) for name, each in result.box_mappings.items()))
    _show_gaps([each.check for each in result.passes if each.check])
    for target in result.targets:
        _show_target(target, result.findings, f"Left for {target.name}")
    section("Vendor settings", ([note] for note in wording.settings_notes(result)))


def show_settings(result: Settings) -> None:
    """The text alone goes to stdout, so that it can be redirected to a file."""
    if result.file:
        line((f"Wrote {result.file}.", "bold green"))
    else:
        click.echo(result.text, nl=False)
    for note in result.notes:
        click.echo(printable(note), err=True)
    if result.command:
        click.echo(printable(f"Next: {shlex.join(result.command)}"), err=True)


def show_diagnosis(result: Diagnosis) -> None:
    first = result.causes[0]
    line(
        (
            f"{' + '.join((first.id, *first.also))}: {first.explanation}",
            "bold green" if first.id == "none" else "bold red",
        )
    )
    rows = [
        (" + ".join((each.id, *each.also)), f"{each.removed:.1%}", f"{each.residual:.3f}", _odds(each.log_odds))
        for each in result.causes
    ]
    if result.numbers:
        heading = ("cause", "error removed", "left, in deviations", "odds over no mistake")
        section(f"Replayed against {counted(result.numbers, 'number')}", [heading, *rows])
    section("In doubt", ([(note, "yellow")] for note in result.notes))
    if first.id != "none":
        section("Fix", [[first.fix]])


def _odds(logarithm: float) -> str:
    ratio = "over 1000" if abs(logarithm) > log(1000) else f"{exp(abs(logarithm)):.0f}"
    return f"{ratio} to 1" if logarithm >= 0 else f"1 to {ratio}"


def show_packed(result: Packed) -> None:
    what = f"{result.size:,} bytes"
    if result.files > 1:
        what = f"{counted(result.files, 'file')} of {what}"
    line((f"Wrote {result.output}: {what}, {result.dtype} {list(result.shape)}, {result.layout}.", "bold green"))
    for note in result.notes:
        line(note)


def show_unpacked(result: Unpacked) -> None:
    stored = f"from blocks of {result.block} and rows of {result.w_stride}"
    line((f"Wrote {result.output}: {result.dtype} {list(result.shape)}, {stored}.", "bold green"))


def show_audit(result: Audit) -> None:
    line((wording.verdict(result), "bold green" if result.passed else "bold red"))
    if len(result.targets) > 1:
        section("Side by side", _side_by_side(result))
    for target in result.targets:
        _show_target(target, result.findings, f"Findings for {target.name}", partitions=len(result.targets) == 1)
    show_warnings(result.warnings)


def show_check(check: Check) -> None:
    if check.passed:
        line(("The models match" + (", as far as they could be run." if check.unverified else "."), "bold green"))
    else:
        line((f"The models differ: {check.problem}.", "bold red"))
    rows = [
        ("largest error", f"{check.max_error:.1e} of the largest comparable value; the limit is {check.tolerance:.0e}"),
        ("at the outputs", "not compared" if check.output_error is None else f"{check.output_error:.1e}"),
        ("cosine", "not compared" if check.output_error is None else f"{check.cosine:.6f} (never decides)"),
        ("compared", f"{counted(check.tensors, 'tensor')} on {'; '.join(check.probes)}"),
    ]
    section("Evidence", rows if check.tensors else [])
    _show_gaps([check])


def show_targets(result: Targets) -> None:
    line(("Nothing here was checked on a board.", "bold"))
    evidence = {True: "real compiler", False: "documents"}
    section("Targets", ((t.name, "/".join(t.precisions), evidence[t.measured], t.title) for t in result.targets))
    rows: list[Sequence[Cell]] = []
    for rule in (rule for target in result.targets for rule in target.rules):
        rows.append((rule.rule, _status(rule.status), " ".join(rule.ops)))
        details = [rule.when and f"when {rule.when}", rule.unless and f"unless {rule.unless}"]
        details = [*details, rule.reason] if rule.status != "ok" else []
        rows += [("", "", detail) for detail in details if detail]
        rows.append(("", "", (f"{rule.evidence}: {rule.source}", "dim")))
    section("Rules", rows)


def _status(status: str) -> Cell:
    return status, _STATUS_STYLES.get(status, "dim")


def _cut_rows(outputs: Sequence[BodyOutput]) -> Rows:
    for position, (each, following) in enumerate(zip_longest(outputs, outputs[1:])):
        yield str(position), f"{each.name}  {wording.type_of(each)}"
        if following is None or following.reason != each.reason:
            yield "", (each.reason, "dim")


def _placement_rows(placements: Sequence[Placement]) -> Rows:
    several = len({each.input for each in placements}) > 1
    for each in placements:
        yield f"{each.input}: {each.step}" if several else each.step, each.where, f"{each.what}: {each.detail}"


def _show_gaps(checks: Sequence[Check]) -> None:
    gaps = list(dict.fromkeys(part for check in checks for part in check.unverified))
    section("Not verified", ([part] for part in gaps))
    section("Too sensitive to judge by", ([part] for check in checks[-1:] for part in check.sensitive))


def _pass_rows(report: PassReport) -> Rows:
    notes: list[Cell] = []
    for change in report.changes[:_CHANGES_SHOWN]:
        cost = wording.cost_change(change)
        notes.append(f"{change.node}: {change.summary}" + (f" ({cost})" if cost else ""))
    if hidden := report.changes[_CHANGES_SHOWN:]:
        notes.append((f"and {len(hidden)} more; --report lists all", "dim"))
    caveats = dict.fromkeys(caveat for change in report.changes for caveat in change.caveats)
    notes += [(f"caveat: {caveat}", "yellow") for caveat in caveats]
    for reason in dict.fromkeys(each.reason for each in report.skipped):
        nodes = [each.node for each in report.skipped if each.reason == reason]
        notes.append((f"left {abridged(nodes)}: {reason}", "yellow"))
    return [(report.name, wording.error(report.check), notes[0]), *(("", "", note) for note in notes[1:])]


def _show_target(target: Assessment, findings: Sequence[Finding], title: str, partitions: bool = True) -> None:
    section(title, _finding_rows(wording.grouped(findings, target.name)))
    stages = [("as it comes", target.before), ("converted", target.after)]
    section("Partitions", ((label, wording.partitioning(each)) for label, each in stages if partitions))
    if target.compiler:
        line()
        line((wording.compilation(target.compiler), "bold"))
        section("Layers off the NPU", wording.layers_off_the_npu(target.compiler))


def _finding_rows(groups: Iterable[list[Finding]]) -> Rows:
    for group in groups:
        first = group[0]
        fate = f"; {wording.fate(first)}" if wording.fate(first) else ""
        yield _status(first.status), (f"{wording.ops_of(group)}{fate}", "bold")
        yield "", " ".join(filter(None, (first.reason, first.advice)))
        if first.op_type != "Model":
            yield "", f"at {abridged([each.node for each in group])}"
        yield "", (f"rule {first.rule}; {first.evidence}: {first.source}", "dim")


def _side_by_side(result: Audit) -> Rows:
    """Each cell: as it comes, then after `convert`."""

    def count(target: Assessment, status: str) -> str:
        found = [each for each in result.findings if each.target == target.name]
        left = sum((each.after_convert or each.status) == status for each in found)
        return _changing(sum(each.status == status for each in found), left)

    yield "", *((f"{target.name} {target.precision}", "bold") for target in result.targets)
    for status in ("unsupported", "wrong", "cpu", "unknown"):
        yield _status(status), *(count(target, status) for target in result.targets)
    yield "crossings", *(_changing(each.before.crossings, each.after.crossings) for each in result.targets)
    yield "after convert", *(wording.outlook(result, target) for target in result.targets)


def _changing(before: int, after: int) -> str:
    return str(before) if before == after else f"{before} -> {after}"
