"""What a build leaves and reports: after compiling, after failing to, or where it has no compiler to run."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from prepfold.building.attempts import Attempts
from prepfold.building.compiler import Trial
from prepfold.building.paths import BuildPaths
from prepfold.conversion.lowered import LoweredModel
from prepfold.graph.storage import model_files
from prepfold.inputs.feeds import calibration_set
from prepfold.io.outputs import Outputs
from prepfold.io.picture_sets import Sample
from prepfold.io.writing import Content, content_of
from prepfold.results import Build, Conversion, Reproducer, Settings
from prepfold.runners.runners import Runners


@dataclass(frozen=True)
class Artifacts:
    paths: BuildPaths
    outputs: Outputs
    runners: Runners
    notes: Sequence[str]

    def of_success(self, trial: Trial) -> Build:
        paths, model, run = self.paths, trial.model, trial.run
        assert run.artifact
        spec = paths.spec(model, run.job.spec.optimize)
        settings, code, samples = _ready(model.settings(spec)), self.runners.code(model, spec), self._samples(trial)
        compiled = {paths.artifact: content_of(run.artifact), paths.log: [run.log.encode()]}
        report = code.added_to(model.report(paths.body, settings, run.report, self.notes))
        self.outputs.write(model.files(paths.body, settings) | samples | code.files | compiled)
        return replace(
            _as_build(report, samples),
            artifact=str(paths.artifact),
            cpu_layers=trial.cpu_layers if trial.is_placed else None,
            accuracy=trial.accuracy,
            log=str(paths.log),
        )

    def of_failure(self, trial: Trial, attempts: Attempts) -> Build:
        paths, model, run = self.paths, trial.model, trial.run
        files: dict[Path, Content] = {paths.failed_log: [run.log.encode()]}
        reproducer = None
        if attempts.piece:
            files |= model_files(attempts.piece, paths.failed_piece)
            nodes, ops = zip(*((node.label, node.op) for node in attempts.piece.nodes), strict=True)
            reproducer = Reproducer(file=str(paths.failed_piece), nodes=nodes, ops=ops)
        settings, samples = _ready(model.settings(paths.spec(model, attempts.compiler.level))), {}
        if paths.artifact.exists():  # An earlier model must stay beside the files that make it.
            notes = [*self.notes, f"{paths.artifact} and its files are from an earlier build, and are unchanged."]
            report = model.report(None, settings and replace(settings, file=None), run.report, notes)
            self.outputs.add(files, instead_of=[paths.failed_log, paths.failed_piece])
        else:
            report, samples = model.report(paths.body, settings, run.report, self.notes), self._samples(trial)
            self.outputs.write(model.files(paths.body, settings) | samples | files)
        problem = f"nothing builds: {run.report.error}"
        return replace(_as_build(report, samples), problem=problem, log=str(paths.failed_log), reproducer=reproducer)

    def without_compiler(self, model: LoweredModel, calibration: Sequence[Sample]) -> Build:
        paths, spec = self.paths, self.paths.spec(model, None)
        settings, code, notes, samples = model.settings(spec), self.runners.code(model, spec), list(self.notes), {}
        if calibration:
            settings = _ready(settings)
            samples = calibration_set(model.graph, model.job.target, calibration).files(paths.calibration)
        if paths.artifact.exists() and paths.artifact.absolute() not in self.outputs.earlier:
            notes.append(f"{paths.artifact} was not compiled from these files. Run the vendor's command again.")
        report = code.added_to(model.report(paths.body, settings, None, notes))
        self.outputs.write(model.files(paths.body, settings) | samples | code.files)
        return _as_build(report, samples)

    def _samples(self, trial: Trial) -> dict[Path, Content]:
        return {self.paths.artifact.parent / blob.name: content_of(blob.path) for blob in trial.run.job.calibration}


def _ready(settings: Settings | None) -> Settings | None:
    """Without the advice to make a calibration set."""
    return settings and replace(settings, notes=tuple(note for note in settings.notes if "prepfold pack" not in note))


def _as_build(report: Conversion, samples: dict[Path, Content]) -> Build:
    calibration = str(next(iter(samples)).parent) if samples else None
    return Build(**{each.name: getattr(report, each.name) for each in fields(report)}, calibration=calibration)
