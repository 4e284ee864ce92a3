"""The C library and its example: static sources, the vendor's part, and the model's own constants and formulas."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prepfold.conversion.lowered import LoweredModel
from prepfold.errors import Refusal
from prepfold.graph.inference import infer
from prepfold.preprocess.description import chroma_input
from prepfold.runners.c_tail import TailSource
from prepfold.runners.formulas import Formula, GatedScore
from prepfold.runners.interface import Interface
from prepfold.runners.ports import Ports
from prepfold.runners.rows import columns_of, lengths_of
from prepfold.runners.self_test import SelfTest
from prepfold.runners.text import LIBRARY, c_prefix, rendered
from prepfold.tasks.answers import Coordinates, Objects, Readings
from prepfold.tasks.box_decoding import Columns
from prepfold.vendors.registry import vendor_of


@dataclass(frozen=True)
class Compiled:
    """What only a build knows."""

    artifact: Path
    version: str | None
    """The compiler's."""
    self_test: SelfTest | None


def library_files(
    converted: LoweredModel,
    model: Interface,
    readings: Readings,
    prefix: str,
    tail: TailSource | None,
    compiled: Compiled | None,
) -> dict[str, bytes]:
    """By their paths in its folder."""
    chip = converted.job.target
    runtime = vendor_of(chip).c_runtime(chip)
    assert runtime
    if any(frame.batch > 1 for frame in model.frames.values()):
        raise Refusal("it runs one picture at a time, and this model takes several")
    ports = Ports(model, infer(converted.tail or converted.graph), has_tail=tail is not None)
    answers = _answers(ports, readings)
    read = {columns.output for columns in _columns_read(readings)}
    runs_tail = tail and (ports.read_results or any(each.name not in read for each in model.results))
    version = re.match(r"(\d+)\.(\d+)", (compiled and compiled.version) or "")
    texts = {
        "model.c": rendered(
            "model.c.j2",
            prefix=prefix,
            model=model,
            ports=ports.every,
            numbers={each.name: number for number, each in enumerate(model.inputs)},
            chroma_input=chroma_input,
            makes_results=bool(runs_tail or ports.read_results),
            tail=tail if runs_tail else None,
            checksum=zlib.crc32(compiled.artifact.read_bytes()) if compiled else None,
            version=tuple(map(int, version.groups())) if version else (0, 0),
            readings=readings,
            **answers,
        ),
        f"{prefix}_model.h": rendered("model.h.j2", prefix=prefix),
        "example/main.c": rendered("main.c.j2", prefix=prefix),
        "example/stored.c": rendered("stored.c.j2", test=compiled and compiled.self_test),
    }
    if tail and runs_tail:
        texts["tail.c"] = tail.text
    files = {path.relative_to(LIBRARY).as_posix(): path.read_bytes() for path in sorted(LIBRARY.rglob("*.*"))}
    files |= {name: (runtime / name).read_bytes() for name in ("chip.c", "chip.cmake")}
    sources = sorted(name for name in (*files, *texts) if re.fullmatch(r"\w+\.c", name))
    texts["CMakeLists.txt"] = rendered("CMakeLists.txt.j2", prefix=prefix, chip=c_prefix(chip.chip), sources=sources)
    if compiled and compiled.self_test:
        files |= compiled.self_test.files
    return files | {name: text.encode() for name, text in texts.items()}


def _columns_read(readings: Readings) -> list[Columns]:
    parts = (readings.ranking, readings.class_map, readings.line, readings.points)
    found = [each for part in parts for each in part or () if isinstance(each, Columns)]
    if objects := readings.objects:
        found += [*columns_of(objects), Columns(objects.prototypes or objects.layout.boxes.output, None)]
    return found


def _answers(ports: Ports, readings: Readings) -> dict[str, Any]:
    """For the template: the tensor of each of the readings' columns, and the detector's formulas."""
    simple = _columns_read(readings._replace(objects=None))
    values: dict[str, Any] = {
        "tensor_of": {None: -1} | {columns: ports.number(columns) for columns in simple},
        "most_values": max([1, *(lengths_of(ports.ending, columns)[0] for columns in simple)]),
        "detector": None,
    }
    if points := readings.points:
        columns, _, rows = lengths_of(ports.ending, points[0])
        values["point_count"] = rows // points.width if isinstance(points, Coordinates) else columns
    if readings.objects:
        values["detector"] = _detector(ports, readings.objects)
        values["most_values"] = max(values["most_values"], *(each.width for each in values["detector"]["groups"]))
    return values


def _detector(ports: Ports, objects: Objects) -> Mapping[str, Any]:
    size = next(iter(ports.model.frames.values())).description.model_size
    assert size
    groups, prototypes = ports.decoded(objects, size)
    parts = [each for rows in groups for each in (rows.box, rows.extras, rows.scores)]
    functions = dict.fromkeys(each.code for each in parts if isinstance(each, Formula))
    scores = dict.fromkeys((each.code, each.constants) for each in parts if isinstance(each, GatedScore))
    extras = len(range(lengths_of(ports.ending, objects.extras)[0])[objects.extras.start :]) if objects.extras else 0
    return {
        "groups": groups,
        "functions": list(functions),
        "scores": list(scores),
        "prototypes": prototypes,
        "point_count": extras // objects.point_width if objects.point_width else 0,
    }
