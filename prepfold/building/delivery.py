"""What a build leaves and reports: after compiling, after failing to, or where it has no compiler to run."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from prepfold.assessment.conversion import Converted, Files
from prepfold.building.attempts import Search, Trial
from prepfold.building.layout import Layout
from prepfold.building.samples import calibration_set
from prepfold.building.workshop import Workshop
from prepfold.codegen.runners import Code, Runners
from prepfold.graph.storage import model_files
from prepfold.io.picture_sets import Sample
from prepfold.io.writing import write_files
from prepfold.results import Build, Conversion, Reproducer, Settings

_SAMPLE_FILE = re.compile(r"\d{4,}(\.\d+)?\.(npy|bin|png)")


@dataclass(frozen=True)
class Delivery:
    layout: Layout
    sources: Sequence[object]
    """Never to be overwritten."""
    notes: Sequence[str]
    runners: Runners

    def compiled(self, workshop: Workshop, search: Search, trial: Trial) -> Build:
        layout, converted, result = self.layout, trial.converted, trial.compiled
        # A failure must not leave an earlier model beside files that no longer make it.
        keeps_earlier = not trial.built and layout.artifact.exists()
        settings = _ready(converted.settings(order := layout.order(converted, workshop.level)))
        code = self.runners.code(converted, order) if trial.built else Code()
        log = layout.beside(".log" if trial.built else ".failed.log")
        files = code.files | {log: [result.log.encode()]}
        samples = {} if keeps_earlier else self._samples(workshop.packed(converted))
        files |= {} if keeps_earlier else samples | converted.files(layout.body, settings)
        reproducer = None
        if result.artifact:
            files[layout.artifact] = _content(result.artifact)
        elif piece := search.piece:
            files |= model_files(piece, path := layout.beside(".failed.onnx"))
            nodes, ops = zip(*((node.label, node.op) for node in piece.nodes), strict=True)
            reproducer = Reproducer(file=str(path), nodes=nodes, ops=ops)
        accuracy = workshop.test_set(converted).accuracy(result.outputs) if trial.built else None
        notes = [*self.notes, *["The model was not simulated; the log says why."] * (trial.built and not accuracy)]
        notes += [f"{layout.artifact} and its files are from an earlier build, and are unchanged."] * keeps_earlier
        if keeps_earlier:
            report = converted.report(None, settings and replace(settings, file=None), result.compilation, notes)
        else:
            report = converted.report(layout.body, settings, result.compilation, notes)
        self._write(files, samples)
        return _build(
            code.added_to(report),
            problem=None if trial.built else f"nothing builds: {result.compilation.error}",
            artifact=str(layout.artifact) if trial.built else None,
            cpu_layers=trial.cpu_layers if trial.built else None,
            attempts=tuple(each.report(each is trial and trial.built) for each in search.trials),
            accuracy=accuracy,
            calibration=str(next(iter(samples)).parent) if samples else None,
            log=str(log),
            reproducer=reproducer,
        )

    def not_compiled(self, converted: Converted, calibration: Sequence[Sample]) -> Build:
        settings = converted.settings(order := self.layout.order(converted, None))
        code = self.runners.code(converted, order)
        settings, notes = _ready(settings) if calibration else settings, list(self.notes)
        report = converted.report(self.layout.body, settings, None, notes)
        with tempfile.TemporaryDirectory() as scratch:
            if calibration:
                packed = calibration_set(converted, calibration)
                write_files(packed.files(Path(scratch, self.layout.calibration.name), iter))
            samples = self._samples(Path(scratch))
            self._write(samples | code.files | converted.files(self.layout.body, settings), samples)
        folder = str(next(iter(samples)).parent) if samples else None
        empty = dict.fromkeys(("problem", "artifact", "cpu_layers", "accuracy", "log", "reproducer"))
        return _build(code.added_to(report), attempts=(), calibration=folder, **empty)

    def _samples(self, packed: Path) -> Files:
        files = sorted(path for path in packed.rglob("*") if path.is_file())
        return {self.layout.artifact.parent / path.relative_to(packed): _content(path) for path in files}

    def _write(self, files: Files, samples: Files) -> None:
        write_files(files, self.sources)
        # Some tools read every file in the folder, so what is left of a larger set must go.
        for path in (path for folder in {each.parent for each in samples} for path in folder.iterdir()):
            if path not in samples and _SAMPLE_FILE.fullmatch(path.name):
                path.unlink()


def _content(path: Path) -> Iterator[bytes]:
    yield path.read_bytes()


def _ready(settings: Settings | None) -> Settings | None:
    """Without the advice to make a calibration set."""
    return settings and replace(settings, notes=tuple(note for note in settings.notes if "prepfold pack" not in note))


def _build(report: Conversion, **own: Any) -> Build:
    return Build(**{each.name: getattr(report, each.name) for each in fields(report)}, passed=not own["problem"], **own)
