"""Rockchip's RKNN."""

from pathlib import Path
from typing import TYPE_CHECKING

from prepfold.targets.files import Chip
from prepfold.vendors.base import CalibrationFormat, ModelSpec, PythonRuntime, Vendor
from prepfold.vendors.rknn import pass_through, settings

if TYPE_CHECKING:
    from prepfold.vendors.toolchain import Backend


def _tool(chip: Chip) -> "Backend":
    from prepfold.vendors.rknn.toolchain import TOOL  # It loads onnx, which settings do without.

    return TOOL


def _runner_constants(spec: ModelSpec) -> dict[str, object]:
    return {
        "MODEL": settings.artifact_name(spec),
        "BUILD_SCRIPT": Path(str(spec.file)).name,
        "BUILD_SOURCES": [spec.model_from_file, f"{spec.model_from_file}.data", spec.calibration],
    }


VENDOR = Vendor(
    ".rknn.py",
    settings.write,
    settings.simulate,
    check=settings.check,
    assumed_chip=settings.assumed_chip,
    builds_model=True,
    frame_notes=pass_through.frame_notes,
    calibration=lambda chip: CalibrationFormat(documented=True, normalized_by_tool=True, holds_codes=True),
    native_buffer=pass_through.native_buffer,
    native_stride=lambda width, chip: pass_through.row_pixels(width, chip.lanes),
    python_runtime=PythonRuntime(Path(__file__).with_name("board.py"), _runner_constants),
    tool=_tool,
)
