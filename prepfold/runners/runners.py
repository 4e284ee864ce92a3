"""What `--runner` asks for: whether it can be had, and its files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path
from typing import TypeVar

import numpy as np

from prepfold.conversion.lowered import LoweredModel
from prepfold.conversion.meaning import FloatModel
from prepfold.errors import InputError
from prepfold.graph import Graph, is_static
from prepfold.graph.halves import METADATA_KEY as TAIL_KEY
from prepfold.graph.runtime import RunError
from prepfold.graph.shapes import shape_text
from prepfold.io.writing import Content
from prepfold.options import values
from prepfold.passes.job import Job
from prepfold.preprocess.resolve import image_layouts
from prepfold.results import Conversion
from prepfold.runners.c_tail import tail_source
from prepfold.runners.interface import Interface
from prepfold.runners.python import runner_source
from prepfold.runners.text import SIGNATURE, c_prefix, rendered
from prepfold.tasks.base import Task
from prepfold.tasks.box_decoding import BoxLayout
from prepfold.tasks.detect import DecodedBoxes
from prepfold.vendors.registry import vendor_of, vendors
from prepfold.vendors.spec import ModelSpec

R = TypeVar("R", bound=Conversion)

_SUFFIXES = {"python": ("_runner.py",), "c": (".h", ".tail.c")}
_MOST_PICTURES = 8
_NO_PICTURES = "The runner prints no detections, since there was no picture to recognize boxes on. Add --images."


@dataclass(frozen=True)
class Code:
    texts: dict[Path, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @property
    def files(self) -> dict[Path, Content]:
        return {path: [text.encode()] for path, text in self.texts.items()}

    def added_to(self, result: R) -> R:
        return replace(result, runners=tuple(map(str, self.texts)), warnings=(*result.warnings, *self.warnings))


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
        return [*self._paths(self.languages), *earlier]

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
        if "python" in self.languages:
            _check_for_python(original, job, {name: shape or () for name, shape in shapes.items()})

    def try_tail(self, converted: LoweredModel) -> None:
        """Raises what `code` would for this tail."""
        self._c_tail(converted)

    def code(self, converted: LoweredModel, spec: ModelSpec, tasks: Iterable[Task] | None = None) -> Code:
        """`spec` says where the model and the vendor's files will be. Without `tasks`, the pictures show them."""
        texts: dict[Path, str] = {}
        warnings: tuple[str, ...] = ()
        if self.languages:
            interface = Interface.of(converted.graph, converted.tail, converted.job.target)
        if "python" in self.languages:
            boxes, warnings = self._boxes(converted, tasks)
            texts[self._path("_runner.py")] = runner_source(converted, interface, spec, boxes)
        if "c" in self.languages:
            texts |= {self._path(".h"): self._header(converted, interface)} | self._c_tail(converted)
        return Code(texts, warnings)

    def _boxes(self, converted: LoweredModel, tasks: Iterable[Task] | None) -> tuple[BoxLayout | None, tuple[str, ...]]:
        """Or a warning, where they would be a guess."""
        if not self.pictures:
            return None, (_NO_PICTURES,)
        if tasks is None:
            chosen = self.pictures[:: ceil(len(self.pictures) / _MOST_PICTURES)]
            try:
                model, probes = FloatModel(converted), converted.job.probes
                # The last range is 0..255, which is what a runner feeds a model that nothing describes.
                tasks = model.tasks(replace(probes, images=[path]).typical(model.graph)[-1][0] for path in chosen)
            except RunError:
                return None, ()
        detector = next((each for each in tasks if isinstance(each, DecodedBoxes)), None)
        if detector and detector.doubt:
            return None, (f"The runner prints no detections, since nothing shows {detector.doubt}.",)
        return detector.layout if detector else None, ()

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

    def _c_tail(self, converted: LoweredModel) -> dict[Path, str]:
        if "c" not in self.languages or not converted.tail:
            return {}
        return {self._path(".tail.c"): tail_source(converted.tail, c_prefix(self.output.stem))}


def _check_for_python(original: Graph, job: Job, shapes: dict[str, tuple[int | str, ...]]) -> None:
    if not vendor_of(job.target).python_runtime:
        known = " or ".join(name.upper() for name, vendor in vendors().items() if vendor.python_runtime)
        raise InputError(
            f"--runner python is for {known} chips. Name one with --target, or use --runner c, which is for any."
        )
    images = [name for name, shape in shapes.items() if name in job.probes.descriptions or image_layouts(shape)]
    if not images:
        raise InputError("--runner python feeds pictures, and no input of this model is an image. Use --runner c.")
    for name in images:
        if isinstance(batch := shapes[name][0], int) and batch != 1:
            raise InputError(
                f"--runner python feeds one picture at a time, and input {name!r} takes {batch}. "
                "Export the model with a batch of 1, or use --runner c."
            )


def _is_generated(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return SIGNATURE.encode() in file.read(200)
    except OSError:
        return False
