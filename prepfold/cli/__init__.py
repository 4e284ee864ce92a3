"""The command line: a thin shell over the package's functions."""

import json
import re
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

import prepfold
from prepfold.cli import flags
from prepfold.report import terminal
from prepfold.report.builds import show_build, show_step
from prepfold.report.forecasts import show_forecast
from prepfold.report.layout import printable, with_progress
from prepfold.report.projects import show_list, show_made
from prepfold.report.saving import claim_reports
from prepfold.results import Result

R = TypeVar("R", bound=Result)

_HINTS = {
    "--scale": "Give each factor's reciprocal as --std, which takes fractions: --std 1/0.0171,1/0.0175,1/0.0174.",
    "extra argument": "Join the values of a list with commas: --mean 104,117,123.",
}


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        as_json = "--json" in context.args
        try:
            return super().invoke(context)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)  # Click would exit with 1, which means findings.
        except click.UsageError as error:
            hints = [hint for sign, hint in _HINTS.items() if sign in error.message]
            sentence = re.sub(r"(?<![.?])$", ".", error.format_message())
            _fail(" ".join([sentence, *(hints or ["--help lists the flags."])]), as_json, 2)
        except prepfold.PrepfoldError as error:
            _fail(str(error), as_json, 1 if isinstance(error, prepfold.VerificationError) else 2)
        except MemoryError:
            _fail("Memory ran out. Allow more, or check the sizes of the model's input and of the frames.", as_json, 2)


def _fail(message: str, as_json: bool, code: int) -> NoReturn:
    if as_json:
        click.echo(json.dumps({"error": message}))
    click.echo(f"Error: {printable(message)}", err=True)
    sys.exit(code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="prepfold")
def main() -> None:
    """Prepare an ONNX vision model for an NPU vendor's converter.

    Exit codes: 0 fine; 1 findings or a failed verification; 2 bad usage or input.
    """


def _write_reports(result: Any, paths: Sequence[str]) -> None:
    for path in paths:
        prepfold.write_report(result, path)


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
@flags.passes
@flags.images
@flags.runner
@flags.task
@click.option("--strict", is_flag=True, help="Exit 1 if findings are left.")
@flags.judging
@flags.toolchain
@flags.json
def convert(model: str, output: str, strict: bool, report: Sequence[str], as_json: bool, **options: Any) -> None:
    """Run the passes, verifying each, and write the model."""
    claim_reports(report, output)
    with redirect_stdout(sys.stderr):  # Whatever a user's pass prints must not spoil the JSON.
        result = prepfold.convert(model, output, progress=with_progress, **flags.given(options))
    _write_reports(result, report)
    is_judged = strict or result.fail_on or any(each.compiler and not each.compiler.built for each in result.targets)
    passed = not is_judged or all(each.passed for each in result.targets)
    then = result.settings.command if result.settings else ["prepfold", "verify", model, output]
    _finish(result, terminal.show_conversion, as_json, passed, then)


@main.command()
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="FILE", help="The chip's own model, such as net.rknn.")
@flags.target
@flags.toolchain
@flags.calibration
@flags.test_images
@flags.description
@flags.rewriting
@flags.passes
@flags.runner
@flags.task
@click.option("--optimize", metavar="LEVEL", help="The compiler's own level, such as 3 or O3.")
@flags.verdict
@click.option("--baseline", metavar="REPORT.json", help="Exit 1 if accuracy, CPU layers or cost are worse than there.")
@click.option("--tune/--no-tune", default=None, help="Search for a more accurate int8 build. [if plain int8 loses]")
@click.option("--max-cost", type=float, metavar="TIMES", help="For tuning: most traffic, over a plain build's. [1.3]")
@click.option("--min-snr", type=float, metavar="DB", help="Exit 1 below this signal to noise; --tune stops at it.")
@click.option("--strict", is_flag=True, help="Exit 1 if a layer is on the CPU.")
@flags.judging
@flags.cache
@flags.json
def build(model: str, output: str, as_json: bool, **options: Any) -> None:
    """Convert, compile with the vendor's tool, tune, and judge in its simulator."""
    with redirect_stdout(sys.stderr):
        result = prepfold.build(model, output, progress=with_progress, on_step=show_step, **flags.given(options))
    then = result.settings.command if result.settings and not result.attempts else ()
    _finish(result, show_build, as_json, result.passed, then)


