"""The vendors by name, and telling their files apart."""

import re
from dataclasses import dataclass

from prepfold.errors import InputError, in_file
from prepfold.files import read_text
from prepfold.vendors import runtimes
from prepfold.vendors.aipp import settings as aipp
from prepfold.vendors.aipp import svp
from prepfold.vendors.base import Imported, Vendor
from prepfold.vendors.horizon import settings as horizon
from prepfold.vendors.rknn import settings as rknn

VENDORS: dict[str, Vendor] = {
    "rknn": rknn.VENDOR,
    "horizon": horizon.VENDOR,
    "aipp": aipp.VENDOR,
    "svp": svp.VENDOR,
    **runtimes.VENDORS,
}
_SIGNS = {
    "horizon": r"input_parameters",
    "svp": r"aapp_op|model_format|input_format\W+(\w+_(PLANAR|PACKAGE)|Y[UV]{2}4\d\d(SP)?)\b",
    "aipp": r"aipp_op",
    "rknn": r"\.config\(|target_platform",
}


@dataclass(frozen=True)
class VendorFile:
    path: str
    vendor: str
    text: str

    @staticmethod
    def open(path: str) -> "VendorFile":
        text = read_text(path)
        code = re.sub(r"#.*", "", text)
        vendor = next((name for name, sign in _SIGNS.items() if re.search(sign, code)), None)
        if vendor is None:
            raise InputError(f"{path} is no AIPP cfg, Horizon yaml or RKNN script. If it is a recipe, use --recipe.")
        return VendorFile(path, vendor, text)

    def inputs(self) -> list[Imported]:
        read = VENDORS[self.vendor].read
        assert read
        with in_file(self.path):
            return read(self.text)
