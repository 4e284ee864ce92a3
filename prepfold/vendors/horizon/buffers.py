"""What Horizon's runtime and calibrator are fed."""

from collections.abc import Iterator, Mapping
from math import ceil

from prepfold.errors import InputError
from prepfold.preprocess.description import Description
from prepfold.targets.files import Chip
from prepfold.vendors.base import CalibrationFormat, Plane
from prepfold.vendors.horizon.reader import is_nash


def usual_source(chip: Chip | None) -> Mapping[str, str]:
    """The compiled model takes `pixel - 128`."""
    return {"source_dtype": "int8", **({"source_layout": "nhwc"} if chip and is_nash(chip.chip) else {})}


def check_source(d: Description) -> None:
    if (d.source_format, d.source_dtype) == ("nv12", "int8"):
        raise InputError("Horizon's runtime takes NV12 as plain bytes, not as int8. Add --source-dtype uint8.")


def frame_notes(d: Description, chip: Chip) -> Iterator[str]:
    if d.source_dtype == "uint8" and not d.yuv:
        yield "hrt_model_exec and the quantized ONNX take int8 instead: --source-dtype int8."


def planes(d: Description, chip: Chip) -> tuple[Plane, ...]:
    """hb_compile makes two inputs of NV12. The samples in D-Robotics' model zoo pad the rows of both."""
    if not is_nash(chip.chip) or d.source_format != "nv12" or d.frame_size is None:
        return ()
    width, height = d.frame_size
    alignment = 64 if chip.chip == "nash-p" else 32
    row_stride = ceil(width / alignment) * alignment
    return Plane("_y", height, width, 1, row_stride), Plane("_uv", height // 2, width // 2, 2, row_stride)


def calibration(chip: Chip) -> CalibrationFormat:
    for_hb_mapper = not is_nash(chip.chip)
    return CalibrationFormat(documented=True, normalized_by_tool=for_hb_mapper, raw=for_hb_mapper, listed=False)
