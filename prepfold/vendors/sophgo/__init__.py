"""Sophgo's tpu-mlir, for the CV18xx and SG200x chips and for BM168x."""

from prepfold.vendors.base import CalibrationFormat, Vendor
from prepfold.vendors.sophgo import settings
from prepfold.vendors.sophgo.backend import BACKEND

_FIXES = {
    "channel-swap": "Feed the order that --customization_format names. --pixel_format is the model's own.",
    "normalized-twice": "With --fuse_preprocess the model normalizes: feed plain 0..255 pixels.",
    "not-normalized": "Without --fuse_preprocess, --mean and --scale are only recorded: apply them yourself.",
    "std-multiplied": "--scale multiplies: give 1 / std.",
    "layout": "Feed the layout that --customization_format names: PACKED is NHWC, and PLANAR is NCHW.",
    "row-stride": "On CV18xx, the rows of an NV12 frame are padded to 64 bytes, as `prepfold pack` writes them.",
}

VENDORS = [
    Vendor(
        "sophgo",
        ".sophgo.py",
        settings.write,
        settings.simulate,
        rounding=settings.ROUNDING,
        builds_model=True,
        padded=settings.padded,
        calibration=lambda chip: CalibrationFormat(documented=True),
        fixes=_FIXES,
        backend=lambda chip: BACKEND,
        takes_wide=True,
        takes_ranges=True,
    )
]
