"""A forecast of int8 accuracy on a terminal."""

from prepfold.report import accuracy
from prepfold.report.layout import line, section
from prepfold.report.terminal import Rows, show_warnings
from prepfold.results import Accuracy, Forecast, Judgement

_LAYERS_SHOWN = 8


def show_forecast(result: Forecast) -> None:
    line((accuracy.verdict(result), "bold" if result.verdict.passed else "bold red"))
    show_verdict(result.verdict)
    show_outputs(result)
    section(accuracy.LAYERS_TITLE, _layer_rows(result) if result.layers else [])
    section("Simulated on the host, with no vendor tool", accuracy.basis(result))
    show_warnings(result.warnings)


def show_outputs(result: Accuracy) -> None:
    section(accuracy.title(result), ((each.name, accuracy.of_output(each)) for each in result.outputs))


def show_verdict(verdict: Judgement) -> None:
    section(accuracy.verdict_title(verdict), _verdict_rows(verdict))


def _verdict_rows(verdict: Judgement) -> Rows:
    for names, each, (first, *more) in accuracy.verdict_rows(verdict):
        yield names, ("passes", "green") if each.passed else ("FAILS", "bold red"), first
        yield from (("", "", text) for text in more)


def _layer_rows(result: Forecast) -> Rows:
    yield ("gain", "dim"), ("of the noise", "dim"), ("layer", "dim")
    shown = accuracy.to_blame(result, _LAYERS_SHOWN)
    for each in shown:
        yield f"{each.gain_db:+.1f} dB", f"{each.share:.0%}", (f"{each.name} ({each.op})", "bold")
        yield from (("", "", cause.text) for cause in each.causes)
    if hidden := len(result.layers) - len(shown):
        yield "", "", (f"and {hidden} more; --report lists all", "dim")
