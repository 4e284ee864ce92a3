"""A detector's undecoded head: for each cell of some grids, scores and other numbers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np

from prepfold.graph import Array
from prepfold.tasks.base import Evidence, Outputs
from prepfold.tasks.box_decoding import Columns
from prepfold.tasks.box_scores import are_sparse
from prepfold.tasks.ends import are_probabilities, head_of, sum_to_one

_FEWEST_CELLS, _BOX = 16, 4
_HARMLESS, _RUINOUS = 0.25, 0.75
"""Errors in a cell's other numbers, over their spread."""


@dataclass(frozen=True)
class Grid:
    tables: tuple[Columns, ...]
    anchors: int
    """So many rows lie side by side in each cell."""
    classes: range
    objectness: int | None
    others: tuple[int, ...]
    """Like `classes`, they are columns of `rows`."""

    def rows(self, outputs: Outputs) -> Array:
        joined = np.hstack([each.of(outputs) for each in self.tables])
        return joined.reshape(self.anchors * len(joined), -1)

    def scores(self, rows: Array) -> Array:
        scores = rows[:, self.classes.start : self.classes.stop]
        return scores if self.objectness is None else np.asarray(scores * rows[:, self.objectness, None])


@dataclass(frozen=True)
class RawHead:
    grids: tuple[Grid, ...]

    @staticmethod
    def of(evidence: Evidence) -> "RawHead | None":
        """None unless every grid has scores that are low in most cells, and numbers enough for a box."""
        head = (node for name in evidence.graph.outputs for node in head_of(evidence.graph, name))
        if not any(node.kind in ("Sigmoid", "HardSigmoid", "Softmax") for node in head):
            return None
        by_cells = defaultdict(list)
        for table in _tables(evidence.samples):
            by_cells[len(table.of(evidence.samples[0]))].append(table)
        grids = [_grid(tables, evidence.samples) for tables in by_cells.values()]
        found = tuple(filter(None, grids))
        # Masks' prototypes are one more map, without scores.
        return RawHead(found) if found and len(found) >= len(grids) - (len(grids) > 2) else None

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(table.output for grid in self.grids for table in grid.tables)

    def best_scores(self, outputs: Outputs) -> Array:
        return np.concatenate([grid.scores(grid.rows(outputs)).max(axis=1) for grid in self.grids])

    def emphasis(self, outputs: Outputs) -> dict[str, Array]:
        """The score that finds objects counts in every cell, and the rest only where it finds one."""
        found, scale = dict[str, Array](), emphasis_scale(self.best_scores(outputs))
        for grid in self.grids:
            rows = grid.rows(outputs)
            weights = np.zeros(rows.shape, np.float32)
            present = presence(grid.scores(rows).max(axis=1))
            weights[:, grid.others] = present / max(rows[:, grid.others].std(), 1e-30) / len(grid.others) ** 0.5 / 2
            weights[:, grid.classes] = 1 if grid.objectness is None else present
            if grid.objectness is not None:
                weights[:, grid.objectness] = 1
            widths = np.cumsum([each.of(outputs).shape[1] for each in grid.tables])
            parts = np.split(scale * weights.reshape(-1, widths[-1]), widths[:-1], axis=1)
            found |= {each.output: laid_out(each, part, outputs) for each, part in zip(grid.tables, parts, strict=True)}
        return found

    def shared(self, exact: Outputs, chip: Outputs, least: float) -> tuple[float, float, float]:
        """Over all thresholds from `least` up, what both report and what either does. Then the best float score."""
        kept = total = best = 0.0
        for grid in self.grids:
            theirs, ours = grid.rows(exact), grid.rows(chip)
            first, second = (np.maximum(grid.scores(each) - least, 0) for each in (theirs, ours))
            numbers = theirs[:, grid.others].astype(np.float64)
            error = np.sqrt(np.square(numbers - ours[:, grid.others]).mean(axis=1)) / max(numbers.std(), 1e-30)
            quality = np.interp(error, (_HARMLESS, _RUINOUS), (1, 0))
            kept += float(np.minimum(first, second).sum(axis=1) @ quality)
            total += float(np.maximum(first, second).sum())
            best = max(best, float(first.max()) + least)
        return kept, total, best


