"""The names of the files that a build leaves."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from prepfold.conversion.lowered import LoweredModel, adjusted_path, qdq_path
from prepfold.graph import Graph
from prepfold.graph.storage import tail_path
from prepfold.io.outputs import Outputs
from prepfold.targets.files import Chip
from prepfold.vendors.registry import vendor_of
from prepfold.vendors.spec import ModelSpec


@dataclass(frozen=True)
class BuildPaths:
    artifact: Path

    def beside(self, suffix: str) -> Path:
        return self.artifact.with_name(self.artifact.stem + suffix)

    @property
    def body(self) -> Path:
        return self.beside(".npu.onnx")

    @property
    def calibration(self) -> Path:
        # Vendors' lists are parted by spaces or semicolons. Escaping keeps different names apart.
        stem = re.sub(r"[\s;%]", lambda match: quote(match[0]), self.artifact.stem)
        return self.artifact.with_name(f"{stem}.calibration")

    @property
    def log(self) -> Path:
        return self.beside(".log")

    @property
    def failed_log(self) -> Path:
        return self.beside(".failed.log")

    @property
    def failed_piece(self) -> Path:
        return self.beside(".failed.onnx")

    @property
    def rejected(self) -> "BuildPaths":
        """For a model that was built and did not pass."""
        return BuildPaths(self.beside(f".rejected{self.artifact.suffix}"))

    def claim(self, outputs: Outputs, original: Graph, chip: Chip, is_calibrated: bool) -> None:
        """All that a build may write, so that nothing is refused after the compiler's minutes."""
        vendor = vendor_of(chip)
        outputs.claim([self.body, tail_path(self.body)])
        if chip.vendor:
            outputs.claim([self.beside(vendor.suffix)])
        if vendor.backend(chip):
            outputs.claim([self.artifact, self.log, self.failed_log, self.failed_piece, adjusted_path(self.body)])
        if vendor.reads_qdq:
            outputs.claim([qdq_path(self.body)])
        if is_calibrated and (vendor.calibration(chip).listed or len(original.inputs) == 1):
            outputs.claim_folder(self.calibration)
        elif is_calibrated:
            for number in range(len(original.inputs)):
                outputs.claim_folder(self.calibration.with_name(f"{self.calibration.name}_{number}"))

    def spec(self, model: LoweredModel, level: str | None) -> ModelSpec:
        return replace(
            model.spec(self.body),
            file=self.beside(vendor_of(model.job.target).suffix),
            calibration=self.calibration.name,
            artifact=self.artifact.name,
            optimize=level,
        )
