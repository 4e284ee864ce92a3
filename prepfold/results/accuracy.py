"""How close an int8 model comes to the float one: as a vendor's simulator has it, or as `accuracy` forecasts it."""

from __future__ import annotations

from dataclasses import dataclass

from prepfold.results.base import Result


@dataclass(frozen=True, kw_only=True)
class TaskAgreement:
    """How many of the float model's answers the int8 one gives too."""

    kind: str
    """`classes` counts pictures, `mask` pixels, and `boxes` detections."""
    kept: int
    total: int
    invented: int = 0
    """Detections that the float model does not make."""


@dataclass(frozen=True, kw_only=True)
class OutputAccuracy:
    name: str
    snr_db: float | None
    """Over all pictures. None if the float model gives only zeros, or another shape."""
    small_part_snr_db: float | None = None
    """Where an output mixes magnitudes: that of the small channels alone, such as scores beside boxes."""
    agreement: float | None = None
    """For integers: the share that is equal."""
    task: TaskAgreement | None = None
    """Where the output is recognizably class scores, a mask or boxes."""


@dataclass(frozen=True, kw_only=True)
class Accuracy(Result):
    outputs: tuple[OutputAccuracy, ...]
    """The original's, in its order."""
    pictures: int
    judged_on: str
    """`images`, `calibration`, `held-out` (of the calibration pictures) or `synthetic`."""


@dataclass(frozen=True, kw_only=True)
class Weakness:
    id: str
    """`outliers`, `unequal-channels`, `unlike-parts`, `saturation` or `weights`."""
    text: str


@dataclass(frozen=True, kw_only=True)
class LayerLoss:
    name: str
    op: str
    """With what is fused into it, as in `Conv+Relu`."""
    tensor: str
    """Its result."""
    position: int
    """Among the layers, in the order in which they run."""
    gain_db: float
    """What the outputs would win back if this layer alone were kept in 16 bits."""
    share: float
    """Of the noise in the outputs."""
    snr_db: float | None
    """Of its own result, with all that has accumulated before it."""
    causes: tuple[Weakness, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Forecast(Accuracy):
    target: str
    scheme: str
    """How the target is taken to quantize, and how that is known."""
    calibration_pictures: int
    layers: tuple[LayerLoss, ...]
    """Worst first."""
    warnings: tuple[str, ...]
