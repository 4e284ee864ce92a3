"""What `convert` and `verify` return."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from prepfold.results.audits import Assessment, Finding
from prepfold.results.base import Result
from prepfold.results.boards import Settings

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True, kw_only=True)
class Check(Result):
    """A comparison of two models. Errors are fractions of a tensor's largest magnitude."""

    passed: bool
    max_error: float
    """Over the outputs and the tensors where the models rejoin."""
    output_error: float | None
    tolerance: float | None
    """None for an approximate rewrite, whose error is only measured."""
    cosine: float
    """The lowest over the outputs. It never decides."""
    tensor: str | None
    """The first tensor that is off or, if none is, the one with the largest error."""
    tensors: int
    probes: tuple[str, ...]
    problem: str | None
    unverified: tuple[str, ...]
    sensitive: tuple[str, ...]
    """Tensors left out of the errors, because rounding alone moves them as much in the original."""


@dataclass(frozen=True, kw_only=True)
class Cost:
    """An estimate for choosing between rewrites, not a measurement."""

    traffic_bytes: int = 0
    multiply_adds: int = 0


@dataclass(frozen=True, kw_only=True)
class Change:
    node: str
    summary: str
    exact: bool = True
    cost_before: Cost | None = None
    cost_after: Cost | None = None
    caveats: tuple[str, ...] = ()
    """What the new nodes lean on that the vendor does not document."""


@dataclass(frozen=True, kw_only=True)
class Skipped:
    node: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class PassReport:
    name: str
    changes: tuple[Change, ...]
    skipped: tuple[Skipped, ...]
    check: Check | None
    """None if the pass changed nothing."""


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where one step of one input's preprocessing went."""

    input: str
    step: str
    what: str
    where: str
    """`weights`, `nodes`, `vendor`, or `nowhere` if the step cancels against one in the model."""
    detail: str


@dataclass(frozen=True, kw_only=True)
class Rounding:
    """What a vendor's input stage adds by its own integer and fp16 arithmetic, in simulation."""

    pixel_levels: float
    output_error: float | None


@dataclass(frozen=True, kw_only=True)
class BoxMapping:
    """A point in the model's input lies at `(point - offset) / scale` in the frame; both are x, y."""

    scale: tuple[float, float]
    offset: tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class BodyOutput:
    name: str
    dtype: str
    shape: tuple[int | None, ...]
    """None for a dynamic length."""
    reason: str
    """Why the cut is there."""


@dataclass(frozen=True, kw_only=True)
class Conversion(Result):
    output: str | None
    tail: str | None = None
    """The tail's file, if the model was cut and written."""
    body_outputs: tuple[BodyOutput, ...] = ()
    """If the model was cut: in the order in which the tail takes them."""
    runners: tuple[str, ...] = ()
    """The files of code for the board that were written."""
    library: str | None = None
    """The folder of the C library and its example, if one was written."""
    targets: tuple[Assessment, ...]
    """The one target, if one was named."""
    passes: tuple[PassReport, ...]
    placements: tuple[Placement, ...]
    inputs: dict[str, str]
    """The type and shape of each of the converted model's inputs."""
    findings: tuple[Finding, ...]
    """What the target still objects to."""
    fail_on: str | None = None
    """As a flag or the recipe gave it."""
    warnings: tuple[str, ...]
    settings: Settings | None
    vendor_rounding: Rounding | None
    box_mappings: dict[str, BoxMapping]
    _to_proto: Callable[[], onnx.ModelProto] = field(repr=False, compare=False)
    _tail_to_proto: Callable[[], onnx.ModelProto] | None = field(default=None, repr=False, compare=False)

    @cached_property
    def model(self) -> onnx.ModelProto:
        return self._to_proto()

    @cached_property
    def tail_model(self) -> onnx.ModelProto | None:
        return self._tail_to_proto() if self._tail_to_proto else None
