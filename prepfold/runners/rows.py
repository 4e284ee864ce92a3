"""A detector's decoding for one row at a time, derived from its tail. It is refused if the tail mixes rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array, Graph, Node
from prepfold.runners.formulas import Formula, GatedScore, Term, Terms
from prepfold.runners.tracing import ADD, MULTIPLY, SIGMOID, SUBTRACT, Source, Tracer, UnlikeRows, member
from prepfold.tasks.answers import Objects
from prepfold.tasks.box_decoding import Columns

_MOST_GROUPS = 128
"""A head has one for each level and anchor."""


@dataclass(frozen=True)
class Rows:
    """Those that are computed alike, in the order of their pixels."""

    constants: Array
    """The first column has each row's number."""
    box: Formula
    extras: Formula | None
    scores: GatedScore | Formula
    score_count: int

    @property
    def width(self) -> int:
        formulas = (each for each in (self.box, self.extras, self.scores) if isinstance(each, Formula))
        return max(self.score_count, *(each.width for each in formulas))


@dataclass(frozen=True)
class Decoder:
    graph: Graph
    """From the `sources` to the outputs that `objects` names."""
    sources: Mapping[str, Source]
    objects: Objects
    model_size: tuple[int, int]
    mask_gains: Sequence[float] = ()
    """For the coefficients, where the tail would multiply the prototypes."""

    def groups(self) -> list[Rows]:
        _, _, count = lengths_of(self.graph, self.objects.layout.boxes)
        waiting, found, moves = [np.arange(count)], list[Rows](), dict[Node, Mapping[str, Array]]()
        while waiting:
            rows = waiting.pop()
            try:
                found.append(self._rows(Tracer(self.graph, self.sources, Terms([rows]), moves), rows))
            except UnlikeRows as unlike:
                labels = np.unique(unlike.labels)
                if len(found) + len(waiting) + len(labels) > _MOST_GROUPS:
                    raise Refusal("its rows have too many forms") from None
                waiting += (rows[unlike.labels == each] for each in labels[::-1])
        return found

    def _rows(self, tracer: Tracer, rows: Array) -> Rows:
        box, scores, extras = self._box(tracer, rows), self._scores(tracer, rows), self._extras(tracer, rows)
        pixels = np.zeros(len(rows), int) if tracer.pixels is None else tracer.pixels
        order = pixels.argsort()
        if not np.array_equal(pixels[order], np.arange(len(rows))):
            raise Refusal("its rows are not one for each pixel")
        return Rows(
            constants=np.column_stack(tracer.terms.columns)[order],
            box=Formula.of(box),
            extras=Formula.of(extras) if extras else None,
            scores=GatedScore.of(scores) or Formula.of(scores),
            score_count=len(scores),
        )

    def _columns(self, tracer: Tracer, rows: Array, columns: Columns | None) -> list[Term]:
        if columns is None:
            return []
        length, inner, _ = lengths_of(self.graph, columns)
        numbers = range(length)[columns.start : columns.stop]
        return [tracer.term(columns.output, member(rows, length, inner, number)) for number in numbers]

    def _in_pixels(self, tracer: Tracer, point: Sequence[Term]) -> list[Term]:
        if not self.objects.layout.normalized:
            return list(point)
        return [tracer.terms.step(MULTIPLY, point[axis], float(self.model_size[axis])) for axis in (0, 1)]

    def _box(self, tracer: Tracer, rows: Array) -> list[Term]:
        layout, step = self.objects.layout, tracer.terms.step
        values = self._columns(tracer, rows, layout.boxes)
        first, second = (pair[::-1] if layout.y_first else pair for pair in (values[:2], values[2:]))
        if layout.form == "centre":
            halves = [step(MULTIPLY, side, 0.5) for side in second]
            first, second = ([step(op, first[n], halves[n]) for n in (0, 1)] for op in (SUBTRACT, ADD))
        labels = self._columns(tracer, rows, layout.scoring.labels)
        return [*self._in_pixels(tracer, first), *self._in_pixels(tracer, second), *labels]

    def _scores(self, tracer: Tracer, rows: Array) -> list[Term]:
        """Without the background's."""
        scoring, step = self.objects.layout.scoring, tracer.terms.step
        scores = self._columns(tracer, rows, scoring.scores)
        if scoring.activation == "softmax":
            scores = tracer.softmax(scores)
        elif scoring.activation == "sigmoid":
            scores = [step(SIGMOID, each) for each in scores]
        for objectness in self._columns(tracer, rows, scoring.objectness):
            scores = [step(MULTIPLY, each, objectness) for each in scores]
        if scoring.background is not None:
            del scores[scoring.background]
        return scores

    def _extras(self, tracer: Tracer, rows: Array) -> list[Term]:
        """A mask's coefficients, or each point's x, y and score."""
        values, width = self._columns(tracer, rows, self.objects.extras), self.objects.point_width
        if self.mask_gains:
            return [tracer.terms.step(MULTIPLY, *pair) for pair in zip(values, self.mask_gains, strict=True)]
        if not width:
            return values
        points = (values[at : at + width] for at in range(0, len(values), width))
        return [term for each in points for term in (*self._in_pixels(tracer, each[:2]), *(each[2:] or [1.0]))]


def columns_of(objects: Objects) -> list[Columns]:
    scoring = objects.layout.scoring
    parts = objects.layout.boxes, scoring.scores, scoring.objectness, scoring.labels, objects.extras
    return [each for each in parts if each]


def lengths_of(graph: Graph, columns: Columns) -> tuple[int, int, int]:
    """An output's columns, the values from one column to the next, and its rows."""
    shape = tuple(map(int, graph.shape(columns.output) or ()))
    if columns.axis is None:
        return 1, 1, prod(shape)
    return shape[columns.axis], prod(shape[columns.axis :][1:]), prod(shape) // shape[columns.axis]