def presence(scores: Array) -> Array:
    """A column of factors on what each row says of its object."""
    return np.asarray(np.sqrt(np.maximum(scores - 0.05, 0))[:, None])


def emphasis_scale(scores: Array) -> float:
    """So that an error of 0.1 in each object's score is a noise of 0.01."""
    return 1 / sqrt(max(int((scores > 0.1).sum()), 4))


def laid_out(table: Columns, rows: Array, outputs: Outputs) -> Array:
    """The inverse of `Columns.of`, for all of an output's columns."""
    like = outputs[table.output]
    if table.axis is None:
        return rows.reshape(like.shape)
    return np.moveaxis(rows.reshape(np.moveaxis(like, table.axis, -1).shape), -1, table.axis)


def _tables(samples: Sequence[Outputs]) -> Iterator[Columns]:
    shapes = {}
    for name, values in samples[0].items():
        is_steady = all(np.shape(each[name]) == np.shape(values) for each in samples)
        if isinstance(values, np.ndarray) and values.dtype.kind == "f" and values.ndim >= 3 and is_steady:
            shapes[name] = values.shape
    for name, shape in shapes.items():
        if len(shape) == 3:  # Grids of several sizes have their channels in common.
            has_like = any(other[2:] == shape[2:] and other != shape for other in shapes.values())
            is_last = shape[2] <= shape[1] or (has_like and len(shapes) > 2)
        else:
            is_last = len(shape) > 4 or shape[1] == shape[2] != shape[3]
        axis = -1 if is_last else 1 - len(shape)
        if np.prod(shape) >= _FEWEST_CELLS * shape[axis] > 0:
            yield Columns(name, axis)


def _grid(tables: Sequence[Columns], samples: Sequence[Outputs]) -> Grid | None:
    parts = [np.concatenate([table.of(each) for each in samples]) for table in tables]
    rows, anchors = np.hstack(parts), 1
    if len(parts) == 1 and rows.shape[1] % 3 == 0 and rows.shape[1] >= 3 * (_BOX + 2):
        objectness = rows.reshape(len(rows), 3, -1)[..., _BOX]
        if are_probabilities(rows) and are_sparse(objectness) and not are_sparse(rows[:, :1]):
            rows, anchors = rows.reshape(3 * len(rows), -1), 3
            parts = [rows[:, :_BOX], rows[:, _BOX:]]
    readings = [found for run in _runs_of_probabilities(parts) if (found := _scores_in(rows, run))]
    if not readings:
        return None
    classes, objectness_at, run = max(readings, key=lambda each: len(each[0]))
    others = tuple(at for at in range(rows.shape[1]) if at not in run)
    if sum(not are_sparse(np.abs(rows[:, [at]]) * 5) for at in others) < _BOX - 2:
        return None
    return Grid(tuple(tables), anchors, classes, objectness_at, others)


def _runs_of_probabilities(parts: Sequence[Array]) -> Iterator[range]:
    """Of neighbouring columns within one part, numbered through all the parts."""
    start = 0
    for part in parts:
        inside = [False, *(are_probabilities(column) for column in part.T), False]
        edges = start + np.flatnonzero(np.diff(inside))
        yield from (range(first, stop) for first, stop in edges.reshape(-1, 2))
        start += part.shape[1]


def _scores_in(rows: Array, run: range) -> tuple[range, int | None, range] | None:
    """The classes, any objectness, and the run."""
    values = rows[:, run.start : run.stop]
    if len(run) > 1 and sum_to_one(values, 1):
        classes = next((each for each in (run[1:], run[:-1]) if are_sparse(rows[:, each.start : each.stop])), None)
        return (classes and (classes, None, run)) or None
    is_first_low = are_sparse(values[:, :1])
    if len(run) > 1 and is_first_low and np.median(values[:, 1:].max(axis=1)) > max(0.1, 20 * np.median(values[:, 0])):
        return run[1:], run[0], run
    return (run, None, run) if are_sparse(values) else None
