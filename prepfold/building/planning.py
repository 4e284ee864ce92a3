"""A project's builds with their outputs settled, and all that can be refused before any of them starts."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from prepfold.building.baseline import Baseline
from prepfold.building.paths import BuildPaths
from prepfold.errors import InputError, in_file, unknown_name
from prepfold.io.picture_sets import files_of
from prepfold.options.project import Entry
from prepfold.options.vocabulary import AUTO
from prepfold.vendors.registry import model_suffix, read_target


def with_outputs(entries: Sequence[Entry]) -> list[Entry]:
    """With their placeholders filled in, and apart from each other."""
    placed = [_placed(each) for each in entries]
    owners: dict[str, Entry] = {}
    for entry in placed:
        run = entry.request.run
        # A build's files are named after its stem, and some file systems ignore case.
        files = {BuildPaths(Path(str(run.output))).body: run.output} | {Path(each): each for each in run.report}
        for path, named in files.items():
            other = owners.setdefault(os.path.realpath(path).casefold(), entry)
            if other is not entry:
                raise InputError(
                    f"In {entry.table}: The build for {entry.target} would write {named}, and so share files with "
                    f"that for {other.target} in {other.table}. Put {{name}} and {{target}} into the path."
                )
    return placed


def check_files(entry: Entry) -> None:
    request, run = entry.request, entry.request.run
    named = {"model": run.model, "labels": run.labels, "baseline": run.baseline, "names": request.names}
    named |= {f"set-input.{name}": each for name, each in request.set_input.items() if isinstance(each, str)}
    if request.from_file != AUTO:
        named["from"] = request.from_file
    files = [(key, Path(path)) for key, path in named.items() if path]
    with in_file(entry.table):
        for key, paths in (("calibration", run.calibration), ("images", run.images)):
            files += [(key, file) for path in paths for file in files_of(Path(path))]
        for key, path in files:
            if not path.exists():
                raise InputError(f"`{key}` names {path}, which is missing. Paths start from the project file's folder.")
        if run.baseline:
            Baseline.read(run.baseline, entry.target, entry.name)


def _placed(entry: Entry) -> Entry:
    run = entry.request.run
    with in_file(entry.table):
        chip = read_target(entry.request.target[0], entry.request.precision)[0]
        words = {"name": entry.name, "target": chip.name, "suffix": model_suffix(chip)}

        def filled(path: str) -> str:
            return re.sub(r"\{(name|target|suffix)\}", lambda found: words[found[1]], path)

        if not run.output:
            raise InputError("`output` is empty. Name a file, or leave it out.")
        for path in (run.output, *run.report):
            if left := re.search(r"\{(\w*)\}", filled(os.path.relpath(path, entry.folder))):
                raise unknown_name("placeholder", left[1], words)
        baseline = run.baseline and filled(run.baseline)
        run = replace(run, output=filled(run.output), report=tuple(map(filled, run.report)), baseline=baseline)
    return replace(entry, request=replace(entry.request, run=run))
