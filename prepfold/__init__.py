"""Prepare ONNX vision models for NPU converters.

Only the names exported here are public. The commands load on first use, since onnx is slow to import.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from prepfold.errors import InputError, PrepfoldError, VerificationError
from prepfold.options import Options, Preprocessing
from prepfold.results import Audit, Change, Check, Conversion, Cost, Finding, PassReport, Placement, Skipped

if TYPE_CHECKING:
    from prepfold.commands.audit import audit
    from prepfold.commands.convert import convert
    from prepfold.commands.verify import verify

__all__ = [
    "Audit",
    "Change",
    "Check",
    "Conversion",
    "Cost",
    "Finding",
    "InputError",
    "Options",
    "PassReport",
    "Placement",
    "PrepfoldError",
    "Preprocessing",
    "Skipped",
    "VerificationError",
    "audit",
    "convert",
    "verify",
]

_COMMANDS = {"audit": "audit", "convert": "convert", "verify": "verify"}

if not TYPE_CHECKING:  # A type checker would take every misspelt name for a lazy one.

    def __getattr__(name):
        if name not in _COMMANDS:
            raise AttributeError(f"module 'prepfold' has no attribute {name!r}")
        return getattr(import_module(f"prepfold.commands.{_COMMANDS[name]}"), name)
