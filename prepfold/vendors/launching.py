"""Finding the interpreter that has a vendor's compiler."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from prepfold.errors import InputError
from prepfold.targets.files import Chip
from prepfold.vendors.registry import vendor_of
from prepfold.vendors.toolchain import Backend, Toolchain

VARIABLE = "PREPFOLD_TOOLCHAIN"


def tool_for(chip: Chip) -> Backend | None:
    return vendor_of(chip).tool(chip)


def toolchain_for(chip: Chip, python: str | None = None, seconds: float | None = None) -> Toolchain:
    """By default the one that the environment names, or else this interpreter."""
    tool = tool_for(chip)
    assert tool
    python = python or os.environ.get(tool.variable) or os.environ.get(VARIABLE)
    if not python and not find_spec(tool.package):
        raise InputError(
            f"Building for {chip.name} needs {tool.name}. {tool.installing} Or name it in {tool.variable}."
        )
    # A virtual environment's python is a link, which must not be followed.
    found = Path(shutil.which(python) or python).expanduser().absolute() if python else Path(sys.executable)
    if found.is_dir():
        raise InputError(f"{python} is a folder. Name the interpreter in it, such as {found / 'bin' / 'python'}.")
    return Toolchain(tool, str(found), seconds)
