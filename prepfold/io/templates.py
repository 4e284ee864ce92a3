"""Filling in a template of source code."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Template


def rendered(template: Path, **values: Any) -> str:
    """The filter `py` gives a value as a Python literal, so that a name stays text."""
    return _loaded(template).render(**values)


@cache
def _loaded(path: Path) -> "Template":
    from jinja2 import Environment, StrictUndefined  # Most commands do without it.

    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["py"] = repr
    return environment.from_string(path.read_text("utf-8"))
