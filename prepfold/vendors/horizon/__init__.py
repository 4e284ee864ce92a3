"""The yaml of Horizon's hb_mapper and hb_compile, whose input node computes `(x - mean) * scale`."""

from pathlib import Path

from prepfold.vendors.base import FileFormat, Vendor
from prepfold.vendors.horizon import buffers, checks, reader, settings
from prepfold.vendors.horizon.backend import BACKEND

_FIXES = {
    "channel-swap": "Set input_type_train to what the model was trained on, and input_type_rt to what you feed.",
    "int8-wrap": "hrt_model_exec and the .bin take RGB and BGR as int8 pixel - 128, but NV12 as plain uint8. "
    "HB_ONNXRuntime subtracts by itself: give it uint8.",
    "normalized-twice": "mean_value and scale_value already normalize: feed plain pixels, or set norm_type: "
    "no_preprocess.",
    "not-normalized": "Set mean_value and scale_value, and norm_type: data_mean_and_scale.",
    "std-multiplied": "scale_value multiplies: give 1 / std.",
    "layout": "Feed the layout that input_layout_rt names.",
    "yuv-range": "Set input_space_and_range: bt601_video for frames from OpenCV or video, regular for full range.",
}

VENDORS = [
    Vendor(
        "horizon",
        ".horizon.yaml",
        settings.write,
        file_format=FileFormat("Horizon yaml", "input_parameters", reader.read, checks.check),
        assumed_chip=settings.assumed_chip,
        builds_model=True,
        usual_source=buffers.usual_source,
        check_source=buffers.check_source,
        frame_notes=buffers.frame_notes,
        calibration=buffers.calibration,
        planes=buffers.planes,
        c_runtime=lambda chip: None if reader.is_nash(chip.chip) else Path(__file__).parent,
        fixes=_FIXES,
        backend=lambda chip: None if reader.is_nash(chip.chip) else BACKEND,
        takes_wide=True,
    )
]