@main.command()
@click.argument("names", metavar="[NAME[:TARGET]]...", nargs=-1)
@click.option("-f", "--file", metavar="FILE", default="prepfold.toml", help="The project file. [prepfold.toml]")
@click.option(
    "-j", "--jobs", type=click.IntRange(1), metavar="N", help="Builds at a time, memory allowing. [the cores]"
)
@flags.cache
@click.option("--toolchain", multiple=True, metavar="PYTHON", help="As for build. Repeatable, for several vendors.")
@click.option("--baseline", metavar="REPORT.json", help="Fail a build that is worse than in this earlier report.")
@click.option("--report", multiple=True, metavar="FILE", help="Write .json, .html, .md or JUnit .xml. Repeatable.")
@click.option("--list", "only_lists", is_flag=True, help="Check the file and list its builds, but make none.")
@click.option("--schema", is_flag=True, help="Print the JSON Schema of project files, for an editor.")
@flags.json
def make(names: Sequence[str], file: str, only_lists: bool, schema: bool, as_json: bool, **options: Any) -> None:
    """Build what is out of date in a project file."""
    if schema:
        from prepfold.cli.schema import project_schema

        click.echo(json.dumps(project_schema(build), indent=1))
    elif only_lists:
        _finish(prepfold.list_builds(names, file=file), show_list, as_json)
    else:
        result = prepfold.make(names, file=file, on_step=lambda name, text: show_step(f"[{name}] {text}"), **options)
        _finish(result, show_made, as_json, result.passed)


@main.command()
@click.argument("model")
@flags.target
@flags.calibration
@flags.test_images
@flags.description
@flags.rewriting
@flags.passes
@flags.task
@flags.verdict
@flags.report
@flags.json
def accuracy(model: str, report: Sequence[str], as_json: bool, **options: Any) -> None:
    """Forecast int8 accuracy with no vendor tool, and name the layers to blame."""
    claim_reports(report)
    with redirect_stdout(sys.stderr):
        result = prepfold.accuracy(model, progress=with_progress, **flags.given(options))
    _write_reports(result, report)
    _finish(result, show_forecast, as_json, result.verdict.passed, _building(model, result.target, options))


def _building(model: str, target: str, options: dict[str, Any]) -> list[str]:
    """The command that builds this model, if prepfold can run the target's compiler."""
    from prepfold.vendors.registry import backend_of, builtin_names, model_suffix, read_target

    if not (options["target"] or target in builtin_names()):  # A recipe has named a file.
        return []
    chip, _ = read_target(options["target"][0] if options["target"] else target)
    if not backend_of(chip):
        return []
    output = Path(model).stem + model_suffix(chip)
    return ["prepfold", "build", model, "-o", output, *flags.as_words(options)]


class _WithVendorFlags(click.Command):
    def get_params(self, context: click.Context) -> list[click.Parameter]:
        from prepfold.vendors.registry import vendor_flags  # Other commands need not wait for the vendors.

        own = [click.Option([each.name], metavar="|".join(each.choices), help=each.help) for each in vendor_flags()]
        return [*super().get_params(context), *own]


@main.command(cls=_WithVendorFlags)
@click.argument("model")
@flags.target
@flags.description
@flags.rewriting
@flags.images
@flags.judging
@flags.toolchain
@flags.json
def audit(model: str, report: Sequence[str], as_json: bool, **options: Any) -> None:
    """List what will fail, run on the CPU or be silently wrong."""
    claim_reports(report)
    result = prepfold.audit(model, progress=with_progress, **flags.given(options))
    _write_reports(result, report)
    then = []
    cut_for = next((each.name for each in result.targets if each.cut_would_help), None)
    curable = (each.target for each in result.findings if each.after_convert not in (None, each.status))
    if cured := cut_for or next(curable, None):
        options |= {
            "target": tuple(each for each in options["target"] if Path(each).stem.lower() == cured.lower()) or cured,
            "cut": "auto" if cut_for else options["cut"],
            "fail_on": None,
        }
        options = {key: value for key, value in options.items() if key in {each.name for each in convert.params}}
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
@flags.tail
@click.option("--outputs-only", is_flag=True, help="Do not compare inner tensors that share a name.")
@flags.json
def verify(original: str, converted: str, as_json: bool, **options: Any) -> None:
    """Compare two models, feeding each what it expects."""
    result = prepfold.verify(original, converted, progress=with_progress, **flags.given(options))
    _finish(result, terminal.show_check, as_json, result.passed)


