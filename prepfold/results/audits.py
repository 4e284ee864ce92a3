"""What `audit` and `list_targets` return."""

from __future__ import annotations

from dataclasses import dataclass, field

from prepfold.results.base import Result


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
    after_convert: str | None = None
    """In an audit: the worst status of what `convert` leaves in the node's place, or `ok`."""
    advice: str | None = None
    """What the user can do, where `convert` has no cure."""


@dataclass(frozen=True, kw_only=True)
class CompiledLayer:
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
class CompilerReport:
    """What the vendor's real compiler made of a model."""

    tool: str
    version: str | None
    built: bool
    error: str | None
    layers: tuple[CompiledLayer, ...]
    """Empty if its log cannot be read."""
    input_bytes: dict[str, int]
    """The native size of each input."""
    estimates: dict[str, float] = field(default_factory=dict)
    """The compiler's own, for the whole model: `traffic_kb`, and `cycles` or `latency_us`."""
    places_layers: bool = True
    """False where the model is for no chip."""


@dataclass(frozen=True, kw_only=True)
class Partition:
    device: str
    """`npu`, `cpu`, `unknown` or `unsupported`."""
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
    compiler: CompilerReport | None
    cut_would_help: bool = False


@dataclass(frozen=True, kw_only=True)
class Audit(Result):
    passed: bool
    findings: tuple[Finding, ...]
    targets: tuple[Assessment, ...]
    warnings: tuple[str, ...] = ()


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
