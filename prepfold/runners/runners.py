"""What `--runner` asks for: whether it can be had, and its files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path
from typing import TypeVar

import numpy as np

from prepfold.conversion.lowered import LoweredModel
from prepfold.conversion.meaning import FloatModel
from prepfold.errors import InputError, Refusal
from prepfold.graph import Graph, is_static
from prepfold.graph.halves import METADATA_KEY as TAIL_KEY
from prepfold.graph.runtime import RunError
from prepfold.graph.shapes import shape_text
from prepfold.io.writing import Content
from prepfold.options import values
from prepfold.passes.job import Job
from prepfold.results import Conversion
from prepfold.runners.c_library import Compiled, library_files
from prepfold.runners.c_tail import TailSource, tail_source
from prepfold.runners.interface import Interface
from prepfold.runners.python import runner_source
from prepfold.runners.text import SIGNATURE, c_prefix, rendered
from prepfold.tasks.answers import Readings
from prepfold.tasks.base import Task
from prepfold.tasks.detect import DecodedBoxes
from prepfold.vendors.registry import vendor_of, vendors
from prepfold.vendors.spec import ModelSpec

R = TypeVar("R", bound=Conversion)

_SUFFIXES = {"python": ("_runner.py",), "c": (".h", ".tail.c")}
_BUILD_FILE = "CMakeLists.txt"
_MOST_PICTURES = 8
_NO_PICTURES = "The runner gives only raw outputs, since there was no picture to recognize their task on. Add --images."


@dataclass(frozen=True)
class Code:
    texts: dict[Path, str] = field(default_factory=dict)
    library: dict[Path, bytes] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @property
    def files(self) -> dict[Path, Content]:
        files = {path: text.encode() for path, text in self.texts.items()} | self.library
        return {path: [data] for path, data in files.items()}

    def added_to(self, result: R) -> R:
        folder = next((str(path.parent) for path in self.library if path.name == _BUILD_FILE), None)
        runners, warnings = tuple(map(str, self.texts)), (*result.warnings, *self.warnings)
        return replace(result, runners=runners, library=folder, warnings=warnings)


@dataclass(frozen=True)
class Runners:
    languages: frozenset[str]
    output: Path
    """The files lie beside it, and share its stem."""
    pictures: Sequence[Path]

    @staticmethod
    def of(asked: str | Sequence[str], output: Path, pictures: Sequence[Path]) -> "Runners":
        languages = frozenset(values.choice(_SUFFIXES)("--runner", each) for each in values.listed(asked))
        runners = Runners(languages, output, [path for path in pictures if path.suffix.lower() != ".npy"])
        if output in runners._paths(languages):
            raise InputError(f"--runner writes {output} itself. Give -o another suffix.")
        return runners

    @property
    def paths(self) -> list[Path]:
        """The files to write, and any earlier code beside the output, which would not fit the new model."""
        earlier = [path for path in self._paths(_SUFFIXES) if _is_generated(path)]
        library = [self.library / _BUILD_FILE] if "c" in self.languages else []
        return [*self._paths(self.languages), *library, *earlier]

    @property
    def library(self) -> Path:
        return self._path("_c")

    def _paths(self, languages: Iterable[str]) -> list[Path]:
        return [self._path(suffix) for language in sorted(languages) for suffix in _SUFFIXES[language]]

    def check(self, original: Graph, job: Job) -> None:
        """What can be refused before anything is converted."""
        if not self.languages:
            return
        if TAIL_KEY in original.metadata and not job.has_tail:
            raise InputError("--runner needs the tail of this model, which was cut. Put STEM.tail.onnx beside it.")
        if job.sizes:
            raise InputError("--runner writes code for one shape. Give one --input-shape, or leave it out.")
        shapes = {name: job.shapes.get(name) or original.shape(name) for name in original.inputs}
        for name, shape in shapes.items():
            # The vendor's script fixes a dynamic batch at 1, but the tail keeps it.
            if shape is None or not is_static(shape if "c" in self.languages else shape[1:]):
                raise InputError(
                    f"--runner needs fixed sizes, and input {name!r} is {shape_text(shape)}. "
                    "Pin it, as in --input-shape 1,3,640,640."
                )
        if "python" in self.languages and not vendor_of(job.target).python_runtime:
            known = " or ".join(name.upper() for name, vendor in vendors().items() if vendor.python_runtime)
            raise InputError(
                f"--runner python is for {known} chips. Name one with --target, or use --runner c, which is for any."
            )

    def try_tail(self, converted: LoweredModel) -> None:
        """Raises what `code` would for this tail."""
        self._c_tail(converted)

    def code(
        self,
        converted: LoweredModel,
        spec: ModelSpec,
        tasks: Iterable[Task] | None = None,
        compiled: Compiled | None = None,
    ) -> Code:
        """`spec` says where the model and the vendor's files will be. Without `tasks`, the pictures show them."""
        if not self.languages:
            return Code()
        chip, texts, library = converted.job.target, {}, {}
        interface, readings, warnings = Interface.of(converted.graph, converted.tail, chip), Readings(), list[str]()
        has_library = "c" in self.languages and vendor_of(chip).c_runtime(chip) is not None
        if has_library or "python" in self.languages:
            readings, warnings = self._readings(converted, tasks)
        if "python" in self.languages:
            texts[self._path("_runner.py")] = runner_source(converted, interface, spec, readings)
        if "c" in self.languages:
            texts[self._path(".h")] = self._header(converted, interface)
        if tail := self._c_tail(converted):
            texts[self._path(".tail.c")] = tail.text
        try:
            if has_library:
                library = library_files(converted, interface, readings, c_prefix(self.output.stem), tail, compiled)
        except Refusal as refusal:
            warnings.append(f"--runner c writes the header but no library: {refusal}.")
        return Code(texts, {self.library / name: data for name, data in library.items()}, tuple(warnings))

    def _readings(self, converted: LoweredModel, tasks: Iterable[Task] | None) -> tuple[Readings, list[str]]:
        """The first of each kind. With warnings, where some would be a guess."""
        try:
            model, probes = FloatModel(converted), converted.job.probes
            if tasks is None and self.pictures:
                chosen = self.pictures[:: ceil(len(self.pictures) / _MOST_PICTURES)]
                # The last range is 0..255, which is what a runner feeds a model that nothing describes.
                tasks = model.tasks(replace(probes, images=[path]).typical(model.graph)[-1][0] for path in chosen)
        except RunError:
            return Readings(), []
        if model.picture and not self.pictures:
            return Readings(), [_NO_PICTURES]
        known = list(tasks or ()) if model.batch == 1 else []
        kinds = zip(*(each.readings() for each in known), Readings(), strict=True)
        readings = Readings(*(next(filter(None, some), some[-1]) for some in kinds))
        doubts = (each.doubt for each in known if isinstance(each, DecodedBoxes) and each.doubt)
        warnings = [f"The runner prints no detections, since nothing shows {each}." for each in doubts]
        return readings if model.picture else Readings(readings.names, readings.ranking, line=readings.line), warnings

    def _path(self, suffix: str) -> Path:
        return self.output.parent / (self.output.stem + suffix)

    def _header(self, converted: LoweredModel, interface: Interface) -> str:
        chip = converted.job.target
        return rendered(
            "header.h.j2",
            model=interface,
            prefix=c_prefix(self.output.stem),
            has_tail=converted.tail is not None,
            item_size=lambda dtype: np.dtype(dtype).itemsize,
            native_stride=lambda frame: vendor_of(chip).native_stride(frame.dims["w"], frame.chip),
        )

    def _c_tail(self, converted: LoweredModel) -> TailSource | None:
        if "c" not in self.languages or not converted.tail:
            return None
        return tail_source(converted.tail, c_prefix(self.output.stem))


def _is_generated(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return SIGNATURE.encode() in file.read(200)
    except OSError:
        return False
