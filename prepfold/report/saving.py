"""Reports as files."""

import json
from pathlib import Path

from prepfold.errors import InputError
from prepfold.io.outputs import write_output
from prepfold.io.reading import PathLike
from prepfold.report import accuracy, wording
from prepfold.report.plot import LossPlot
from prepfold.results import Audit, Build, Conversion, Forecast


def check_report_path(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".json", ".html", ".htm"):
        raise InputError(f"Cannot tell what kind of report {path} should be. End its name in .json or .html.")


def write_report(result: Audit | Conversion | Forecast, path: PathLike) -> None:
    """Write what `--json` prints, or one self-contained page, as the file's name says."""
    check_report_path(path)
    is_json = Path(path).suffix.lower() == ".json"
    text = json.dumps(result.to_json(), indent=2) + "\n" if is_json else _page(result)
    write_output(path, text.encode(errors="replace"))


def _page(result: Audit | Conversion | Forecast) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined  # Only pages need it.

    loader = PackageLoader("prepfold.report", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    conversion = result if isinstance(result, Conversion) else None
    build = result if isinstance(result, Build) else None
    page = environment.get_template("forecast.html" if isinstance(result, Forecast) else "page.html")
    helpers = {"wording": wording, "accuracy": accuracy, "plot_of": LossPlot.of}
    return page.render(result=result, conversion=conversion, build=build, **helpers)
