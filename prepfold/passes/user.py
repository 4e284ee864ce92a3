"""Passes of the user's own: functions that edit an onnx-graphsurgeon graph."""

import contextlib
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from prepfold.errors import InputError, Refusal, VerificationError, unknown_name
from prepfold.graph import Graph
from prepfold.io.reading import PathLike, read_bytes
from prepfold.options.values import listed
from prepfold.passes.base import Outcome, Pass
from prepfold.passes.job import Job
from prepfold.results import Change
from prepfold.verification.compare import compare
from prepfold.verification.compare_points import compare_points, computes_alike
from prepfold.verification.probes import Probes
from prepfold.verification.reused_names import with_honest_names

Edit = Callable[[Any], object]
UserPass = Edit | PathLike


def user_passes(given: Sequence[UserPass], probes: Probes) -> dict[str, Pass]:
    """By the names that reports give them."""
    found: dict[str, Pass] = {}
    for each in listed(given):
        if callable(each):
            name, edit = f"{getattr(each, '__name__', 'pass')}()", each
        else:
            name, edit = _loaded(*_place(each))
        if name in found:
            name += f" #{len(found) + 1}"
        found[name] = _CheckedPass(name, edit, probes)
    return found


def pass_files(given: Sequence[UserPass]) -> list[Path]:
    return [_place(each)[0] for each in listed(given) if not callable(each)]


def _place(given: PathLike) -> tuple[Path, str]:
    file, _, function = str(given).rpartition(":")
    return (Path(file), function) if file and function.isidentifier() else (Path(given), "rewrite")


def _loaded(path: Path, function: str) -> tuple[str, Edit]:
    read_bytes(path)
    with _blaming(str(path)), _importing_from(path.parent):
        names = runpy.run_path(str(path), run_name=path.stem)
    if not callable(names.get(function)):
        own = [name for name, each in names.items() if getattr(each, "__module__", "") == path.stem and callable(each)]
        hint = unknown_name("function", function, own) if own else f"It has no function {function!r}."
        raise InputError(f"In {path}: {hint} Write --pass FILE.py:FUNCTION, or define rewrite(graph).")
    return f"{path.name}:{function}", names[function]


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """A script finds the modules beside it."""
    sys.path.insert(0, entry := str(folder.resolve()))
    try:
        yield
    finally:
        sys.path.remove(entry)


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        ours = (__file__, contextlib.__file__, runpy.__file__, "<frozen runpy>")
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename not in ours]
        own = [each for each in frames if each.filename == frames[0].filename]
        where = f" at {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
        raise InputError(f"The pass {name} raised {type(error).__name__}{where}: {error}. Fix it.") from error


class _CheckedPass:
    """Runs the function once, however often the manager starts over: it may be slow, or random."""

    def __init__(self, name: str, edit: Edit, probes: Probes) -> None:
        self.name, self.edit, self.probes = name, edit, probes
        self.outcome: Outcome | None = None

    def __call__(self, graph: Graph, job: Job) -> Outcome:
        self.outcome = self.outcome or self.checked(graph, job.request.allow_approximate)
        return self.outcome

    def checked(self, graph: Graph, may_approximate: bool) -> Outcome:
        from prepfold.graph.surgeon import edited  # Importing graphsurgeon takes time.

        try:
            result = edited(graph, _blaming(self.name)(self.edit))
        except Refusal as refusal:
            raise InputError(f"The pass {self.name} cannot be applied: {refusal}.") from None
        if computes_alike(graph, result) and [n.name for n in graph.nodes] == [n.name for n in result.nodes]:
            return Outcome(graph, warnings=(f"the pass {self.name} changed nothing",))
        rewritten = len(compare_points(graph, result))
        [check] = compare(graph, [result], self.probes, foreign=True)
        if not check.passed and (renamed := with_honest_names(graph, result, self.probes)):
            result, [check] = renamed, compare(graph, [renamed], self.probes, foreign=True)
        if not check.passed and not may_approximate:
            raise VerificationError(
                f"The pass {self.name} changes the results: {check.problem}. Nothing was written. "
                "If it is meant to, add --allow-approximate."
            )
        summary = f"{len(graph.nodes)} nodes became {len(result.nodes)}; tensors computed another way: {rewritten}"
        change = Change(node=graph.body.name, summary=summary, exact=check.passed)
        return Outcome(result, (change,), unverified=check.unverified)
