"""Whole builds in the cache: the report and every file, wherever the output lies."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import onnx

from prepfold.building.artifacts import Artifacts
from prepfold.building.order import Order
from prepfold.caching.store import Cache
from prepfold.errors import InputError
from prepfold.io.outputs import Manifest
from prepfold.io.writing import content_of
from prepfold.results import Build, Provenance

_PATHS = ("output", "tail", "library", "artifact", "adjusted", "calibration", "log")


@dataclass(frozen=True)
class _Stored:
    result: Build
    """With paths that start from the output's folder."""
    hashes: dict[str, str]


@dataclass(frozen=True)
class Keeper:
    order: Order
    provenance: Provenance
    cache: Cache
    key: str

    @staticmethod
    def of(order: Order, compiler: dict[str, str], cache: Cache) -> "Keeper":
        """Nobody can know what a user's pass depends on."""
        made = order.provenance(compiler)
        return Keeper(order, made, cache, "" if order.passes else cache.key("builds", made.digests, made.compiler))

    def up_to_date(self) -> Build | None:
        """The build, if all its files are in place."""
        if (stored := self._get()) is None:
            return None
        result = self._placed(stored)
        manifest = Manifest.of(self._place(result))
        return result if manifest.by_name == stored.hashes and manifest.is_intact else None

    def restored(self, places: tuple[Artifacts, Artifacts], scratch: Path) -> Build | None:
        """The build, with its files put in place."""
        if (stored := self._get(scratch)) is None:
            return None
        files = {path.relative_to(scratch).as_posix(): path for path in scratch.rglob("*") if path.is_file()}
        if files.keys() != stored.hashes.keys():
            return None
        result = self._placed(stored)
        place = places[0] if self._place(result) == places[0].paths.artifact else places[1]
        place.outputs.write({self._folder / name: content_of(path) for name, path in files.items()})
        return result

    def keep(self, result: Build) -> None:
        """Its files must be in place. A baseline is held against a build anew, so what it rejects is not kept."""
        if not self._regresses(result):
            hashes = Manifest.of(self._place(result)).by_name
            stored = detached(_moved(result, self._folder, Path()))
            self.cache.put(self.key, _Stored(stored, hashes), {name: self._folder / name for name in hashes})

    @property
    def _folder(self) -> Path:
        return self.order.paths.artifact.parent

    def _get(self, files_into: Path | None = None) -> _Stored | None:
        stored = self.cache.get(self.key, files_into)
        return stored if isinstance(stored, _Stored) and not self._regresses(stored.result) else None

    def _placed(self, stored: _Stored) -> Build:
        result = _moved(stored.result, Path(), self._folder)
        warnings = (*self.order.notes, *result.warnings)
        return read_from_disk(replace(result, cached=True, provenance=self.provenance, warnings=warnings))

    def _place(self, result: Build) -> Path:
        return Path(result.artifact or self.order.paths.artifact)

    def _regresses(self, result: Build) -> bool:
        baseline = self.order.gate.baseline
        return bool(baseline and (result.accuracy is None or any(baseline.regressions(result))))


def detached(result: Build) -> Build:
    """As plain data, without the graphs that it holds on to."""
    return replace(result, _to_proto=None, _tail_to_proto=None)  # type: ignore[arg-type]


def read_from_disk(result: Build) -> Build:
    """With `model` and `tail_model` loaded from their files when they are asked for."""
    tail = partial(_loaded, result.tail) if result.tail else None
    return replace(result, _to_proto=partial(_loaded, result.output), _tail_to_proto=tail)


def _loaded(path: str | None) -> onnx.ModelProto:
    if path is None:
        raise InputError("This build wrote no model. Its `problem` says why.")
    return onnx.load(path)


def _moved(result: Build, old: Path, new: Path) -> Build:
    def move(path: str) -> str:
        return str(new / Path(path).relative_to(old))

    moved = {key: move(path) for key in _PATHS if (path := getattr(result, key))}
    if (settings := result.settings) and settings.file:
        command = tuple(move(word) if word == settings.file else word for word in settings.command)
        settings = replace(settings, file=move(settings.file), command=command)
    return replace(result, **moved, runners=tuple(map(move, result.runners)), settings=settings)  # type: ignore[arg-type]
