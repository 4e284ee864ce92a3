"""What the commands return. Field names are the JSON keys."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    import numpy.typing as npt
    import onnx

    from prepfold.graph import Graph


class Result:
    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {f.name: _plain(getattr(self, f.name)) for f in fields(cast(Any, self)) if not f.name.startswith("_")}


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return value.to_json() if isinstance(value, Result) else Result.to_json(cast(Result, value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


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
class Finding:
    target: str
    node: str
    op_type: str
    status: str
    """`unsupported`, `wrong`, `cpu` or `unknown`."""
    reason: str
    source: str
    evidence: str
    """`measured`, `documented`, `reported` or `unknown`."""
    rule: str
    fixable: bool = False
    accepted: bool = False


@dataclass(frozen=True, kw_only=True)
class Layer:
    """A layer as the vendor's compiler lists it, with the compiler's own estimates."""

    name: str
    op_type: str
    device: str
    cycles: int
    traffic_kb: int
    node: str | None = None
    expected: str | None = None
    """Where the target's rules put that node: `npu`, `cpu`, `unsupported` or `unknown`."""


@dataclass(frozen=True, kw_only=True)
class Compilation:
    """What the vendor's real compiler made of a model."""

    version: str | None
    built: bool
    error: str | None
    layers: tuple[Layer, ...]
    input_bytes: dict[str, int]
    """The native size of each input."""


@dataclass(frozen=True, kw_only=True)
class Partition:
    device: str
    """`npu`, `cpu` or `unsupported`."""
    nodes: int
    ops: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Partitioning:
    partitions: tuple[Partition, ...]
    crossings: int
    """The tensors that go from one device to another."""
    crossing_bytes: int


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """A model on one target, as it comes and after `convert`."""

    name: str
    title: str
    precision: str
    passed: bool
    before: Partitioning
    after: Partitioning
    compiler: Compilation | None


@dataclass(frozen=True, kw_only=True)
class Audit(Result):
    passed: bool
    findings: tuple[Finding, ...]
    targets: tuple[Assessment, ...]


@dataclass(frozen=True, kw_only=True)
class RuleInfo:
    rule: str
    ops: tuple[str, ...]
    when: str | None
    unless: str | None
    status: str
    reason: str
    source: str
    evidence: str


@dataclass(frozen=True, kw_only=True)
class TargetInfo:
    name: str
    title: str
    precisions: tuple[str, ...]
    measured: bool
    """Whether rules were held against the vendor's real compiler."""
    rules: tuple[RuleInfo, ...]


@dataclass(frozen=True, kw_only=True)
class Targets(Result):
    targets: tuple[TargetInfo, ...]


@dataclass(frozen=True, kw_only=True)
class Settings(Result):
    vendor: str
    fields: dict[str, Any]
    """By the vendor's own names. In JSON they stand at the top level."""
    text: str
    """The vendor's file, or a snippet to paste."""
    command: tuple[str, ...]
    notes: tuple[str, ...]
    file: str | None = None

    def to_json(self) -> dict[str, Any]:
        plain = super().to_json()
        return {**plain.pop("fields"), **plain}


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
class Cause:
    id: str
    also: tuple[str, ...]
    """The ids of mistakes that are made together with it."""
    explanation: str
    fix: str
    removed: float
    """The share that it removes of the squared difference between board and model, beyond int8 noise and whitened."""
    residual: float
    """What is then left, as a share of the output's standard deviation."""
    log_odds: float = 0.0
    """The natural logarithm of how much likelier the output is with this cause than with no mistake."""


@dataclass(frozen=True, kw_only=True)
class Diagnosis(Result):
    causes: tuple[Cause, ...]
    """Best first."""
    numbers: int
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class _WithArray(Result):
    output: str | None
    dtype: str
    shape: tuple[int, ...]
    _array: npt.NDArray[Any] = field(repr=False, compare=False)

    @property
    def array(self) -> npt.NDArray[Any]:
        return self._array


@dataclass(frozen=True, kw_only=True)
class Packed(_WithArray):
    """For a calibration set, the array and its size are those of the first file."""

    input: str
    files: int
    size: int
    layout: str
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Unpacked(_WithArray):
    block: int
    w_stride: int


@dataclass(frozen=True, kw_only=True)
class Conversion(Result):
    output: str | None
    targets: tuple[Assessment, ...]
    """The one target, if one was named."""
    passes: tuple[PassReport, ...]
    placements: tuple[Placement, ...]
    inputs: dict[str, str]
    """The type and shape of each of the converted model's inputs."""
    findings: tuple[Finding, ...]
    """What the target still objects to."""
    warnings: tuple[str, ...]
    settings: Settings | None
    vendor_rounding: Rounding | None
    box_mappings: dict[str, BoxMapping]
    _graph: Graph = field(repr=False, compare=False)

    @cached_property
    def model(self) -> onnx.ModelProto:
        from prepfold.graph.proto import to_proto

        return to_proto(self._graph)
