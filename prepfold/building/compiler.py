"""Running the vendor's tool in a scratch folder, on the very files that the user will get."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from prepfold.building.attempts import Search, Trial
from prepfold.building.paths import BuildPaths
from prepfold.building.samples import Pictures, TestSet
from prepfold.conversion.compiling import run_project
from prepfold.conversion.lowered import LoweredModel
from prepfold.graph import Graph
from prepfold.inputs.feeds import calibration_set
from prepfold.io.writing import write_scratch
from prepfold.options.keywords import Progress
from prepfold.passes.base import Pass
from prepfold.vendors.toolchain import Project, Toolchain, ToolchainRun


@dataclass
class Compiler:
    toolchain: Toolchain
    layout: BuildPaths
    pictures: Pictures
    level: str | None
    strict: bool
    progress: Progress
    _sets: dict[tuple[str, ...], Path] = field(default_factory=dict)

    def search(self, original: Graph, own: Mapping[str, Pass], say: Callable[[str], None]) -> Search:
        return Search(original, own, self.toolchain, self.compile_quickly, say, self.strict)

    def compile_quickly(self, converted: LoweredModel, seconds: float | None = None) -> ToolchainRun:
        return self._compile(converted, self.toolchain.tool.quick_level or self.level, True, seconds)

    def finished(self, search: Search, best: Trial) -> Trial:
        """The winner alone is compiled at the level asked for, if that takes long."""
        quick = self.toolchain.tool.quick_level
        if not best.built or quick in (None, self.level):
            return best
        change, start = f"the best at {self.level or 'full optimization'}", time.monotonic()
        search.say(f"Attempt {len(search.trials) + 1}, {change}: compiling, which takes minutes")
        compiled = replace(self._compile(best.converted, self.level, False), outputs=best.compiled.outputs)
        last = search.record(change, best.converted, compiled, start)
        self.level = self.level if last.built else quick
        return last if last.built else best

    def _compile(
        self, converted: LoweredModel, level: str | None, simulating: bool, seconds: float | None = None
    ) -> ToolchainRun:
        layout = self.layout.moved_to(folder := self.toolchain.new_folder())
        for each in self.packed(converted).iterdir():
            (folder / each.name).symlink_to(each)
        project = Project(converted.graph, layout.order(converted, level), seconds=seconds)
        if simulating:
            tests = self.test_set(converted)
            project = replace(project, tensors=tests.tensors, frames=tests.frames)
        return run_project(self.toolchain, project, converted.job.target)

    def test_set(self, converted: LoweredModel) -> TestSet:
        return TestSet.of(converted, self.pictures, self.toolchain.scratch)

    def packed(self, converted: LoweredModel) -> Path:
        """A folder that holds the calibration set's. Attempts share it, unless a cut takes an input away."""
        if (inputs := converted.graph.inputs) not in self._sets:
            folder = self._sets[inputs] = self.toolchain.new_folder()
            if self.pictures.calibration:
                samples = calibration_set(converted.graph, converted.job.target, self.pictures.calibration)
                write_scratch(samples.files(folder / self.layout.calibration.name, self.progress))
        return self._sets[inputs]
