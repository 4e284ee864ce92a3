"""What a build leaves and reports: after compiling, after failing to, or where it has no compiler to run."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from prepfold.building.attempts import Search, Trial
from prepfold.building.compiler import Compiler
from prepfold.building.paths import BuildPaths
from prepfold.conversion.lowered import LoweredModel
from prepfold.graph.storage import model_files
from prepfold.inputs.feeds import calibration_set
from prepfold.io.outputs import Outputs
from prepfold.io.picture_sets import Sample
from prepfold.io.writing import Content, content_of
from prepfold.results import Build, Conversion, Reproducer, Settings
from prepfold.runners.runners import Code, Runners


@dataclass(frozen=True)
class Delivery:
    layout: BuildPaths
    outputs: Outputs
    notes: Sequence[str]
    runners: Runners

    def compiled(self, workshop: Compiler, search: Search, trial: Trial) -> Build:
        layout, converted, result = self.layout, trial.converted, trial.compiled
        settings = _ready(converted.settings(order := layout.order(converted, workshop.level)))
        code = self.runners.code(converted, order) if trial.built else Code()
        log = layout.beside(".log" if trial.built else ".failed.log")
        files = code.files | {log: [result.log.encode()]}
        reproducer, samples, notes = None, {}, list(self.notes)
        if result.artifact:
            files[layout.artifact] = content_of(result.artifact)
        elif piece := search.piece:
            files |= model_files(piece, path := layout.beside(".failed.onnx"))
            nodes, ops = zip(*((node.label, node.op) for node in piece.nodes), strict=True)
            reproducer = Reproducer(file=str(path), nodes=nodes, ops=ops)
        accuracy = workshop.test_set(converted).accuracy(result.outputs) if trial.built else None
        problem = None if trial.built else f"nothing builds: {result.compilation.error}"
        if trial.built and not accuracy:
            problem = "its results are unchecked, since onnxruntime cannot run the original"
        if trial.built or not layout.artifact.exists():
            samples = self._samples(workshop.packed(converted))
            report = converted.report(layout.body, settings, result.compilation, notes)
            self.outputs.write(converted.files(layout.body, settings) | samples | files)
        else:  # A failure must not leave an earlier model beside files that no longer make it.
            notes.append(f"{layout.artifact} and its files are from an earlier build, and are unchanged.")
            report = converted.report(None, settings and replace(settings, file=None), result.compilation, notes)
            self.outputs.add(files, instead_of=layout.failure_files)
        return _build(
            code.added_to(report),
            problem=problem,
            artifact=str(layout.artifact) if trial.built else None,
            cpu_layers=trial.cpu_layers if trial.built and result.compilation.layers else None,
            attempts=tuple(each.report(each is trial and trial.built) for each in search.trials),
            accuracy=accuracy,
            calibration=str(next(iter(samples)).parent) if samples else None,
            log=str(log),
            reproducer=reproducer,
        )

    def not_compiled(self, converted: LoweredModel, calibration: Sequence[Sample]) -> Build:
        settings = converted.settings(order := self.layout.order(converted, None))
        code = self.runners.code(converted, order)
        settings, notes = _ready(settings) if calibration else settings, list(self.notes)
        if self.layout.artifact.exists() and self.layout.artifact.absolute() not in self.outputs.earlier:
            notes.append(f"{self.layout.artifact} was not compiled from these files. Run the vendor's command again.")
        report = converted.report(self.layout.body, settings, None, notes)
        samples = (
            calibration_set(converted.graph, converted.job.target, calibration).files(self.layout.calibration)
            if calibration
            else {}
        )
        self.outputs.write(converted.files(self.layout.body, settings) | samples | code.files)
        folder = str(next(iter(samples)).parent) if samples else None
        empty = dict.fromkeys(("problem", "artifact", "cpu_layers", "accuracy", "log", "reproducer"))
        return _build(code.added_to(report), attempts=(), calibration=folder, **empty)

    def _samples(self, packed: Path) -> dict[Path, Content]:
        files = sorted(path for path in packed.rglob("*") if path.is_file())
        return {self.layout.artifact.parent / path.relative_to(packed): content_of(path) for path in files}


def _ready(settings: Settings | None) -> Settings | None:
    """Without the advice to make a calibration set."""
    return settings and replace(settings, notes=tuple(note for note in settings.notes if "prepfold pack" not in note))


def _build(report: Conversion, **own: Any) -> Build:
    return Build(**{each.name: getattr(report, each.name) for each in fields(report)}, passed=not own["problem"], **own)
