"""Reports as files."""

import json
from collections.abc import Sequence
from pathlib import Path

from prepfold.errors import InputError
from prepfold.io.outputs import Outputs, write_output
from prepfold.io.reading import PathLike
from prepfold.report import accuracy, projects, wording
from prepfold.report.plot import LossPlot
from prepfold.results import Audit, Build, Conversion, Forecast, Made

KINDS = (".json", ".html")
PROJECT_KINDS = (*KINDS, ".md", ".xml")


def check_report_path(path: PathLike, kinds: Sequence[str] = KINDS) -> None:
    if Path(path).suffix.lower() not in (*kinds, ".htm"):
        raise InputError(f"Cannot tell what kind of report {path} should be. End its name in {' or '.join(kinds)}.")


def claim_reports(reports: Sequence[str], *others: str | None) -> None:
    """Before the work, so that a refusal costs no time."""
    for path in reports:
        if Path(path).resolve() in [Path(each).resolve() for each in others if each]:
            raise InputError(f"--report and another flag both name {path}. Name another report.")
        Outputs(path).claim([Path(path)])


def write_report(result: Audit | Conversion | Forecast | Made, path: PathLike) -> None:
    """Write what `--json` prints, or one self-contained page, as the file's name says.

    The result of `make` may also be Markdown (.md) or JUnit XML (.xml).
    """
    check_report_path(path, PROJECT_KINDS if isinstance(result, Made) else KINDS)
    match Path(path).suffix.lower(), result:
        case ".json", _:
            text = json.dumps(result.to_json(), indent=2) + "\n"
        case ".md", Made() as made:
            text = projects.markdown(made)
        case ".xml", Made() as made:
            text = projects.junit(made)
        case _:
            text = _page(result)
    write_output(path, text.encode(errors="replace"))


def _page(result: Audit | Conversion | Forecast | Made) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined  # Only pages need it.

    loader = PackageLoader("prepfold.report", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    conversion = result if isinstance(result, Conversion) else None
    build = result if isinstance(result, Build) else None
    page = environment.get_template({Forecast: "forecast.html", Made: "project.html"}.get(type(result), "page.html"))
    helpers = {"wording": wording, "accuracy": accuracy, "projects": projects, "plot_of": LossPlot.of}
    return page.render(result=result, conversion=conversion, build=build, **helpers)
