"""Running the vendor's compiler and simulator on the very files that the user will get."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

from prepfold.building.judging import Judge
from prepfold.building.paths import BuildPaths
from prepfold.building.pictures import TestSet
from prepfold.caching.store import Cache
from prepfold.conversion.compiling import compile_job, explained, stored_samples
from prepfold.conversion.lowered import LoweredModel
from prepfold.graph import Array
from prepfold.graph.runtime import RunError
from prepfold.inputs.calibration_set import CalibrationSet
from prepfold.io.picture_sets import Sample
from prepfold.options.keywords import Progress
from prepfold.results import Accuracy, Attempt, CompiledLayer
from prepfold.vendors.backend import Blob, CompileJob, ToolchainRun
from prepfold.vendors.spec import ModelSpec
from prepfold.vendors.toolchain import Toolchain

SampleSets = Sequence[tuple[Sample, ...]]
"""To simulate. Each goes through all the model's sizes before the next."""


@dataclass(frozen=True, eq=False)
class Trial:
    change: str
    model: LoweredModel
    run: ToolchainRun
    accuracy: Accuracy | None
    seconds: float
    """For the report alone: no choice depends on it."""
    tuning: Accuracy | None = None
    """On the pictures by which tuning chooses, which the verdict does not use."""

    @property
    def built(self) -> bool:
        return self.run.report.built

    @property
    def cpu_layers(self) -> tuple[CompiledLayer, ...]:
        return tuple(layer for layer in self.run.report.layers if layer.device != "npu")

    @property
    def is_placed(self) -> bool:
        """The log shows where its layers are."""
        return self.built and (bool(self.run.report.layers) or not self.run.report.places_layers)

    def as_attempt(self, chosen: bool) -> Attempt:
        return Attempt(
            change=self.change,
            built=self.built,
            error=self.run.report.error,
            cpu_layers=len(self.cpu_layers) if self.is_placed or not self.built else None,
            seconds=self.seconds,
            chosen=chosen,
        )


@dataclass
class Compiler:
    toolchain: Toolchain
    cache: Cache
    paths: BuildPaths
    calibration: Sequence[Sample]
    tests: TestSet
    """The verdict's."""
    tuning_tests: TestSet | None
    judge: Judge
    level: str | None
    """Of optimization, as the user asks."""
    progress: Progress
    meanwhile: Callable[[], object]
    """Work for the time in which the compiler runs. It is called each time."""
    _stored: dict[Hashable, Sequence[Blob]] = field(default_factory=dict)

    def trial(self, change: str, model: LoweredModel, work: float = 1) -> Trial:
        """At a level that is quick enough for searching."""
        start, sets = time.monotonic(), [each for each in (self.tests, self.tuning_tests) if each]
        samples = [tuple(each.samples) for each in sets]

        def prepare() -> None:
            with suppress(RunError):  # It comes up again where it matters.
                self.judge.prepare(model, self.tests)
                self.meanwhile()

        run = self._run(model, self.toolchain.backend.quick_level or self.level, work, samples, prepare)
        figures: list[Accuracy | None] = [None, None]
        if run.simulations:
            outputs = iter(run.outputs())
            with suppress(RunError):  # The tail may fail on what the chip gives it.
                for at, tests in enumerate(sets):
                    figures[at] = self.judge.accuracy(model, tests, outputs)
        return Trial(change, model, run, figures[0], round(time.monotonic() - start, 1), figures[1])

    @property
    def needs_final_run(self) -> bool:
        return self.toolchain.backend.quick_level not in (None, self.level)

    def final(self, best: Trial) -> Trial:
        """At the level asked for, which changes no value."""
        start, change = time.monotonic(), f"the best at {self.level or 'full optimization'}"
        run = replace(self._run(best.model, self.level, 1, (), self.meanwhile), simulations=best.run.simulations)
        return replace(best, change=change, run=run, seconds=round(time.monotonic() - start, 1))

    def _run(
        self, model: LoweredModel, level: str | None, work: float, samples: SampleSets, meanwhile: Callable[[], object]
    ) -> ToolchainRun:
        spec = BuildPaths(Path(self.paths.artifact.name)).spec(model, level)
        spec = replace(spec, model=PurePath(spec.model), file=PurePath(str(spec.file)))  # Names, and no files.
        # Trials share their pictures, unless a cut takes an input away.
        for_calibrating, for_simulating = model.graph.inputs, (model.graph.inputs, tuple(samples))
        if for_calibrating not in self._stored:
            self._stored[for_calibrating] = self._calibration(model, spec)
        if for_simulating not in self._stored:
            self._stored[for_simulating] = self._samples(model, spec, samples)
        job = compile_job(
            model.quantized or model.compiled, spec, self._stored[for_calibrating], self._stored[for_simulating]
        )
        return explained(self._compilation(job, work, meanwhile), model.compiled, model.job.target)

    def _compilation(self, job: CompileJob, work: float, meanwhile: Callable[[], object]) -> ToolchainRun:
        """One that fails is not kept, since the machine may be at fault."""
        key, folder = self.cache.key("compilations", self.toolchain.versions, job), self.toolchain.new_folder()
        names = ["artifact", *(f"{number}.npz" for number in range(len(job.samples)))]
        if (kept := self.cache.get(key, folder)) and all((folder / name).exists() for name in names):
            report, log = kept
            return ToolchainRun(job, report, log, folder / names[0], [folder / name for name in names[1:]])
        run = self.toolchain.run(job, work, meanwhile)
        if run.artifact:
            self.cache.put(key, (run.report, run.log), dict(zip(names, [run.artifact, *run.simulations], strict=True)))
        return run

    def _calibration(self, model: LoweredModel, spec: ModelSpec) -> Sequence[Blob]:
        if not self.calibration:
            return ()
        samples = model.calibration_set(self.calibration)
        return self.toolchain.store(samples.files(Path(spec.calibration), self.progress))

    def _samples(self, model: LoweredModel, spec: ModelSpec, samples: SampleSets) -> Sequence[Blob]:
        backend = self.toolchain.backend
        if not (backend.simulates and samples):
            return ()

        def inputs(tests: CalibrationSet, number: int) -> Iterator[Array]:
            for port, feeding in zip(spec.ports, tests.chosen, strict=True):
                frame = tests.frame(feeding, number)
                yield backend.simulator_input(port, frame, tests.tensor_of(feeding, frame))

        sets = [each.calibration_set(some) for some in samples for each in model.at_each_size]
        return stored_samples(self.toolchain, [inputs(each, n) for each in sets for n in range(len(each.samples))])
