"""A board's outputs as people have them, and every way in which they might be laid out."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import prod
from pathlib import Path

import numpy as np

from prepfold.diagnosis.logs import is_pasted, read_numbers
from prepfold.errors import InputError
from prepfold.graph import Array
from prepfold.io.reading import read_array, read_bytes, read_text
from prepfold.vendors.buffers import CHANNEL_BLOCKS, BufferLayout

_CODE_MAGNITUDES = (8, 2**15)
"""Whole numbers that stay below these are likelier class indices, and none above them is a 16-bit code."""
_TEXT_SUFFIXES = (".txt", ".log", ".csv", ".tsv")
_STATED_SHAPE = re.compile(
    r"(?:shape|dims?|dimensions|size)[ \t]*(?::|(?<!shape)=)[ \t]*(?:[\[(][\d, x]*[\])]|[\d, \tx]+$)", re.I | re.M
)
_INDEX_HEADING = re.compile(r'"*(?:[,;\t]|(?:index|idx|unnamed: 0)\b)', re.I)
_NUMBER = re.compile(r"\W?(?:\.?\d[-+.\def]*|nan|inf)", re.I)


@dataclass(frozen=True)
class View:
    """One reading of a dump: the first `len(values)` elements of the output, taken in `order`."""

    values: Array
    order: tuple[int, ...] | None = None
    stored_as: str | None = None
    """The chip's layout, if it is not the model's."""

    @cached_property
    def looks_quantized(self) -> bool:
        least, most = _CODE_MAGNITUDES
        return bool(
            least < np.abs(self.values).max() < most and not (self.values % 1).any() and np.ptp(self.values) > 1
        )


@dataclass(frozen=True)
class Dump:
    name: str
    readings: tuple[Array, ...]
    """Raw bytes can be read as several types, and text with or without its first line or column."""
    may_be_partial: bool = False

    @staticmethod
    def read(given: str | Array, dtype: str | None, quant: tuple[float, int] | None) -> "Dump":
        name, is_text = "the board's output", False
        if not isinstance(given, str):
            readings = [given]
        elif is_pasted(given) and not os.path.isfile(given):  # noqa: PTH113 (Path raises on a long text)
            readings, is_text = _text_readings(given, name), True
        elif (suffix := Path(name := given).suffix.lower()) in _TEXT_SUFFIXES:
            readings, is_text = _text_readings(read_text(given), name), True
        elif suffix == ".npy":
            readings = [read_array(given)]
        else:
            data = read_bytes(given)
            types = [dtype] if dtype else ["float32", "float16", "int8", "uint8"]
            readings = [np.frombuffer(data, each) for each in types if len(data) % np.dtype(each).itemsize == 0]
        scale, zero_point = quant or (1, 0)
        with np.errstate(invalid="ignore"):
            usable = [(each.ravel().astype(np.float64) - zero_point) * scale for each in readings]
        finite = tuple(each for each in usable if np.isfinite(each).all())
        if usable and not finite:
            raise InputError(f"{name} holds NaN or infinity, as after an fp16 overflow. Give an output without them.")
        partial = is_text and len(readings) == 1
        if is_text and not partial:  # Only the size of a whole output can choose among them.
            name += ", with or without what looks like a heading or an index,"
        return Dump(name, tuple(each for each in finite if each.size), partial)

    def views(self, shape: tuple[int, ...]) -> Iterator[View]:
        size = prod(shape)
        has_channels = len(shape) == 4 and shape[1] > 1 and prod(shape[2:]) > 1
        for values in self.readings:
            if values.size == size or (self.may_be_partial and values.size < size):
                yield View(values)
                if has_channels:
                    yield View(values, (0, 2, 3, 1), "NHWC")
        if len(shape) != 4:
            return
        # Readings of fewer bytes for each element would always fit some wide block.
        exact = any(values.size == size for values in self.readings)
        for values in self.readings:
            for block in CHANNEL_BLOCKS:
                layout = BufferLayout(shape, block, shape[3])
                if values.size == layout.size and block != shape[1] and (values.size == size or not exact):
                    stored_as = f"NC1HWC2 or NC1HWC0, in blocks of {block} channels"
                    yield View(layout.unpacked(values).ravel(), None, stored_as)


@dataclass(frozen=True)
class _Row:
    line: int
    label: str
    """Without its digits, so that `out[0] =` and `out[1] =` are alike."""
    cells: list[str]


def _text_readings(text: str, name: str) -> list[Array]:
    """One reading, unless some numbers may be a heading or an index and may be values."""
    lines = _STATED_SHAPE.sub(":", text).splitlines()
    rows = list(_rows(lines))
    headings = _possible_headings(rows, lines)
    table = [row for row in rows if row.line not in headings]
    if table:
        _check_no_spoiled_row(lines, len(table[0].cells), name)
    readings = [lines, ["" if number in headings else line for number, line in enumerate(lines)]]
    if _may_be_indexed(table, lines):
        unindexed = readings[-1].copy()
        for row in table:
            unindexed[row.line] = re.sub(r'^\W*\d+"?\s*[,;]?', "", lines[row.line])
        readings.append(unindexed)
        is_list = len(table) > 2 and len(table[0].cells) == 2
        if _is_counting([row.cells[0] for row in table]) and (is_list or _has_index_heading(table, lines)):
            readings = [unindexed]
    found = [read_numbers(each, name) for each in dict.fromkeys(map("\n".join, readings))]
    return list({each.size: each for each in found}.values())


def _cells(line: str) -> list[str]:
    return [cell.strip('" ') for cell in re.findall(r'"[^"]*"|[^\s,;"\[\](){}]+', line)]


def _rows(lines: list[str]) -> Iterator[_Row]:
    for number, line in enumerate(lines):
        *labels, rest = re.split("[:=]", line.partition("...")[0])
        cells = _cells(rest)
        if cells and all(map(_NUMBER.fullmatch, cells)) and not _INDEX_HEADING.match(line.lstrip("\t")):
            yield _Row(number, re.sub(r"[\d\s]", "", "".join(f"{label}:" for label in labels)), cells)
        if "..." in line and cells and not cells[-1][-1:].isalpha():
            return


def _check_no_spoiled_row(lines: list[str], width: int, name: str) -> None:
    """At the top or the bottom, it would pass for a title."""
    for number, line in enumerate(lines, 1):
        if re.search(r"[:=#\[\](){}]|\.\.\.", line) or _INDEX_HEADING.match(line):
            continue
        cells = _cells(line)
        strays = [cell for cell in cells if not _NUMBER.fullmatch(cell)]
        words = [cell for cell in strays if not _NUMBER.fullmatch(cell.replace(",", ""))]
        if strays and len(cells) == width and 2 * len(words) < width:
            raise InputError(f"Line {number} of {name} has {strays[0]!r} among its numbers. Keep plain numbers alone.")


def _possible_headings(rows: list[_Row], lines: list[str]) -> set[int]:
    """Lines labelled unlike most numbers, and a first row that looks like column numbers or a shape."""
    if not rows:
        return set()
    [(usual, _)] = Counter(row.label for row in rows for _ in row.cells).most_common(1)
    # A bracket that stays open starts a printed array.
    labelled = {
        row.line
        for row in rows
        if row.label not in ("", usual) and lines[row.line].count("[") == lines[row.line].count("]")
    }
    first, *others = (row for row in rows if row.line not in labelled)
    if first.label or not all(map(str.isdecimal, first.cells)):
        return labelled
    rest = [cell for row in others for cell in row.cells]
    size = prod(map(float, first.cells))
    is_shape = size == len(rest) or (size > 0 and ("(" in lines[first.line] or "." in "".join(rest)))
    goes_on = rest or "..." in lines[first.line]
    if (goes_on and _is_counting(first.cells)) or (rest and is_shape):
        return labelled | {first.line}
    return labelled


def _may_be_indexed(table: list[_Row], lines: list[str]) -> bool:
    if not table or any(row.label or len(row.cells) < 2 or not row.cells[0].isdecimal() for row in table):
        return False
    if len(table) == 1:
        return _has_index_heading(table, lines)
    steps = [float(below.cells[0]) - float(above.cells[0]) for above, below in pairwise(table)]
    if all("." in row.cells[-1] for row in table):
        return min(steps) >= 0
    return len(set(steps)) == 1 and steps[0] > 0


def _has_index_heading(table: list[_Row], lines: list[str]) -> bool:
    """The index's name, an empty cell in its place, or one heading fewer than there are columns."""
    above = next((line for line in reversed(lines[: table[0].line]) if line.strip()), "")
    columns = above.split()
    return bool(_INDEX_HEADING.match(above)) or (_is_counting(columns) and len(columns) == len(table[0].cells) - 1)


def _is_counting(cells: list[str]) -> bool:
    return bool(cells) and any(cells == [str(start + n) for n in range(len(cells))] for start in (0, 1))
