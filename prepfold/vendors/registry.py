"""Finding the vendors: each folder here has a `VENDORS`, and may have target files in `targets/`."""

import re
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType
from typing import Any

import prepfold.targets
import prepfold.vendors
from prepfold.errors import InputError, in_file
from prepfold.io.reading import read_text
from prepfold.preprocess.imported import Imported
from prepfold.targets.files import Chip, Library
from prepfold.targets.verdicts import Verdict
from prepfold.vendors.backend import Backend
from prepfold.vendors.base import NO_VENDOR, FileFormat, Flag, Vendor
from prepfold.vendors.spec import Checking


@cache
def packages() -> list[ModuleType]:
    found = (each.name for each in iter_modules(prepfold.vendors.__path__, "prepfold.vendors.") if each.ispkg)
    return [import_module(name) for name in sorted(found)]


def vendors() -> dict[str, Vendor]:
    return {vendor.name: vendor for package in packages() for vendor in package.VENDORS}


def vendor_of(chip: Chip | None) -> Vendor:
    """A chip without a vendor gets one that offers nothing."""
    return vendors()[chip.vendor] if chip and chip.vendor else NO_VENDOR


def model_suffix(chip: Chip) -> str:
    return chip.model_suffix or vendor_of(chip).model_suffix


def backend_of(chip: Chip) -> Backend | None:
    return vendor_of(chip).backend(chip)


def vendor_flags() -> list[Flag]:
    return [flag for each in vendors().values() if each.file_format for flag in each.file_format.flags]


def target_library() -> Library:
    folders = [Path(package.__path__[0], "targets") for package in packages()]
    return Library((Path(prepfold.targets.__path__[0], "data"), *folders), tuple(vendors()))


def read_target(name: str, precision: str | None = None) -> tuple[Chip, dict[str, Any]]:
    """A built-in target, or the one in a TOML file, with all its entries."""
    return target_library().read(name, precision)


def builtin_names() -> list[str]:
    return target_library().names


def builtin_for(chip: Chip) -> str | None:
    """The built-in target for the same hardware: a user's own file does not travel with a model."""
    if chip.name in builtin_names():
        return chip.name
    for name in builtin_names() if chip.vendor else ():
        other, _ = read_target(name)
        if (other.vendor, other.chip) == (chip.vendor, chip.chip):
            return name
    return None


@dataclass(frozen=True)
class VendorFile:
    path: str
    vendor: str
    format: FileFormat
    text: str

    @staticmethod
    def of(path: str, text: str) -> "VendorFile | None":
        code = re.sub(r"#.*", "", text)
        for name, vendor in vendors().items():
            if vendor.file_format and re.search(vendor.file_format.sign, code):
                return VendorFile(path, name, vendor.file_format, text)
        return None

    @staticmethod
    def open(path: str) -> "VendorFile":
        if file := VendorFile.of(path, read_text(path)):
            return file
        titles = ", ".join(each.file_format.title for each in vendors().values() if each.file_format)
        raise InputError(f"{path} is no training framework's file, and no {titles}. If it is a recipe, use --recipe.")

    def inputs(self) -> list[Imported]:
        with in_file(self.path):
            return self.format.read(self.text)

    def verdicts(self, checking: Checking) -> list[Verdict]:
        with in_file(self.path):
            return list(self.format.check(self.text, checking))
