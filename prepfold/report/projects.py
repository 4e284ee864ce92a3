"""A project's builds as one table: on a terminal, in Markdown, and as JUnit XML."""

import re
from xml.etree import ElementTree

from prepfold.report.layout import Cell, line, printable, section
from prepfold.report.wording import counted
from prepfold.results import BuildList, Made, ProjectBuild

HEADINGS = ("Model", "Chip", "Verdict", "CPU layers", "Cost", "Time")
NOTE = "Verdicts are from the vendors' simulators, and costs are their compilers' estimates. Nothing ran on a board."


def row(each: ProjectBuild) -> tuple[str, ...]:
    layers = each.build.cpu_layers if each.build else None
    time = "cached" if each.cached else f"{each.seconds:.0f} s"
    return each.name, each.target, _verdict(each), "" if layers is None else str(len(layers)), _cost(each), time


def summary(result: Made) -> str:
    failed, cached = sum(not each.passed for each in result.builds), sum(each.cached for each in result.builds)
    unbuilt = sum(each.passed and not (each.build and each.build.artifact) for each in result.builds)
    counts = {"passed": len(result.builds) - failed - unbuilt, "NOT compiled": unbuilt, "failed": failed}
    outcomes = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
    return f"{counted(len(result.builds), 'build')}: {outcomes}." + (f" {cached} cached." if cached else "")


def remarks(result: Made) -> list[tuple[str, str]]:
    """By build: why it failed, and its warnings."""
    found = []
    for each in result.builds:
        said = [f"Failed: {each.problem}."] if each.problem else []
        found += [
            (f"{each.name}:{each.target}", text) for text in (*said, *(each.build.warnings if each.build else ()))
        ]
    return found


def show_made(result: Made) -> None:
    section("Failures and warnings", remarks(result))
    rows: list[list[Cell]] = [[(each, "dim") for each in HEADINGS]]
    for each in result.builds:
        name, target, verdict, *rest = row(each)
        rows.append([name, target, (verdict, "green" if each.passed else "bold red"), *rest])
    section("Builds", rows)
    line()
    line((summary(result), "bold green" if result.passed else "bold red"))


def show_list(result: BuildList) -> None:
    section("Builds", [(f"{each.name}:{each.target}", each.model, each.artifact) for each in result.builds])


def markdown(result: Made) -> str:
    rows = [HEADINGS, ["---"] * len(HEADINGS), *([_as_text(cell) for cell in row(each)] for each in result.builds)]
    parts = [f"**prepfold: {summary(result)}**", "\n".join(f"| {' | '.join(cells)} |" for cells in rows)]
    parts.append("\n".join(f"- {_as_text(build)}: {_as_text(text)}" for build, text in remarks(result)))
    return "\n\n".join(filter(None, (*parts, NOTE))) + "\n"


def junit(result: Made) -> str:
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name="prepfold", tests=str(len(result.builds)))
    for each in result.builds:
        case = ElementTree.SubElement(suite, "testcase", classname=each.name, name=printable(each.target))
        case.set("time", str(each.seconds))
        if not each.passed:
            ElementTree.SubElement(case, "failure" if each.build else "error", message=printable(str(each.problem)))
        elif each.build and not each.build.artifact:
            ElementTree.SubElement(case, "skipped", message="prepfold cannot run this chip's compiler")
        figures = (f"{heading}: {cell}" for heading, cell in zip(HEADINGS, row(each), strict=True) if cell)
        ElementTree.SubElement(case, "system-out").text = "\n".join(map(printable, figures))
    for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, encoding="unicode")}\n'


def _verdict(each: ProjectBuild) -> str:
    if not (each.build and each.build.verdict):
        return "NOT compiled" if each.passed else "failed"
    worst = min(each.build.verdict.outputs, key=lambda output: (output.value or 0) - output.needed)
    kept = "" if worst.value is None else f", {worst.value:.1%} of {worst.metric}"
    return ("passed" if each.passed else "failed") + kept


def _cost(each: ProjectBuild) -> str:
    """The memory traffic, and what tuning has added to it."""
    compiler = each.build.targets[0].compiler if each.build else None
    if not (each.build and compiler and compiler.built):
        return ""
    parts = [f"{compiler.estimates['traffic_kb']:,.0f} kB"] if "traffic_kb" in compiler.estimates else []
    return ", ".join([*parts, *(f"{one.cost:.2f}x" for one in each.build.candidates if one.chosen and one.cost)])


def _as_text(text: str) -> str:
    """No name may become markup, a link or a mention."""
    escaped = re.sub(r"[\\`*_\[\]<>|&~!#$]", r"\\\g<0>", printable(text))
    return re.sub(r"(@|://|www\.)", "\\1\N{WORD JOINER}", escaped)
