"""What `make` returns."""

from dataclasses import dataclass
from typing import Any

from prepfold.results.base import Result
from prepfold.results.builds import Build


@dataclass(frozen=True, kw_only=True)
class PlannedBuild:
    name: str
    target: str
    model: str
    artifact: str


@dataclass(frozen=True, kw_only=True)
class BuildList(Result):
    builds: tuple[PlannedBuild, ...]


@dataclass(frozen=True, kw_only=True)
class ProjectBuild(Result):
    name: str
    target: str
    seconds: float
    build: Build | None = None
    """In JSON its keys stand beside these."""
    error: str | None = None
    """What stopped it, if there is no `build`."""

    @property
    def passed(self) -> bool:
        return bool(self.build and self.build.passed)

    @property
    def cached(self) -> bool:
        return bool(self.build and self.build.cached)

    @property
    def problem(self) -> str | None:
        return self.build.problem if self.build else self.error

    @property
    def outcome(self) -> str:
        word = "passed" if self.passed else "failed"
        if self.passed and not (self.build and self.build.artifact):
            word = "NOT compiled"
        return f"{word}, from the cache" if self.cached else word

    def to_json(self) -> dict[str, Any]:
        own = {key: getattr(self, key) for key in ("name", "target", "passed", "cached", "seconds", "problem", "error")}
        return own | (self.build.to_json() if self.build else dict.fromkeys(("artifact", "verdict", "cpu_layers")))


@dataclass(frozen=True, kw_only=True)
class Made(Result):
    passed: bool
    builds: tuple[ProjectBuild, ...]
