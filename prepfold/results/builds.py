"""What `build` returns."""

from __future__ import annotations

from dataclasses import dataclass

from prepfold.results.accuracy import Accuracy, Judgement
from prepfold.results.audits import CompiledLayer
from prepfold.results.base import Result
from prepfold.results.conversions import Conversion


@dataclass(frozen=True, kw_only=True)
class Attempt:
    change: str
    """From the attempt before."""
    built: bool
    error: str | None
    cpu_layers: int | None
    """None if the compiler's log does not show them."""
    seconds: float
    chosen: bool = False


@dataclass(frozen=True, kw_only=True)
class TuningStep:
    change: str
    exact: bool
    """Otherwise it is an adjustment, which changes the float model."""
    gain_db: float
    """By prepfold's own simulation, on pictures that did not shape it."""
    extra_traffic: float
    """An estimate, as a share of the plain build's."""


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One build that tuning had the vendor's simulator judge."""

    change: str
    """From the plain build, which comes first."""
    accuracy: Accuracy | None
    """None if it did not build."""
    traffic_kb: float | None
    cost: float | None
    """Its traffic over the plain build's."""
    seconds: float
    refused: str | None = None
    """Why it could not win, however accurate."""
    chosen: bool = False
    steps: tuple[TuningStep, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Reproducer:
    """A small piece of a model on which the compiler fails in the same way."""

    file: str
    nodes: tuple[str, ...]
    ops: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Provenance(Result):
    """What made a build."""

    versions: dict[str, str]
    """Of prepfold, with a digest of its files, and of the libraries that compute."""
    compiler: dict[str, str]
    """The same for the vendor's environment."""
    model: dict[str, str]
    """The SHA-256 of the model's file, its tail and its external data, by name."""
    digests: dict[str, str]
    """Of `graph`, `calibration`, `images`, `labels`, `options` and `target`: each changes when that does."""


@dataclass(frozen=True, kw_only=True)
class Build(Conversion):
    """`output` is the body."""

    passed: bool = False
    problem: str | None = None
    """Why it did not pass."""
    artifact: str | None = None
    """Where the model is: at the output only if it passed, and else at STEM.rejected.SUFFIX."""
    cpu_layers: tuple[CompiledLayer, ...] | None = None
    """None if nothing was compiled, or the compiler's log does not show them."""
    attempts: tuple[Attempt, ...] = ()
    accuracy: Accuracy | None = None
    verdict: Judgement | None = None
    """None if nothing was simulated."""
    adjusted: str | None = None
    """The body that was compiled, if it is not `output`."""
    steps: tuple[TuningStep, ...] = ()
    """What tuning did to this model."""
    calibration: str | None = None
    log: str | None = None
    reproducer: Reproducer | None = None
    candidates: tuple[Candidate, ...] = ()
    """Of tuning."""
    cached: bool = False
    """It was made before, and nothing that it depends on has changed."""
    provenance: Provenance | None = None
