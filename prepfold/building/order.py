"""One build as it is asked for, checked against the model and the chip; and all that its result depends on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from prepfold.building.baseline import Baseline
from prepfold.building.gate import Gate
from prepfold.building.goal import USUAL_COST, Goal
from prepfold.building.paths import BuildPaths
from prepfold.caching.keys import digest, own_versions
from prepfold.errors import InputError
from prepfold.graph import Graph
from prepfold.graph.patterns import is_quantized
from prepfold.graph.storage import ModelLike, tail_beside, tail_path
from prepfold.inputs.opening import opened
from prepfold.inputs.statements import statement
from prepfold.io.picture_sets import files_of, files_under
from prepfold.io.reading import sha256_of
from prepfold.options import values
from prepfold.options.request import Request, Run
from prepfold.passes.user import UserPass
from prepfold.results import Provenance
from prepfold.targets.files import Chip
from prepfold.vendors.backend import Backend
from prepfold.vendors.registry import backend_of, model_suffix, read_target


@dataclass(frozen=True)
class Order:
    model: ModelLike
    original: Graph
    request: Request
    chip: Chip
    paths: BuildPaths
    level: str | None
    gate: Gate
    goal: Goal | None
    """Without one there is no tuning."""
    passes: Sequence[UserPass] = ()

    @staticmethod
    def of(model: ModelLike, request: Request, passes: Sequence[UserPass] = ()) -> "Order":
        chip, run = read_target(request.target[0], request.precision)[0], request.run
        backend, paths = backend_of(chip), BuildPaths(Path(str(run.output)))
        original, request = opened(model, request, feeds_pictures=True)
        baseline = None
        if run.baseline and (backend or not run.name):
            baseline = Baseline.read(run.baseline, chip.name, run.name or paths.artifact.stem)
        level, gate = _level(backend, run.optimize), Gate(run.strict, run.min_snr, baseline)
        goal = _goal(gate, run, _why_untunable(chip, backend, original))
        if not backend and (run.labels or baseline or run.min_agreement):
            raise InputError(
                f"prepfold cannot run {chip.name}'s compiler, so there is no verdict. Try `prepfold accuracy`."
            )
        if paths.artifact.suffix.lower() == ".onnx" and model_suffix(chip) != ".onnx":
            raise InputError(f"-o names the chip's own model, such as {paths.beside(model_suffix(chip))}.")
        return Order(model, original, request, chip, paths, level, gate, goal, passes)

    @property
    def notes(self) -> tuple[str, ...]:
        """They are about this run, and not about what it builds."""
        baseline = self.request.run.baseline
        if baseline and not self.gate.baseline and backend_of(self.chip):
            return (f"{baseline} has no figures for this build, so nothing was held against it.",)
        return ()

    def provenance(self, compiler: dict[str, str]) -> Provenance:
        """`compiler` has the versions of the vendor's tools."""
        request, run = self.request, self.request.run
        files = sorted([*self._model_files, *self.original.data_files])
        asked = replace(run, model=None, output=None, report=(), baseline=None, name=None, max_cost=None)
        options = {
            "request": request,
            "run": replace(asked, calibration=(), images=(), labels=None, runner=tuple(sorted({*run.runner}))),
            "cost": self.goal and self.goal.max_cost,
            "slow calibrators": bool(self.goal and request.timeout),
            # A command for a compiler that we cannot run spells out the paths.
            "artifact": self.paths.artifact.name if compiler else run.output,
            "notes": request.notes,
            "vendor's file": request.from_file and Path(request.from_file),
            "meaning": statement(request, self.original.metadata),
        }
        digests = {
            "graph": digest((self.original, tail_beside(self.original, self.model))),
            "calibration": _digest_of_files(self._pictures[0]),
            "images": _digest_of_files(self._pictures[1]),
            "labels": _digest_of_files({run.labels: _label_files(Path(run.labels))} if run.labels else {}),
            "options": digest(options),
            "target": digest(read_target(request.target[0], request.precision)),
        }
        sources = {path.name: sha256_of(path) for path in files}
        return Provenance(versions=own_versions(), compiler=compiler, model=sources, digests=digests)

    @property
    def inputs(self) -> list[object]:
        """The files that it reads, which no output may replace."""
        run = self.request.run
        pictures = [file for some in self._pictures for files in some.values() for file in files]
        return [self.model, run.labels, run.baseline, *self.original.data_files, *self.request.files, *pictures]

    @cached_property
    def _pictures(self) -> list[dict[str, list[Path]]]:
        run = self.request.run
        return [{each: files_of(Path(each)) for each in some} for some in (run.calibration, run.images)]

    @property
    def _model_files(self) -> list[Path]:
        if not (model := self.request.run.model):
            return []
        return [path for path in (Path(model), tail_path(model)) if path.is_file()]


def _digest_of_files(files: dict[str, list[Path]]) -> str:
    """By what was named. The folders in between count, since they may be classes."""

    def place(file: Path, given: Path) -> tuple[str, ...]:
        return file.parent.relative_to(given.parent).parts if file.is_relative_to(given.parent) else ()

    return digest([[(place(file, Path(given)), file) for file in some] for given, some in files.items()])


def _label_files(labels: Path) -> list[Path]:
    if not labels.exists():
        raise InputError(f"There are no labels at {labels}. Check the path.")
    return sorted(files_under(labels)) if labels.is_dir() else [labels]


def _level(backend: Backend | None, asked: str | None) -> str | None:
    if asked is None or backend is None:
        return None
    levels = {each.lower(): each for each in backend.levels}
    return levels[values.choice(levels)("--optimize", asked)]


def _goal(gate: Gate, run: Run, obstacle: str | None) -> Goal | None:
    tune, max_cost = run.tune, run.max_cost
    if tune and obstacle:
        raise InputError(f"--tune chooses how to quantize, and {obstacle}. Leave it out.")
    if max_cost is not None and tune is False:
        raise InputError("--max-cost limits what tuning may spend. Leave out --no-tune.")
    if max_cost is not None and not max_cost >= 1:
        raise InputError(f"--max-cost is a multiple of the plain build's traffic, such as 1.3, and not {max_cost:g}.")
    if tune is False or obstacle:
        return None
    return Goal(gate, max_cost or USUAL_COST, is_eager=bool(tune))


def _why_untunable(chip: Chip, backend: Backend | None, original: Graph) -> str | None:
    if not (backend and backend.simulates):
        return f"prepfold cannot run {chip.name}'s simulator; `prepfold accuracy` names the layers to keep in 16 bits"
    if chip.precision != "int8":
        return f"this build is {chip.precision}"
    if is_quantized(original):
        return "the model brings its own scales"
    return None
