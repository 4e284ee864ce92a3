"""The command line: a thin shell over the package's functions."""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

import prepfold
from prepfold.cli import flags
from prepfold.report import terminal
from prepfold.report.layout import printable
from prepfold.results import Result

R = TypeVar("R", bound=Result)


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        as_json = "--json" in context.args
        try:
            return super().invoke(context)
        except (prepfold.PrepfoldError, click.UsageError) as error:
            message = error.format_message() if isinstance(error, click.UsageError) else str(error)
            if as_json:
                click.echo(json.dumps({"error": message}))
            if isinstance(error, click.UsageError):
                raise
            click.echo(f"Error: {printable(message)}", err=True)
            sys.exit(1 if isinstance(error, prepfold.VerificationError) else 2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="prepfold")
def main() -> None:
    """Prepare an ONNX vision model for an NPU vendor's converter.

    Exit codes: 0 fine; 1 findings or a failed verification; 2 bad usage or input.
    """


def _finish(
    result: R, show: Callable[[R], None], as_json: bool, passed: bool = True, then: Sequence[str] = ()
) -> NoReturn:
    if as_json:
        click.echo(json.dumps(result.to_json(), indent=2))
    else:
        show(result)
        terminal.show_next(then)
    sys.exit(0 if passed else 1)


@main.command()
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="FILE", help="Where to write the converted model.")
@flags.description
@flags.target
@flags.rewriting
@flags.images
@click.option("--strict", is_flag=True, help="Exit 1 if findings are left.")
@flags.judging
@flags.json
def convert(model: str, output: str, strict: bool, report: Sequence[str], as_json: bool, **options: Any) -> None:
    """Run the passes, verifying each, and write the model."""
    result = prepfold.convert(model, output, **flags.given(options))
    for path in report:
        prepfold.write_report(result, path)
    passed = not (strict or options["fail_on"]) or all(each.passed for each in result.targets)
    _finish(result, terminal.show_conversion, as_json, passed, then=["prepfold", "verify", model, output])


@main.command()
@click.argument("model")
@flags.target
@flags.description
@flags.rewriting
@flags.judging
@flags.json
def audit(model: str, report: Sequence[str], as_json: bool, **options: Any) -> None:
    """List what will fail, run on the CPU or be silently wrong."""
    result = prepfold.audit(model, **flags.given(options))
    for path in report:
        prepfold.write_report(result, path)
    then = []
    if cured := next((each.target for each in result.findings if each.fixable), None):
        options |= {
            "target": tuple(each for each in options["target"] if Path(each).stem.lower() == cured.lower()) or cured,
            "fail_on": None,
        }
        then = ["prepfold", "convert", model, "-o", f"{Path(model).stem}.{cured}.onnx", *flags.as_words(options)]
    _finish(result, terminal.show_audit, as_json, result.passed, then)


@main.command()
@click.argument("target", required=False)
@flags.json
def targets(target: str | None, as_json: bool) -> None:
    """List the targets, or show one's rules and their sources."""
    _finish(prepfold.list_targets(target), terminal.show_targets, as_json)


@main.command()
@click.argument("original")
@click.argument("converted")
@flags.description
@flags.images
@click.option("--outputs-only", is_flag=True, help="Do not compare inner tensors that share a name.")
@flags.json
def verify(original: str, converted: str, as_json: bool, **options: Any) -> None:
    """Compare two models, feeding each what it expects."""
    result = prepfold.verify(original, converted, **flags.given(options))
    _finish(result, terminal.show_check, as_json, result.passed)
