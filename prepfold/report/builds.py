"""A build on a terminal. It is long work, so what matters most comes last, where the eye rests."""

import click

from prepfold.report import accuracy, wording
from prepfold.report.forecasts import show_outputs, show_verdict
from prepfold.report.layout import line, printable, section
from prepfold.report.terminal import Rows, show_details, show_warnings
from prepfold.results import Build


def show_step(text: str) -> None:
    click.echo(printable(text), err=True)


def show_build(result: Build) -> None:
    show_details(result)
    attempts = [(str(number), wording.attempt(each)) for number, each in enumerate(result.attempts, 1)]
    section("Attempts", attempts if len(attempts) > 1 else [])
    section(accuracy.CANDIDATES_TITLE, _candidate_rows(result) if result.candidates else [])
    section(accuracy.STEPS_TITLE, accuracy.step_rows(result.steps))
    section("Result", wording.build_rows(result))
    if result.accuracy:
        show_outputs(result.accuracy)
    if result.verdict:
        show_verdict(result.verdict)
    show_warnings(result.warnings)
    if result.cached:
        line()
        line(("Nothing that this build depends on has changed, so it is from the cache.", "dim"))
    style = "bold green" if result.artifact and result.targets[0].passed else "bold yellow"
    line()
    line((wording.verdict(result), style if result.passed else "bold red"))


def _candidate_rows(result: Build) -> Rows:
    """Changes name layers and run long, so each has a line of its own."""
    yield "", ("cost", "dim"), ("time", "dim"), ("change and accuracy", "dim")
    rows = zip(result.candidates, accuracy.candidate_rows(result.candidates), strict=True)
    for number, (each, (change, figures, cost, time, outcome)) in enumerate(rows, 1):
        yield str(number), cost, time, (change, "bold")
        style = "bold green" if each.chosen else "yellow"
        yield "", "", "", ("; ".join(filter(None, (figures, outcome))), style)
