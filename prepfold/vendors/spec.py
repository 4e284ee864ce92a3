"""What a vendor's settings are written from, and held against."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from prepfold.frozen import Frozen
from prepfold.preprocess.description import Description
from prepfold.quantization.plan import Plan
from prepfold.targets.files import Chip

UNNAMED_MODEL = PurePath("model.onnx")


@dataclass(frozen=True)
class Port:
    """One input of the graph that the vendor's tool will read."""

    name: str
    shape: tuple[int | str, ...]
    stage: Description | None = None
    """What the vendor's input stage must do for it; None if it takes tensors as they are."""
    dtype: str = "float32"

    @property
    def fixed_shape(self) -> list[int] | None:
        """With a dynamic batch at 1. None if any other length is dynamic."""
        if any(isinstance(dim, str) for dim in self.shape[1:]):
            return None
        return [dim if isinstance(dim, int) else 1 for dim in self.shape]


@dataclass(frozen=True)
class ModelSpec(Frozen):
    """Everything that goes into a vendor's settings."""

    ports: Sequence[Port]
    chip: Chip | None = None
    model: PurePath = UNNAMED_MODEL
    file: PurePath | None = None
    """Where the settings will be saved, if that is known."""
    dynamic: bool = False
    sizes: Sequence[Mapping[str, int]] = ()
    """If one artifact is to take several: for each, the lengths of the ports' symbols."""
    quantized: bool = False
    """The model brings its own scales."""
    plan: Plan = field(default_factory=Plan)
    wide_nodes: Sequence[str] = ()
    """The names of the plan's wide nodes."""
    workarounds: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By the vendor's option. They come from data files, so a vendor takes only those that it knows."""
    calibration: str = "calibration"
    """The set's folder, from that of the settings."""
    artifact: str | None = None
    """The name of the chip's own model, if it is not to follow the ONNX file's."""
    optimize: str | None = None
    """One of the backend's levels, if not the usual one."""
    values_matter: bool = True
    """Otherwise only placement does, and calibration need not search for the best scales."""

    @property
    def model_from_file(self) -> str:
        """The model's path as the settings must spell it, from their own folder."""
        return os.path.relpath(self.model, self.file.parent) if self.file else str(self.model)

    @property
    def stages(self) -> list[tuple[int, Port, Description]]:
        return [(number, port, port.stage) for number, port in enumerate(self.ports) if port.stage]

    def artifact_name(self, suffix: str) -> str:
        return self.artifact or self.model.stem + suffix

    def script_command(self, suffix: str) -> tuple[str, str]:
        return "python", str(self.file or self.model.stem + suffix)


@dataclass(frozen=True)
class Checking:
    """What a vendor's file is held against."""

    ports: Sequence[Port]
    """Empty if the file is judged by itself."""
    chip: Chip
    options: Mapping[str, str] = field(default_factory=dict)
    """The values of the vendors' own flags."""
