"""Prepare ONNX vision models for NPU converters.

Only the names exported here are public. The commands load on first use, since onnx is slow to import.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from prepfold.errors import InputError, PrepfoldError, VerificationError
from prepfold.options.keywords import Options, Preprocessing
from prepfold.report.saving import write_report
from prepfold.results import (
    Audit,
    Build,
    BuildList,
    Check,
    Conversion,
    Diagnosis,
    Finding,
    Forecast,
    Made,
    Packed,
    Settings,
    Targets,
    Unpacked,
)

if TYPE_CHECKING:
    from prepfold.commands.accuracy import accuracy
    from prepfold.commands.audit import audit
    from prepfold.commands.build import build
    from prepfold.commands.convert import convert
    from prepfold.commands.diagnose import diagnose
    from prepfold.commands.make import list_builds, make
    from prepfold.commands.pack import pack
    from prepfold.commands.settings import settings
    from prepfold.commands.targets import list_targets
    from prepfold.commands.unpack import unpack
    from prepfold.commands.verify import verify

__all__ = [
    "Audit",
    "Build",
    "BuildList",
    "Check",
    "Conversion",
    "Diagnosis",
    "Finding",
    "Forecast",
    "InputError",
    "Made",
    "Options",
    "Packed",
    "PrepfoldError",
    "Preprocessing",
    "Settings",
    "Targets",
    "Unpacked",
    "VerificationError",
    "accuracy",
    "audit",
    "build",
    "convert",
    "diagnose",
    "list_builds",
    "list_targets",
    "make",
    "pack",
    "settings",
    "unpack",
    "verify",
    "write_report",
]

# onnxruntime's builds report to Microsoft by default, and keep a database for that in the home folder.
if "ORT_DISABLE_TELEMETRY" not in os.environ:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if sys.modules.get("onnxruntime"):  # It reads the variable only once, as it is imported.
        sys.modules["onnxruntime"].disable_telemetry_events()

_COMMANDS = {name: name.removeprefix("list_") for name in __all__ if name not in globals()} | {"list_builds": "make"}

if not TYPE_CHECKING:  # A type checker would take every misspelt name for a lazy one.

    def __getattr__(name):
        if name not in _COMMANDS:
            raise AttributeError(f"module 'prepfold' has no attribute {name!r}")
        return getattr(import_module(f"prepfold.commands.{_COMMANDS[name]}"), name)
