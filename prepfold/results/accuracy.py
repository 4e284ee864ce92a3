"""How close an int8 model comes to the float one: as a vendor's simulator has it, or as `accuracy` forecasts it."""

from __future__ import annotations

from dataclasses import dataclass, field

from prepfold.results.base import Result


@dataclass(frozen=True, kw_only=True)
class TaskAgreement:
    """How many of the float model's answers the int8 one gives too."""

    kind: str
    """`classes` counts pictures, `mask` pixels, `boxes` detections, and `lines` lines of text."""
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
class LabelScore:
    """One of the task's usual metrics, against `--labels`."""

    metric: str
    pictures: int
    float_model: float
    chip: float


@dataclass(frozen=True, kw_only=True)
class OutputJudgement:
    name: str
    task: str
    reason: str
    """Why it is taken to be that task."""
    metric: str
    value: float | None
    """The agreement, from 0 to 1. None if the float model finds nothing on these pictures."""
    needed: float
    margin: float
    """By so much the value may be off, with this many pictures."""
    is_finite: bool
    passed: bool
    labels: tuple[LabelScore, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ShapeJudgement:
    """At one of the shapes of a model that takes several."""

    inputs: dict[str, tuple[int, ...]]
    passed: bool
    outputs: tuple[OutputJudgement, ...]


@dataclass(frozen=True, kw_only=True)
class Example:
    """One picture. Each pair has the float model first and the chip second."""

    name: str
    output: str
    agreement: float
    answers: tuple[str, str]
    pictures: tuple[str, str]
    """As data addresses, with the answers drawn."""


@dataclass(frozen=True, kw_only=True)
class Judgement(Result):
    """The verdict."""

    passed: bool
    pictures: int
    copies: int
    """Altered ones. They are the `pictures` if those were judged on `altered`, and otherwise come on top."""
    judged_on: str
    outputs: tuple[OutputJudgement, ...]
    """Of several shapes, at the worst."""
    shapes: tuple[ShapeJudgement, ...] = ()
    _examples: tuple[Example, ...] = field(default=(), repr=False, compare=False)

    @property
    def headroom(self) -> float:
        """By how much its weakest output passes."""
        return min((each.value - each.needed for each in self.outputs if each.value is not None), default=0)

    @property
    def examples(self) -> tuple[Example, ...]:
        """The worst pictures."""
        return self._examples


@dataclass(frozen=True, kw_only=True)
class Accuracy(Result):
    outputs: tuple[OutputAccuracy, ...]
    """The original's, in its order."""
    pictures: int
    judged_on: str
    """`images`, `held-out` (of the calibration pictures), `altered` (copies of those) or `synthetic`."""
    verdict: Judgement
    task_snr_db: float = 0.0
    """Over all outputs, with each value's error weighed by what it means for its task."""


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
