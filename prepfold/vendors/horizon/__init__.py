"""The yaml of Horizon's hb_mapper and hb_compile, whose input node computes `(x - mean) * scale`."""

from typing import TYPE_CHECKING

from prepfold.targets.files import Chip
from prepfold.vendors.base import Vendor
from prepfold.vendors.horizon import buffers, checks, settings
from prepfold.vendors.horizon.reader import is_nash

if TYPE_CHECKING:
    from prepfold.vendors.toolchain import Backend


def _tool(chip: Chip) -> "Backend | None":
    from prepfold.vendors.horizon.toolchain import TOOL  # It loads onnx, which settings do without.

    return None if is_nash(chip.chip) else TOOL


VENDOR = Vendor(
    ".horizon.yaml",
    settings.write,
    check=checks.check,
    assumed_chip=settings.assumed_chip,
    builds_model=True,
    usual_source=buffers.usual_source,
    check_source=buffers.check_source,
    frame_notes=buffers.frame_notes,
    calibration=buffers.calibration,
    planes=buffers.planes,
    tool=_tool,
)