@main.command()
@click.argument("model", required=False)
@click.option("--for", "vendor", metavar="VENDOR", help="A vendor or a library, such as rknn or opencv.")
@click.option("-o", "--output", metavar="FILE", help="Write the settings there instead of printing them.")
@click.option("--dynamic", is_flag=True, help="For an input stage that is set for each inference.")
@flags.description
@flags.target
@flags.precision
@flags.json
def settings(model: str | None, as_json: bool, **options: Any) -> None:
    """Print the preprocessing as a vendor's settings."""
    _finish(prepfold.settings(model, **flags.given(options)), terminal.show_settings, as_json)


@main.command()
@click.argument("model")
@click.argument("image")
@click.option("-o", "--output", required=True, metavar="PATH", help="A file; for a folder of pictures, a folder.")
@click.option("--native", is_flag=True, help="The NPU's own buffer: normalized, quantized, rows padded.")
@flags.attributes
@flags.description
@flags.target
@flags.precision
@flags.json
def pack(model: str, image: str, output: str, as_json: bool, **options: Any) -> None:
    """Write the exact bytes that the board wants, or a calibration set."""
    result = prepfold.pack(model, image, output, progress=with_progress, **flags.given(options))
    _finish(result, terminal.show_packed, as_json)


@main.command()
@click.argument("dump")
@click.option("-o", "--output", required=True, metavar="FILE", help="An .npy or .png file.")
@click.option("--shape", required=True, metavar="N,C,H,W", help="The tensor's shape in the model.")
@click.option("--layout", metavar="nchw|nhwc|nc1hwc2|nc1hwc0", help="How the board stores it.")
@click.option("--dtype", metavar="TYPE", help="int8, uint8, int16, int32, float16 or float32.")
@click.option("--block", type=click.IntRange(1), help="C2 or C0. [from the size]")
@click.option("--w-stride", type=click.IntRange(1), help="Pixels in a stored row. [from the size]")
@click.option("--quant", metavar="SCALE,ZP", help="Dequantize with (q - ZP) * SCALE.")
@flags.attributes
@flags.json
def unpack(dump: str, output: str, as_json: bool, **options: Any) -> None:
    """Turn a blocked or strided dump into an array or a picture."""
    _finish(prepfold.unpack(dump, output, **flags.given(options)), terminal.show_unpacked, as_json)


@main.command()
@click.argument("model")
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
@click.option(
    "--board-output", multiple=True, metavar="[NAME=]FILE", help=".npy, raw, text, or pasted numbers. Repeatable."
)
@click.option(
    "--board-dtype", metavar="TYPE", help="Of raw outputs: float32, float16, int32, int16, int8, uint8. [from the size]"
)
@click.option("--board-quant", metavar="SCALE,ZP", help="Dequantize the outputs with (q - ZP) * SCALE.")
@flags.calibration
@click.option("--board-input", metavar="FILE", help="The buffer that was fed, to hold against what pack writes.")
@click.option("--native", is_flag=True, help="That buffer is the NPU's own, as from pack --native.")
@flags.tail
@click.option("--no-pairs", is_flag=True, help="Try single mistakes only, which is faster.")
@flags.description
@flags.target
@flags.precision
@flags.json
def diagnose(model: str, images: Sequence[str], no_pairs: bool, as_json: bool, **options: Any) -> None:
    """Name the mistake that explains a wrong output from the board."""
    result = prepfold.diagnose(model, images, pairs=not no_pairs, progress=with_progress, **flags.given(options))
    _finish(result, terminal.show_diagnosis, as_json)
