"""Running the vendor's compiler and simulator on the very files that the user will get."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from prepfold.building.judging import accuracy_of
from prepfold.building.paths import BuildPaths
from prepfold.building.pictures import Pictures
from prepfold.conversion.compiling import compile_job, explained, stored_samples
from prepfold.conversion.lowered import LoweredModel
from prepfold.graph import Array
from prepfold.inputs.feeds import calibration_set
from prepfold.options.keywords import Progress
from prepfold.results import Accuracy, Attempt, CompiledLayer
from prepfold.vendors.backend import Blob, ToolchainRun
from prepfold.vendors.spec import ModelSpec
from prepfold.vendors.toolchain import Toolchain


@dataclass(frozen=True, eq=False)
class Trial:
    change: str
    model: LoweredModel
    run: ToolchainRun
    accuracy: Accuracy | None
    seconds: float
    """For the report alone: no choice depends on it."""

    @property
    def built(self) -> bool:
        return self.run.report.built

    @property
    def cpu_layers(self) -> tuple[CompiledLayer, ...]:
        return tuple(layer for layer in self.run.report.layers if layer.device != "npu")

    @property
    def is_placed(self) -> bool:
        """The log shows where its layers are."""
        return self.built and bool(self.run.report.layers)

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
    paths: BuildPaths
    pictures: Pictures
    level: str | None
    """Of optimization, as the user asks."""
    progress: Progress
    _data: dict[tuple[str, ...], tuple[Sequence[Blob], Sequence[Blob]]] = field(default_factory=dict)

    def trial(self, change: str, model: LoweredModel, work: float = 1) -> Trial:
        """At a level that is quick enough for searching."""
        start = time.monotonic()
        run = self._run(model, self.toolchain.backend.quick_level or self.level, work, simulates=True)
        accuracy = None
        if run.simulations:
            accuracy = accuracy_of(model, self.pictures.tests, run.outputs(), self.pictures.source)
        return Trial(change, model, run, accuracy, round(time.monotonic() - start, 1))

    @property
    def needs_final_run(self) -> bool:
        return self.toolchain.backend.quick_level not in (None, self.level)

    def final(self, best: Trial) -> Trial:
        """At the level asked for, which changes no value."""
        start, change = time.monotonic(), f"the best at {self.level or 'full optimization'}"
        run = self._run(best.model, self.level, 1, simulates=False)
        return replace(best, change=change, run=run, seconds=round(time.monotonic() - start, 1))

    def _run(self, model: LoweredModel, level: str | None, work: float, simulates: bool) -> ToolchainRun:
        spec = BuildPaths(Path(self.paths.artifact.name)).spec(model, level)
        # Trials share their pictures, unless a cut takes an input away.
        if model.graph.inputs not in self._data:
            self._data[model.graph.inputs] = self._calibration(model, spec), self._samples(model, spec)
        calibration, samples = self._data[model.graph.inputs]
        job = compile_job(model.graph, spec, calibration, samples if simulates else ())
        return explained(self.toolchain.run(job, work), model.graph, model.job.target)

    def _calibration(self, model: LoweredModel, spec: ModelSpec) -> Sequence[Blob]:
        if not self.pictures.calibration:
            return ()
        samples = calibration_set(model.graph, model.job.target, self.pictures.calibration)
        return self.toolchain.store(samples.files(Path(spec.calibration), self.progress))

    def _samples(self, model: LoweredModel, spec: ModelSpec) -> Sequence[Blob]:
        backend, tests = self.toolchain.backend, calibration_set(model.graph, model.job.target, self.pictures.tests)
        if not backend.simulates:
            return ()

        def inputs(number: int) -> Iterator[Array]:
            for port, feeding in zip(spec.ports, tests.chosen, strict=True):
                frame = tests.frame(feeding, number)
                yield backend.simulator_input(port, frame, tests.tensor_of(feeding, frame))

        return stored_samples(self.toolchain, [inputs(number) for number in range(len(tests.samples))])
