"""What a build leaves and reports: after compiling, after failing to, or where it has no compiler to run."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from prepfold.building.attempts import Attempts
from prepfold.building.compiler import Trial
from prepfold.building.paths import BuildPaths
from prepfold.conversion.lowered import LoweredModel, adjusted_path
from prepfold.graph import Graph
from prepfold.graph.storage import model_files
from prepfold.io.outputs import Outputs
from prepfold.io.picture_sets import Sample
from prepfold.io.writing import Content, content_of
from prepfold.results import Build, Conversion, Reproducer, Settings
from prepfold.runners.c_library import Compiled
from prepfold.runners.runners import Runners
from prepfold.runners.self_test import SelfTest
from prepfold.targets.files import Chip
from prepfold.tasks.base import Task


@dataclass(frozen=True)
class Artifacts:
    paths: BuildPaths
    outputs: Outputs
    runners: Runners

    @staticmethod
    def claimed(
        paths: BuildPaths, runners: Runners, original: Graph, chip: Chip, inputs: Sequence[object], is_calibrated: bool
    ) -> "Artifacts":
        runners, outputs = replace(runners, output=paths.artifact), Outputs(paths.artifact, inputs, is_build=True)
        paths.claim(outputs, original, chip, is_calibrated)
        outputs.claim(runners.paths)
        return Artifacts(paths, outputs, runners)

    def of_success(self, trial: Trial) -> Build:
        """Nothing is written until `write`."""
        paths, model, run = self.paths, trial.model, trial.run
        spec = paths.spec(model, run.job.spec.optimize)
        report = model.report(paths.body, _ready(model.settings(spec)), run.report, ())
        return replace(
            _as_build(report, self._samples(trial)),
            artifact=str(paths.artifact),
            cpu_layers=trial.cpu_layers if trial.is_placed else None,
            accuracy=trial.accuracy,
            verdict=trial.accuracy.verdict if trial.accuracy else None,
            log=str(paths.log),
            adjusted=str(adjusted_path(paths.body)) if model.adjusted else None,
            steps=model.steps,
        )

    def write(self, trial: Trial, result: Build, tasks: Sequence[Task], sample: Sample) -> Build:
        """`sample` is the first that was simulated."""
        paths, model, run = self.paths, trial.model, trial.run
        assert run.artifact
        test = None
        if "c" in self.runners.languages and result.verdict:
            test = SelfTest.of(model, sample, next(run.outputs()), paths.body, self.runners.library)
        spec = paths.spec(model, run.job.spec.optimize)
        code = self.runners.code(model, spec, tasks, Compiled(run.artifact, run.report.version, test))
        compiled = {paths.artifact: content_of(run.artifact), paths.log: [run.log.encode()]}
        self.outputs.write(model.files(paths.body, result.settings) | self._samples(trial) | code.files | compiled)
        return code.added_to(result)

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
            notes = [f"{paths.artifact} and its files are from an earlier build, and are unchanged."]
            report = model.report(None, settings and replace(settings, file=None), run.report, notes)
            self.outputs.add(files, instead_of=[paths.failed_log, paths.failed_piece])
        else:
            report, samples = model.report(paths.body, settings, run.report, ()), self._samples(trial)
            self.outputs.write(model.files(paths.body, settings) | samples | files)
        problem = f"nothing builds: {run.report.error}"
        if known := next((each for each in report.findings if each.status == "unsupported" and each.advice), None):
            problem += f". For {known.op_type} {known.node!r}: {str(known.advice).rstrip('.')}"
        return replace(_as_build(report, samples), problem=problem, log=str(paths.failed_log), reproducer=reproducer)

    def without_compiler(self, model: LoweredModel, calibration: Sequence[Sample]) -> Build:
        paths, spec = self.paths, self.paths.spec(model, None)
        settings, code, samples = model.settings(spec), self.runners.code(model, spec), {}
        if calibration:
            settings = _ready(settings)
            samples = model.calibration_set(calibration).files(paths.calibration)
        report = code.added_to(model.report(paths.body, settings, None, ()))
        self.outputs.write(model.files(paths.body, settings) | samples | code.files)
        return _as_build(report, samples)

    def _samples(self, trial: Trial) -> dict[Path, Content]:
        """Under this place's name, whichever the compiler knew them by."""
        folder, known = self.paths.calibration, trial.run.job.spec.calibration
        return {
            folder.parent / (folder.name + str(blob.name).removeprefix(known)): content_of(blob.path)
            for blob in trial.run.job.calibration
        }


def _ready(settings: Settings | None) -> Settings | None:
    """Without the advice to make a calibration set."""
    return settings and replace(settings, notes=tuple(note for note in settings.notes if "prepfold pack" not in note))


def _as_build(report: Conversion, samples: dict[Path, Content]) -> Build:
    calibration = str(next(iter(samples)).parent) if samples else None
    return Build(**{each.name: getattr(report, each.name) for each in fields(report)}, calibration=calibration)
