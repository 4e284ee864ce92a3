import functools
import os
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, Phase, settings

import prepfold
from prepfold.cli import main

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ["PREPFOLD_CACHE"] = "none"  # The tests of the cache name their own.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # As in a shell's background job, whose children inherit it.
    signal.signal(signal.SIGINT, signal.default_int_handler)

# Shrinking a failure takes minutes, and the examples are small as drawn.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def nothing_is_undone(request, monkeypatch):
    """Verification takes a wrong rewrite back, so the numbers of the result would never show it."""
    convert = prepfold.convert

    @functools.wraps(convert)
    def watched(*arguments, **options):
        result = convert(*arguments, **options)
        assert not [
            (report.name, each) for report in result.passes for each in report.skipped if "undone" in each.reason
        ]
        return result

    if not request.node.get_closest_marker("undoes"):
        monkeypatch.setattr(prepfold, "convert", watched)


@pytest.fixture(scope="session")
def corpus():
    if not os.environ.get("PREPFOLD_CORPUS"):
        pytest.skip("PREPFOLD_CORPUS does not name a folder of real models")
    return Path(os.environ["PREPFOLD_CORPUS"])


@pytest.fixture(scope="session")
def rknn_python():
    if not os.environ.get("PREPFOLD_RKNN_PYTHON"):
        pytest.skip("PREPFOLD_RKNN_PYTHON does not name an interpreter with rknn-toolkit2")
    return os.environ["PREPFOLD_RKNN_PYTHON"]


@pytest.fixture(scope="session")
def horizon_python():
    if not os.environ.get("PREPFOLD_HORIZON_PYTHON"):
        pytest.skip("PREPFOLD_HORIZON_PYTHON does not name an interpreter with hb_mapper")
    return os.environ["PREPFOLD_HORIZON_PYTHON"]


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the command line in an empty folder. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
