"""Arithmetic on the values of one row, as C."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array
from prepfold.runners.text import c_float

_MOST_STEPS = 20_000


class Read(NamedTuple):
    """A value at the row's own pixel."""

    tensor: int
    channel: int


@dataclass(frozen=True)
class RowConstant:
    column: int


@dataclass(frozen=True)
class Operation:
    form: str
    """C, with `{0}` for the first operand."""
    unsteady: tuple[int, ...] = ()
    """The operands in which it is not monotonic."""


@dataclass(frozen=True, eq=False)
class Step:
    operation: Operation
    operands: tuple["Term", ...]


Term = float | Read | RowConstant | Step


@dataclass
class Terms:
    """Makes each step and each column of constants once."""

    columns: list[Array]
    _steps: dict[tuple[Operation, tuple[Term, ...]], Step] = field(default_factory=dict)

    def constant(self, values: Array) -> Term:
        """With one value for each row."""
        values = values.astype(np.float32)
        if (values == values[0]).all():
            return float(values[0])
        known = next((at for at, each in enumerate(self.columns) if np.array_equal(each, values)), None)
        if known is None:
            self.columns.append(values)
        return RowConstant(len(self.columns) - 1 if known is None else known)

    def step(self, operation: Operation, *operands: Term) -> Term:
        if len(self._steps) > _MOST_STEPS:
            raise Refusal("a row takes too much arithmetic")
        return self._steps.setdefault((operation, operands), Step(operation, operands))

    def joined(self, operation: Operation, terms: Sequence[Term]) -> Term:
        """By halves, which a processor can work on at once."""
        if (half := len(terms) // 2) == 0:
            return terms[0]
        return self.step(operation, self.joined(operation, terms[:half]), self.joined(operation, terms[half:]))


class Span(NamedTuple):
    tensor: int
    first: int
    length: int


@dataclass(frozen=True)
class Formula:
    """The body of a function from `x`, which holds the spans, and from `row`, to `out`."""

    spans: tuple[Span, ...]
    code: str
    width: int
    """The most values that it reads or gives."""

    @staticmethod
    def of(results: Sequence[Term]) -> "Formula":
        terms = list(_in_order(results, set()))
        reads, spans = sorted(each for each in terms if isinstance(each, Read)), []
        for (tensor, _), run in groupby(enumerate(reads), lambda pair: (pair[1].tensor, pair[1].channel - pair[0])):
            channels = [read.channel for _, read in run]
            spans.append(Span(tensor, channels[0], len(channels)))
        names: dict[Term, str] = {read: f"x[{at}]" for at, read in enumerate(reads)}
        lines = list[str]()
        for term in terms:
            if isinstance(term, Step):
                names[term] = f"v{len(lines)}"
                value = term.operation.form.format(*(names[each] for each in term.operands))
                lines.append(f"float {names[term]} = {value};")
            elif isinstance(term, RowConstant):
                names[term] = f"row[{term.column}]"
            elif isinstance(term, float):
                names[term] = c_float(term)
        lines += (f"out[{at}] = {names[each]};" for at, each in enumerate(results))
        return Formula(tuple(spans), "\n".join(lines), max(len(reads), len(results)))


def _in_order(terms: Sequence[Term], seen: set[Term]) -> Iterator[Term]:
    for term in terms:
        if term not in seen:
            seen.add(term)
            yield from _in_order(term.operands if isinstance(term, Step) else (), seen)
            yield term


@dataclass(frozen=True)
class GatedScore:
    """The score of class `k`, monotonic in `own`, which is that class's channel, and in one value `shared` by all."""

    own: Span
    shared: Span | None
    code: str
    constants: tuple[tuple[float, ...], ...]
    """For each class."""

    @staticmethod
    def of(scores: Sequence[Term]) -> "GatedScore | None":
        try:
            reads = [set(_monotonic_reads(each)) for each in scores]
        except Refusal:
            return None
        shared = max(set.intersection(*reads), default=None) if len(reads[0]) == 2 else None
        own = [each - {shared} for each in reads]
        first = min(own[0], default=None)
        if not first or any(each != {Read(first.tensor, first.channel + k)} for k, each in enumerate(own)):
            return None
        constants = [list[float]() for _ in scores]
        codes = {_inlined(each, shared, numbers) for each, numbers in zip(scores, constants, strict=True)}
        if len(codes) > 1:
            return None
        span = Span(*shared, 1) if shared else None
        return GatedScore(Span(*first, len(scores)), span, codes.pop(), tuple(map(tuple, constants)))


def _monotonic_reads(term: Term) -> Counter[Read]:
    """A value that is read once, through monotonic steps, moves the result in one direction."""
    if isinstance(term, RowConstant):
        raise Refusal("it differs from row to row")
    if not isinstance(term, Step):
        return Counter([term] if isinstance(term, Read) else [])
    reads = Counter[Read]()
    for position, operand in enumerate(term.operands):
        reads += (some := _monotonic_reads(operand))
        if (some and position in term.operation.unsteady) or len(reads) > 2 or reads.total() > len(reads):
            raise Refusal("it may not be monotonic")
    return reads


def _inlined(term: Term, shared: Read | None, numbers: list[float]) -> str:
    if isinstance(term, Step):
        return f"({term.operation.form.format(*(_inlined(each, shared, numbers) for each in term.operands))})"
    if isinstance(term, float):
        numbers.append(term)
        return f"constants[k][{len(numbers) - 1}]"
    return "shared" if term == shared else "own"
