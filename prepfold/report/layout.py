"""Aligned, coloured lines. A pipe gets neither colour nor wrapping, so that it can be searched."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import TypeVar

import click

Cell = str | tuple[str, str]
"""Text, or text and its style, such as "bold red". Text is never markup: names come from the model."""

_GAP = "  "
_Item = TypeVar("_Item")


def printable(text: str) -> str:
    """Control characters in a name would act on the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def line(cell: Cell = "") -> None:
    click.echo(_styled(*_parts(cell)))


def section(title: str, rows: Iterable[Sequence[Cell]]) -> None:
    """A heading and a table, or nothing if there are no rows. Only the last column wraps."""
    table = [[_parts(cell) for cell in row] for row in rows]
    if not table:
        return
    line()
    line((title, "bold"))
    columns = zip_longest(*(row[:-1] for row in table), fillvalue=("", ""))
    widths = [max(len(text) for text, _ in column) for column in columns]
    for *cells, (text, style) in table:
        lead = "".join(
            _styled(t, s) + " " * (width - len(t)) + _GAP for (t, s), width in zip(cells, widths, strict=False)
        )
        indent = " " * len(click.unstyle(lead))
        room = max(shutil.get_terminal_size().columns - len(_GAP + indent), 40)
        first, more = text, list[str]()
        if sys.stdout.isatty() and text.strip():
            first, *more = textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False)
        click.echo((_GAP + lead + _styled(first, style)).rstrip())
        for rest in more:
            click.echo(_GAP + indent + _styled(rest, style))


def with_progress(items: Sequence[_Item]) -> Iterable[_Item]:
    """A bar on a terminal, which leaves no trace; and nothing in a pipe."""
    if not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    return tqdm(items, leave=False, ncols=60, nrows=24)


def _parts(cell: Cell) -> tuple[str, str]:
    return (printable(cell), "") if isinstance(cell, str) else (printable(cell[0]), cell[1])


def _styled(text: str, style: str) -> str:
    words = style.split()
    color = next((word for word in words if word not in ("bold", "dim")), None)
    return click.style(text, fg=color, bold="bold" in words or None, dim="dim" in words or None) if words else text
